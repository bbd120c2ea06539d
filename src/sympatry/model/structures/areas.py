"""Conditional autoregressions on a graph of areas: intrinsic, proper, Leroux's, and BYM2."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sympatry.arrays import Floats, Ints
from sympatry.data.columns import Columns
from sympatry.data.neighbours import Neighbours
from sympatry.errors import SympatryError, listing, suggestion
from sympatry.formula import RandomTerm, Units
from sympatry.model.structures.base import Structure, entries, sd_parameter, share_parameter
from sympatry.numerics.sparse import Factor, Pattern, analyse, selected_inverse, sparing_order


class Graph:
    """W is the adjacency matrix and D its row sums, but one for an island, which makes it an independent normal."""

    def __init__(self, size: int, edges: Ints) -> None:
        self.size, self.nodes, (self.first, self.second) = size, np.arange(size), edges.T
        self.neighbours = np.bincount(edges.ravel(), minlength=size)
        self.degree = np.maximum(self.neighbours, 1).astype(float)
        adjacency = sparse.coo_array((np.ones(len(edges)), (self.first, self.second)), (size, size))
        self.part = connected_components(adjacency, directed=False)[1]
        self.part_sizes = np.bincount(self.part)
        members = np.split(np.argsort(self.part, kind="stable"), self.part_sizes.cumsum()[:-1])
        self.connected = tuple(nodes for nodes in members if len(nodes) > 1)

    @cached_property
    def _analysis(self) -> tuple[Pattern, Ints, Ints]:
        first, second = np.r_[self.nodes, self.first], np.r_[self.nodes, self.second]
        order = sparing_order(first, second, self.size)
        return *analyse(order[first], order[second], self.size), order

    def factor(self, diagonal: Floats, coupling: float) -> Factor:
        """Of diag(diagonal) - coupling W."""
        pattern, places, _ = self._analysis
        values = np.zeros(len(pattern.row))
        values[places[: self.size]], values[places[self.size :]] = diagonal, -coupling
        return Factor(pattern, values)

    def _pinned(self) -> Factor:
        """D - W with one area of each part tied to zero. Its determinant is the count of spanning trees."""
        diagonal = self.degree.copy()
        diagonal[[nodes[0] for nodes in self.connected]] += 1
        return self.factor(diagonal, 1.0)

    def log_determinant(self) -> float:
        """Of D - W, as `Structure.log_determinant` defines it."""
        return self._pinned().log_determinant + 2 * float(np.log(self.part_sizes).sum())

    def typical_variances(self) -> Floats:
        """For each area, the geometric mean over its part of the intrinsic field's variances; one for an island."""
        factor, (pattern, places, order) = self._pinned(), self._analysis
        row_means = factor.solve(np.ones(self.size))[order] / self.part_sizes[self.part]
        grand_means = np.bincount(self.part, row_means) / self.part_sizes
        variances = (
            selected_inverse(pattern, factor.values)[places[: self.size]] - 2 * row_means + grand_means[self.part]
        )
        logs = np.log(np.where(self.neighbours > 0, variances, 1))
        return np.asarray(np.exp(np.bincount(self.part, logs) / self.part_sizes)[self.part])


class Areal(Structure):
    def __init__(self, term: RandomTerm, table: pd.DataFrame, neighbours: Neighbours | None) -> None:
        if neighbours is None:
            raise SympatryError(
                f"{term.label} needs to know which areas touch. Read the table with read_survey(sites=..., "
                "neighbours=...), or for a time or a position on a line use rw() or ar1()."
            )
        self.label, self.column, self.effects = term.label, term.grouping[0], ["Intercept"]
        self.neighbours = neighbours.covering(Units.learn(term.grouping, table).labels, self.column)
        self.units = self.neighbours.areas
        self.graph = Graph(len(self.units), self.neighbours.edges)
        if not self.graph.connected:
            raise SympatryError(f"No two areas of {term.label} are neighbours. Use (1 | {self.column}) instead.")
        self.index, self.slopes = self.locate(table)

    def locate(self, table: pd.DataFrame) -> tuple[Ints, Floats]:
        source = Columns(table)
        factor = source.factor(self.column)
        source.require(self.column, factor.codes < 0)
        index = factor.codes_among(self.units)
        if (index < 0).any():
            unknown = [factor.labels[code] for code in np.unique(factor.codes[index < 0])]
            raise SympatryError(
                f"The neighbours of {self.label} do not have {listing(unknown)}. "
                f"{suggestion(unknown[0], self.units[:5000])} "
                "To predict an area, include it among the neighbours before fitting."
            )
        return index, np.ones((len(table), 1))


class Intrinsic(Areal):
    """Precision (D - W) / sd**2, with each part of the graph summing to zero."""

    def __init__(self, term: RandomTerm, table: pd.DataFrame, neighbours: Neighbours | None, scale: float) -> None:
        super().__init__(term, table, neighbours)
        graph = self.graph
        self.parameters, self.zero_sums = [sd_parameter(f"sd({self.label})", scale)], graph.connected
        self.entries = entries((graph.nodes, graph.nodes, 0, graph.degree), (graph.first, graph.second, 0, -1.0))
        self._constant = graph.log_determinant()
        self.unit_sd = float(np.exp(np.log(graph.typical_variances()).mean() / -2))

    def coefficients(self, values: Floats) -> Floats:
        return values**-2.0

    def log_determinant(self, values: Floats) -> Floats:
        return np.asarray(self._constant - 2 * (len(self.units) - len(self.zero_sums)) * np.log(values[:, 0]))


class Proper(Areal):
    """Precision (D - rho W) / sd**2; or Leroux's, (rho (D - W) + (1 - rho) I) / sd**2."""

    def __init__(
        self, term: RandomTerm, table: pd.DataFrame, neighbours: Neighbours | None, scale: float, leroux: bool
    ) -> None:
        super().__init__(term, table, neighbours)
        graph = self.graph
        self.parameters = [sd_parameter(f"sd({self.label})", scale), share_parameter(f"rho({self.label})")]
        self.base = np.ones(graph.size) if leroux else graph.degree
        self.added, self.unit_sd = graph.degree - self.base, float(np.sqrt((self.base + graph.degree).mean() / 2))
        diagonal = (graph.nodes, graph.nodes, 0, self.base), (graph.nodes, graph.nodes, 1, self.added)
        self.entries = entries(*diagonal, (graph.first, graph.second, 1, -1.0))

    def coefficients(self, values: Floats) -> Floats:
        return np.asarray(np.c_[np.ones(len(values)), values[:, 1]] / values[:, :1] ** 2)

    def log_determinant(self, values: Floats) -> Floats:
        unscaled = [self.graph.factor(self.base + rho * self.added, rho).log_determinant for rho in values[:, 1]]
        return np.asarray(unscaled - 2 * len(self.units) * np.log(values[:, 0]))


class Bym2(Areal):
    """sd (sqrt(1 - rho) v + sqrt(rho) u): v independent, u intrinsic with unit variance (Riebler et al. 2016)."""

    width = 2

    def __init__(self, term: RandomTerm, table: pd.DataFrame, neighbours: Neighbours | None, scale: float) -> None:
        super().__init__(term, table, neighbours)
        graph, scaling = self.graph, self.graph.typical_variances()
        self.parameters = [sd_parameter(f"sd({self.label})", scale), share_parameter(f"rho({self.label})")]
        self.zero_sums = tuple(2 * nodes + 1 for nodes in graph.connected)
        self.entries = entries(
            (2 * graph.nodes, 2 * graph.nodes, 0, 1.0),
            (2 * graph.nodes + 1, 2 * graph.nodes + 1, 1, graph.degree * scaling),
            (2 * graph.first + 1, 2 * graph.second + 1, 1, -scaling[graph.first]),
        )
        self._constant = graph.log_determinant() + sum((len(n) - 1) * np.log(scaling[n[0]]) for n in graph.connected)

    @property
    def combination(self) -> Floats:
        return np.ones((2, 1))

    def coefficients(self, values: Floats) -> Floats:
        return np.asarray(1 / (np.c_[1 - values[:, 1], values[:, 1]] * values[:, :1] ** 2))

    def log_determinant(self, values: Floats) -> Floats:
        ranks = [len(self.units), len(self.units) - len(self.zero_sums)]
        return np.asarray(self._constant + np.log(self.coefficients(values)) @ ranks)
