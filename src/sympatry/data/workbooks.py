"""A sheet of an Excel or OpenDocument workbook, as the CSV text that the one parser reads."""

import csv
import datetime
import io
from functools import cache
from typing import Any

from sympatry.data.parts import choose_part
from sympatry.data.sources import File
from sympatry.errors import SympatryError
from sympatry.limits import check_cells

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def sheet_text(file: File, content: bytes, role: str | None) -> str:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet = cache(book.get_sheet_by_name)
        sheets = [about for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]
        shown = {about.name for about in sheets if about.visible == SheetVisibleEnum.Visible}

        def holds_table(name: str) -> bool:
            return name in shown and min(sheet(name).height, sheet(name).width) > 1

        chosen = sheet(choose_part(file, [about.name for about in sheets], role, holds_table, "sheet"))
        check_cells(chosen.total_height, chosen.total_width, "a sheet")
        rows = chosen.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise SympatryError(f"it is not a text file, nor a workbook that can be opened ({error}).") from error
    # A value merged over several rows, such as a site's name beside its plots, belongs to each of them.
    for (top, left), (bottom, right) in chosen.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1] if left == right else ():
            row[left : left + 1] = rows[top][left : left + 1]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow([int(cell) if type(cell) is float and cell.is_integer() else _spelt(cell) for cell in row])
    return text.getvalue()


def _spelt(cell: Any) -> Any:
    if isinstance(cell, bool):
        return "TRUE" if cell else "FALSE"
    return cell.isoformat(" ") if isinstance(cell, datetime.datetime) else cell
