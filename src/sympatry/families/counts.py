"""What the families of counts have in common."""

import numpy as np

from sympatry.arrays import Floats, Ints, Mask
from sympatry.families.base import Family


class Counts(Family):
    links = ("log",)
    values = "a whole number, zero or more"

    def valid(self, y: Floats) -> Mask:
        return np.asarray((y >= 0) & (y == np.round(y)))

    def start(self, y: Floats, weight: Floats) -> tuple[Floats, Floats]:
        return np.log(((y * weight).sum(1) + 0.5) / (weight.sum(1) + 0.5)), np.zeros(len(y))

    def ends(self, y: Floats) -> tuple[Mask, Mask]:
        return y == 0, np.zeros(y.shape, bool)

    def suits_single_precision(self, y: Floats) -> bool:
        return bool(y.max() <= 2000)


def tally(y: Floats, weight: Floats) -> tuple[Ints, Floats, Floats]:
    """Each species' distinct positive counts with their total weight, so that log-gamma is taken once for each."""
    species, rows = np.nonzero(y)
    pairs, position = np.unique(y[species, rows] * len(y) + species, return_inverse=True)
    times = np.bincount(position, weight[species, rows], len(pairs)).astype(float)
    return (pairs % len(y)).astype(int), pairs // len(y), times
