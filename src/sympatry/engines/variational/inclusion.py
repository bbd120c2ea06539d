"""Which selected terms each species has, from a fit in which it has them all.

The fit's normal law of a species' effects gives the Bayes factor of every subset (Savage and Dickey's ratio), and
conditioning on zeros gives the effects under it.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from sympatry.arrays import Floats, Ints
from sympatry.engines.variational.state import State
from sympatry.model.community import Community
from sympatry.numerics.batched import apply, inverses, log_determinants, outers


class Inclusion:
    """`covariance` is of each species' parameters, its effects first."""

    def __init__(self, community: Community, effects: Floats, covariance: Floats) -> None:
        self.effects, self.covariance, count = effects, covariance, len(community.selected)
        self.subsets = (np.arange(2**count)[:, None] >> np.arange(count)) % 2
        """(subsets, terms): one where the term is included."""
        columns = [np.arange(term.start, term.stop) for term in community.selected]
        self._zeros: list[Ints] = [
            np.concatenate([np.empty(0, int), *(own for own, kept in zip(columns, subset, strict=True) if not kept)])
            for subset in self.subsets
        ]
        factors = np.empty((len(effects), len(self.subsets)))
        for number, zeros in enumerate(self._zeros):
            among = covariance[:, zeros[:, None], zeros]
            distance = np.einsum("ja,ja->j", apply(inverses(among), effects[:, zeros]), effects[:, zeros])
            factors[:, number] = -(distance + log_determinants(among)) / 2
        chances = np.full(count, 0.5)
        for _ in range(200 if community.pooled else 1):
            joint = factors + self.subsets @ np.log(chances) + (1 - self.subsets) @ np.log1p(-chances)
            evidence = logsumexp(joint, axis=1, keepdims=True)
            self.weights: Floats = np.exp(joint - evidence)
            self.chances: Floats = self.weights @ self.subsets
            """(species, terms)"""
            chances = (self.chances.sum(0) + 1) / (len(effects) + 2)
        self.gain = float(evidence.sum())
        """What selection adds to the log-likelihood."""

    def _conditioner(self, subset: int) -> Floats:
        """(species, parameters, parameters): takes values to those that they have given the subset's zeros."""
        zeros, matrices = self._zeros[subset], np.tile(np.eye(self.covariance.shape[1]), (len(self.effects), 1, 1))
        matrices[:, :, zeros] -= self.covariance[:, :, zeros] @ inverses(self.covariance[:, zeros[:, None], zeros])
        matrices[:, zeros] = 0
        return matrices

    def averaged(self, state: State) -> tuple[State, Floats]:
        """The state with the mixture's mean and covariance, and the mixture's covariance of all parameters."""
        width, (mean, square) = (
            self.effects.shape[1],
            (np.zeros(self.covariance.shape[:2]), np.zeros_like(self.covariance)),
        )
        within = np.zeros_like(state.covariance)
        for subset in np.flatnonzero(self.weights.max(0) > 1e-9):
            matrices, weights = self._conditioner(int(subset)), self.weights[:, subset, None, None]
            given, inner = apply(matrices[..., :width], self.effects), matrices[:, :width, :width]
            mean += weights[:, 0] * given
            square += weights * (matrices @ self.covariance @ matrices.swapaxes(1, 2) + outers(given))
            within += weights * (inner @ state.covariance @ inner.swapaxes(1, 2) + outers(given[:, :width]))
        effects = mean[:, :width]
        return replace(state, effects=effects, covariance=within - outers(effects)), square - outers(mean)

    def conditioned(self, rng: np.random.Generator, effects: Floats) -> tuple[Floats, Floats]:
        """From draws (draws, species, columns) with every term, to draws with a random subset, and those subsets."""
        chosen = np.array([rng.choice(len(weights), len(effects), p=weights) for weights in self.weights]).T
        effects, width = effects.copy(), effects.shape[2]
        for subset in np.unique(chosen):
            draws, species = np.nonzero(chosen == subset)
            effects[draws, species] = apply(self._conditioner(subset)[species, :width, :width], effects[draws, species])
        return effects, self.subsets[chosen].astype(float)
