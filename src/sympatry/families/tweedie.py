"""Biomass with exact zeros: a Poisson number of gamma amounts. Mean mu, variance phi mu**power, power in (1, 2)."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from sympatry.arrays import Floats, Mask
from sympatry.families.base import ONE, Family, Responses
from sympatry.families.counts import poisson_draws
from sympatry.families.kernel import Kernel, Triple, Values
from sympatry.families.parameters import FamilyParameter
from sympatry.numerics.compiling import compiled, inlined
from sympatry.numerics.elementary import exp

_MANY = 300.0  # beyond this many amounts, each of shape one or more, the series is its saddle point
_MOST_TERMS = 8192
_CDF_TERMS = 48


@inlined
def tweedie(y: float, eta: float, extra: float, values: Values) -> Triple:
    precision, falling, rising = values[0], values[1], values[2]
    small, large = precision * y * exp(-falling * eta), precision * exp(rising * eta)
    return -small / falling - large / rising, small - large, falling * small + rising * large


@compiled
def _log_series(log_y: Floats, log_phi: Floats, power: Floats, out: Floats) -> None:
    """Dunn and Smyth's (2005) series, summed outwards from its largest term by the ratios of neighbours."""
    logs, ratios, inverses = np.zeros(_MOST_TERMS + 1), np.zeros(_MOST_TERMS), np.zeros(_MOST_TERMS)
    last, known, shape, log_shape, log_rising = 0.0, 0, 0.0, 0.0, 0.0
    for i in range(len(out)):
        if power[i] != last:
            last, known, shape = power[i], 0, (2 - power[i]) / (power[i] - 1)
            log_shape, log_rising = math.log(shape), math.log(2 - last)
        log_peak, both = (2 - last) * log_y[i] - log_phi[i] - log_rising, 1 + shape
        peak = exp(log_peak)
        if peak * min(shape, 1.0) > _MANY or peak > _MOST_TERMS / 2:
            width = (log_shape + log_peak - math.log(2 * math.pi * both)) / 2
            out[i] = both * peak + width - (1 / (24 * both) + both / (12 * shape)) / peak - log_y[i]
            continue
        centre, reach = max(int(peak + 0.5), 1), int(7.5 * math.sqrt(peak / both) + 12 / both) + 2
        for j in range(known, centre + reach + 1):
            logs[j + 1] = -math.lgamma(j + 2) - math.lgamma((j + 1) * shape)
            ratios[j], inverses[j] = math.exp(logs[j + 1] - logs[j]), math.exp(logs[j] - logs[j + 1])
        known = max(known, centre + reach + 1)
        log_z = both * log_peak + shape * log_shape
        z, above, below = math.exp(log_z), 0.0, 0.0
        for j in range(centre + reach - 1, centre - 1, -1):
            above = z * ratios[j] * (1 + above)
        for j in range(max(centre - reach, 1), centre):
            below = inverses[j] / z * (1 + below)
        out[i] = centre * log_z + logs[centre] + math.log(1 + above + below) - log_y[i]


def _power(theta: Floats) -> Floats:
    return np.asarray(1 + special.expit(theta[..., 1]))


class Tweedie(Family):
    name = "tweedie"
    links = ("log",)
    values = "a number, zero or more"
    parameters = (
        FamilyParameter("dispersion", "The variance is dispersion times the mean to the power."),
        FamilyParameter(
            "power",
            "Near 1 the response is like a count, near 2 like a gamma.",
            1,
            2,
            "common",
            width=0.5,
            reach=(1.018, 1.953),
        ),
    )
    constant_varies = True

    def valid(self, y: Floats) -> Mask:
        return np.asarray((y >= 0) & np.isfinite(y))

    def kernel(self, data: Responses) -> Kernel:
        return Kernel(tweedie, 3)

    def kernel_values(self, theta: Floats) -> Floats:
        return np.stack([np.exp(-theta[..., 0]), _power(theta) - 1, 2 - _power(theta)], axis=-1)

    def constant(self, y: Floats, theta: Floats, trials: Floats) -> Floats:
        y, log_phi, power = np.broadcast_arrays(y, theta[..., 0], _power(theta))
        positive, result = y > 0, np.zeros(y.shape)
        _log_series(np.log(y[positive]), log_phi[positive], power[positive], out := np.empty(positive.sum()))
        result[positive] = out
        return result

    def normaliser(self, data: Responses) -> Callable[[Floats], Floats]:
        species, y, _, times = data._replace(weight=data.weight * (data.y > 0)).tally()
        log_y = np.log(y)

        def total(theta: Floats) -> Floats:
            _log_series(log_y, theta[:, 0].take(species), _power(theta).take(species), out := np.empty(len(y)))
            return np.bincount(species, times * out, len(theta)).astype(float)

        return total

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        """With a power of 1.5, and the dispersion that gives about the observed share of zeros."""
        typical = data.y[data.y * data.weight > 0]
        mean = data.average(data.y, float(np.median(typical)) if len(typical) else 1.0, 0.5)
        amounts = -np.log(data.average(1.0 * (data.y == 0), 0.5, 1))
        return np.log(mean), np.column_stack([np.log(2 * np.sqrt(mean) / amounts), np.zeros(len(mean))])

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        theta = self.start(data)[1]
        return theta + np.array([-14, -4]), theta + np.array([10, 3])

    def ends(self, y: Floats) -> tuple[Mask, Mask]:
        return y == 0, np.zeros(y.shape, bool)

    def exact_expectation(self, y: Floats, mean: Floats, variance: Floats, theta: Floats) -> list[Floats]:
        precision, falling, rising = np.moveaxis(self.kernel_values(theta), -1, 0)
        small = precision * y * self.link.mean(falling * (falling * variance / 2 - mean))
        large = precision * self.link.mean(rising * (rising * variance / 2 + mean))
        return [
            -small / falling - large / rising,
            small - large,
            falling * small + rising * large,
            rising**2 * large - falling**2 * small,
            rising**3 * large + falling**3 * small,
        ]

    def _amounts(self, eta: Floats, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """How many are expected, and their shape and scale."""
        precision, falling, rising = np.moveaxis(self.kernel_values(theta), -1, 0)
        scale = falling * self.link.mean(falling * eta) / precision
        return precision * self.link.mean(rising * eta) / rising, rising / falling, scale

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.link.mean(theta[..., 0] + _power(theta) * eta)

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        """A sum over the number of amounts, which takes strides where that number is large."""
        y, rate, shape, scale = np.broadcast_arrays(y, *self._amounts(eta, theta))
        total, some = np.where(np.isnan(y), np.nan, np.exp(-rate) * (y >= 0)), y > 0
        rate, shape, limit = np.clip(rate[some], 1e-300, 1e10), shape[some], y[some] / scale[some]
        # Fewer amounts than `first` are unlikely or surely below y; more than `last`, unlikely or surely above.
        first = np.floor(np.maximum(np.maximum(rate - 6 * rate**0.5, (limit - 6 * limit**0.5 - 3) / shape), 1))
        last = np.minimum(rate + 6 * rate**0.5 + 8, (limit + 6 * limit**0.5 + 12) / shape + 1)
        stride = np.maximum(np.ceil((last - first) / _CDF_TERMS), 1)
        added, log_rate = special.pdtr(first - 1, rate) - np.exp(-rate), np.log(rate)
        for term in range(_CDF_TERMS):
            count = first + term * stride + (stride - 1) / 2
            chance = stride * np.exp(count * log_rate - rate - special.gammaln(count + 1))
            felt = (chance > 1e-10) & (count < last + stride)
            added[felt] += chance[felt] * special.gammainc((count * shape)[felt], limit[felt])
        total[some] += added
        return np.minimum(total, 1)

    def below(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.asarray(self.cdf(y, eta, theta) * (y > 0))

    def presence(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return -np.expm1(-self._amounts(eta, theta)[0])

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        rate, shape, scale = self._amounts(eta, theta)
        return np.asarray(rng.gamma(poisson_draws(rng, rate) * shape, scale))

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        precision, falling, rising = np.moveaxis(self.kernel_values(theta), -1, 0)
        return np.asarray(
            2 * precision * (y * mean**-falling / falling + mean**rising / rising - y**rising / (falling * rising))
        )
