"""Measurements with mean mu and standard deviation sigma = exp(theta)."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from sympatry.arrays import Floats, Mask
from sympatry.families.base import ONE, Family, Responses, Tables
from sympatry.families.kernel import Kernel, Triple, Values
from sympatry.families.parameters import FamilyParameter
from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import exp, like


@inlined
def gaussian(y: float, eta: float, extra: float, values: Values) -> Triple:
    precision = exp(-values[0] - values[0])
    return like(y, -0.5) * precision * (y - eta) ** 2, precision * (y - eta), precision


def spread(data: Responses) -> tuple[Floats, Floats, Mask]:
    """Each species' mean and log sd, and whether it varies. One that does not borrows the least sd there is."""
    mean = data.average(data.y)
    variance = ((data.y - mean[:, None]) ** 2 * data.weight).sum(1) / np.maximum((data.weights > 0).sum(1), 1)
    varies = variance > 1e-26 * mean**2
    variance = np.where(varies, variance, variance[varies].min() if varies.any() else 1)
    return mean, np.log(variance)[:, None] / 2, varies


class Gaussian(Family):
    """A weight divides the variance, as in R's lm."""

    name = "gaussian"
    links = ("identity",)
    values = "a finite number"
    parameters = (FamilyParameter("sigma", "The sd of an observation around its mean.", has_units=True),)
    has_units = is_normal = True

    def valid(self, y: Floats) -> Mask:
        return np.isfinite(y)

    def kernel(self, data: Responses) -> Kernel:
        return Kernel(gaussian)

    def kernel_tables(self, data: Responses) -> Tables:
        return data.y, data.weight * data.trials, data.trials

    def constant(self, y: Floats, theta: Floats, trials: Floats) -> Floats:
        return np.asarray(np.log(np.where(trials > 0, trials, 1) / (2 * np.pi)) / 2 - theta[..., 0])

    def normaliser(self, data: Responses) -> Callable[[Floats], Floats]:
        seen = data.weights > 0
        observed = seen.sum(1)
        rest = (seen * self.constant(data.y, np.zeros(1), data.weight * data.trials)).sum(1)
        return lambda theta: rest - observed * theta[:, 0]

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        return spread(data)[:2]

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        _, theta, varies = spread(data)
        return theta - np.where(varies, 12, 4)[:, None], theta + 12

    def exact_expectation(self, y: Floats, mean: Floats, variance: Floats, theta: Floats) -> list[Floats]:
        precision, error = np.exp(-2 * theta[..., 0]) * np.ones_like(y), y - mean
        flat = np.zeros_like(y)
        return [-precision * (error**2 + variance) / 2, precision * error, precision, flat, flat]

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.asarray(np.exp(2 * theta[..., 0]) / np.where(trials > 0, trials, 1) * np.ones_like(eta))

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        """The squared error, as R reports it, so that models with different sigma can be compared."""
        return (y - mean) ** 2

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.asarray(ndtr((y - eta) / np.sqrt(self.variance(eta, theta, trials))))

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.asarray(rng.normal(eta, np.sqrt(self.variance(eta, theta, trials))))
