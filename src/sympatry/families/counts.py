"""What the families of counts have in common."""

import numpy as np

from sympatry.arrays import Floats, Mask
from sympatry.families.base import ONE, Family, Responses


class Counts(Family):
    links = ("log",)
    values = "a whole number, zero or more"

    def valid(self, y: Floats) -> Mask:
        return np.asarray((y >= 0) & (y == np.round(y)))

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        return np.log(data.average(data.y, 1, 0.5)), np.zeros((len(data.y), self.size))

    def ends(self, y: Floats) -> tuple[Mask, Mask]:
        return y == 0, np.zeros(y.shape, bool)

    def suits_single_precision(self, data: Responses) -> bool:
        return bool(data.y.max() <= 2000)

    def below(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.cdf(np.ceil(y) - 1, eta, theta, trials)


def poisson_draws(rng: np.random.Generator, rate: Floats) -> Floats:
    return np.asarray(rng.poisson(np.minimum(rate, 1e18)), dtype=float)
