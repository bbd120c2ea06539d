"""The response table with its family: log densities at a linear predictor, or expected over a normal one."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.families import Family
from sympatry.families.kernel import CURVATURE, DENSITY, kernel_address, run_kernel
from sympatry.numerics.compiling import compiled
from sympatry.numerics.quadrature import rule_table

EVERY = slice(None)
_RUN = 512  # cells a kernel call, so that its buffers stay in the first-level cache
_SMALLEST_SD = 1e-3  # derivatives in the variance divide by the sd


@compiled
def _evaluate(kernel: int, wanted: int, y: Floats, weight: Floats, eta: Floats, theta: Floats, out: Floats) -> None:
    for j in range(len(y)):
        run_kernel(kernel, wanted, y[j], weight[j % len(weight)], eta[j], theta[j], out[j])


@compiled
def _integrate(
    kernel: int,
    cells: tuple[Floats, Floats, Floats, Floats],
    theta: Floats,
    sizes: Ints,
    rules: tuple[Floats, Floats],
    out: Floats,
) -> None:
    """Gauss-Hermite expectations. Derivatives beyond the score come from Stein's lemma, so they match the rule."""
    y, weight, mean, variance = cells
    sds, etas, values = np.empty(_RUN), np.empty(_RUN), np.empty((3, _RUN))
    for j in range(len(y)):
        for start in range(0, y.shape[1], _RUN):
            run = slice(start, min(start + _RUN, y.shape[1]))
            size, centre, spread = run.stop - start, mean[j, run], variance[j, run]
            density, score, curvature = out[j, 0, run], out[j, 1, run], out[j, 2, run]
            for i in range(size):
                sds[i] = np.sqrt(max(spread[i], _SMALLEST_SD**2))
            for node in range(sizes[j]):
                z, share = rules[0][sizes[j], node], rules[1][sizes[j], node]
                for i in range(size):
                    etas[i] = centre[i] + z * sds[i]
                run_kernel(kernel, DENSITY, y[j, run], weight[j % len(weight), run], etas, theta[j], values)
                for i in range(size):
                    density[i] += share * values[0, i]
                    score[i] += share * values[1, i]
                    curvature[i] -= share * z * values[1, i]
                if out.shape[1] > 3:
                    for i in range(size):
                        out[j, 3, start + i] -= share * (z * z - 1) * values[1, i] / sds[i] ** 2
                        out[j, 4, start + i] -= share * z * (z * z - 3) * values[1, i] / sds[i] ** 3
            for i in range(size):
                curvature[i] /= sds[i]


class Observations:
    """Responses `y`, species by rows, with NaN where unobserved; `weight` is one value a row, or one a cell."""

    def __init__(self, family: Family, y: Floats, weight: Floats | None = None) -> None:
        self.family = family
        missing = np.isnan(y)
        self.weight = np.ones((1, y.shape[1])) if weight is None else np.array(weight, float, order="C", ndmin=2)
        self.y = np.array(y, float, order="C")
        if missing.any():
            self.weight = np.ascontiguousarray(self.weight * ~missing)
            self.y[missing] = y[~missing].min() if not missing.all() else 0
        self.cell = family.cell(self.y)

    @property
    def cell_weights(self) -> Floats:
        return np.broadcast_to(self.weight, self.y.shape)

    def weights_of(self, species: slice) -> Floats:
        """Weights that broadcast against these species' cells."""
        return self.weight if len(self.weight) == 1 else self.weight[species]

    @cached_property
    def normaliser(self) -> Callable[[Floats], Floats]:
        return self.family.normaliser(self.y, self.cell_weights)

    @cached_property
    def theta_range(self) -> tuple[Floats, Floats]:
        return self.family.theta_range(self.y, self.cell_weights)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "normaliser"}

    def at(self, eta: Floats, theta: Floats, species: slice = EVERY, wanted: int = CURVATURE) -> Floats:
        """Log density (less the normaliser), score and curvature of each cell: (3, species, rows)."""
        out = np.empty((len(eta), 3, eta.shape[1]))
        kernel, eta = kernel_address(self.cell, "float64"), np.ascontiguousarray(eta)
        _evaluate(kernel, wanted, self.y[species], self.weights_of(species), eta, theta[species], out)
        return out.swapaxes(0, 1)

    def expected(
        self, mean: Floats, variance: Floats, theta: Floats, nodes: Ints, species: slice = EVERY, outputs: int = 3
    ) -> list[Floats]:
        """`at`, averaged over a normal eta. With five outputs, the curvature's first two derivatives follow."""
        y, weight = self.y[species], self.weights_of(species)
        exact = self.family.exact_expectation(y, mean, variance, theta[species, None])
        if exact is not None:
            return [weight * part for part in exact[:outputs]]
        out = np.zeros((len(y), outputs, y.shape[1]))
        kernel = kernel_address(self.cell, "float64")
        _integrate(kernel, (y, weight, mean, variance), theta[species], nodes[species], rule_table(), out)
        return list(out.swapaxes(0, 1))

    def tiles(self, cells: int = 2**15) -> list[slice]:
        """Runs of species whose cells fit the cache, so that no working copy of the whole table is made."""
        species, rows = self.y.shape
        step = max(cells // rows, 16 if rows < 2**16 else 4)
        return [slice(start, start + step) for start in range(0, species, step)]
