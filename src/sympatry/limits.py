"""Refuses work that is far beyond real use, or beyond this machine's memory, before anything large is made."""

from sympatry.errors import SympatryError

MAX_CELLS = 10**9
"""Of any table or design."""
MAX_FILE_BYTES = 4 * 10**9
"""Of any input file, once it is unzipped."""
_ALWAYS_THERE = 2e8  # bytes


def check_memory(needed: float, what: str, way_on: str) -> None:
    if needed < _ALWAYS_THERE:
        return
    import psutil

    if needed > (total := psutil.virtual_memory().total):
        raise SympatryError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, and this machine has {total / 1e9:,.1f} GB. "
            f"{way_on}"
        )


def check_cells(rows: int, columns: int, what: str) -> None:
    shape = f"{what} of {rows:,} rows and {columns:,} columns"
    if rows * columns > MAX_CELLS:
        raise SympatryError(f"{shape} is past the limit of {MAX_CELLS:,} cells. Use a part of it.")
    check_memory(24.0 * rows * columns, shape, "Use a part of it.")
