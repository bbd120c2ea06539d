"""Polynomial and spline bases. Each is learnt from training values and can then be applied to any others."""

from dataclasses import dataclass

import numpy as np

from sympatry.arrays import Floats
from sympatry.errors import SympatryError


@dataclass(frozen=True)
class Powers:
    degree: int

    def __call__(self, x: Floats) -> list[Floats]:
        return [x**power for power in range(1, self.degree + 1)]


@dataclass(frozen=True)
class OrthogonalPolynomials:
    """Orthonormal on the training values: norm[k+1] p[k+1] = (x - centre[k]) p[k] - norm[k] p[k-1]."""

    centres: list[float]
    norms: list[float]

    @classmethod
    def learn(cls, x: Floats, degree: int) -> "OrthogonalPolynomials":
        # The first rows nearly always settle this, and sorting a million would cost more than the basis.
        if len(np.unique(x[:100])) <= degree and (distinct := len(np.unique(x))) <= degree:
            raise SympatryError(f"it needs more than {degree} distinct values and has {distinct}. Lower the degree.")
        centres, norms = [], [float(np.sqrt(len(x)))]
        previous, current = np.zeros(1), np.full(len(x), 1 / norms[0])
        for _ in range(degree):
            # Not a dot product, whose rounding depends on the number of threads.
            centres.append(float((x * current * current).sum()))
            following = (x - centres[-1]) * current - norms[-1] * previous
            norms.append(float(np.sqrt((following * following).sum())))
            previous, current = current, following / norms[-1]
        return cls(centres, norms)

    def __call__(self, x: Floats) -> list[Floats]:
        columns: list[Floats] = [np.zeros(1), np.full(1, 1 / self.norms[0])]
        for k, centre in enumerate(self.centres):
            columns.append(((x - centre) * columns[-1] - self.norms[k] * columns[-2]) / self.norms[k + 1])
        return columns[2:]


@dataclass(frozen=True)
class Splines:
    """Combinations of B-splines. Beyond the boundary natural ones are straight, and others continue their end piece."""

    knots: Floats
    degree: int
    weights: Floats
    natural: bool

    @classmethod
    def learn(
        cls,
        x: Floats,
        *,
        natural: bool,
        df: int | None,
        inner: Floats | None,
        boundary: Floats | None,
        degree: int,
        intercept: bool,
    ) -> "Splines":
        from scipy.interpolate import BSpline

        ends = np.array([x.min(), x.max()]) if boundary is None else np.sort(boundary)
        within = x[(x >= ends[0]) & (x <= ends[-1])]
        if len(ends) != 2 or ends[0] == ends[1] or not len(within):
            raise SympatryError("it needs two different boundary knots, with values between them.")
        if inner is None:
            fewest = (1 if natural else degree) + intercept
            if df is not None and df < fewest:
                raise SympatryError(f"df must be at least {fewest}.")
            inner = np.quantile(within, np.linspace(0, 1, (df or fewest) - fewest + 2)[1:-1])
        if not ((inner > ends[0]) & (inner < ends[1])).all():
            raise SympatryError("its knots must lie strictly inside the range of the values. Lower df, or give knots=.")
        knots = np.sort(np.concatenate([np.repeat(ends, degree + 1), inner]))
        weights = np.eye(len(knots) - degree - 1)[:, 0 if intercept else 1 :]
        if natural:
            curvature = BSpline(knots, weights, degree)(ends, nu=2)
            weights = weights @ np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
        return cls(knots, degree, weights, natural)

    def __call__(self, x: Floats) -> list[Floats]:
        from scipy.interpolate import BSpline

        spline = BSpline(self.knots, self.weights, self.degree)
        if not self.natural:
            return list(spline(x).T)
        nearest = np.clip(x, self.knots[0], self.knots[-1])
        return list(spline(nearest).T + (x - nearest) * spline(nearest, nu=1).T)
