"""CSV files in which text stays text when a spreadsheet opens them."""

from pathlib import Path

import pandas as pd

from sympatry.data.cells import NUMBER
from sympatry.files import replacing


def _as_text(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    runs = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) and not NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell


def csv_text(table: pd.DataFrame) -> str:
    """The table without its index."""
    safe: pd.DataFrame = table.apply(lambda column: column if column.dtype.kind in "iufb" else column.map(_as_text))
    return safe.rename(columns=_as_text).to_csv(index=False, lineterminator="\n")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    with replacing(path) as temporary:
        temporary.write_text(csv_text(table), encoding="utf-8")
