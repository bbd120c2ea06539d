"""The one reader behind every entry point."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from sympatry.data.cells import label, sorted_labels
from sympatry.data.columns import Columns, as_factor
from sympatry.data.delimited import read_delimited
from sympatry.data.totals import check_no_totals_row
from sympatry.errors import SympatryError

TableSource: TypeAlias = str | PathLike[str] | pd.DataFrame


def read_table(source: TableSource, *, categorical: str | Iterable[str] = ()) -> pd.DataFrame:
    """Read a CSV or TSV file, or pass a DataFrame through, with all its columns and its rows in order.

    The columns named in `categorical` become factors even if they hold numbers.
    """
    names = as_names(categorical)
    return with_categories(load_table(source, as_text=names), names)


def load_table(source: TableSource, as_text: list[str]) -> pd.DataFrame:
    """Read a table. Those of the columns `as_text` that a file has keep their spelling."""
    if isinstance(source, pd.DataFrame):
        if not len(source):
            raise SympatryError("The table has no rows.")
        return source
    if not isinstance(source, str | PathLike):
        raise SympatryError(f"A table must be a path or a pandas DataFrame, not {type(source).__name__}.")
    table = read_delimited(Path(source).expanduser(), as_text)
    check_no_totals_row(table, repr(str(source)))
    return table


def with_categories(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    if names:
        table = table.copy(deep=False)
    for name in names:
        cells = Columns(table).cells(name)
        if not isinstance(cells.dtype, pd.CategoricalDtype):
            factor = as_factor(cells)
            levels = sorted_labels(factor.labels)
            table[cells.name] = pd.Categorical.from_codes(factor.codes_among(levels), pd.Index(levels))
    return table


def as_names(names: str | Iterable[str]) -> list[str]:
    """One name or several, as a list."""
    return [label(name) for name in ([names] if isinstance(names, str) or not isinstance(names, Iterable) else names)]
