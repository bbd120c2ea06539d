"""Turn a CSV or TSV file into typed columns.

A column becomes numbers only when every cell is certainly a number or missing. Otherwise it stays text,
and `columns.py` objects if a model ever uses it.
"""

import io
import re
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from sympatry.data.cells import MISSING, NUMBER, THOUSANDS, labels_of, tidy
from sympatry.data.layout import Layout, find_layout, split_rows
from sympatry.data.numerals import as_numbers
from sympatry.errors import SympatryError
from sympatry.limits import check_cells

_HIDDEN_ZERO = "\x01"
_CHARACTERS_SEARCHED = 100_000
_FEWEST_DIGITS = 16
_TILE = 2**17  # bytes, so that the search for zeros stays in the cache


def parse_delimited(
    text: str, as_text: Collection[str], decimal: str | None, separator: str | None = None
) -> pd.DataFrame:
    """The named columns are kept exactly as they are spelt."""
    layout = find_layout(text, separator)
    body = text.split("\n", layout.header_line)[-1]
    spelt_up_to = max((i + 1 for i, name in enumerate(layout.names) if name in as_text), default=1)
    content, digits = _split_off_digits(body.encode(), layout.separator, len(layout.names) - max(spelt_up_to, 2))
    content, lines, separators = _scan(content, layout.separator)
    check_cells(lines, len(layout.names), "a table")
    width = len(layout.names) - digits.shape[1]
    mark = decimal or ("," if _has_decimal_comma(body, layout.separator) else ".")
    kept = [i for i, name in enumerate(layout.names) if name in as_text]

    def parse(**options: Any) -> pd.DataFrame:
        try:
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # such columns are read again as text
                table: pd.DataFrame = pd.read_csv(
                    io.BytesIO(content),
                    sep=layout.separator,
                    decimal=mark,
                    names=range(width),
                    index_col=False,
                    skipinitialspace=True,
                    keep_default_na=False,
                    **options,
                )
        except (ValueError, OverflowError, pd.errors.ParserWarning) as error:
            _check_row_lengths(body, layout)
            raise SympatryError("its rows cannot be split into cells. Is a quote left open?") from error
        return table

    table = parse(na_values=list(MISSING))
    # pandas pads a short row with missing values, and may cut a long one short, and says nothing.
    if separators != len(table) * (width - 1) or ('"' in body and table[min(layout.last_named, width - 1)].hasnans):
        _check_row_lengths(body, layout)
    worded = [i for i, dtype in enumerate(table.dtypes) if dtype.kind not in "iufb" or i in kept]
    # In a column of words, NA and None are levels, so such a column is read again as it is spelt.
    spelt = [i for i in worded if i in kept or table[i].hasnans or table[i].dtype == object]
    words = parse(usecols=spelt, dtype=object, na_filter=False) if spelt else table
    for i in worded:
        column = (words if i in spelt else table)[i]
        if (typed := _typed(column, mark, bool(decimal), keep_text=i in kept)) is not table[i].array:
            table[i] = typed
    if digits.size:
        if len(table) != len(digits):
            raise SympatryError("its rows cannot be split into cells. Is a quote left open?")
        table = pd.concat([table, pd.DataFrame(digits.astype(np.int64), copy=False)], axis=1)
    table.columns = pd.Index(layout.names)
    return _without_empty_parts(table)


def _split_off_digits(content: bytes, separator: str, most: int) -> tuple[bytes, "np.ndarray[Any, Any]"]:
    """Cut off the last `most` columns if every cell is one digit, as in presences: they need no parsing."""
    first = content[: content.find(b"\n")]
    if most >= _FEWEST_DIGITS and first[-2 * most :: 2] == separator.encode() * most:
        lines = content.rstrip(b"\n").split(b"\n")
        ends = b"".join([line[-2 * most :] for line in lines])
        if len(ends) == 2 * most * len(lines):
            # A separator and its digit as one number. Any other pair leaves bits outside the digit's byte, or over 9.
            pairs = np.frombuffer(ends, "<u2") - np.uint16(ord(separator) + 256 * ord("0"))
            if not np.bitwise_or.reduce(pairs) & 255 and pairs.max() <= 9 * 256:
                starts = b"\n".join([*(line[: -2 * most] for line in lines), b""])
                return starts, pairs.view(np.uint8)[1::2].reshape(-1, most)
    return content, np.empty((0, 0), np.uint8)


def _scan(content: bytes, separator: str) -> tuple[bytes, int, int]:
    """Count lines and separators, and swap the first zero of cells such as 007 for a mark, so that they stay text."""
    codes, starts = np.frombuffer(content, np.uint8), np.zeros(256, bool)
    starts[list(f'{separator}\n" '.encode())] = True
    padding, lines, separators = [np.zeros(0, int)], 0, 0
    for start in range(0, len(codes), _TILE):
        tile = codes[start : start + _TILE + 1]
        lines += np.count_nonzero(tile[:_TILE] == ord("\n"))
        separators += np.count_nonzero(tile[:_TILE] == ord(separator))
        zeros = start + np.flatnonzero((tile[:-1] == ord("0")) & (tile[1:] - np.uint8(ord("0")) < 10))
        padding.append(zeros[starts[codes[zeros - 1]]])  # the first cell looks back at the final line end
    if len(places := np.concatenate(padding)):
        codes = codes.copy()
        codes[places] = ord(_HIDDEN_ZERO)
        content = codes.tobytes()
    return content, int(lines), int(separators)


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


def _typed(column: "pd.Series[Any]", mark: str, declared: bool, keep_text: bool) -> Any:
    codes, distinct = pd.factorize(column.array)
    spelt = cells = distinct.tolist()
    if labels_of(spelt) is not spelt or _HIDDEN_ZERO in "".join(spelt) or "" in spelt:
        cells = [tidy(cell.replace(_HIDDEN_ZERO, "0")) for cell in spelt]
    if not keep_text and (numbers := as_numbers(cells, mark, declared)) is not None:
        return numbers[codes]
    if cells is spelt and column.dtype != object:
        return column.array
    return np.array([cell or None for cell in cells], dtype=object)[codes]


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
