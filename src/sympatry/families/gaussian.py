"""Measurements with mean mu and standard deviation sigma = exp(theta)."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from sympatry.arrays import Floats, Mask
from sympatry.families.base import Family
from sympatry.families.kernel import Cell
from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import exp, like


@inlined
def gaussian(y: float, eta: float, theta: float) -> tuple[float, float, float]:
    precision = exp(-theta - theta)
    return like(y, -0.5) * precision * (y - eta) ** 2, precision * (y - eta), precision


class Gaussian(Family):
    """A weight divides the variance, as in R's lm."""

    name = "gaussian"
    links = ("identity",)
    values = "a finite number"
    dispersion = "sigma"
    has_units = True

    def valid(self, y: Floats) -> Mask:
        return np.isfinite(y)

    def cell(self, y: Floats) -> Cell:
        return gaussian

    def normaliser(self, y: Floats, weight: Floats) -> Callable[[Floats], Floats]:
        observed = (weight > 0).sum(1)
        rest = (np.log(np.where(weight > 0, weight, 1)).sum(1) - observed * np.log(2 * np.pi)) / 2
        return lambda theta: rest - observed * theta

    def variance(self, mean: Floats, theta: Floats) -> Floats:
        return np.exp(2 * theta) * np.ones_like(mean)

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        """The squared error, as R reports it, so that models with different sigma can be compared."""
        return (y - mean) ** 2

    def cdf(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        return np.asarray(ndtr((y - mean) * np.exp(-theta)))

    def draw(self, rng: np.random.Generator, mean: Floats, theta: Floats, weight: Floats) -> Floats:
        return np.asarray(rng.normal(mean, np.exp(theta) / np.sqrt(np.where(weight > 0, weight, 1))))

    def _spread(self, y: Floats, weight: Floats) -> tuple[Floats, Floats, Mask]:
        """Each species' mean and log sd, and whether it varies. One that does not borrows the least sd there is."""
        mean = (y * weight).sum(1) / np.maximum(weight.sum(1), 1e-300)
        variance = ((y - mean[:, None]) ** 2 * weight).sum(1) / np.maximum((weight > 0).sum(1), 1)
        varies = variance > 1e-26 * mean**2
        return mean, np.log(np.where(varies, variance, variance[varies].min() if varies.any() else 1)) / 2, varies

    def start(self, y: Floats, weight: Floats) -> tuple[Floats, Floats]:
        return self._spread(y, weight)[:2]

    def theta_range(self, y: Floats, weight: Floats) -> tuple[Floats, Floats]:
        _, theta, varies = self._spread(y, weight)
        return theta - np.where(varies, 12, 4), theta + 12

    def exact_expectation(self, y: Floats, mean: Floats, variance: Floats, theta: Floats) -> list[Floats]:
        precision, error = np.exp(-2 * theta) * np.ones_like(y), y - mean
        flat = np.zeros_like(y)
        return [-precision * (error**2 + variance) / 2, precision * error, precision, flat, flat]
