"""Where a term's units lie: along a line, at points on a map, or in polygons."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from sympatry.arrays import Floats
from sympatry.data.cells import NUMBER
from sympatry.data.columns import Columns
from sympatry.data.polygons import named_polygons, polygons_in
from sympatry.errors import SympatryError, listing
from sympatry.model.structures import Structure
from sympatry.model.structures.areas import Areal
from sympatry.model.structures.times import Temporal
from sympatry.results.base import rows_of
from sympatry.results.hierarchy import HierarchyResult


@dataclass(frozen=True)
class Line:
    title: str
    positions: Floats
    names: list[str] | None = None
    """For units that have an order but no number."""


@dataclass(frozen=True)
class Points:
    titles: tuple[str, str]
    x: Floats
    y: Floats


@dataclass(frozen=True)
class Polygons:
    shapes: Any
    """A GeoSeries in the order of the units."""


def own_line(structure: Structure, title: str) -> Line | None:
    """Times, numbered groups, and areas whose neighbours form a chain."""
    if isinstance(structure, Temporal):
        return Line(title, structure.times)
    numbers = np.array(structure.units, float) if all(map(NUMBER.fullmatch, structure.units)) else None
    if not isinstance(structure, Areal):
        return None if numbers is None else Line(title, numbers)
    graph = structure.graph

    def chains(positions: Floats) -> bool:
        ranks = np.argsort(np.argsort(positions))
        return bool((np.abs(ranks[graph.first] - ranks[graph.second]) == 1).all())

    if numbers is not None and chains(numbers):
        return Line(title, numbers)
    adjacency = sparse.csr_array((np.ones(len(graph.first)), (graph.first, graph.second)), (graph.size,) * 2)
    orders = graph.nodes.astype(float), np.argsort(reverse_cuthill_mckee(adjacency)).astype(float)
    return next((Line(title, order, structure.units) for order in orders if chains(order)), None)


def locate(
    result: HierarchyResult, position: int, x: str | None = None, y: str | None = None, places: Any = None
) -> Line | Points | Polygons:
    """A unit with several rows lies at their mean, and one with none at NaN."""
    structure, grouping = result.setup.structures[position], result.model.parsed.random[position].grouping
    if x is None and y is not None:
        raise SympatryError("y= needs x=. Give both for a map, or x= alone for a line.")
    if x is None and (polygons := polygons_in(places)) is not None:
        shapes = named_polygons(polygons, grouping)
        if not shapes.index.isin(structure.units).any():
            raise SympatryError(
                f"The polygons are named {listing(shapes.index, 3)}, but the units of {structure.label} are "
                f"{listing(structure.units, 3)}. Give the polygons a column {grouping[0]!r} with those names."
            )
        return Polygons(shapes.reindex(structure.units))
    table = result.table if places is None else rows_of(places, result.table)
    if x is None:
        if places is None and (line := own_line(structure, ":".join(grouping))):
            return line
        if (usual := result.coordinates(table)) is None:
            raise SympatryError(
                f"The units of {structure.label} do not lie on a line. For a map, name coordinate columns with x= and "
                "y=, or give polygons as places=."
            )
        x, y = usual
    for column in grouping:
        Columns(table).cells(column)
    index = structure.index if places is None else structure.locate(table)[0]

    def by_unit(column: str) -> Floats:
        means = pd.Series(Columns(table).numbers(column)).groupby(index).mean()
        if (values := means.reindex(range(len(structure.units)))).isna().all():
            raise SympatryError(f"The column {column!r} has no value for any unit of {structure.label}. Fill it in.")
        return values.to_numpy()

    return Line(x, by_unit(x)) if y is None else Points((x, y), by_unit(x), by_unit(y))
