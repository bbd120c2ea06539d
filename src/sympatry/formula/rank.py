"""Refuse a design whose columns cannot be told apart."""

from collections.abc import Sequence

import numpy as np

from sympatry.arrays import Floats
from sympatry.errors import SympatryError, listing

# Singular values of columns scaled to length one. Raw years with their squares and cubes reach about 1e-10.
_CLEARLY_INDEPENDENT = 1e-4
_DEPENDENT = 1e-13
_ROWS_PER_BLOCK = 4096


def check_rank(values: Floats, names: Sequence[str]) -> None:
    """Raise an error that names the constant or collinear columns, if there are any."""
    rows, columns = values.shape
    if columns > rows:
        raise SympatryError(
            f"The formula makes {columns} columns ({listing(names)}) from only {rows} rows, "
            "so their effects cannot all be estimated. Use fewer terms."
        )
    if not columns or _clearly_independent(values):
        return
    sizes = np.maximum(values.max(axis=0), -values.min(axis=0))
    if not sizes.all():
        raise SympatryError(
            f"{listing(np.array(names)[sizes == 0])} is zero in every row, so its effect cannot be estimated. "
            "Leave the term out, or merge levels if a combination of them never occurs."
        )
    # Cross products lose half the digits, so a close call is settled by QR, in blocks that fit the cache.
    step = max(_ROWS_PER_BLOCK, 4 * columns)
    triangles = [np.linalg.qr(values[start : start + step] / sizes, mode="r") for start in range(0, rows, step)]
    triangle = np.linalg.qr(np.vstack(triangles), mode="r")
    _, singular, directions = np.linalg.svd(triangle / np.linalg.norm(triangle, axis=0))
    null = directions[singular < _DEPENDENT * singular[0]]
    if not len(null):
        return
    involved = np.flatnonzero(np.linalg.norm(null, axis=0) > 1e-7).tolist()
    constant = [i for i in involved if np.ptp(values[:, i]) == 0 and names[i] != "Intercept"]
    if constant:
        raise SympatryError(
            f"{listing(names[i] for i in constant)} is constant, so it is collinear with the intercept. "
            "Leave it out of the formula."
        )
    raise SympatryError(
        f"The columns {listing((names[i] for i in involved), 20)} are collinear: some are exact combinations of "
        f"the others, so their effects cannot be told apart. Leave out {len(null)} of them, or merge levels."
    )


def _clearly_independent(values: Floats) -> bool:
    with np.errstate(all="ignore"):
        gram = values.T @ values
        lengths = np.sqrt(np.diag(gram))
        cosines = gram / np.outer(lengths, lengths)
    return bool(np.isfinite(cosines).all() and np.linalg.eigvalsh(cosines)[0] > _CLEARLY_INDEPENDENT**2)
