"""Successes out of N trials whose chance varies as a beta of mean p and precision phi = exp(theta).

The share of successes has variance p (1 - p) (N + phi) / (N (1 + phi)).
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import special

from sympatry.arrays import Floats
from sympatry.families.base import ONE, Family, Responses, Tables
from sympatry.families.binomial import Binomial, log_ways
from sympatry.families.kernel import Cell, Kernel, Triple, Values, named
from sympatry.families.links import CHANCES
from sympatry.families.parameters import FamilyParameter
from sympatry.numerics.log_gamma import log_rising


@cache
def _cell(link: str) -> Cell:
    chance = CHANCES[link]

    def cell(successes: float, eta: float, failures: float, values: Values) -> Triple:
        up, down, density, bend = chance(eta)
        more, fewer, speed = (
            log_rising(values[0] * up, successes),
            log_rising(values[0] * down, failures),
            values[0] * density,
        )
        slope = speed * (more[1] - fewer[1])
        return more[0] + fewer[0], slope, -slope * bend - speed * speed * (more[2] + fewer[2])

    return named(f"beta_binomial_{link}", cell)


class BetaBinomial(Binomial):
    name = "beta_binomial"
    links = tuple(CHANCES)
    parameters = (FamilyParameter("precision", "The larger it is, the less the chance of success varies.", centre=2.0),)
    least_trials = 2
    log_concave = False
    constant_varies = True

    def kernel(self, data: Responses) -> Kernel:
        return Kernel(_cell(self.link.name))

    def kernel_tables(self, data: Responses) -> Tables:
        successes = np.rint(data.y * data.trials)
        return successes, data.weight, data.trials - successes

    def kernel_values(self, theta: Floats) -> Floats:
        return np.exp(theta)

    def constant(self, y: Floats, theta: Floats, trials: Floats) -> Floats:
        precision = np.exp(theta[..., 0])
        return np.asarray(log_ways(y, trials) + special.gammaln(precision) - special.gammaln(precision + trials))

    def normaliser(self, data: Responses) -> Callable[[Floats], Floats]:
        """Only the trials meet theta, so the successes' part is summed once."""
        ways = (data.weights * log_ways(data.y, data.trials)).sum(1)
        rest = Family.normaliser(self, data._replace(y=np.zeros_like(data.y)))
        return lambda theta: ways + rest(theta)

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        eta, theta = super().start(data)
        return eta, theta + 1.5

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        """At the upper limit the variance is a ten-thousandth above the binomial's."""
        return np.full((len(data.y), 1), -5.0), np.full((len(data.y), 1), 9.2 + np.log(data.trials.max()))

    def suits_single_precision(self, data: Responses) -> bool:
        return bool(data.trials.max() <= 500)

    def _shapes(self, eta: Floats, theta: Floats) -> tuple[Floats, Floats]:
        chance, precision = np.clip(self.link.mean(eta), 1e-300, 1 - 1e-16), np.exp(theta[..., 0])
        return chance * precision, (1 - chance) * precision

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.asarray(super().variance(eta, theta, trials) * (1 + (trials - 1) * special.expit(-theta[..., 0])))

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        (a, b), successes = self._shapes(eta, theta), np.floor(y * trials + 1e-6)
        log_chance = special.betaln(a, b + trials) - special.betaln(a, b)
        total = np.exp(log_chance) * (successes >= 0)
        for count in range(int(np.nanmax(np.where(successes < trials, successes, 0), initial=0))):
            left = np.maximum(trials - count, 1)
            log_chance = log_chance + np.log(left * (a + count) / ((count + 1) * (b + (left - 1))))
            total = total + np.exp(np.minimum(log_chance, 0)) * (count < successes)
        return np.where(successes >= trials, 1.0, np.minimum(total, 1))

    def presence(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.asarray(-np.expm1(np.minimum(self.log_density(np.zeros(1), eta, theta, trials), 0)))

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        *shapes, trials = np.broadcast_arrays(*self._shapes(eta, theta), trials)
        return np.asarray(rng.binomial(np.rint(trials).astype(int), rng.beta(*shapes)) / np.maximum(trials, 1))
