"""Latent values with a structured law, as a community uses them: one field for each factor, or for each species.

Arrays are (stack, nodes or units, coupled). A latent term's factors are coupled through the species that they
share, and form one system; species' own fields are independent, and are stacked.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from sympatry.arrays import Floats, Ints, Mask
from sympatry.model.distributions import Distribution
from sympatry.model.field import Field
from sympatry.model.hyperparameters import Hyperparameters
from sympatry.model.structures import Parameter, Structure
from sympatry.numerics.batched import triangle
from sympatry.numerics.compiling import compiled
from sympatry.numerics.factor_stack import FactorStack
from sympatry.numerics.sparse import analyse

FLOOR = 1e-7  # added to the precision of constrained nodes, which is singular where there are no data
_GRID_STEPS = 100


@compiled
def _multiply(first: Ints, second: Ints, entries: Floats, vectors: Floats, out: Floats) -> None:
    for b in range(len(vectors)):
        weights, given, sums = entries[b], vectors[b], out[b]
        for e in range(len(first)):
            i, j = np.uint64(first[e]), np.uint64(second[e])
            sums[i] += weights[e] * given[j]
            if i != j:
                sums[j] += weights[e] * given[i]


@compiled
def _sparse_product(starts: Ints, columns: Ints, entries: Floats, values: Floats, out: Floats) -> None:
    for b in range(len(values)):
        for row in range(len(starts) - 1):
            if values.shape[2] == 1:
                total = 0.0
                for e in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                    total += entries[e] * values[b, np.uint64(columns[e]), 0]
                out[b, row, 0] = total
                continue
            for e in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                column, entry = np.uint64(columns[e]), entries[e]
                for c in range(values.shape[2]):
                    out[b, row, c] += entry * values[b, column, c]


def along_nodes(matrix: sparse.csr_array, values: Floats) -> Floats:
    """Multiply the second axis by a sparse matrix. SciPy would need transposed copies, and more time a call."""
    shape, rows = values.shape, len(matrix.indptr) - 1
    stacked = np.ascontiguousarray(values, float).reshape(shape[0], shape[1], math.prod(shape[2:]))
    out = np.zeros((shape[0], rows, stacked.shape[2]))
    _sparse_product(matrix.indptr, matrix.indices, matrix.data, stacked, out)
    return out.reshape(shape[0], rows, *shape[2:])


class GriddedRanges(Hyperparameters):
    """Hmsc's prior: half the chance is at a range of zero, and the rest on an even grid up to the places' extent."""

    def __init__(self, structures: list[Structure], parameters: list[Parameter]) -> None:
        self.ranges = [k for k, parameter in enumerate(parameters) if parameter.name.startswith("range")]
        parameters = list(parameters)
        for k in self.ranges:
            extent = parameters[k].high / 2
            prior = Distribution("uniform", (0.0, extent))
            parameters[k] = replace(parameters[k], prior=prior, start=0.55 * extent, low=0.0, high=extent)
        super().__init__(structures, parameters, bayesian=True)
        self.extents = np.array([parameters[k].high for k in self.ranges])

    def raw(self, free: Floats) -> Floats:
        values = super().raw(free)
        steps = np.ceil(np.maximum(2 * values[:, self.ranges] / self.extents - 1, 0) * _GRID_STEPS)
        values[:, self.ranges] = steps * self.extents / _GRID_STEPS
        return values

    def freed(self, raw: Floats) -> Floats:
        """The free values of raw ones, with each range moved to the grid."""
        raw = raw.copy()
        raw[:, self.ranges] = np.minimum((raw[:, self.ranges] + self.extents) / 2, 0.999 * self.extents)
        return super().freed(raw)


class Lattice:
    """A unit's value is `loads @ nodes[places]`. The units are the structure's own if it has one plain effect.

    Otherwise they are the rows, or with `merged` the distinct rows. `flat` structures have no prior in a fit.
    """

    def __init__(
        self,
        structures: list[Structure],
        parameters: list[Parameter],
        rows: int,
        flat: tuple[int, ...] = (),
        merged: bool = False,
        gridded: bool = False,
    ) -> None:
        self.structures, self.field = structures, Field(structures, rows, exact=False)
        field, layout = self.field, self.field.layout
        self.size, self.first, self.second = field.size, layout.first, layout.second
        self.shapes = Hyperparameters(structures, parameters, bayesian=True)
        self.sampled_shapes = GriddedRanges(structures, parameters) if gridded else self.shapes
        """The parameters as the sampler has them."""
        self.sds = np.array([parameters[k].is_sd for k in self.shapes.free], bool)
        """Which of the free parameters are sds."""
        self.has_own_units = len(structures) == 1 and structures[0].effects == ["Intercept"]
        self.index: Ints = np.arange(rows)
        self.places, self.loads, slots = field.places, field.loads, field.row_slots
        if self.has_own_units:
            self.index, self.places, slots = structures[0].index, field.units[0], field.unit_slots[0]
            self.loads = np.tile(structures[0].combination.T, (len(self.places), 1))
        elif merged:
            _, chosen, self.index = np.unique(np.c_[self.places, self.loads], True, True, axis=0)
            self.places, self.loads, slots = self.places[chosen], self.loads[chosen], slots[chosen]
        self.units, pairs = len(self.places), triangle(self.places.shape[1])

        def by_unit(values: Floats, columns: Ints, width: int) -> sparse.csr_array:
            starts = np.arange(self.units + 1) * columns.shape[1]
            return sparse.csr_array((values.ravel(), columns.ravel(), starts), (self.units, width))

        self.to_units = by_unit(self.loads, self.places, self.size)
        self.to_nodes = sparse.csr_array(self.to_units.T)
        self.from_entries = by_unit(self.loads[:, pairs.first] * self.loads[:, pairs.second], slots, len(self.first))
        self.to_entries = sparse.csr_array(self.from_entries.T)
        self._prior = sparse.csr_array((layout.multiple, (layout.slot, layout.which)))
        self._prior.resize((len(self.first), self._prior.shape[1]))
        self.flat = np.zeros(self.size, bool)
        for number in flat:
            self.flat[field.units[number]] = True
        self.constraints: Floats = (layout.zero_sum[:, None] == np.arange(field.zero_sums)).astype(float)
        self._systems: dict[int, System] = {}

    @property
    def rank(self) -> int:
        return int(self.size - self.constraints.shape[1])

    @property
    def units_are_nodes(self) -> bool:
        return self.has_own_units and self.units == self.size

    @cached_property
    def diagonal(self) -> Ints:
        """Each node's entry with itself."""
        own = np.flatnonzero(self.first == self.second)
        return own[np.argsort(self.first[own])]

    def precision(self, raw: Floats) -> tuple[Floats, Floats]:
        """For each row of raw parameters, the prior precision's entries and its log determinant."""
        coefficients, log_determinants = self.shapes.precision(raw)
        return along_nodes(self._prior, coefficients), log_determinants

    def multiply(self, entries: Floats, vectors: Floats) -> Floats:
        """Each row of vectors by the symmetric matrix with that row's entries."""
        out = np.zeros(vectors.shape)
        _multiply(self.first, self.second, np.ascontiguousarray(entries), np.ascontiguousarray(vectors), out)
        return out

    @cached_property
    def _membership(self) -> sparse.csr_array:
        rows = len(self.index)
        return sparse.csr_array((np.ones(rows), (self.index, np.arange(rows))), (self.units, rows))

    def total(self, by_row: Floats) -> Floats:
        """Sum the second axis from rows to units."""
        return along_nodes(self._membership, by_row)

    def system(self, coupled: int) -> "System":
        if coupled not in self._systems:
            self._systems[coupled] = System(self, coupled)
        return self._systems[coupled]

    def forget_systems(self) -> None:
        """After a change of the constraints."""
        self._systems = {}

    def mimics(self, covariates: Floats) -> tuple[Floats, Floats]:
        """The mixtures (covariates, k) of (rows, covariates) that nodes can reproduce, and those nodes (nodes, k)."""
        counts, system = np.bincount(self.index, minlength=self.units).reshape(1, -1, 1, 1), self.system(1)
        prior = self.precision(self.shapes.raw(self.shapes.start[None]))[0][..., None]
        spread, nodes, left = self.to_units[self.index], np.zeros((self.size, covariates.shape[1])), covariates
        # The prior fills in the nodes that no row reaches. It then gives way, since a smooth one is very stiff.
        for weight in (1e4, 1e4 * prior.max()):
            factor = system.factor(system.of_sites(weight * counts), prior)
            for _ in range(6):
                trial = nodes + factor.solve(weight * (spread.T @ left))
                if not np.linalg.norm(covariates - spread @ trial) < np.linalg.norm(left) * (1 + 1e-9):
                    break
                nodes, left = trial, covariates - spread @ trial
        _, sizes, axes = np.linalg.svd(np.linalg.qr(np.r_[left, 0 * np.eye(left.shape[1])], mode="r"))
        directions = axes[sizes < 1e-8 * np.sqrt(len(left))].T
        return directions, nodes @ directions


class System:
    """The pattern of a lattice's precision once units have data, with `coupled` values at each node."""

    def __init__(self, lattice: Lattice, coupled: int) -> None:
        rows, columns = np.indices((coupled, coupled))
        first, second = lattice.first[:, None, None] * coupled + rows, lattice.second[:, None, None] * coupled + columns
        self.pattern, places = analyse(first.ravel(), second.ravel(), lattice.size * coupled, lattice.field.fill)
        self.places, self.to_entries = places.reshape(first.shape), lattice.to_entries
        self.alike = np.ascontiguousarray(np.einsum("ehh->eh", self.places))
        self.constraints = np.kron(lattice.constraints, np.eye(coupled))
        self.floored = self.diagonal(np.asarray(lattice.constraints.any(1)))

    def diagonal(self, nodes: Mask) -> Ints:
        """The places of these nodes' own precisions."""
        return self.pattern.column_start[:-1].reshape(len(nodes), -1)[nodes].ravel()

    def of_sites(self, sites: Floats) -> Floats:
        """The values that units' precisions (stack, units, coupled, coupled) give."""
        values = np.zeros((len(sites), len(self.pattern.row)))
        values[:, self.places] = along_nodes(self.to_entries, sites)
        values[:, self.floored] += FLOOR
        return values

    def factor(self, values: Floats, prior: Floats) -> FactorStack:
        """`prior` is (stack, entries, coupled)."""
        values = values.copy()
        _add_at(values, self.alike.ravel(), np.ascontiguousarray(prior).reshape(len(values), -1))
        return FactorStack(self.pattern, values, self.constraints)


@compiled
def _add_at(values: Floats, places: Ints, added: Floats) -> None:
    for b in range(len(values)):
        for e in range(len(places)):
            values[b, np.uint64(places[e])] += added[b, e]
