"""The variational law: independent normals for each species' effects and each unit's scores or each field."""

from dataclasses import dataclass, field, replace

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.variational.fields import FieldLaw
from sympatry.engines.variational.own_effects import OwnLaw
from sympatry.numerics.batched import log_determinants


@dataclass(frozen=True)
class Cavity:
    """With a tree: the normal prior that all other species imply for each one's coefficients."""

    means: Floats
    """Less `traits @ gamma`."""
    precisions: Floats
    spread: Floats
    """V"""
    rho: Floats
    """One for all coefficients, or one for each."""
    rho_se: Floats
    gap: float
    """What the bound gains over its value with these as independent priors."""
    next_spread: Floats
    next_rho: Floats


@dataclass(frozen=True)
class State:
    effects: Floats
    """(species, columns)"""
    covariance: Floats
    """(species, columns, columns): zero in columns that are parameters rather than random effects."""
    gamma: Floats
    scores: list[Floats]
    """For each level, (units, factors)."""
    score_covariance: list[Floats]
    theta: Floats
    """(species, slots): the family's parameters."""
    theta_information: Floats
    """Minus the second derivative of each species' log-likelihood in theta."""
    theta_variance: Floats
    cavity: Cavity | None = None
    fields: dict[int, FieldLaw] = field(default_factory=dict)
    """For the levels on a lattice, by position. Their scores and covariances follow from these."""
    own: OwnLaw | None = None

    def __post_init__(self) -> None:
        if self.own is not None and self.own.anchor is not self.effects:
            object.__setattr__(self, "own", self.own.following(self.effects))

    def with_level(self, position: int, scores: Floats, covariance: Floats) -> "State":
        all_scores, all_covariance = list(self.scores), list(self.score_covariance)
        all_scores[position], all_covariance[position] = scores, covariance
        return replace(self, scores=all_scores, score_covariance=all_covariance)

    def with_field(self, position: int, law: FieldLaw) -> "State":
        state = self.with_level(position, law.means[0], law.spread.unit_covariance[0])
        return replace(state, fields=self.fields | {position: law})

    def level_terms(self, position: int) -> Floats:
        """Minus the divergence from the prior: of each unit, or of the whole field."""
        if position in self.fields:
            return self.fields[position].terms
        scores, covariance = self.scores[position], self.score_covariance[position]
        size = np.einsum("gh,gh->g", scores, scores) + np.einsum("ghh->g", covariance)
        return np.asarray((log_determinants(covariance) - size + scores.shape[1]) / 2)

    @property
    def score_terms(self) -> float:
        return float(sum(self.level_terms(position).sum() for position in range(len(self.scores))))

    def recoded(self, change: Floats, effects: Floats, gamma: Floats) -> "State":
        """With effects that are `change` times the old, for a design that changes so as to keep eta."""
        own = self.own and replace(self.own, lean=self.own.lean @ np.linalg.inv(change), anchor=effects)
        return replace(self, effects=effects, gamma=gamma, covariance=change @ self.covariance @ change.T, own=own)

    def parts(self) -> list[Floats]:
        """The arrays from which `assembled` makes the state."""
        parts = [self.effects, self.covariance, self.gamma, self.theta]
        for position, plain in enumerate(zip(self.scores, self.score_covariance, strict=True)):
            parts += self.fields[position].parts() if position in self.fields else plain
        return parts + (self.own.parts() if self.own else [])

    def assembled(self, parts: list[Floats]) -> "State":
        effects, covariance, gamma, theta, *rest = parts
        own = self.own and self.own.shaped(effects, *rest[-4:])
        state = replace(self, effects=effects, covariance=covariance, gamma=gamma, theta=theta, own=own)
        for position in range(len(self.scores)):
            if position in self.fields:
                state, rest = state.with_field(position, self.fields[position].changed(*rest[:3])), rest[3:]
            else:
                state, rest = state.with_level(position, *rest[:2]), rest[2:]
        return state

    def flat(self) -> Floats:
        return np.concatenate([part.ravel() for part in self.parts()])

    def shaped(self, flat: Floats) -> "State":
        """The inverse of `flat`."""
        parts, start = [], 0
        for part in self.parts():
            parts.append(flat[start : start + part.size].reshape(part.shape))
            start += part.size
        return self.assembled(parts)

    def heeded(self) -> Floats:
        """What tells how far a sweep has moved. A theta that the data hardly determine takes long, noisy steps."""
        parts = [self.effects, self.covariance, self.gamma, *self.scores, *self.score_covariance]
        parts += [law.spread.free for law in self.fields.values()]
        parts += [self.own.field.nodes, self.own.free] if self.own else []
        return np.concatenate([part.ravel() for part in parts])
