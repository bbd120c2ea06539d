"""Positive measurements, such as the biomass of what is present. Their kernels read log y."""

from collections.abc import Callable

import numpy as np
from scipy import special

from sympatry.arrays import Floats, Mask
from sympatry.families.base import ONE, Family, Responses, Tables
from sympatry.families.gaussian import spread
from sympatry.families.kernel import Kernel, Triple, Values
from sympatry.families.parameters import FamilyParameter
from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import exp, like


@inlined
def gamma(log_y: float, eta: float, extra: float, values: Values) -> Triple:
    shape, ratio = values[0], exp(log_y - eta)
    excess = ratio - like(eta, 1)
    return shape * (log_y - eta - excess) + values[1], shape * excess, shape * ratio


@inlined
def lognormal(log_y: float, eta: float, extra: float, values: Values) -> Triple:
    slope = values[0] * (log_y - eta)
    return values[1] - like(eta, 0.5) * slope * (log_y - eta), slope, values[0]


class Positive(Family):
    links = ("log",)
    values = "a number above zero"
    example = 1.0

    def valid(self, y: Floats) -> Mask:
        return np.asarray((y > 0) & np.isfinite(y))

    def kernel_tables(self, data: Responses) -> Tables:
        return np.log(data.y), data.weight, data.trials

    def constant(self, y: Floats, theta: Floats, trials: Floats) -> Floats:
        return -np.log(y)

    def normaliser(self, data: Responses) -> Callable[[Floats], Floats]:
        total = -(np.log(data.y) * data.weight).sum(1)
        return lambda theta: total

    def _logs(self, data: Responses) -> tuple[Floats, Floats, Mask]:
        return spread(data._replace(y=np.log(data.y)))

    def suits_single_precision(self, data: Responses) -> bool:
        return bool(self._logs(data)[1].min() > -2)

    def presence(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.ones(np.broadcast_shapes(eta.shape, theta.shape[:-1]))


class Gamma(Positive):
    """Mean mu and variance mu**2 / shape."""

    name = "gamma"
    parameters: tuple[FamilyParameter, ...] = (
        FamilyParameter("shape", "The variance is the squared mean over shape."),
    )

    def _shape(self, theta: Floats) -> Floats:
        return np.asarray(np.exp(theta.sum(-1)))  # one, if there is no parameter

    def kernel(self, data: Responses) -> Kernel:
        return Kernel(gamma, 2)

    def kernel_values(self, theta: Floats) -> Floats:
        shape = self._shape(theta)
        return np.stack([shape, shape * (np.log(shape) - 1) - special.gammaln(shape)], axis=-1)

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        logs, log_sd, _ = self._logs(data)
        mean = np.where(data.weights.any(1), data.average(data.y), np.exp(logs))
        return np.log(mean), np.logaddexp(-2 * log_sd, -log_sd - 0.7)[:, : self.size]

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        theta = self.start(data)[1]
        return np.full(theta.shape, -7.0), np.maximum(theta, 0) + 10

    def exact_expectation(self, y: Floats, mean: Floats, variance: Floats, theta: Floats) -> list[Floats]:
        shape, rest = np.moveaxis(self.kernel_values(theta), -1, 0)
        bend = shape * np.exp(np.minimum(y - mean + variance / 2, 300))
        return [shape * (y - mean + 1) - bend + rest, bend - shape, bend, -bend, bend]

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.link.mean(eta) ** 2 / self._shape(theta)

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        shape = self._shape(theta)
        return np.asarray(special.gammainc(shape, shape * np.maximum(y, 0) * self.link.mean(-eta)))

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.maximum(rng.gamma(self._shape(theta), self.link.mean(eta) / self._shape(theta)), 1e-300)

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        ratio = np.where(y > 0, y / mean, 1)
        return np.asarray(2 * self._shape(theta) * (ratio - 1 - np.log(ratio)))


class Exponential(Gamma):
    name = "exponential"
    parameters = ()


class Lognormal(Positive):
    """log y is normal with mean eta and sd sigma, so that the mean is exp(eta + sigma**2 / 2)."""

    name = "lognormal"
    parameters = (FamilyParameter("sigma", "The sd of the log of an observation."),)

    def kernel(self, data: Responses) -> Kernel:
        return Kernel(lognormal, 2)

    def kernel_values(self, theta: Floats) -> Floats:
        return np.concatenate([np.exp(-2 * theta), -theta - np.log(2 * np.pi) / 2], axis=-1)

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        return self._logs(data)[:2]

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        theta = self.start(data)[1]
        return np.minimum(theta, 0) - 6, np.maximum(theta, 0) + 2

    def exact_expectation(self, y: Floats, mean: Floats, variance: Floats, theta: Floats) -> list[Floats]:
        (precision, rest), error, flat = np.moveaxis(self.kernel_values(theta), -1, 0), y - mean, np.zeros_like(y)
        return [rest - precision * (error**2 + variance) / 2, precision * error, precision + flat, flat, flat]

    def mean(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.link.expected(eta, np.exp(2 * theta[..., 0]))

    def expected(self, eta: Floats, variance: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.mean(eta + variance / 2, theta)

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.asarray(np.expm1(np.exp(2 * theta[..., 0])) * self.mean(eta, theta) ** 2)

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.asarray(special.ndtr((np.log(np.maximum(y, 1e-300)) - eta) * np.exp(-theta[..., 0])) * (y > 0))

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.link.mean(rng.normal(eta, np.exp(theta[..., 0])))

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        variance = np.exp(2 * theta[..., 0])
        return np.asarray((np.log(np.where(y > 0, y / mean, 1)) + variance / 2) ** 2 / variance)
