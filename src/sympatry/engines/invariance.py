"""Moves that leave the likelihood unchanged, which both engines make."""

import numpy as np

from sympatry.arrays import Floats
from sympatry.model.community import Community, Level
from sympatry.model.kinship import Correlation


def _mode_or_draw(precision: Floats, target: Floats, rng: np.random.Generator | None) -> Floats:
    if rng is not None:
        target = target + np.linalg.cholesky(precision) @ rng.standard_normal(len(target))
    return np.asarray(np.linalg.solve(precision, target))


def _kron(left: Floats, right: Floats) -> Floats:
    return (left[:, None, :, None] * right[:, None]).reshape(len(left) * len(right), -1)


class Laws:
    """Gamma, the precision of species' deviations from `traits @ gamma`, and gamma's prior precision by column."""

    def __init__(self, community: Community, gamma: Floats, precision: Floats, gamma_precision: Floats) -> None:
        self.community, self.gamma_precision = community, gamma_precision
        self.gamma, self.precision = gamma.copy(), precision.copy()
        self.correlation: Correlation | None = None
        """Between species, of their coefficients' deviations."""

    def decorrelated(self, by_species: Floats) -> Floats:
        return by_species if self.correlation is None else self.correlation.solve(by_species)

    def regress(self, effects: Floats, rng: np.random.Generator | None = None) -> None:
        """Set gamma from the pooled effects."""
        columns, traits = self.community.pooled_columns, self.community.traits[:, 1:]
        precision = self.precision[columns[:, None], columns]
        weighted = self.decorrelated(traits).T
        system = _kron(weighted @ traits, precision)
        np.einsum("aa->a", system).reshape(-1, len(columns))[:] += self.gamma_precision[columns]
        target = weighted @ effects[:, columns] @ precision
        self.gamma[1:, columns] = _mode_or_draw(system, target.ravel(), rng).reshape(target.shape)

    def rescale(self, factors: slice, matrix: Floats, inverse: Floats) -> None:
        """Follow a level's loadings as they are multiplied by a matrix."""
        self.gamma[:, factors] = self.gamma[:, factors] @ matrix
        if self.community.joint:
            self.precision[factors] = inverse @ self.precision[factors]
            self.precision[:, factors] = self.precision[:, factors] @ inverse.T


class Shift:
    """Moves the part of a level's scores that covariates can mimic into the coefficients.

    Scores gain `unit_covariates @ amount` and coefficients lose `loadings @ amount'`. The laws of the species move
    along as far as they can. Without this, both engines crawl along the ridge.
    """

    def __init__(self, community: Community, level: Level) -> None:
        self.community, self.level, traits = community, level, community.traits
        count = len(community.covariates)
        free, own = community.free[:, :count], community.own[:count]
        inverses = {mask: np.linalg.pinv(traits * mask) for mask in set(map(tuple, free.T))}
        self.projections = np.array([inverses[tuple(mask)] for mask in free.T])
        """(covariates, traits, species): how each column's gamma takes up a change in its effects."""
        self.first_own = int(own.argmax())
        self.joint = community.joint and not level.shared

        # A tied column can only take up a move that its traits reproduce.
        constant = np.isclose(self.projections @ traits[:, 0] @ traits.T, traits[:, 0], atol=0).all(1)
        movable = own | (level.shared & constant)
        rows = community.covariates[movable].T
        means = level.total(rows) / np.maximum(level.total(np.ones((len(rows), 1))), 1)
        within = rows - means[level.index]
        scatter, directions = np.linalg.eigh(within.T @ within)
        constant_in_units = directions[:, scatter < 1e-13 * len(rows)]
        self.directions = np.zeros((count, constant_in_units.shape[1]))
        self.directions[movable] = constant_in_units
        self.unit_covariates = means @ constant_in_units
        self.regression = np.linalg.pinv(self.unit_covariates)
        self.expand = np.kron(self.directions, np.eye(level.rank))
        self.score_precision = np.kron(self.unit_covariates.T @ self.unit_covariates, np.eye(level.rank))

    def _move(self, effects: Floats, scores: Floats, gamma: Floats, carried: Floats, amount: Floats) -> Floats:
        lost = self.directions @ amount
        scores += self.unit_covariates @ amount
        effects[:, : len(lost)] -= effects[:, self.level.columns] @ lost.T
        gamma[:, : len(lost)] -= np.einsum("cth,ch->tc", carried, lost)
        return lost

    def centre(self, effects: Floats, scores: Floats, gamma: Floats) -> Floats:
        """Make the scores orthogonal to the covariates, in place. Returns the (covariates, factors) multiple lost."""
        carried = self.projections @ effects[:, self.level.columns]
        return self._move(effects, scores, gamma, carried, -self.regression @ scores)

    def draw(self, effects: Floats, scores: Floats, laws: Laws, rng: np.random.Generator) -> None:
        """Draw the amount from its conditional law, in which only the priors change, and move in place."""
        if not self.directions.size:
            return
        community, factors, rank, count = self.community, self.level.columns, self.level.rank, len(self.directions)
        fixed, loadings, gamma = slice(0, count), effects[:, factors], laws.gamma
        if self.joint:  # the deviations' covariance moves too, so only its prior resists
            carried = np.broadcast_to(gamma[:, factors], (count, len(gamma), rank))
            moment = community.prior.loading_scale * np.eye(rank)
            slope = -community.prior.loading_scale * laws.precision[fixed, factors]
        else:
            carried = self.projections @ loadings
            left = loadings - community.traits @ carried[self.first_own]
            weighted = laws.decorrelated(left)
            moment, slope = (
                left.T @ weighted,
                laws.precision[fixed] @ ((effects - community.traits @ gamma).T @ weighted),
            )
        weighted = carried.swapaxes(1, 2) * laws.gamma_precision[fixed, None, None]
        scatter = _kron(laws.precision[fixed, fixed], moment)
        np.einsum("chcg->chg", scatter.reshape(count, rank, count, rank))[:] += weighted @ carried
        slope += np.einsum("cht,tc->ch", weighted, gamma[:, fixed])

        target = (self.directions.T @ slope - self.unit_covariates.T @ scores).ravel()
        system = self.score_precision + self.expand.T @ scatter @ self.expand
        lost = self._move(effects, scores, gamma, carried, _mode_or_draw(system, target, rng).reshape(-1, rank))
        if self.joint:
            laws.precision[factors] += lost.T @ laws.precision[fixed]
            laws.precision[:, factors] += laws.precision[:, fixed] @ lost
