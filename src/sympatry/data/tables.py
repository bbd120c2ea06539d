"""The one reader behind every entry point."""

from collections.abc import Collection, Iterable
from os import PathLike
from typing import Any, Protocol, TypeAlias

import pandas as pd

from sympatry.data import frames, r_files, workbooks
from sympatry.data.cells import label, sorted_labels
from sympatry.data.columns import Columns, as_factor
from sympatry.data.delimited import parse_delimited
from sympatry.data.sources import File, as_file, decode, read_bytes, with_options
from sympatry.data.totals import check_no_totals_row
from sympatry.errors import SympatryError


class ArrowFrame(Protocol):
    """Such as a polars DataFrame."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


TableSource: TypeAlias = str | PathLike[str] | pd.DataFrame | ArrowFrame


def read_table(
    source: TableSource,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    categorical: str | Iterable[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet or R file, or pass a frame through, with all its columns and its rows in order.

    `sheet`, `encoding` and `decimal` are as in `File`. The columns named in `categorical` become factors even if
    they hold numbers.
    """
    names = as_names(categorical)
    source = with_options(source, sheet=sheet, encoding=encoding, decimal=decimal)
    return with_categories(load_table(source, as_text=names), names)


def load_table(source: TableSource, as_text: list[str], role: str | None = None) -> pd.DataFrame:
    """Read a table. Those of the columns `as_text` that a file has keep their spelling.

    Of several sheets, the one called by the table's `role` is read.
    """
    if isinstance(source, str | PathLike):
        file = as_file(source)
        try:
            table = _read_file(file, as_text, role)
        except SympatryError as error:
            raise SympatryError(f"Cannot read {str(file)!r}: {error}") from error
        check_no_totals_row(table, repr(str(file)))
    elif isinstance(source, pd.DataFrame):
        table = source
    elif hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):
        table = frames.from_arrow(source)
    else:
        raise SympatryError(f"A table must be a path, or a pandas or polars DataFrame, not {type(source).__name__}.")
    if not len(table):
        raise SympatryError("The table has no rows.")
    return table


def _read_file(file: File, as_text: Collection[str], role: str | None) -> pd.DataFrame:
    content = read_bytes(file)
    if file.suffix in r_files.SUFFIXES:
        return r_files.r_table(file, content, role)
    if content.startswith(workbooks.SIGNATURES):
        return parse_delimited(workbooks.sheet_text(file, content, role), as_text, None, ",")
    if file.sheet is not None:
        raise SympatryError("only workbooks and R files have sheets or objects to choose from.")
    if content.startswith(frames.PARQUET_SIGNATURE) and b"\0" in content:
        return frames.read_parquet(content)
    text = decode(content, file.encoding)
    del content
    return parse_delimited(text, as_text, file.decimal, compact=role == "species")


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
