"""Reads the species table, however it is laid out, as sites by species."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.data.cells import label, labels_of
from sympatry.data.columns import Columns, holds_numbers
from sympatry.data.ids import ID_HEADERS, ROW_NAME_HEADERS, check_ids_are_not_measurements, id_column, indexed, loosely
from sympatry.data.long_tables import SPECIES_HEADERS, long_columns, widen
from sympatry.data.tables import TableSource, load_table
from sympatry.data.totals import names_a_total
from sympatry.errors import SympatryError, listing
from sympatry.limits import check_cells

_SAMPLED = 200  # names, to see which way a table lies


@dataclass(frozen=True)
class Arrangement:
    """What the user says of the species table. Whatever is None is found from the tables."""

    id: str | None = None
    species_in_rows: bool | None = None
    long: Sequence[str] | None = None
    unlisted: float | None = None


def read_species(
    source: TableSource, said: Arrangement, sites: pd.DataFrame | None, traits: pd.DataFrame | None
) -> tuple[pd.DataFrame, bool]:
    """The table of floats, and whether it was long, so that it cannot list what was never seen."""
    table = load_table(source, [], "species")
    likely = [] if sites is None else _likely_id_headers(sites)
    if columns := long_columns(table, said.long, said.id, likely):
        if any(Columns(table).cells(name).dtype.kind in "fb" for name in columns[:2]):
            table = load_table(source, columns[:2], "species")  # as numbers, the ids 1.10 and 1.1 would be one
        return widen(table, columns, said.unlisted), True
    if said.unlisted is not None:
        raise SympatryError("unlisted= is for a long table, with a row for each site and species. Leave it out.")
    if _has_species_in_rows(table, said, sites, traits):
        turned = _as_floats(indexed(table, source, id_column(table, None), "species table"), "site")
        return turned.rename_axis(index=said.id, columns=None), False
    column = id_column(table, said.id, likely)
    table = indexed(table, source, column, "species table")
    if said.id is None and column and sites is None:
        check_ids_are_not_measurements(table.index.tolist(), column)
    return _as_floats(table, "species"), False


def is_matrix(source: object) -> bool:
    return hasattr(type(source), "tocoo") or isinstance(source, np.ndarray)


def from_matrix(matrix: Any, sites: "pd.Index[str] | None", species: "pd.Index[str] | None") -> pd.DataFrame:
    """A matrix has no names, so it takes those of the other tables, in their order."""
    if matrix.ndim != 2 or 0 in matrix.shape or matrix.dtype.kind not in "iufb":
        raise SympatryError("A species matrix holds numbers, with a row for each site and a column for each species.")
    rows, columns = matrix.shape
    check_cells(rows, columns, "A species table")
    for names, size, side, title in (sites, rows, "rows", "site"), (species, columns, "columns", "trait"):
        if names is not None and len(names) != size:
            raise SympatryError(
                f"The species matrix has {size} {side} and the {title} table has {len(names)} rows. A matrix has no "
                "names to match, so they must be the same, in the same order."
            )
    values = (
        np.array(matrix, float, order="F")
        if isinstance(matrix, np.ndarray)
        else matrix.astype(float).toarray(order="F")
    )
    sites = pd.Index([str(i + 1) for i in range(rows)]) if sites is None else sites
    species = pd.Index([f"sp{j + 1}" for j in range(columns)]) if species is None else species.rename(None)
    return _finite(pd.DataFrame(values, sites, species, copy=False))


def _likely_id_headers(sites: pd.DataFrame) -> list[Hashable]:
    first = [header for header in sites.columns[:2] if header not in ROW_NAME_HEADERS][:1]
    named = [header for header in sites.columns if str(header).lower().removesuffix("_id") in ID_HEADERS]
    return [sites.index.name, *first, *(header for header in named if not holds_numbers(Columns(sites).cells(header)))]


def _has_species_in_rows(
    table: pd.DataFrame, said: Arrangement, sites: pd.DataFrame | None, traits: pd.DataFrame | None
) -> bool:
    if said.species_in_rows is not None or (said.id is not None and said.id in [*table.columns, table.index.name]):
        return bool(said.species_in_rows)
    column = id_column(table, None)
    corner = table.index.name if column is None else column
    down = _loose(table.index if column is None else Columns(table).cells(column))
    across = _loose(table.columns)
    # Sites and species that are both numbered match either way, so only a clear majority turns the table.
    for other, usual, turned in (sites, down, across), (traits, across, down):
        if other is not None and table.shape[1]:
            names = id_column(other, said.id if other is sites and said.id in other.columns else None)
            ids = other.index if names is None else Columns(other).cells(names)
            if len(usual & _loose(ids)) > len(usual) / 2:
                return False
            if len(turned & _loose(ids, len(ids))) > len(turned) / 2:
                return len(usual & _loose(ids, len(ids))) <= len(usual) / 2
    return loosely(str(corner)) in SPECIES_HEADERS


def _loose(names: "pd.Series[Any] | pd.Index[Any]", most: int = _SAMPLED) -> set[str]:
    return {loosely(label(name)) for name in names.array[:most].tolist()}


def _as_floats(table: pd.DataFrame, across: str) -> pd.DataFrame:
    """Sites by species. `across` is what the given columns are: "species" or "site"."""
    names = pd.Index(labels_of(table.columns.tolist()))
    wanted = names != table.index.name
    names = names[wanted]
    if not len(names):
        raise SympatryError(f"The species table has ids but no {across}. It needs one column for each {across}.")
    if "" in names:
        raise SympatryError("A column of the species table has values but no name. Name it or remove it.")
    if names.has_duplicates:
        repeated = listing(names[names.duplicated()].unique())
        raise SympatryError(f"The species table has more than one column for {repeated}. Merge or rename them.")
    if totals := [name for name in names[[0, -1]].unique() if names_a_total(name)]:
        raise SympatryError(f"The column {listing(totals)} of the species table holds totals. Remove it.")
    check_cells(len(table), len(names), "A species table")
    table = table.iloc[:, 1:] if wanted[1:].all() and not wanted[0] else table.iloc[:, wanted]
    kinds = {dtype.kind if isinstance(dtype, np.dtype) else "O" for dtype in table.dtypes}
    if kinds <= set("iufb"):
        values = table.to_numpy(dtype=float, copy=True)
    else:
        values = _by_column(table.set_axis(names, axis=1), across)
    values, axes = (values, (table.index, names)) if across == "species" else (values.T, (names, table.index))
    # One order in memory from every source, so that sums round alike.
    floats = pd.DataFrame(np.require(values, requirements=["F", "W"]), axes[0], axes[1], copy=False)
    return floats if kinds <= set("iub") else _finite(floats)


def _by_column(table: pd.DataFrame, across: str) -> Floats:
    columns = Columns(table, "site" if across == "species" else "row")
    try:
        return np.array([columns.numbers(name) for name in table.columns]).T
    except SympatryError as error:
        wordy = sum(not holds_numbers(cells) for _, cells in table.items()) > table.shape[1] / 3
        hint = " If it has a row for each site and species, name its columns with long=." * wordy
        raise SympatryError(
            f"In the species table, every column but the ids must be a {across}. {error}{hint}"
        ) from error


def _finite(table: pd.DataFrame) -> pd.DataFrame:
    if (infinite := np.isinf(table.to_numpy())).any():
        row, column = np.argwhere(infinite)[0]
        raise SympatryError(
            f"Species {table.columns[column]!r} is infinite at site {table.index[row]!r}. Correct that cell."
        )
    return table
