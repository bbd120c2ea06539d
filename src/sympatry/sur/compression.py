"""Replaces any number of rows by a square matrix with the same cross products."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints, Mask

_ROWS_AT_ONCE = 4096
# Cross products lose as many digits as the least eigenvalue of their cosines has zeros.
_WELL_CONDITIONED = 1e-6


def upper_factor(matrix: Floats) -> Floats:
    """The R of a QR decomposition."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def patterns_of(seen: Mask) -> tuple[Mask, list[Ints]]:
    """The distinct rows of a mask, and where each occurs."""
    if seen.all():
        return np.ones((1, seen.shape[1]), bool), [np.arange(len(seen))]
    codes: Ints = np.zeros(len(seen), np.intp)
    for column in seen.T:
        codes = pd.factorize(2 * codes + column)[0]
    groups: list[Ints] = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return seen[[rows[0] for rows in groups]], groups


def tiles(columns: Sequence[Floats], rows: Ints, weights: Floats | None) -> Iterator[tuple[Ints | slice, Floats]]:
    """Some rows at a time: which they are, and their weighted values as columns by rows. The array is reused."""
    buffer = np.empty((len(columns), min(len(rows), _ROWS_AT_ONCE)))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        where = slice(some[0], some[-1] + 1) if some[-1] - some[0] + 1 == len(some) else some
        tile = buffer[:, : len(some)]
        for line, column in zip(tile, columns, strict=True):
            line[:] = column[where]
        if weights is not None:
            tile *= np.sqrt(weights[where])
        yield where, tile


def compress(columns: Sequence[Floats], rows: Ints, weights: Floats | None) -> Floats:
    """R such that R'R = Z'WZ: by Cholesky where that is accurate, and otherwise by the slower QR."""
    size = len(columns)
    with np.errstate(all="ignore"):
        gram = sum((tile @ tile.T for _, tile in tiles(columns, rows, weights)), np.zeros((size, size)))
        lengths = np.sqrt(np.diag(gram))
        cosines = gram / np.outer(lengths, lengths)
    if np.isfinite(cosines).all() and np.linalg.eigvalsh(cosines)[0] > _WELL_CONDITIONED:
        return np.asarray(np.linalg.cholesky(cosines).T * lengths)
    triangle: Floats = np.zeros((size, size))
    for _, tile in tiles(columns, rows, weights):
        triangle = upper_factor(np.hstack([triangle.T, tile]).T)
    return triangle
