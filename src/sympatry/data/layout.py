"""Find the separator and the header of a delimited text."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from sympatry.data.cells import MISSING, NUMBER_LIKE, tidy
from sympatry.errors import SympatryError

# On a tie the comma comes last, because it also occurs inside numbers.
_SEPARATORS = "\t;|,"
_DECLARATION = re.compile(r'"?sep=([\t;|,])"?[\t;|, ]*\n', re.IGNORECASE)
_SAMPLED_LINES = 40


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    """One for each field of a row; empty where the header has none."""
    header_line: int
    """The line on which the header ends, counting from one."""

    @property
    def last_named(self) -> int:
        return max(i for i, name in enumerate(self.names) if name)


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        # The cell above row names is blank, but it is part of the header.
        above_row_names = len(self.cells) > 1 and not self.cells[0] and bool(self.cells[1])
        return sum(map(bool, self.cells)) + above_row_names

    @property
    def has_numbers(self) -> bool:
        return any(NUMBER_LIKE.fullmatch(cell) or (cell and cell in MISSING) for cell in self.cells)


def find_layout(text: str, separator: str | None = None) -> Layout:
    declared = _DECLARATION.match(text)
    lines = [match[0] for match in islice(re.finditer(r".*\n", text), _SAMPLED_LINES)]
    if declared:
        lines[0] = "\n"
    sample = "".join(lines)
    known = declared[1] if declared else separator
    candidates = known or [mark for mark in _SEPARATORS if mark in sample or mark == ","]
    splits = {mark: split_rows(sample, mark) for mark in candidates}
    separator = max(splits, key=lambda mark: (_regular_rows(splits[mark]), mark == "," and _width(splits[mark]) == 1))
    rows = splits[separator]
    if len(rows) < 2:
        raise SympatryError("it has no rows of data. A table needs a header and at least one row below it.")
    position = _header_position(rows)
    header, body = rows[position], rows[position + 1 :]
    names = [tidy(cell) for cell in header.cells]
    if names[0] and all(NUMBER_LIKE.fullmatch(name) for name in names):
        raise SympatryError(f"line {header.line} holds numbers where the column names should be. Add a header row.")
    if body and all(len(row.cells) == len(names) + 1 for row in body):
        # Either R's write.table left out the cell above the row names, or each row ends with a separator.
        names = ["", *names] if any(row.cells[-1] for row in body) else [*names, ""]
    return Layout(separator, names, header.line)


def split_rows(text: str, separator: str) -> list[Row]:
    """The rows that are not empty."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, list(map(str.strip, cells))) for cells in reader]
    except csv.Error as error:
        raise SympatryError(f"line {reader.line_num} cannot be split into cells. Is a quote left open?") from error
    return [row for row in rows if any(row.cells)]


def _width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _regular_rows(rows: list[Row]) -> int:
    width = _width(rows)
    return sum(len(row.cells) == width for row in rows) if width > 1 else 0


def _header_position(rows: list[Row]) -> int:
    """Skip titles: lone cells, and short rows above a fuller row of words that has numbers below it."""
    if _width(rows) == 1 and len(rows[-1].cells) == 1:
        return 0
    position = next((i for i, row in enumerate(rows[:-1]) if row.filled > 1), 0)
    if position and rows[position].has_numbers and all(row.filled <= 1 for row in rows[position + 1 :]):
        return 0
    for i in range(position + 1, len(rows) - 1):
        fuller = rows[i].filled > max(row.filled for row in rows[:i])
        if fuller and not rows[i].has_numbers and rows[i + 1].has_numbers:
            return i
        if rows[i].filled >= _width(rows):
            break
    return position
