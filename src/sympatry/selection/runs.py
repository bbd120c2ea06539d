"""Rows in runs that fit the cache and share one vector of coefficients. `values` is always columns by rows."""

from typing import NamedTuple

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.engines.laplace.conditional import add
from sympatry.numerics.compiling import helper

_RUN_ROWS = 512


class Runs(NamedTuple):
    used: Floats
    weight: Floats
    starts: Ints
    """The first row of each choice set, and then the number of rows. An independent row is a set of its own."""
    first_sets: Ints
    """Of each run, and then the number of sets."""
    groups: Ints
    """Which coefficients each run has."""
    longest: int


def make_runs(used: Floats, weight: Floats, starts: Ints, groups: Ints) -> Runs:
    """`groups` is one number for each set."""
    first = np.flatnonzero(np.r_[True, (np.diff(groups) != 0) | (np.diff(starts[:-1] // _RUN_ROWS) != 0), True])
    return Runs(used, weight, starts, first, groups[first[:-1]], int(np.diff(starts[first]).max()))


@helper
def fill_predictor(values: Floats, coefficients: Floats, offset: Floats, rows: slice, eta: Floats) -> None:
    own = offset[rows]
    for i in range(len(eta)):
        eta[i] = own[i]
    for c in range(len(coefficients)):
        add(coefficients[c], values[c, rows], eta)


@helper
def fill_along(values: Floats, direction: Floats, rows: slice, along: Floats) -> None:
    """The change in eta along a direction among the last columns."""
    for i in range(len(along)):
        along[i] = 0.0
    for c in range(len(direction)):
        add(direction[c], values[len(values) - len(direction) + c, rows], along)
