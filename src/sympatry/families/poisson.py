"""Counts with mean and variance mu."""

import numpy as np
from scipy import special

from sympatry.arrays import Floats
from sympatry.families.base import ONE, Responses
from sympatry.families.counts import Counts, poisson_draws
from sympatry.families.kernel import Kernel, Triple, Values
from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import exp


@inlined
def poisson(y: float, eta: float, extra: float, values: Values) -> Triple:
    mean = exp(eta)
    return y * eta - mean, y - mean, mean


class Poisson(Counts):
    name = "poisson"

    def kernel(self, data: Responses) -> Kernel:
        return Kernel(poisson)

    def constant(self, y: Floats, theta: Floats, trials: Floats) -> Floats:
        return np.asarray(-special.gammaln(y + 1))

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.link.mean(eta)

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        return np.asarray(2 * special.kl_div(y, mean))

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.where(y < 0, 0.0, special.pdtr(np.maximum(y, 0), self.link.mean(eta)))

    def presence(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return -np.expm1(-self.link.mean(eta))

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return poisson_draws(rng, self.link.mean(eta))

    def exact_expectation(self, y: Floats, mean: Floats, variance: Floats, theta: Floats) -> list[Floats]:
        rate = np.exp(np.minimum(mean + variance / 2, 300))
        return [y * mean - rate, y - rate, rate, rate, rate]
