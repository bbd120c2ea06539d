"""Find the ids of a table, and match two tables by them."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from difflib import get_close_matches
from itertools import islice
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from sympatry.arrays import Ints
from sympatry.data.cells import NUMBER, labels_of
from sympatry.data.columns import Columns, holds_numbers
from sympatry.data.dates import iso_dates
from sympatry.data.tables import TableSource, load_table
from sympatry.data.totals import totals_among
from sympatry.errors import SympatryError, listing

ROW_NAME_HEADERS = ("", "Unnamed: 0")
ID_HEADERS = ("id", "site", "plot", "sample", "quadrat", "station")
_ROLES = {"species table": "species", "site table": "sites", "trait table": "traits"}


def id_column(table: pd.DataFrame, given: str | None, likely: Iterable[Hashable] = ()) -> str | None:
    """The header of the column of ids, or None if they are in the index. Another table suggests the `likely` ones."""
    headers = labels_of(table.columns.tolist())
    if given is not None:
        return None if given == table.index.name and given not in headers else given
    if table.index.name is not None or table.index.dtype.kind == "O" or not headers:
        return None
    for header in likely:
        if header in headers and header not in ROW_NAME_HEADERS and Columns(table).cells(str(header)).is_unique:
            return str(header)
    if headers[0] not in ROW_NAME_HEADERS and holds_numbers(first := table.iloc[:, 0]) and not _could_be_ids(first):
        named = [header for header in headers if header.lower().removesuffix("_id") in ID_HEADERS]
        if named and Columns(table).cells(named[0]).is_unique:
            return named[0]
    if len(headers) > 1 and headers[0] in ROW_NAME_HEADERS and holds_numbers(table.iloc[:, 0]):
        # R and pandas write row numbers in front of the real ids, unless the numbers are the ids.
        second = table.iloc[:, 1]
        if headers[1].lower().removesuffix("_id") in ID_HEADERS or (not holds_numbers(second) and second.is_unique):
            return headers[1]
    return headers[0]


def _could_be_ids(cells: "pd.Series[Any]") -> bool:
    return cells.is_unique and not cells.hasnans


def indexed(table: pd.DataFrame, source: TableSource, column: str | None, title: str) -> pd.DataFrame:
    """The table with its ids as a text index, and without the row names of R or pandas."""
    try:
        cells = table.index if column is None else Columns(table).cells(column)
    except SympatryError as error:
        raise SympatryError(f"Cannot find the ids of the {title}. {error}") from error
    if column is not None and cells.dtype.kind in "fb" and isinstance(source, str | PathLike):
        # As numbers, the ids 1.10 and 1.1 would be one.
        cells = Columns(load_table(source, [column], _ROLES.get(title))).cells(column)
    cells = cells.to_flat_index() if isinstance(cells, pd.MultiIndex) else cells
    values = np.asarray(cells.array, object).tolist()
    names = iso_dates(labels_of(values))
    ids = pd.Index(cells.array if names is values and cells.dtype == "str" else names)
    where = f"the {title} ({'its index' if column is None else f'column {column!r}'})"
    way_on = "If the ids are in another column, put it first" + ("." if "trait" in title else " or name it with id=.")
    if (empty := np.asarray(cells.isna()) | (ids == "")).any():
        rows = listing(np.flatnonzero(empty) + 1)
        raise SympatryError(f"Ids are missing in {where}, in data rows {rows}. Fill them in. {way_on}")
    if len(set(names)) < len(names):
        long = " If it has a row for each site and species, name its columns with long=." * ("species" in title)
        repeated = listing(sorted(set(ids[ids.duplicated()])))
        raise SympatryError(f"Ids are repeated in {where}: {repeated}. Give each row its own. {way_on}{long}")
    if totals := totals_among(names):
        raise SympatryError(f"The row {listing(totals)} of the {title} holds totals, not an observation. Remove it.")
    name = table.index.name if column is None else None if column in ROW_NAME_HEADERS else column
    if table.shape[1] and table.columns[0] in ROW_NAME_HEADERS:
        table = table.iloc[:, 1:]
    return table.set_axis(ids.rename(name))


def check_ids_are_not_measurements(ids: Collection[str], column: str) -> None:
    """With no second table to match, a species taken for the ids would vanish unnoticed."""
    if all(map(NUMBER.fullmatch, ids)) and not all(map(str.isdigit, ids)):
        raise SympatryError(
            f"The first column of the species table, {column!r}, holds measurements rather than site ids. "
            f"Add a first column of ids, or pass id={column!r} if these are the ids."
        )


def match(ids: "pd.Index[str]", offered: "pd.Index[str]", what: str, title: str, allow_extra: bool = False) -> Ints:
    """For each id of the species table, its position in another table that must have the same ids."""
    if ids.equals(offered):
        return np.arange(len(ids))
    wanted = ids.tolist()
    positions = {name: i for i, name in enumerate(offered.tolist())}
    found = {name: positions.pop(name) for name in wanted if name in positions}
    absent = [name for name in wanted if name not in found]
    spellings = Counter(map(loosely, [*absent, *positions]))
    spare = {loosely(name): name for name in positions}
    for name in absent:
        if spellings[loosely(name)] == 2 and loosely(name) in spare:
            found[name] = positions.pop(spare.pop(loosely(name)))
    if len(found) < len(wanted) or (positions and not allow_extra):
        raise _mismatch([name for name in absent if name not in found], list(positions), what, title)
    return np.array([found[name] for name in wanted], dtype=np.intp)


def loosely(name: str) -> str:
    # R's read.csv puts dots for the spaces in a header, and trees put underscores.
    spaced = name if NUMBER.fullmatch(name) else name.replace("_", " ").replace(".", " ")
    return " ".join(spaced.casefold().split())


def _mismatch(absent: list[str], extra: list[str], what: str, title: str) -> SympatryError:
    sentences = [f"The {what} of the species table and the {title} do not match."]
    if absent:
        sentences.append(f"Only in the species table: {listing(absent)}.")
    if extra:
        sentences.append(f"Only in the {title}: {listing(extra)}.")
    for name in islice(absent, 3):
        sentences += [f"Is {name!r} the same as {near!r}?" for near in get_close_matches(name, extra[:5000], 1)]
    sentences.append("Correct the spelling, or add or remove rows so that both tables have the same ones.")
    return SympatryError(" ".join(sentences))
