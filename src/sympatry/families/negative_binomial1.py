"""Counts with mean mu and variance (1 + phi) mu, where phi = exp(theta) is the dispersion."""

import numpy as np
from scipy import special

from sympatry.arrays import Floats
from sympatry.families.base import ONE, Responses
from sympatry.families.counts import Counts, poisson_draws
from sympatry.families.kernel import Kernel, Triple, Values
from sympatry.families.parameters import FamilyParameter
from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import exp, like, select
from sympatry.numerics.log_gamma import log_rising


@inlined
def negative_binomial1(y: float, eta: float, extra: float, values: Values) -> Triple:
    theta, log_stop, log_more = values[0], values[1], values[2]
    size = exp(eta - theta)
    held = select(size < like(y, 1e9), size, like(y, 1e9))  # its fourth power must be finite in single precision
    value, first, second = log_rising(held, y)
    slope = held * first + size * log_stop
    return value + size * log_stop + y * log_more, slope, -slope - held * held * second


class NegativeBinomial1(Counts):
    name = "negative_binomial1"
    parameters = (FamilyParameter("dispersion", "A count's variance is its mean times one plus dispersion."),)
    log_concave = False

    def kernel(self, data: Responses) -> Kernel:
        return Kernel(negative_binomial1, 3)

    def kernel_values(self, theta: Floats) -> Floats:
        return np.hstack([theta, special.log_expit(-theta), special.log_expit(theta)])

    def constant(self, y: Floats, theta: Floats, trials: Floats) -> Floats:
        return np.asarray(-special.gammaln(y + 1))

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        """The lower limit keeps the size, mu / phi, within the kernel's reach."""
        level = np.logaddexp(self.start(data)[0], 0)[:, None]
        return np.maximum(np.log1p(data.y.max(1, keepdims=True)) - 18, -7), (level + 8) * (
            level > 0.5 / data.y.shape[1]
        )

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.asarray(self.link.mean(eta) * (1 + np.exp(theta[..., 0])))

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        size, stop = self.link.mean(eta - theta[..., 0]), special.expit(-theta[..., 0])
        return np.where(y < 0, 0.0, special.betainc(size, np.floor(np.maximum(y, 0)) + 1, stop))

    def presence(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.asarray(-np.expm1(self.link.mean(eta - theta[..., 0]) * special.log_expit(-theta[..., 0])))

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return poisson_draws(rng, rng.gamma(self.link.mean(eta - theta[..., 0]), np.exp(theta[..., 0])))
