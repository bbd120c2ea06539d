"""Counts with mean mu and variance mu + phi mu**2, where phi = exp(theta) is the dispersion."""

from collections.abc import Callable

import numpy as np
from scipy import special

from sympatry.arrays import Floats
from sympatry.families.counts import Counts, tally
from sympatry.families.kernel import Cell
from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import exp, log_logistic


@inlined
def negative_binomial(y: float, eta: float, theta: float) -> tuple[float, float, float]:
    size = exp(-theta)
    log_more, log_stop, more, stop = log_logistic(eta + theta)
    return y * log_more + size * log_stop, y * stop - size * more, (y + size) * more * stop


def _stirling_rest(x: Floats) -> Floats:
    square = 1 / x**2
    return np.asarray((1 / 12 - square * (1 / 360 - square / 1260)) / x)


def _log_rising(size: Floats, count: Floats) -> Floats:
    """log Gamma(size + count) / Gamma(size), by Stirling's series where the two are large and would cancel."""
    both = size + count
    exact = special.gammaln(both) - special.gammaln(size)
    if size.max(initial=0) < 30:
        return np.asarray(exact)
    series = (size - 0.5) * np.log1p(count / size) + count * (np.log(both) - 1)
    return np.asarray(np.where(size < 30, exact, series + _stirling_rest(both) - _stirling_rest(size)))


class NegativeBinomial(Counts):
    name = "negative_binomial"
    dispersion = "dispersion"

    def cell(self, y: Floats) -> Cell:
        return negative_binomial

    def normaliser(self, y: Floats, weight: Floats) -> Callable[[Floats], Floats]:
        species, count, times = tally(y, weight)

        def total(theta: Floats) -> Floats:
            size = np.exp(-theta)[species]
            larger, smaller = np.maximum(size, count + 1), np.minimum(size, count + 1)
            ways = _log_rising(larger, smaller - 1) - special.gammaln(smaller)
            return np.bincount(species, times * ways, len(y)).astype(float)

        return total

    def theta_range(self, y: Floats, weight: Floats) -> tuple[Floats, Floats]:
        """At the lower limit, the variance at the species' mean is a ten-thousandth above Poisson's.

        A species never seen has a low upper limit: any mean could explain its zeros, given a large enough dispersion.
        """
        return -9.2 - np.logaddexp(self.start(y, weight)[0], 0), np.where((y * weight).any(1), 8.0, 0.0)

    def variance(self, mean: Floats, theta: Floats) -> Floats:
        return np.asarray(mean + np.exp(theta) * mean**2)

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        size = np.exp(-theta)
        return np.asarray(2 * (special.rel_entr(y, mean) - (y + size) * np.log1p((y - mean) / (mean + size))))

    def cdf(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        size = np.exp(-theta)
        return np.where(y < 0, 0.0, special.betainc(size, np.maximum(y, 0) + 1, size / (size + mean)))

    def draw(self, rng: np.random.Generator, mean: Floats, theta: Floats, weight: Floats) -> Floats:
        rate = rng.gamma(np.exp(-theta), mean * np.exp(theta))
        return np.asarray(rng.poisson(np.minimum(rate, 1e18)), dtype=float)
