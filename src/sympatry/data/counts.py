"""Reads the wide block of counts or presences that is most of a species table, at a few operations a cell."""

from typing import Any

import numpy as np

FEWEST_COLUMNS = 16
_TILE = 2**18  # bytes, so that the work stays in the cache
_MOST_DIGITS = 9


def split_off_counts(
    content: bytes, start: int, separator: bytes, before: int, columns: int
) -> "tuple[bytes, np.ndarray[Any, Any]] | None":
    """The text of each line's first cells, and the (columns, lines) numbers after them; None unless all are counts."""
    heads, tiles = [], []
    while start < len(content):
        stop = content.find(b"\n", start + _TILE) + 1 or len(content)
        lines = [line for line in content[start:stop].split(b"\n") if line]
        tails = [line.split(separator, before)[-1] for line in lines]
        if lines:
            if (values := _counts(b"\n".join([b"", *tails, b""]), separator, len(lines), columns)) is None:
                return None
            heads += [line[: -len(tail) - 1] for line, tail in zip(lines, tails, strict=True)]
            tiles.append(values.reshape(-1, columns).T)
        start = stop
    if not tiles:
        return None
    block = np.empty((columns, len(heads)), np.result_type(*{tile.dtype for tile in tiles}))
    return b"\n".join([*heads, b""]), np.concatenate(tiles, axis=1, out=block)


def _counts(text: bytes, separator: bytes, lines: int, columns: int) -> "np.ndarray[Any, Any] | None":
    """`text` has a line end before and after each line."""
    codes, cells = np.frombuffer(text, np.uint8), lines * columns
    digits = codes - np.uint8(ord("0"))
    is_digit = digits < 10
    if (
        np.count_nonzero(codes == ord(separator)) != cells - lines
        or np.count_nonzero(is_digit) != len(codes) - cells - 1
    ):
        return None
    if len(codes) == 2 * cells + 1:
        sound = is_digit[1::2].all() and (codes[:: 2 * columns] == ord("\n")).all()
        return digits[1::2].copy() if sound else None
    last = np.flatnonzero(is_digit[:-1] > is_digit[1:])
    if len(last) != cells or (codes[last[columns - 1 :: columns] + 1] != ord("\n")).any():
        return None
    values = digits.take(last).astype(np.uint32)
    longer = np.flatnonzero(is_digit.take(last - 1))
    for place in range(1, _MOST_DIGITS):
        if not len(longer):
            return values.astype(np.min_scalar_type(values.max()))
        at = last[longer] - place
        values[longer] += digits[at] * np.uint32(10**place)
        if not ((more := is_digit[at - 1]) | (digits[at] > 0)).all():  # a code such as 007
            return None
        longer = longer[more]
    return None
