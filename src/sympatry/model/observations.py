"""The response table with its family: log densities at a linear predictor, or expected over a normal one."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.families import Family, Responses
from sympatry.families.kernel import CURVATURE, DENSITY, Kernels, evaluate, run_kernel
from sympatry.model.theta_layout import ThetaLayout
from sympatry.numerics.batched import semidefinite
from sympatry.numerics.compiling import compiled
from sympatry.numerics.quadrature import rule_table

EVERY = slice(None)
_RUN = 512  # cells a kernel call, so that its buffers stay in the first-level cache
_REMEMBERED = 10
_SMALLEST_SD = 1e-3  # derivatives in the variance divide by the sd


@compiled
def _integrate(
    kernels: Ints,
    cells: tuple[Floats, Floats, Floats, Floats, Floats],
    given: Floats,
    sizes: Ints,
    rules: tuple[Floats, Floats],
    out: Floats,
) -> None:
    """Gauss-Hermite expectations. Derivatives beyond the score come from Stein's lemma, so they match the rule."""
    y, weight, extra, mean, variance = cells
    sds, etas, values = np.empty(_RUN), np.empty(_RUN), np.empty((3, _RUN))
    for j in range(len(y)):
        for start in range(0, y.shape[1], _RUN):
            run = slice(start, min(start + _RUN, y.shape[1]))
            size, centre, spread = run.stop - start, mean[j, run], variance[j, run]
            density, score, curvature = out[j, 0, run], out[j, 1, run], out[j, 2, run]
            ys, weights, extras = y[j, run], weight[j % len(weight), run], extra[j % len(extra), run]
            for i in range(size):
                sds[i] = np.sqrt(max(spread[i], _SMALLEST_SD**2))
            for node in range(sizes[j]):
                z, share = rules[0][sizes[j], node], rules[1][sizes[j], node]
                for i in range(size):
                    etas[i] = centre[i] + z * sds[i]
                run_kernel(kernels[j], DENSITY, ys, weights, extras, etas, given[j], values)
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
    """Responses, species by rows, with NaN where unobserved; `weight` and `trials` are one value a row, or one a cell.

    `y`, `weight` and `extra` are as the family's kernel reads them. Theta is (species, slots).
    """

    def __init__(
        self,
        family: Family,
        y: Floats,
        weight: Floats | None = None,
        trials: Floats | None = None,
        layout: ThetaLayout | None = None,
    ) -> None:
        self.family, self.data = family, Responses.of(family, y, weight, trials)
        self.layout = layout or ThetaLayout(family, [str(j) for j in range(len(y))])
        self.y, self.weight, self.extra = (np.ascontiguousarray(part) for part in family.kernel_tables(self.data))
        self.kernels = Kernels(partial(family.kernels, self.data))
        self._recent: list[tuple[Floats, Floats]] = []

    @property
    def cell_weights(self) -> Floats:
        return np.broadcast_to(self.weight, self.y.shape)

    def _tables(self, species: slice) -> tuple[Floats, Floats, Floats]:
        weight, extra = (part if len(part) == 1 else part[species] for part in (self.weight, self.extra))
        return self.y[species], weight, extra

    @cached_property
    def normaliser(self) -> Callable[[Floats], Floats]:
        return self.family.normaliser(self.data)

    @cached_property
    def theta_range(self) -> tuple[Floats, Floats]:
        low, high = self.family.theta_range(self.data)
        return self.layout.agreed(low, np.minimum), self.layout.agreed(high, np.maximum)

    @cached_property
    def start(self) -> tuple[Floats, Floats]:
        """A rough eta and theta for each species."""
        eta, theta = self.family.start(self.data)
        return eta, np.clip(self.layout.agreed(theta), *self.theta_range)

    @cached_property
    def has_closed_form(self) -> bool:
        """Whether `expected` needs no quadrature."""
        nothing = np.zeros(0)
        return self.family.exact_expectation(nothing, nothing, nothing, np.zeros((0, self.family.size))) is not None

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "normaliser"}

    def kernel_values(self, theta: Floats) -> Floats:
        """Remembered for the last few thetas, since every tile of a pass asks again."""
        for known, values in self._recent:
            if known.shape == theta.shape and (known == theta).all():
                return values
        values = np.array(self.family.kernel_values(theta), float, order="C")
        self._recent = [(theta.copy(), values), *self._recent[:_REMEMBERED]]
        return values

    def safe(self, information: Floats) -> Floats:
        """Blocks summed from cells' curvatures, made fit for a Newton step where some of those are negative."""
        return information if self.family.log_concave else semidefinite(information)

    def residuals(self, eta: Floats, theta: Floats, species: slice) -> Floats:
        """Of about unit variance, and zero where nothing was observed."""
        residuals = self.family.take(species).residuals(self.data.take(species), eta, theta[species])
        return residuals * (self._tables(species)[1] > 0)

    def at(self, eta: Floats, theta: Floats, species: slice = EVERY, wanted: int = CURVATURE) -> Floats:
        """Log density (less the normaliser), score and curvature of each cell: (3, species, rows)."""
        kernels, values = self.kernels.addresses()[species], self.kernel_values(theta)[species]
        return evaluate(kernels, wanted, self._tables(species), eta, values)

    def expected(
        self, mean: Floats, variance: Floats, theta: Floats, nodes: Ints, species: slice = EVERY, outputs: int = 3
    ) -> list[Floats]:
        """`at`, averaged over a normal eta. With five outputs, the curvature's first two derivatives follow."""
        y, weight, extra = self._tables(species)
        exact = self.family.exact_expectation(y, mean, variance, theta[species, None])
        if exact is not None:
            return [weight * part for part in exact[:outputs]]
        out = np.zeros((len(y), outputs, y.shape[1]))
        kernels, values = self.kernels.addresses()[species], self.kernel_values(theta)[species]
        _integrate(kernels, (y, weight, extra, mean, variance), values, nodes[species], rule_table(), out)
        return list(out.swapaxes(0, 1))

    def tiles(self, cells: int = 2**15) -> list[slice]:
        """Runs of species whose cells fit the cache, so that no working copy of the whole table is made."""
        species, rows = self.y.shape
        step = max(cells // rows, 16 if rows < 2**16 else 4)
        return [slice(start, start + step) for start in range(0, species, step)]
