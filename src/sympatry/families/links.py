"""Links between the linear predictor eta and the mean."""

from abc import ABC, abstractmethod
from typing import ClassVar, TypeAlias

import numpy as np
from scipy import special

from sympatry.arrays import Floats
from sympatry.numerics.compiling import compiled, inlined
from sympatry.numerics.elementary import (
    exp,
    like,
    log_logistic,
    log_normal_cdf,
    log_normal_density,
    mills_ratio,
    select,
)
from sympatry.numerics.quadrature import normal_average

Chance: TypeAlias = tuple[float, float, float, float]
"""In compiled code: the mean, one less the mean, its derivative in eta, and the derivative of the log of that."""


class Link(ABC):
    name: ClassVar[str]
    smoothness: ClassVar[float] = 2.5
    """How many times the probit's variance a quadrature rule can span, since the logistic function bends slowly."""
    variance: ClassVar[float] = np.pi**2 / 3
    """For a link that is a quantile function, the variance of its law."""

    @abstractmethod
    def predictor(self, mean: Floats) -> Floats: ...

    @abstractmethod
    def mean(self, eta: Floats) -> Floats: ...

    def expected(self, eta: Floats, variance: Floats) -> Floats:
        """The mean, averaged over a normal linear predictor."""
        return normal_average(self.mean, eta, variance)


class Identity(Link):
    name = "identity"

    def predictor(self, mean: Floats) -> Floats:
        return mean

    def mean(self, eta: Floats) -> Floats:
        return eta

    def expected(self, eta: Floats, variance: Floats) -> Floats:
        return eta


class Log(Link):
    name = "log"

    def predictor(self, mean: Floats) -> Floats:
        return np.log(mean)

    def mean(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta, 300))  # finite even when squared

    def expected(self, eta: Floats, variance: Floats) -> Floats:
        return self.mean(eta + variance / 2)


@compiled
def _logistic(eta: Floats, out: Floats) -> None:
    for i in range(eta.size):
        out[i] = log_logistic(eta[i])[2]


@compiled
def _normal_cdf(eta: Floats, out: Floats) -> None:
    for i in range(eta.size):
        out[i] = min(exp(log_normal_cdf(eta[i])[0]), 1.0)


class Logit(Link):
    name = "logit"

    def predictor(self, mean: Floats) -> Floats:
        return np.asarray(special.logit(mean))

    def mean(self, eta: Floats) -> Floats:
        out = np.empty(eta.shape)
        _logistic(np.ravel(eta), out.ravel())
        return out


class Probit(Link):
    name = "probit"
    smoothness = 1.0
    variance = 1.0

    def predictor(self, mean: Floats) -> Floats:
        return np.asarray(special.ndtri(mean))

    def mean(self, eta: Floats) -> Floats:
        out = np.empty(eta.shape)
        _normal_cdf(np.ravel(eta), out.ravel())
        return out

    def expected(self, eta: Floats, variance: Floats) -> Floats:
        return self.mean(eta / np.sqrt(1 + variance))


class Cloglog(Link):
    """The chance that a Poisson count with log mean eta is not zero."""

    name = "cloglog"
    smoothness = 0.7
    variance = np.pi**2 / 6

    def predictor(self, mean: Floats) -> Floats:
        return np.log(-np.log1p(-mean))

    def mean(self, eta: Floats) -> Floats:
        return -np.expm1(-np.exp(np.minimum(eta, 300)))

    def expected(self, eta: Floats, variance: Floats) -> Floats:
        return normal_average(self.mean, eta, variance, self.smoothness / 2)


@inlined
def logit_chance(eta: float) -> Chance:
    _, _, up, down = log_logistic(eta)
    return up, down, up * down, down - up


@inlined
def probit_chance(eta: float) -> Chance:
    density = exp(log_normal_density(eta))
    small = density * mills_ratio(eta)
    large = like(eta, 1) - small
    return select(eta < 0, small, large), select(eta < 0, large, small), density, -eta


CHANCES = {"logit": logit_chance, "probit": probit_chance}
LINKS: dict[str, Link] = {link.name: link for link in (Identity(), Log(), Logit(), Probit(), Cloglog())}
