"""Refuses numbers whose squares cannot be held, since every variance is made of them."""

from collections.abc import Sequence

import numpy as np

from sympatry.arrays import Floats
from sympatry.errors import SympatryError, listing

_LIMIT = 1e145


def largest(values: Floats) -> Floats:
    """The largest absolute value of each column."""
    return np.asarray(np.maximum(values.max(0, initial=0), -values.min(0, initial=0)))


def check_magnitudes(sizes: Floats, names: Sequence[str]) -> None:
    """`sizes` is the largest absolute value of each named column, or its length."""
    for wrong, how in (~(sizes < _LIMIT), "large"), ((sizes > 0) & (sizes < 1 / _LIMIT), "small"):
        if wrong.any():
            raise SympatryError(
                f"The values of {listing(np.array(names)[wrong])} are too {how} for their squares to be held as "
                "numbers. Change their units, and check for a code that stands for no data."
            )
