"""Counts with mean and variance mu."""

from collections.abc import Callable

import numpy as np
from scipy import special

from sympatry.arrays import Floats
from sympatry.families.counts import Counts, tally
from sympatry.families.kernel import Cell
from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import exp


@inlined
def poisson(y: float, eta: float, theta: float) -> tuple[float, float, float]:
    mean = exp(eta)
    return y * eta - mean, y - mean, mean


class Poisson(Counts):
    name = "poisson"

    def cell(self, y: Floats) -> Cell:
        return poisson

    def normaliser(self, y: Floats, weight: Floats) -> Callable[[Floats], Floats]:
        species, count, times = tally(y, weight)
        total = -np.bincount(species, times * special.gammaln(count + 1), len(y)).astype(float)
        return lambda theta: total

    def variance(self, mean: Floats, theta: Floats) -> Floats:
        return mean

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        return np.asarray(2 * special.kl_div(y, mean))

    def cdf(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        return np.where(y < 0, 0.0, special.pdtr(np.maximum(y, 0), mean))

    def draw(self, rng: np.random.Generator, mean: Floats, theta: Floats, weight: Floats) -> Floats:
        return np.asarray(rng.poisson(np.minimum(mean, 1e18)), dtype=float)

    def exact_expectation(self, y: Floats, mean: Floats, variance: Floats, theta: Floats) -> list[Floats]:
        rate = np.exp(np.minimum(mean + variance / 2, 300))
        return [y * mean - rate, y - rate, rate, rate, rate]
