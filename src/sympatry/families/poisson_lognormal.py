"""Poisson counts whose log rate is eta plus normal noise of sd sigma. The mean is exp(eta + sigma**2 / 2).

The noise is integrated out by Laplace's method, whose mode is Wright's omega of eta + y sigma**2 + log sigma**2.
What that method misses depends only on omega and sigma, and is put back by a polynomial.
"""

from functools import cache

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from sympatry.arrays import Floats
from sympatry.families.base import ONE, Responses
from sympatry.families.counts import Counts, poisson_draws
from sympatry.families.kernel import Kernel, Triple, Values
from sympatry.families.parameters import FamilyParameter
from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import like, log, log1p, log_logistic, select, wide_log1p
from sympatry.numerics.quadrature import normal_rule

_TERMS, _SIGMA_TERMS = 12, 24
_LARGEST_SIGMA = 4.0


@inlined
def _omega(x: float) -> tuple[float, float]:
    """w and log w, where w + log w = x: Winitzki's (2003) guess, and one step of Fritsch et al. (1973)."""
    one, two = like(x, 1), like(x, 2)
    soft = -log_logistic(x)[1]
    guess = soft * (one - wide_log1p(soft) / (two + soft))
    log_guess, above = log(guess), one + guess
    miss = x - guess - log_guess
    far = x < like(x, -36)
    miss = select(far, like(x, 0), miss)
    scale = two * above * (above + like(x, 2 / 3) * miss)
    change = miss * (scale - miss) / (above * (scale - two * miss))
    return guess + guess * change, select(far, x, log_guess + log1p(change))


@inlined
def poisson_lognormal(y: float, eta: float, extra: float, values: Values) -> Triple:
    one, half, quarter, four = like(y, 1), like(y, 0.5), like(y, 0.25), like(y, 4)
    variance, log_variance, precision = values[0], values[1], values[2]
    omega, log_omega = _omega(eta + y * variance + log_variance)
    rate, log_rate, share = omega * precision, log_omega - log_variance, one / (one + omega)
    value = y * log_rate - rate - half * (precision * (log_rate - eta) ** 2 + wide_log1p(omega))
    bent = half * omega * share * share
    slope, curvature = y - rate - bent, rate * share + bent * (one - omega) * share * share

    # The remainder is (1 - r**2)**2 times a polynomial in r = tanh(log omega / 4).
    root = np.sqrt(omega)
    inverse = one / (root + one)
    r, bell = (root - one) * inverse, four * root * inverse * inverse
    polynomial = first = second = like(y, 0)
    for power in range(_TERMS - 1, -1, -1):
        polynomial, first, second = polynomial * r + values[3 + power], first * r + polynomial, second * r + first
    inner = bell * first - four * r * polynomial
    inner_slope = bell * (second + second) - like(y, 6) * r * first - four * polynomial
    rise = quarter * bell * bell * inner * share
    bend = quarter * quarter * bell * bell * (bell * inner_slope - four * r * inner) - rise * omega
    return value + bell * bell * polynomial, slope + rise, curvature - bend * share * share


@cache
def _remainders() -> Floats:
    """The polynomial's coefficients (last axis) as Chebyshev series in sigma, fitted to the trapezoid rule."""
    places, r = chebyshev.chebpts1(_SIGMA_TERMS), chebyshev.chebpts1(4 * _TERMS)
    variance, omega = ((places + 1) * _LARGEST_SIGMA / 2)[:, None, None] ** 2, ((1 + r) / (1 - r))[:, None] ** 2
    z, step = np.linspace(-20, 8, 281, retstep=True)
    noise = z * np.sqrt(variance / (1 + omega))
    density = np.exp(-(omega * (np.expm1(noise) - noise) + noise**2 / 2) / variance)
    missed = np.log(density.sum(2) * step / np.sqrt(2 * np.pi))
    basis = (1 - r[:, None] ** 2) ** 2 * np.vander(r, _TERMS, increasing=True)
    return np.asarray(chebyshev.chebfit(places, np.linalg.lstsq(basis, missed.T)[0].T, _SIGMA_TERMS - 1))


class PoissonLognormal(Counts):
    name = "poisson_lognormal"
    parameters = (
        FamilyParameter(
            "sigma",
            "The sd of the normal noise in a count's log rate.",
            centre=-0.5,
            width=0.6,
            reach=(0, 0.95 * _LARGEST_SIGMA),
        ),
    )

    def kernel(self, data: Responses) -> Kernel:
        return Kernel(poisson_lognormal, 3 + _TERMS)

    def kernel_values(self, theta: Floats) -> Floats:
        angle = np.arccos(np.minimum(np.exp(theta) * 2 / _LARGEST_SIGMA - 1, 1))
        polynomial = np.cos(angle * np.arange(_SIGMA_TERMS)) @ _remainders()
        return np.hstack([np.exp(2 * theta), 2 * theta, np.exp(-2 * theta), polynomial])

    def constant(self, y: Floats, theta: Floats, trials: Floats) -> Floats:
        return np.asarray(-special.gammaln(y + 1))

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        eta, theta = super().start(data)
        return eta - 0.25, theta - 0.35

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        low = -3.5 - np.logaddexp(self.start(data)[0], 0)[:, None] / 2
        return low, np.where((data.y * data.weight).any(1), np.log(_LARGEST_SIGMA) - 0.05, 0.0)[:, None]

    def mean(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.link.expected(eta, np.exp(2 * theta[..., 0]))

    def expected(self, eta: Floats, variance: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.mean(eta + variance / 2, theta)

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        mean = self.mean(eta, theta)
        return np.asarray(mean + np.expm1(np.exp(2 * theta[..., 0])) * mean**2)

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        """P(log G > eta + noise) for a gamma G of shape y + 1, averaged over whichever of the two varies less."""
        count, eta, sigma = np.broadcast_arrays(np.floor(np.fmax(y, 0)), eta, np.exp(theta[..., 0]))
        narrow, total = sigma**2 * (count + 1) < 0.8, np.empty(eta.shape)
        rule = list(zip(*normal_rule(31), strict=True))
        counts, means, sds = count[narrow], eta[narrow], sigma[narrow]
        total[narrow] = sum(share * special.pdtr(counts, self.link.mean(means + z * sds)) for z, share in rule)
        (counts, places), means, sds = np.unique(count[~narrow], return_inverse=True), eta[~narrow], sigma[~narrow]
        logs = [np.log(special.gammainccinv(counts + 1, special.ndtr(min(z, 8)))) for z, _ in rule]
        total[~narrow] = sum(
            w * special.ndtr((at[places] - means) / sds) for at, (_, w) in zip(logs, rule, strict=True)
        )
        return np.where(np.isnan(y), np.nan, total * (y >= 0))

    def presence(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.asarray(-np.expm1(np.minimum(self.log_density(np.zeros(1), eta, theta), 0)))

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return poisson_draws(rng, self.link.mean(rng.normal(eta, np.exp(theta[..., 0]))))
