"""Counts with mean mu and variance mu + phi mu**2, where phi = exp(theta) is the dispersion."""

import numpy as np
from scipy import special

from sympatry.arrays import Floats
from sympatry.families.base import ONE, Responses
from sympatry.families.counts import Counts, poisson_draws
from sympatry.families.kernel import Kernel, Triple, Values
from sympatry.families.parameters import FamilyParameter
from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import log_logistic


@inlined
def negative_binomial(y: float, eta: float, extra: float, values: Values) -> Triple:
    theta, size = values[0], values[1]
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
    parameters = (
        FamilyParameter("dispersion", "A count's variance is its mean plus dispersion times the squared mean."),
    )
    constant_varies = True

    def kernel(self, data: Responses) -> Kernel:
        return Kernel(negative_binomial, 2)

    def kernel_values(self, theta: Floats) -> Floats:
        return np.hstack([theta, np.exp(-theta)])

    def constant(self, y: Floats, theta: Floats, trials: Floats) -> Floats:
        size = np.exp(-theta[..., 0])
        larger, smaller = np.maximum(size, y + 1), np.minimum(size, y + 1)
        return np.asarray(_log_rising(larger, smaller - 1) - special.gammaln(smaller))

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        """At the lower limit, the variance at the species' mean is a ten-thousandth above Poisson's.

        A species never seen has a low upper limit: any mean could explain its zeros, given a large enough dispersion.
        """
        low, high = -9.2 - np.logaddexp(self.start(data)[0], 0), np.where((data.y * data.weight).any(1), 8.0, 0.0)
        return low[:, None], high[:, None]

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        mean = self.link.mean(eta)
        return np.asarray(mean + np.exp(theta[..., 0]) * mean**2)

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        size = np.exp(-theta[..., 0])
        return np.asarray(2 * (special.rel_entr(y, mean) - (y + size) * np.log1p((y - mean) / (mean + size))))

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        size = np.exp(-theta[..., 0])
        count = np.floor(np.maximum(y, 0))
        return np.where(y < 0, 0.0, special.betainc(size, count + 1, size / (size + self.link.mean(eta))))

    def presence(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        size = np.exp(-theta[..., 0])
        return np.asarray(-np.expm1(-size * np.log1p(self.link.mean(eta) / size)))

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        size = np.exp(-theta[..., 0])
        return poisson_draws(rng, rng.gamma(size, self.link.mean(eta) / size))
