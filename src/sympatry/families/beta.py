"""Proportions strictly between 0 and 1. Mean mu, variance mu (1 - mu) / (1 + phi), where phi is the precision."""

from functools import cache

import numpy as np
from scipy import special

from sympatry.arrays import Floats, Mask
from sympatry.families.base import ONE, Family, Responses, Tables
from sympatry.families.kernel import Cell, Kernel, Triple, Values, named
from sympatry.families.links import CHANCES
from sympatry.families.parameters import FamilyParameter
from sympatry.numerics.elementary import like
from sympatry.numerics.log_gamma import log_gamma

PRECISION = FamilyParameter("precision", "The variance of a proportion is mu (1 - mu) / (1 + precision).", centre=2.0)


@cache
def beta_cell(link: str) -> Cell:
    chance = CHANCES[link]

    def cell(log_y: float, eta: float, log_rest: float, values: Values) -> Triple:
        up, down, density, bend = chance(eta)
        a, b, speed, one = values[0] * up, values[0] * down, values[0] * density, like(eta, 1)
        first, second = log_gamma(a), log_gamma(b)
        slope = speed * (log_y - log_rest - first[1] + second[1])
        value = values[1] - first[0] - second[0] + (a - one) * log_y + (b - one) * log_rest
        return value, slope, speed * speed * (first[2] + second[2]) - slope * bend

    return named(f"beta_{link}", cell)


class Beta(Family):
    name = "beta"
    links = ("logit", "probit")
    values = "a proportion above 0 and below 1"
    example = 0.5
    parameters = (PRECISION,)
    log_concave = False

    def valid(self, y: Floats) -> Mask:
        return np.asarray((y > 0) & (y < 1))

    def kernel(self, data: Responses) -> Kernel:
        return Kernel(beta_cell(self.link.name), 2)

    def kernel_tables(self, data: Responses) -> Tables:
        return np.log(data.y), data.weight, np.log1p(-data.y)

    def kernel_values(self, theta: Floats) -> Floats:
        return np.hstack([np.exp(theta), special.gammaln(np.exp(theta))])

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        mean = data.average(data.y, float(data.y[data.weights > 0].mean()) if data.weights.any() else 0.5, 0.1)
        spread = data.average((data.y - mean[:, None]) ** 2 / (mean * (1 - mean))[:, None], 0, 0.1)
        spread += np.minimum(mean, 1 - mean) / (1 + data.weights.sum(1))
        return self.link.predictor(mean), np.log(np.maximum(1 / spread - 1, 0.5))[:, None]

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        theta = self.start(data)[1]
        return np.full(theta.shape, -4.0), np.minimum(theta + 8, 18)

    def suits_single_precision(self, data: Responses) -> bool:
        return bool(self.start(data)[1].max() < 6)

    def _shapes(self, eta: Floats, theta: Floats) -> tuple[Floats, Floats]:
        precision = np.exp(theta[..., 0])
        return precision * np.maximum(self.link.mean(eta), 1e-300), precision * np.maximum(self.link.mean(-eta), 1e-300)

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.asarray(self.link.mean(eta) * self.link.mean(-eta) * special.expit(-theta[..., 0]))

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.asarray(special.betainc(*self._shapes(eta, theta), np.clip(y, 0, 1)))

    def presence(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.ones(np.broadcast_shapes(eta.shape, theta.shape[:-1]))

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.clip(rng.beta(*self._shapes(eta, theta)), 1e-300, 1 - 1e-16)
