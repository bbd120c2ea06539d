"""Moves that leave the likelihood unchanged, which both engines make."""

import numpy as np

from sympatry.arrays import Floats
from sympatry.model.community import Community
from sympatry.model.kinship import Correlation
from sympatry.model.level import Level
from sympatry.numerics.batched import normal_draw


def _mode_or_draw(precision: Floats, target: Floats, rng: np.random.Generator | None) -> Floats:
    if rng is not None:
        return normal_draw(precision, target, rng.standard_normal(len(target)))
    return np.asarray(np.linalg.solve(precision, target))


def _blocks(precision: Floats, moments: Floats) -> Floats:
    """(columns, count, columns, count), from one (count, count) matrix for all columns or one for each."""
    return precision[:, None, :, None] * moments[:, :, None]


class Laws:
    """Gamma, the precision of species' deviations from `traits @ gamma`, and gamma's prior precision by column."""

    def __init__(self, community: Community, gamma: Floats, precision: Floats, gamma_precision: Floats) -> None:
        self.community, self.gamma_precision = community, gamma_precision
        self.gamma, self.precision = gamma.copy(), precision.copy()
        self.correlations: list[Correlation] = []
        """Between species, of their coefficients' deviations: one for all coefficients, or one for each."""

    def decorrelated(self, by_species: Floats, columns: int) -> Floats:
        """(1 or columns, species, ...): as the correlation of each of the first columns weights them."""
        solved = [correlation.solve(by_species) for correlation in self.correlations] or [by_species]
        return np.array(solved + solved[-1:] * (columns - len(solved))) if len(solved) > 1 else solved[0][None]

    def regress(self, effects: Floats, rng: np.random.Generator | None = None) -> None:
        """Set gamma from the pooled effects."""
        columns, traits = self.community.pooled_columns, self.community.traits[:, 1:]
        precision = self.precision[columns[:, None], columns]
        weighted = self.decorrelated(traits, len(columns))
        system = _blocks(precision, traits.T @ weighted).reshape(len(columns) * traits.shape[1], -1)
        np.einsum("aa->a", system).reshape(len(columns), -1)[:] += self.gamma_precision[columns, None]
        target = (effects[:, columns] @ precision).T[:, None] @ weighted
        self.gamma[1:, columns] = _mode_or_draw(system, target.ravel(), rng).reshape(len(columns), -1).T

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
        movable = (own | (level.shared & constant)) & (not level.quadratic)
        movable[community.local_columns] = movable[community.selected_columns] = False
        nodes = level.size if level.lattice is None else level.lattice.size
        rows, varying = community.covariates[movable].T, () if level.varying is None else level.varying
        directions, mimics = level.mimics(rows) if movable.any() else (np.empty((0, 0)), np.empty((nodes, 0)))

        # Where loadings vary, the covariates must also mimic each product of the moved part with what they vary by.
        products = [x[:, None] * (rows @ directions) for x in varying]
        further = [np.linalg.lstsq(rows, product)[0] for product in products]
        if products:
            left = np.vstack([product - rows @ mixture for product, mixture in zip(products, further, strict=True)])
            scatter, kept = np.linalg.eigh(left.T @ left)
            kept = kept[:, scatter < 1e-13 * len(rows)]
            directions, mimics, further = directions @ kept, mimics @ kept, [mixture @ kept for mixture in further]
        self.directions = np.zeros((count, level.copies, directions.shape[1]))
        """For each block of loadings, the mixtures of covariates that lose what the scores gain."""
        self.directions[movable] = np.stack([directions, *further], axis=1)
        self.unit_covariates = np.ascontiguousarray(mimics)
        """(units or nodes, mixtures)"""
        self.scatter = (mimics.T @ mimics)[None]
        self.expand = np.kron(self.directions.reshape(count * level.copies, mimics.shape[1]), np.eye(level.rank))

    def pulls(self, priors: Floats | None) -> Floats:
        """(1 or factors, units or nodes, mixtures): each factor's prior precision, given by its entries, times them."""
        lattice, mixtures = self.level.lattice, self.unit_covariates.T
        if lattice is None or priors is None:
            return self.unit_covariates[None]
        pulls = lattice.multiply(priors.repeat(len(mixtures), axis=0), np.tile(mixtures, (len(priors), 1)))
        return pulls.reshape(len(priors), *mixtures.shape).swapaxes(1, 2)

    def _resistance(self, scores: Floats, priors: Floats | None) -> tuple[Floats, Floats]:
        """The scores' prior, as each factor's precision of the amount and its pull on it."""
        pulls = self.pulls(priors)
        return self.scatter if priors is None else self.unit_covariates.T @ pulls, (scores.T[:, None] @ pulls)[:, 0]

    def _move(self, effects: Floats, scores: Floats, gamma: Floats, carried: Floats, amount: Floats) -> Floats:
        lost = (self.directions @ amount).reshape(len(self.directions), -1)
        scores += self.unit_covariates @ amount
        effects[:, : len(lost)] -= effects[:, self.level.columns] @ lost.T
        gamma[:, : len(lost)] -= np.einsum("cth,ch->tc", carried, lost)
        return lost

    def centre(self, effects: Floats, scores: Floats, gamma: Floats, priors: Floats | None = None) -> Floats:
        """Make the scores orthogonal to the covariates, in place. Returns the (covariates, loadings) multiple lost."""
        precisions, pulls = self._resistance(scores, priors)
        amount = -np.linalg.solve(precisions, pulls[..., None])[..., 0].T
        return self._move(effects, scores, gamma, self.projections @ effects[:, self.level.columns], amount)

    def draw(
        self, effects: Floats, scores: Floats, laws: Laws, rng: np.random.Generator, priors: Floats | None = None
    ) -> None:
        """Draw the amount from its conditional law, in which only the priors change, and move in place."""
        if not self.directions.size:
            return
        community, factors, rank, count = self.community, self.level.columns, self.level.rank, len(self.directions)
        fixed, loadings, gamma = slice(0, count), effects[:, factors], laws.gamma
        if self.joint:  # the deviations' covariance moves too, so only its prior resists
            carried = np.broadcast_to(gamma[:, factors], (count, len(gamma), rank))
            moments = community.prior.loading_scale * np.eye(rank)[None]
            slope = -community.prior.loading_scale * laws.precision[fixed, factors]
        else:
            carried = self.projections @ loadings
            left = loadings - community.traits @ carried[self.first_own]
            weighted, forces = (
                laws.decorrelated(left, count),
                (effects - community.traits @ gamma) @ laws.precision[:, fixed],
            )
            moments, slope = left.T @ weighted, (forces.T[:, None] @ weighted)[:, 0]
        weighted = carried.swapaxes(1, 2) * laws.gamma_precision[fixed, None, None]
        scatter = _blocks(laws.precision[fixed, fixed], moments)
        np.einsum("chcg->chg", scatter)[:] += weighted @ carried
        slope += np.einsum("cht,tc->ch", weighted, gamma[:, fixed])

        precisions, pulls = self._resistance(scores, priors)
        system = self.expand.T @ scatter.reshape(slope.size, -1) @ self.expand
        np.einsum("ahbh->hab", system.reshape(-1, rank, pulls.shape[1], rank))[:] += precisions
        amount = _mode_or_draw(system, slope.ravel() @ self.expand - pulls.T.ravel(), rng).reshape(-1, rank)
        lost = self._move(effects, scores, gamma, carried, amount)
        if self.joint:
            laws.precision[factors] += lost.T @ laws.precision[fixed]
            laws.precision[:, factors] += laws.precision[:, fixed] @ lost
