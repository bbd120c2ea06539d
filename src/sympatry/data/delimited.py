"""Turn a CSV or TSV file into typed columns.

A column becomes numbers only when every cell is certainly a number or missing. Otherwise it stays text,
and `columns.py` objects if a model ever uses it.
"""

import io
import re
import warnings
from collections.abc import Collection
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from sympatry.data.cells import MISSING, NUMBER, THOUSANDS, labels_of, tidy
from sympatry.data.counts import FEWEST_COLUMNS, split_off_counts
from sympatry.data.layout import Layout, find_layout, split_rows
from sympatry.data.numerals import as_numbers
from sympatry.errors import SympatryError
from sympatry.limits import check_cells

_HIDDEN_ZERO = "\x01"
_CHARACTERS_SEARCHED = 100_000
_TILE = 2**17  # bytes, so that the search for zeros stays in the cache


def parse_delimited(
    text: str, as_text: Collection[str], decimal: str | None, separator: str | None = None, compact: bool = False
) -> pd.DataFrame:
    """The columns `as_text` are kept exactly as they are spelt. If `compact`, counts may have narrow types."""
    layout = find_layout(text, separator)
    start = next(islice(re.finditer("\n", text), layout.header_line - 1, None)).end()
    content, first_byte = text.encode(), len(text[:start].encode())
    # Row names and ids are left to pandas.
    width = max([2, *(i + 1 for i, name in enumerate(layout.names) if name in as_text)])
    split = None
    if (rest := len(layout.names) - width) >= FEWEST_COLUMNS:
        split = split_off_counts(content, first_byte, layout.separator.encode(), width, rest)
    content, width = (content[first_byte:], len(layout.names)) if split is None else (split[0], width)
    content, lines, separators = _scan(content, layout.separator)
    check_cells(lines, len(layout.names), "a table")
    sample = text[start : start + _CHARACTERS_SEARCHED]
    mark = decimal or ("," if _has_decimal_comma(sample, layout.separator) else ".")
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
            _check_row_lengths(text[start:], layout)
            raise SympatryError("its rows cannot be split into cells. Is a quote left open?") from error
        return table

    table = parse(na_values=list(MISSING))
    # pandas pads a short row with missing values, and may cut a long one short, and says nothing.
    if separators != len(table) * (width - 1) or (b'"' in content and table[min(layout.last_named, width - 1)].hasnans):
        _check_row_lengths(text[start:], layout)
    worded = [i for i, dtype in enumerate(table.dtypes) if dtype.kind not in "iufb" or i in kept]
    # In a column of words, NA and None are levels, so such a column is read again as it is spelt.
    spelt = [i for i in worded if i in kept or table[i].hasnans or table[i].dtype == object]
    words = parse(usecols=spelt, dtype=object, na_filter=False) if spelt else table
    for i in worded:
        column = (words if i in spelt else table)[i]
        if (typed := _typed(column, mark, bool(decimal), keep_text=i in kept)) is not table[i].array:
            table[i] = typed
    if split is not None:
        if len(table) != split[1].shape[1]:
            raise SympatryError("its rows cannot be split into cells. Is a quote left open?")
        table = pd.concat(
            [table, pd.DataFrame((split[1] if compact else split[1].astype(np.int64)).T, copy=False)], axis=1
        )
    table.columns = pd.Index(layout.names)
    return _without_empty_parts(table)


def _scan(content: bytes, separator: str) -> tuple[bytes, int, int]:
    """Count lines and separators, and swap the first zero of cells such as 007 for a mark, so that they stay text."""
    codes, starts = np.frombuffer(content, np.uint8), np.zeros(256, bool)
    starts[list(f'{separator}\n" '.encode())] = True
    padding, lines, separators = [np.zeros(0, int)], 0, 0
    for start in range(0, len(codes), _TILE):
        tile = codes[start : start + _TILE + 1]
        lines += int(np.count_nonzero(tile[:_TILE] == ord("\n")))
        separators += int(np.count_nonzero(tile[:_TILE] == ord(separator)))
        zeros = start + np.flatnonzero((tile[:-1] == ord("0")) & (tile[1:] - np.uint8(ord("0")) < 10))
        padding.append(zeros[starts[codes[zeros - 1]]])  # the first cell looks back at the final line end
    if len(places := np.concatenate(padding)):
        codes = codes.copy()
        codes[places] = ord(_HIDDEN_ZERO)
        content = codes.tobytes()
    return content, lines, separators


def _has_decimal_comma(sample: str, separator: str) -> bool:
    if separator == ",":
        return False
    cells = re.split(f'[{separator}\n" ]', sample)[:-1]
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
