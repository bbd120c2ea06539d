"""Turn a CSV or TSV file into typed columns.

A column becomes numbers only when every cell is certainly a number or missing. Otherwise it stays text,
and `columns.py` objects if a model ever uses it.
"""

import gzip
import io
import re
import warnings
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.data.cells import MISSING, NUMBER, THOUSANDS, ZERO_PADDED, tidy
from sympatry.data.layout import Layout, find_layout, split_rows
from sympatry.errors import SympatryError

# Tried in order, after any byte-order mark. Statistical detectors mistake short tables, even in valid UTF-8.
_ENCODINGS = ["utf-8", "windows-1252"]
_HIDDEN_ZERO = "\x01"
_TRUTH = {"true": 1.0, "false": 0.0}
_CHARACTERS_SEARCHED = 100_000


def read_delimited(path: Path, as_text: Collection[str]) -> pd.DataFrame:
    """Read a file, keeping the named columns exactly as they are spelt."""
    try:
        text = read_text(path)
        return _parse(text, find_layout(text), as_text)
    except SympatryError as error:
        raise SympatryError(f"Cannot read {str(path)!r}: {error}") from error


def read_text(path: Path) -> str:
    from bs4.dammit import UnicodeDammit

    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise SympatryError(f"{getattr(error, 'strerror', None) or error}.") from error
    if not content:
        raise SympatryError("it is empty.")
    decoded = UnicodeDammit(content, user_encodings=_ENCODINGS)
    text = decoded.unicode_markup or ""
    if decoded.contains_replacement_characters or "\0" in text or _HIDDEN_ZERO in text:
        raise SympatryError("it is not a text file in a known encoding. Save it as CSV (UTF-8), or pass a DataFrame.")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") else text + "\n"


def _parse(text: str, layout: Layout, as_text: Collection[str]) -> pd.DataFrame:
    body = text.split("\n", layout.header_line)[-1]
    content = _hide_leading_zeros(body.encode(), layout.separator)
    decimal_comma = _has_decimal_comma(body, layout.separator)
    kept = [i for i, name in enumerate(layout.names) if name in as_text]

    def parse(**options: Any) -> pd.DataFrame:
        try:
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                table: pd.DataFrame = pd.read_csv(
                    io.BytesIO(content),
                    sep=layout.separator,
                    decimal="," if decimal_comma else ".",
                    names=range(len(layout.names)),
                    index_col=False,
                    skipinitialspace=True,
                    keep_default_na=False,
                    low_memory=False,
                    **options,
                )
        except (ValueError, OverflowError, pd.errors.ParserWarning) as error:
            _check_row_lengths(body, layout)
            raise SympatryError("its rows cannot be split into cells. Is a quote left open?") from error
        return table

    table = parse(na_values=list(MISSING))
    # pandas pads a short row with missing values, and says nothing.
    if table[layout.last_named].hasnans and (
        '"' in body or body.count(layout.separator) != len(table) * (len(layout.names) - 1)
    ):
        _check_row_lengths(body, layout)
    worded = [i for i, dtype in enumerate(table.dtypes) if dtype.kind not in "iufb" or i in kept]
    # In a column of words, NA and None are levels, so such a column is read again as it is spelt.
    spelt = [i for i in worded if i in kept or table[i].hasnans or table[i].dtype == object]
    words = parse(usecols=spelt, dtype=object, na_filter=False) if spelt else table
    for i in worded:
        table[i] = _typed((words if i in spelt else table)[i], decimal_comma, keep_text=i in kept)
    table.columns = pd.Index(layout.names)
    return _without_empty_parts(table)


def _hide_leading_zeros(content: bytes, separator: str) -> bytes:
    """Swap the first zero of cells such as 007 for a mark, so that pandas leaves their columns as text."""
    codes = np.frombuffer(b"\n" + content, np.uint8)
    zeros = np.flatnonzero((codes[1:-1] == ord("0")) & (codes[2:] - np.uint8(ord("0")) < 10))
    padding = zeros[np.isin(codes[zeros], list(f'{separator}\n" '.encode()))]
    if not len(padding):
        return content
    marked = codes[1:].copy()
    marked[padding] = ord(_HIDDEN_ZERO)
    return marked.tobytes()


def _has_decimal_comma(body: str, separator: str) -> bool:
    if separator == ",":
        return False
    cells = re.split(f'[{separator}\n" ]', body[:_CHARACTERS_SEARCHED])[:-1]
    commas = [cell for cell in cells if "," in cell and NUMBER.fullmatch(cell.replace(",", "."))]
    if commas:
        return not all(map(THOUSANDS.fullmatch, commas))
    # Semicolons go with decimal commas, so a point there marks thousands unless some number shows otherwise.
    points = [cell for cell in cells if "." in cell and NUMBER.fullmatch(cell)]
    return separator == ";" and bool(points) and all(map(THOUSANDS.fullmatch, points))


def _check_row_lengths(body: str, layout: Layout) -> None:
    for row in split_rows(body, layout.separator):
        if not layout.last_named < len(row.cells) <= len(layout.names):
            raise SympatryError(
                f"line {layout.header_line + row.line}, which starts with {row.cells[0][:40]!r}, has "
                f"{len(row.cells)} cells but the header has {len(layout.names)}. Give every row one cell for each "
                f"column, quote cells that contain {layout.separator!r}, and remove notes below the table."
            )


def _typed(column: "pd.Series[Any]", decimal_comma: bool, keep_text: bool) -> Any:
    codes, distinct = pd.factorize(np.asarray(column, dtype=object))
    cells = [tidy(cell.replace(_HIDDEN_ZERO, "0")) for cell in distinct]
    numbers = None if keep_text else _as_numbers(cells, decimal_comma)
    return np.array([cell or None for cell in cells], dtype=object)[codes] if numbers is None else numbers[codes]


def _as_numbers(cells: list[str], decimal_comma: bool) -> Floats | None:
    """Read the spellings that pandas does not, or give None unless all the cells are certain."""
    numbers = np.full(len(cells), np.nan)
    marks: dict[str, bool] = {}
    for i, cell in enumerate(cells):
        if cell in MISSING:
            continue
        cell = cell.replace("\u2212", "-")
        if cell.lower() in _TRUTH:
            numbers[i] = _TRUTH[cell.lower()]
        elif NUMBER.fullmatch(cell.replace(",", ".")) and not ZERO_PADDED.fullmatch(cell):
            numbers[i] = float(cell.replace(",", "."))
            for mark in {".", ","}.intersection(cell):
                marks[mark] = marks.get(mark, False) or not THOUSANDS.fullmatch(cell)
        else:
            return None
    # A mark is decimal if it is the file's own, or if some cell of the column cannot be read as thousands.
    usual = "," if decimal_comma else "."
    return numbers if all(certain or (len(marks) == 1 and mark == usual) for mark, certain in marks.items()) else None


def _without_empty_parts(table: pd.DataFrame) -> pd.DataFrame:
    unnamed = [i for i, name in enumerate(table.columns) if not name]
    empty = [i for i in unnamed if table.iloc[:, i].isna().all()]
    if empty:
        table = table.iloc[:, np.delete(np.arange(table.shape[1]), empty)]
    # A lone NA is an unobserved response, not an empty row.
    if table.shape[1] > 1 and table.iloc[:, 0].hasnans:
        table = table.dropna(how="all").reset_index(drop=True)
    if table.empty:
        raise SympatryError("it has no rows of data below its header.")
    return table
