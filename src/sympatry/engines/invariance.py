"""Moves that leave the likelihood unchanged and have a normal law: the sampler draws them, `fit` takes the mode."""

import numpy as np

from sympatry.arrays import Floats
from sympatry.model.community import Community, Level


def _mode_or_draw(precision: Floats, target: Floats, rng: np.random.Generator | None) -> Floats:
    if rng is not None:
        target = target + np.linalg.cholesky(precision) @ rng.standard_normal(len(target))
    return np.asarray(np.linalg.solve(precision, target))


def regress_on_traits(
    community: Community, effects: Floats, gamma: Floats, precision: Floats, rng: np.random.Generator | None = None
) -> None:
    """Set gamma, in place, from the pooled coefficients and the precision of their deviations."""
    columns, traits = slice(0, community.specific), community.traits[:, 1:]
    precision, size = precision[columns, columns], traits.shape[1] * community.specific
    system = ((traits.T @ traits)[:, None, :, None] * precision[:, None]).reshape(size, size)
    system.flat[:: size + 1] += community.prior.mean_sd**-2
    target = traits.T @ effects[:, columns] @ precision
    gamma[1:, columns] = _mode_or_draw(system, target.ravel(), rng).reshape(target.shape)


class Shift:
    """Moves the part of a level's scores that covariates can mimic into the coefficients.

    Scores gain `unit_covariates @ amount` and coefficients lose `loadings @ amount'`, with gamma moving along as far
    as the traits allow. Without this, both engines crawl along the ridge.
    """

    def __init__(self, community: Community, level: Level) -> None:
        self.level, self.traits = level, community.traits
        count = len(community.covariates)
        self.fixed = slice(0, count)
        free = community.free[:, :count]
        inverses = {mask: np.linalg.pinv(self.traits * mask) for mask in set(map(tuple, free.T))}
        self.projections = np.array([inverses[tuple(mask)] for mask in free.T]).reshape(count, *self.traits.T.shape)

        # A tied column can only take up a move that its traits reproduce.
        constant = np.isclose(self.projections.sum(2) @ self.traits.T, 1).all(1)
        movable = community.own[:count] | (level.shared & constant)
        rows = community.covariates[movable].T
        means = level.total(rows) / np.maximum(level.total(np.ones((len(rows), 1))), 1)
        within = rows - means[level.index]
        scatter, directions = np.linalg.eigh(within.T @ within)
        constant_in_units = directions[:, scatter < 1e-13 * len(rows)]
        self.directions = np.zeros((count, constant_in_units.shape[1]))
        self.directions[movable] = constant_in_units
        self.unit_covariates = means @ constant_in_units
        self.expand = np.kron(self.directions, np.eye(level.rank))
        self.score_precision = np.kron(self.unit_covariates.T @ self.unit_covariates, np.eye(level.rank))

    def apply(
        self,
        effects: Floats,
        gamma: Floats,
        scores: Floats,
        precision: Floats,
        gamma_precision: Floats,
        *,
        uncertainty: Floats | None = None,
        rng: np.random.Generator | None = None,
    ) -> Floats:
        """Move in place, and return the (covariates, factors) multiple of the loadings that the coefficients lost.

        `precision` is the prior precision of the deviations, and `uncertainty` the sum of the effects' covariances.
        """
        fixed, factors, rank = self.fixed, self.level.columns, self.level.rank
        count, loadings, precision = fixed.stop, effects[:, factors], precision[fixed, fixed]
        if not self.directions.size:
            return np.zeros((count, rank))
        carried = self.projections @ loadings  # (covariates, traits, factors)
        left = (loadings - self.traits @ carried).transpose(1, 0, 2).reshape(len(loadings), -1)
        pull = (effects[:, fixed] - self.traits @ gamma[:, fixed]) @ precision
        scatter = (left.T @ left).reshape(count, rank, count, rank)
        slope = np.einsum("jc,jch->ch", pull, left.reshape(-1, count, rank))
        if uncertainty is not None:
            scatter += uncertainty[None, factors, None, factors]
            slope += precision @ uncertainty[fixed, factors]
        scatter *= precision[:, None, :, None]
        weighted = carried.swapaxes(1, 2) * gamma_precision[fixed, None, None]
        diagonal = np.arange(count)
        scatter[diagonal, :, diagonal] += weighted @ carried
        slope += np.einsum("cht,tc->ch", weighted, gamma[:, fixed])

        system = self.score_precision + self.expand.T @ scatter.reshape(count * rank, -1) @ self.expand
        target = (self.directions.T @ slope - self.unit_covariates.T @ scores).ravel()
        amount = _mode_or_draw(system, target, rng).reshape(-1, rank)
        lost: Floats = self.directions @ amount
        scores += self.unit_covariates @ amount
        gamma[:, fixed] -= np.einsum("cth,ch->tc", carried, lost)
        effects[:, fixed] -= loadings @ lost.T
        return lost
