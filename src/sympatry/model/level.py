"""One random term of a community whose values all species share: its units, and the columns that it adds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from sympatry.arrays import Floats, Ints
from sympatry.model.lattice import Lattice


def bend_mixtures(varying: Floats | None) -> Floats:
    """(blocks of bends, blocks of linear columns): where each bend acts, as a mixture of one and `varying`.

    Quadratic factors vary only by the part of a hurdle. Each part has bends of its own, so that both stay positive.
    """
    return np.ones((1, 1)) if varying is None else np.array([[1.0, -1.0], [0.0, 1.0]])


def bend_weights(varying: Floats | None) -> Floats:
    """(blocks of bends, rows or 1)"""
    return np.ones((1, 1)) if varying is None else bend_mixtures(varying) @ np.r_[np.ones_like(varying), varying]


def with_features(factors: Floats, varying: Floats | None, quadratic: bool) -> Floats:
    """From (..., factors, rows) to the design's (..., columns, rows)."""
    further = [] if varying is None else [factors * x for x in varying]
    further += [-(factors**2) * weight for weight in bend_weights(varying)] if quadratic else []
    return np.concatenate([factors, *further], axis=-2) if further else factors


@dataclass(frozen=True)
class Level:
    """Scores for units, each unit being a set of rows. They are standard normal unless they lie on a lattice.

    The level's first columns are the scores. With `varying` (covariates, rows), their products with each covariate
    follow; then if `quadratic` minus their squares, on which the loadings are positive, once for each part of a hurdle.
    """

    index: Ints
    """The unit of each row."""
    size: int
    start: int
    """Its first column."""
    rank: int
    shared: bool
    lattice: Lattice | None = None
    varying: Floats | None = None
    quadratic: bool = False

    @cached_property
    def copies(self) -> int:
        """How many columns are proportional to each factor."""
        return 1 if self.varying is None else 1 + len(self.varying)

    @cached_property
    def linear(self) -> slice:
        return slice(self.start, self.start + self.rank * self.copies)

    @cached_property
    def bends(self) -> slice:
        """The quadratic columns."""
        return slice(self.linear.stop, self.linear.stop + self.rank * self.copies * self.quadratic)

    @cached_property
    def columns(self) -> slice:
        return slice(self.start, self.bends.stop)

    @cached_property
    def has_features(self) -> bool:
        return self.quadratic or self.varying is not None

    @cached_property
    def plain(self) -> bool:
        return self.lattice is None and not self.has_features

    @property
    def has_shapes(self) -> bool:
        """Whether each factor has parameters of its own, such as a range."""
        return self.lattice is not None and len(self.lattice.shapes.free) > 0

    @property
    def turns(self) -> bool:
        """Whether every rotation of the factors is the same model."""
        return not (self.quadratic or self.has_shapes)

    def features(self, scores: Floats, covariance: Floats | None = None) -> Floats:
        """(columns, rows): their values, or their means under normal scores."""
        features = with_features(scores.T.take(self.index, axis=1), self.varying, self.quadratic)
        if self.quadratic and covariance is not None:
            variances = np.einsum("ghh->hg", covariance).take(self.index, axis=1)
            features[self.rank * self.copies :] -= np.concatenate([variances * w for w in bend_weights(self.varying)])
        return features

    def multiples(self, scores: Floats) -> Floats:
        """(rows, blocks of columns, factors): the slope of each column in its own factor."""
        multiples = np.ones((len(self.index), self.copies * (1 + self.quadratic), self.rank))
        if self.varying is not None:
            multiples[:, 1 : self.copies] = self.varying.T[..., None]
        if self.quadratic:
            multiples[:, self.copies :] = -2 * scores[self.index, None] * bend_weights(self.varying).T[..., None]
        return multiples

    def of_bends(self, by_block: Floats, axis: int = 1) -> Floats:
        """From values for the last blocks of columns along an axis, those of the bend that acts in each row."""
        bends = np.moveaxis(by_block, axis, 1)[:, -self.copies :]
        return np.asarray(np.einsum("ia...,ai->i...", bends, bend_weights(self.varying)))

    def feature_covariance(self, scores: Floats, covariance: Floats) -> Floats:
        """(rows, columns, columns)"""
        by_row, multiples = covariance[self.index], self.multiples(scores)
        blocks = multiples[:, :, :, None, None] * by_row[:, None, :, None] * multiples[:, None, None]
        if self.quadratic:
            weights, bends = bend_weights(self.varying), slice(self.copies, None)
            blocks[:, bends, :, bends] += np.einsum("ai,bi,ihk->iahbk", weights, weights, 2 * by_row**2)
        return blocks.reshape(len(by_row), multiples[0].size, -1)

    def expanded(self, matrix: Floats) -> Floats:
        """What multiplies all loadings when a matrix multiplies the first. If quadratic, it may not mix factors."""
        if not self.has_features:
            return matrix
        return np.asarray(block_diag(*[matrix] * self.copies, *[matrix**2] * self.copies * self.quadratic))

    def axes(self, loadings: Floats, turning: bool = True) -> Floats:
        """The turn to principal axes, each pointing along its skew. Quadratic axes stay where they are."""
        axes = (
            np.linalg.eigh(loadings.T @ loadings)[1][:, ::-1] if turning and not self.quadratic else np.eye(self.rank)
        )
        return np.asarray(axes * np.where(((loadings @ axes) ** 3).sum(0) < 0, -1, 1))

    def facing(self, loadings: Floats, target: Floats) -> Floats:
        """For each draw of the loadings, the turn that brings it nearest the target (Procrustes).

        Quadratic axes only change their signs and places.
        """
        overlaps = loadings.swapaxes(1, 2) @ target
        if not self.quadratic:
            left, _, right = np.linalg.svd(overlaps)
            return np.asarray(left @ right)
        from scipy.optimize import linear_sum_assignment

        turns = np.zeros_like(overlaps)
        for turn, overlap in zip(turns, overlaps, strict=True):
            pairs = linear_sum_assignment(np.abs(overlap), maximize=True)
            turn[pairs] = np.where(overlap[pairs] < 0, -1, 1)
        return turns

    @cached_property
    def _membership(self) -> sparse.csr_array:
        rows = len(self.index)
        return sparse.csr_array((np.ones(rows), (self.index, np.arange(rows))), (self.size, rows))

    @cached_property
    def _row_of_unit(self) -> Ints | None:
        return np.argsort(self.index) if len(self.index) == self.size == len(np.unique(self.index)) else None

    def total(self, by_row: Floats) -> Floats:
        """Sum the first axis from rows to units."""
        if self._row_of_unit is not None:
            return by_row.take(self._row_of_unit, axis=0)
        return np.asarray(self._membership @ by_row.reshape(len(by_row), -1)).reshape(self.size, *by_row.shape[1:])

    def mimics(self, covariates: Floats) -> tuple[Floats, Floats]:
        """The mixtures (covariates, k) of (rows, covariates) that scores can reproduce, and those scores or nodes."""
        if self.lattice is not None:
            return self.lattice.mimics(covariates)
        means = self.total(covariates) / np.maximum(self.total(np.ones((len(covariates), 1))), 1)
        within = covariates - means[self.index]
        scatter, directions = np.linalg.eigh(within.T @ within)
        directions = directions[:, scatter < 1e-13 * len(covariates)]
        return directions, means @ directions
