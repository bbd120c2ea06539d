"""Reads which areas touch from an edge list, a matrix or polygons."""

import re
from typing import Any

import numpy as np
import pandas as pd

from sympatry.data.cells import label
from sympatry.data.columns import Columns, as_factor, holds_numbers
from sympatry.data.ids import ROW_NAME_HEADERS
from sympatry.data.neighbours import Neighbours
from sympatry.data.polygons import named_polygons, polygons_in
from sympatry.data.tables import load_table
from sympatry.errors import SympatryError, listing, suggestion

_ROUNDING = 0.0051  # of weights written with two decimals


def read_neighbours(source: Any, sites: pd.DataFrame) -> Neighbours:
    """The ids of the `sites` name the rows of a matrix that has no names."""
    neighbours = read_source(source, sites)
    if neighbours.declared:
        return neighbours
    # Checked now if one column clearly holds the areas, so that those which a later subset removes stay known.
    areas = set(neighbours.areas)
    columns = {str(name): as_factor(cells).labels for name, cells in sites.items() if _could_name(cells, areas)}
    if not isinstance(sites.index, pd.RangeIndex):
        columns = {str(sites.index.name or "the site ids"): sites.index.tolist()} | columns
    overlaps = {name: len(areas.intersection(own)) / len(areas.union(own)) for name, own in columns.items()}
    best = max(overlaps, key=overlaps.__getitem__, default=None)
    return neighbours.covering(columns[best], best) if best is not None and overlaps[best] > 0.5 else neighbours


def _could_name(cells: "pd.Series[Any]", areas: set[str]) -> bool:
    return any(label(cell) in areas for cell in cells.iloc[:: len(cells) // 20 + 1])


def read_source(source: Any, sites: pd.DataFrame) -> Neighbours:
    if isinstance(source, Neighbours):
        return source
    if (polygons := polygons_in(source)) is not None:
        shapes = named_polygons(polygons, [sites.index.name, *(n for n, c in sites.items() if c.dtype.kind != "f")])
        first, second = shapes.sindex.query(shapes, predicate="intersects")
        return Neighbours.of(shapes.index, first[first < second], second[first < second])
    if hasattr(type(source), "tocoo"):
        return _from_matrix(source, _site_ids(sites, source.shape))
    if isinstance(source, list | tuple | np.ndarray):
        array = source if isinstance(source, np.ndarray) else np.array(source, object)
        if array.ndim != 2:
            raise SympatryError("Neighbours in a list or an array are pairs of areas, or the rows of a square matrix.")
        source = pd.DataFrame(array)
    table = load_table(source, [], "neighbours")
    headers = [label(header) for header in table.columns]
    lowered, first = [header.lower() for header in headers], int(headers[0] in ROW_NAME_HEADERS)
    if "from" in lowered and "to" in lowered:
        pair = [lowered.index("from"), lowered.index("to")]
    elif len(headers) - first == 2 and not _names_its_rows(table, headers):
        pair = [first, first + 1]
    else:
        return _from_square_table(table, source, sites)
    for position in range(first, len(headers)):
        if position not in pair and holds_numbers(cells := table.iloc[:, position]) and (cells.dropna() != 1).any():
            raise SympatryError(
                f"The edge list's column {headers[position]!r} may hold weights, but all neighbours count the same. "
                "Remove that column, and any pair that does not touch."
            )
    return _from_edges(table, pair, source, sites)


def _names_its_rows(table: pd.DataFrame, headers: list[str]) -> bool:
    """Two areas' matrix is as wide as an edge list."""
    if len(table) != 2 or isinstance(table.columns, pd.RangeIndex):
        return False
    return set(map(label, table.index if len(headers) == 2 else table.iloc[:, 0])) == set(headers[-2:])


def _from_edges(table: pd.DataFrame, pair: list[int], source: Any, sites: pd.DataFrame) -> Neighbours:
    headers = [header for header in table.columns[pair] if isinstance(header, str)]
    if not isinstance(source, pd.DataFrame) and any(dtype.kind != "i" for dtype in table.dtypes.iloc[pair]):
        table = load_table(source, headers, "neighbours")  # as numbers, the areas 1.10 and 1.1 would be one
    ends = [table.iloc[:, position] for position in pair]
    factor = as_factor(pd.concat(ends if all(map(holds_numbers, ends)) else [end.astype(object) for end in ends]))
    words = (cells for _, cells in sites.items() if not holds_numbers(cells))
    known: list[Any] = [pd.Index(factor.labels), sites.index, *words]
    if any(names.isin([label(header) for header in headers]).any() for names in known):
        raise SympatryError(
            f"The edge list has the areas {listing(headers)} where its header should be. Put a line above them: from,to"
        )
    first, second = factor.codes.reshape(2, -1)
    if (empty := (first < 0) | (second < 0)).any():
        raise SympatryError(
            f"The edge list lacks an area in data rows {listing(np.flatnonzero(empty) + 1)}. Fill it in, or remove "
            "the row: an area with no neighbours needs none."
        )
    return Neighbours.of(factor.labels, first, second, declared=False)


def _site_ids(sites: pd.DataFrame, shape: tuple[int, ...]) -> list[str]:
    if shape != (len(sites), len(sites)) or isinstance(sites.index, pd.RangeIndex):
        raise SympatryError(
            f"A matrix without names needs a row and a column for each of the {len(sites)} sites, in their order, and "
            f"the sites need ids. This one is {' by '.join(map(str, shape))}. Otherwise name its rows and columns."
        )
    return sites.index.tolist()


def _from_square_table(table: pd.DataFrame, source: Any, sites: pd.DataFrame) -> Neighbours:
    rows = None if isinstance(table.index, pd.RangeIndex) else [label(name) for name in table.index]
    if table.shape[1] == len(table) + 1:
        at = int(np.argmin([holds_numbers(cells) for _, cells in table.items()]))  # the words, else the first
        names = table if isinstance(source, pd.DataFrame) else load_table(source, [table.columns[at]], "neighbours")
        rows, table = [label(name) for name in names.iloc[:, at]], table.iloc[:, np.arange(table.shape[1]) != at]
    headers = [label(header) for header in table.columns]
    if len(headers) != len(table):
        raise SympatryError(
            "Neighbours are an edge list with two columns of areas (from, to), or a square matrix. This table has "
            f"{len(table)} rows and the {len(headers)} columns {listing(headers)}."
        )
    # R calls columns that have no names V1, V2 and so on.
    numbered = isinstance(table.columns, pd.RangeIndex) or headers == [f"V{i + 1}" for i in range(len(headers))]
    if rows is None:
        rows = _site_ids(sites, table.shape) if numbered and set(headers) != set(sites.index) else headers
    elif (
        rows == [str(i + int(rows[0] == "1")) for i in range(len(rows))]
        and not numbered
        and not set(rows) & set(headers)
    ):
        rows = rows if all(re.fullmatch(r"X\d+", header) for header in headers) else headers  # they were row numbers
    if set(rows) != set(headers) and (numbered or headers == [_as_r_header(name) for name in rows]):
        headers = rows
    if set(rows) != set(headers):
        spellings = {name.casefold(): name for name in rows}
        headers = [spellings.get(header.casefold(), header) for header in headers]
    if len(set(headers)) < len(headers) or set(rows) != set(headers):
        odd, spare = [name for name in rows if name not in headers], [name for name in headers if name not in rows]
        problem = f"the row {listing(odd)} has no column. {suggestion(odd[0], spare)}" if odd else "a name is repeated."
        raise SympatryError(f"A matrix of neighbours names each area once in its rows and its columns, but {problem}")
    cells = Columns(table.set_axis(headers, axis=1).set_axis(rows))
    return _from_matrix(np.column_stack([cells.numbers(name) for name in rows]), rows)


def _as_r_header(name: str) -> str:
    return "X" * name[:1].isdigit() + re.sub(r"[^\w.]", ".", name)


def _from_matrix(values: Any, areas: list[str]) -> Neighbours:
    from scipy import sparse

    matrix = sparse.csr_array(values).astype(float).tocoo()
    matrix.eliminate_zeros()
    # Row-standardised weights, one over the number of neighbours, say no more than ones do.
    standardised = np.abs(matrix.data - 1 / np.bincount(matrix.row)[matrix.row]) < _ROUNDING
    if not standardised.all() and (odd := matrix.data != 1).any():
        at = np.argmax(odd & ~standardised if (odd & ~standardised).any() else odd)
        raise SympatryError(
            f"The matrix of neighbours has {'nothing' if np.isnan(matrix.data[at]) else f'{matrix.data[at]:g}'} for "
            f"{areas[matrix.row[at]]!r} and {areas[matrix.col[at]]!r}. Write 1 for neighbours and 0 elsewhere: "
            "weights are read only if each row shares 1 equally."
        )
    matrix.data[:] = 1
    if (one_way := sparse.coo_array((matrix - matrix.T) > 0)).nnz:
        pairs = listing(f"{areas[a]} to {areas[b]}" for a, b in zip(one_way.row, one_way.col, strict=True))
        raise SympatryError(
            f"The matrix of neighbours is not symmetric: it has {pairs}, but not the reverse. Give each pair both "
            "ways, or use an edge list."
        )
    return Neighbours.of(areas, matrix.row, matrix.col)
