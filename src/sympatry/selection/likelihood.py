"""Both selection likelihoods with random terms, as the one-response engines take them."""

import numpy as np

from sympatry.arrays import Floats
from sympatry.families.binomial import logit
from sympatry.families.kernel import Kernel
from sympatry.model.field import Field
from sympatry.model.likelihood import Likelihood, Quadratic
from sympatry.numerics.batched import triangle
from sympatry.selection import choice
from sympatry.selection.points import Matched, Points


class GroupedLikelihood(Likelihood):
    """Consecutive points with the same groups share one vector of coefficients: beta, then those groups' effects."""

    def __init__(self, points: Points, covariates: Floats, offset: Floats, field: Field) -> None:
        super().__init__(covariates, offset, field)
        changes = np.r_[True, np.diff(field.places, axis=0).any(1)]
        self.places, self.slots = field.places[changes], field.row_slots[changes]
        self.points, self.runs = points, points.runs(changes.cumsum() - 1)
        self.values = np.ascontiguousarray(np.vstack([covariates.T, field.loads.T]))
        self.pairs = triangle(self.places.shape[1])

    def _coefficients(self, beta: Floats, u: Floats) -> Floats:
        coefficients = np.empty((len(self.places), len(self.values)))
        coefficients[:, : len(beta)], coefficients[:, len(beta) :] = beta, u[self.places]
        return coefficients

    def _gathered(self, by_group: Floats) -> tuple[Floats, Floats]:
        size, u_part = self.covariates.shape[1], np.zeros(self.field.size)
        np.add.at(u_part, self.places, by_group[:, size:])
        return by_group[:, :size].sum(0), u_part

    def expand(self, beta: Floats, u: Floats, theta: Floats) -> Quadratic:
        coefficients, size = self._coefficients(beta, u), len(beta)
        scores, lower = np.zeros_like(coefficients), np.zeros((*coefficients.shape, len(self.values)))
        value = self.points.kernels.expand(self.runs, self.values, self.offset, coefficients, scores, lower)
        among_beta, across = lower[:, :size, :size].sum(0), np.zeros((size, self.field.size))
        among_u = np.zeros(len(self.field.times))
        np.add.at(across.T, self.places, lower[:, size:, :size])
        np.add.at(among_u, self.slots, lower[:, size + self.pairs.second, size + self.pairs.first])
        return Quadratic(value, *self._gathered(scores), among_beta + np.tril(among_beta, -1).T, across, among_u)

    def trace_slopes(self, beta: Floats, u: Floats, theta: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        variances, axes = np.linalg.eigh(self.pairs.unpack(covariance[self.slots]))
        directions = np.ascontiguousarray(axes.swapaxes(1, 2) * np.sqrt(np.maximum(variances, 0))[:, :, None])
        coefficients = self._coefficients(beta, u)
        slopes = np.zeros_like(coefficients)
        self.points.kernels.add_trace_slopes(self.runs, self.values, self.offset, coefficients, directions, slopes)
        return self._gathered(slopes)

    def kernel(self) -> tuple[int, Floats, Floats, Floats]:
        if not isinstance(self.points, Matched):
            return Kernel(logit).address(), self.points.used, self.points.weight, self.points.weight
        return choice.sampler_kernel().address, self.runs.used, self.runs.starts.astype(float), self.runs.used
