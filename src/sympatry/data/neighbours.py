"""Which areas touch: from an edge list, a matrix, polygons, a line or a grid."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sympatry.arrays import Ints
from sympatry.data.cells import label
from sympatry.data.columns import Columns, as_factor, holds_numbers
from sympatry.data.ids import ROW_NAME_HEADERS, id_column, indexed
from sympatry.data.tables import load_table
from sympatry.errors import SympatryError, listing, suggestion

_POLYGON_FILES = (".shp", ".gpkg", ".geojson")


@dataclass(frozen=True, eq=False, repr=False)
class Neighbours:
    areas: list[str]
    edges: Ints
    """(pairs, 2) positions among the areas: each pair once, the lower first."""
    declared: bool = True
    """Whether the areas were listed as such. An edge list only mentions them, so a slip there makes a new area."""

    def __repr__(self) -> str:
        return f"<{len(self.areas)} areas with {len(self.edges)} pairs of neighbours>"

    @classmethod
    def of(cls, areas: Iterable[object], first: Ints, second: Ints, declared: bool = True) -> "Neighbours":
        names = [label(area) for area in areas]
        if len(set(names)) < len(names):
            raise SympatryError(f"Areas are repeated: {listing(pd.Index(names)[pd.Index(names).duplicated()])}.")
        if (first == second).any():
            raise SympatryError(
                f"An area cannot be its own neighbour: {listing(names[i] for i in first[first == second])}. "
                "Remove those pairs, or set the matrix's diagonal to zero."
            )
        keys = np.unique(np.minimum(first, second).astype(np.int64) * len(names) + np.maximum(first, second))
        return cls(names, np.c_[keys // len(names), keys % len(names)], declared)

    @classmethod
    def line(cls, areas: int | Iterable[object]) -> "Neighbours":
        """Each area touches the next. A number stands for the areas 1, 2, 3 and so on."""
        names = list(range(1, areas + 1) if isinstance(areas, int) else areas)
        return cls.grid(1, len(names), names)

    @classmethod
    def grid(
        cls, rows: int, columns: int, areas: Iterable[object] | None = None, diagonals: bool = False
    ) -> "Neighbours":
        """Cells that share a side, or with `diagonals` a corner. `areas` names them row by row; by default 1, 2, 3."""
        names = list(range(1, rows * columns + 1) if areas is None else areas)
        if min(rows, columns) < 1 or len(names) != rows * columns:
            raise SympatryError(f"A grid of {rows} by {columns} cannot hold {len(names)} areas.")
        cells = np.arange(rows * columns).reshape(rows, columns)
        pairs = [(cells[:, :-1], cells[:, 1:]), (cells[:-1], cells[1:])]
        pairs += [(cells[:-1, :-1], cells[1:, 1:]), (cells[:-1, 1:], cells[1:, :-1])] * diagonals
        first, second = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
        return cls.of(names, first, second)

    def covering(self, surveyed: Sequence[str], column: str) -> "Neighbours":
        """These neighbours, checked against the areas that have rows. Those that no edge names become islands."""
        known, present = set(self.areas), set(surveyed)
        islands = [area for area in surveyed if area not in known]
        if self.declared:
            if islands:
                raise SympatryError(
                    f"The neighbours do not have {listing(islands)} of {column!r}. {suggestion(islands[0], self.areas[:5000])}"
                )
            return self
        # A slip shows as a name in one edge only, or as a new name while the right one is left with no neighbours.
        degrees = np.bincount(self.edges.ravel(), minlength=len(self.areas))
        unknown = [
            a for a, degree in zip(self.areas, degrees, strict=True) if a not in present and (islands or degree < 2)
        ]
        if unknown:
            raise SympatryError(
                f"The edges name {listing(unknown)}, which {column!r} does not have. "
                f"{suggestion(unknown[0], [*islands, *surveyed[:5000]])} "
                "If such an area was not surveyed, give it a row with an empty response."
            )
        return replace(self, areas=self.areas + islands, declared=True)


def read_neighbours(source: Any, ids: "pd.Index[str]") -> Neighbours:
    """`ids` are the site table's. They name the rows of a matrix that has no names."""
    if isinstance(source, str | Path) and Path(source).suffix.lower() in _POLYGON_FILES:
        source = _read_polygons(Path(source))
    if isinstance(source, Neighbours):
        neighbours = source
    elif hasattr(source, "sindex"):
        neighbours = _from_polygons(source, ids)
    elif isinstance(source, np.ndarray) or hasattr(source, "tocoo"):
        if source.shape != (len(ids), len(ids)):
            raise SympatryError(
                f"A matrix without names needs a row and a column for each of the {len(ids)} sites, in their order. "
                "Otherwise give a DataFrame with the areas as its index and columns."
            )
        neighbours = _from_matrix(source, ids.tolist())
    else:
        neighbours = _from_table(pd.DataFrame(source) if isinstance(source, list) else source)
    mostly_sites = not neighbours.declared and 2 * ids.isin(neighbours.areas).sum() > max(
        len(ids), len(neighbours.areas)
    )
    return neighbours.covering(ids.tolist(), str(ids.name or "the site ids")) if mostly_sites else neighbours


def _from_table(source: Any) -> Neighbours:
    table = load_table(source, [])
    headers = [label(header) for header in table.columns]
    for names, values in ((table.index, table), (table.iloc[:, 0], table.iloc[:, 1:])):
        rows = [label(name) for name in names]
        if values.shape[0] == values.shape[1] and set(rows) == set(headers[-len(rows) :]):
            columns = [Columns(values).numbers(name) for name in rows]
            return _from_matrix(np.column_stack(columns), rows)
    pair = headers[1:] if len(headers) == 3 and headers[0] in ROW_NAME_HEADERS else headers
    if len(pair) != 2:
        raise SympatryError(
            "Neighbours are an edge list with two columns of areas, or a square matrix whose rows and columns have "
            f"the same names. This table has {len(table)} rows and the columns {listing(headers)}."
        )
    if not isinstance(source, pd.DataFrame):
        table = load_table(source, pair) if not all(table[n].dtype.kind == "i" for n in table.columns[-2:]) else table
    ends = [table.iloc[:, position] for position in (-2, -1)]
    ends = ends if all(map(holds_numbers, ends)) else [end.astype(object) for end in ends]
    factor = as_factor(pd.concat(ends))
    if not isinstance(source, pd.DataFrame) and set(pair) & set(factor.labels):
        raise SympatryError(f"The edge list starts with the areas {listing(pair)}. Put a header above them: from,to.")
    first, second = factor.codes.reshape(2, -1)
    if (empty := (first < 0) | (second < 0)).any():
        raise SympatryError(f"The edge list lacks an area in data rows {listing(np.flatnonzero(empty) + 1)}.")
    return Neighbours.of(factor.labels, first, second, declared=False)


def _from_matrix(values: Any, areas: list[str]) -> Neighbours:
    from scipy import sparse

    matrix = sparse.coo_array(values).astype(float)
    matrix.eliminate_zeros()
    odd, one_way = matrix.data != 1, sparse.coo_array((matrix - matrix.T) > 0)
    if odd.any():
        pair = areas[matrix.row[odd][0]], areas[matrix.col[odd][0]]
        raise SympatryError(
            f"A matrix of neighbours holds 0 and 1, but has {matrix.data[odd][0]:g} for {listing(pair)}."
        )
    if one_way.nnz:
        pairs = listing(f"{areas[a]} to {areas[b]}" for a, b in zip(one_way.row, one_way.col, strict=True))
        raise SympatryError(f"The matrix of neighbours is not symmetric: it has {pairs}, but not the reverse.")
    return Neighbours.of(areas, matrix.row, matrix.col)


def _read_polygons(path: Path) -> Any:
    try:
        import geopandas
    except ImportError as error:
        raise SympatryError('Polygons need geopandas. In the checkout, run: pip install ".[polygons]"') from error
    try:
        return geopandas.read_file(path)
    except (OSError, RuntimeError) as error:
        raise SympatryError(f"Cannot read polygons from {str(path)!r}: {error}") from error


def _from_polygons(polygons: Any, ids: "pd.Index[str]") -> Neighbours:
    """Polygons that share a point are neighbours."""
    table = pd.DataFrame(polygons).drop(columns=polygons.geometry.name)
    names = indexed(table, table, id_column(table, None, [ids.name]), "polygons").index
    first, second = polygons.sindex.query(polygons.geometry, predicate="intersects")
    return Neighbours.of(names, first[first < second], second[first < second])
