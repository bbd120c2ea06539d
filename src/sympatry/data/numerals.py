"""Numbers in the spellings that pandas does not read: other decimal marks, thousands, and truth values."""

import re

import numpy as np

from sympatry.arrays import Floats
from sympatry.data.cells import MISSING, NUMBER, NUMBER_LIKE, THOUSANDS, TRUTH, ZERO_PADDED

_PLAIN = str.maketrans("\u2212\uff0d\uff0e" + "".join(map(chr, range(0xFF10, 0xFF1A))), "--.0123456789")
_LEAD = r"[-+]?[1-9][0-9]{0,2}"
_SPACE = re.compile("[ \xa0\u202f\u2009'\u2019]")
_SPACED = re.compile(rf"{_LEAD}({_SPACE.pattern}[0-9]{{3}})+([.,][0-9]+)?")
_GROUPED = {mark: re.compile(rf"{_LEAD}([{mark}][0-9]{{3}})+([{other}][0-9]+)?") for mark, other in (",.", ".,")}


def as_numbers(cells: list[str], usual: str, declared: bool) -> Floats | None:
    """None unless all the cells are certain. `usual` is the file's decimal mark, which the user may have `declared`."""
    numbers = np.full(len(cells), np.nan)
    if not all(NUMBER_LIKE.fullmatch(cell) or cell in MISSING or cell.lower() in TRUTH for cell in cells):
        return None
    cells = [cell.translate(_PLAIN) for cell in cells]
    grouping = ("." if usual == "," else ",") if declared else _thousands_mark(cells)
    marks: dict[str, bool] = {}
    for i, cell in enumerate(cells):
        if cell in MISSING:
            continue
        if cell.lower() in TRUTH:
            numbers[i] = TRUTH[cell.lower()]
            continue
        if _SPACED.fullmatch(cell):
            cell = _SPACE.sub("", cell)
        elif grouping and _GROUPED[grouping].fullmatch(cell):
            cell = cell.replace(grouping, "")
        if (
            not NUMBER.fullmatch(cell.replace(",", "."))
            or ZERO_PADDED.fullmatch(cell)
            or (grouping and grouping in cell)
        ):
            return None
        numbers[i] = float(cell.replace(",", "."))
        for mark in {".", ","}.intersection(cell):
            marks[mark] = marks.get(mark, False) or bool(grouping) or not THOUSANDS.fullmatch(cell)
    # A mark is decimal if it is the file's own, or if some cell of the column cannot be read as thousands.
    return numbers if all(certain or (len(marks) == 1 and mark == usual) for mark, certain in marks.items()) else None


def _thousands_mark(cells: list[str]) -> str | None:
    """As a cell such as 1,234.5 or 1.234.567 shows it."""
    for cell in cells:
        if cell.count(",") + cell.count(".") > 1:
            return next((mark for mark, pattern in _GROUPED.items() if pattern.fullmatch(cell)), None)
    return None
