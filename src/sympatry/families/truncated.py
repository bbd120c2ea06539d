"""Counts that cannot be zero. Eta is the log of the mean that they would have with their zeros."""

from functools import cache
from typing import ClassVar

import numpy as np
from scipy import special

from sympatry.arrays import Floats, Mask
from sympatry.families.base import ONE, Responses
from sympatry.families.counts import Counts, poisson_draws
from sympatry.families.kernel import Cell, Kernel, Triple, Values, named
from sympatry.families.links import Link
from sympatry.families.negative_binomial import NegativeBinomial
from sympatry.families.poisson import Poisson
from sympatry.numerics.elementary import decay, like, log, select

_FLOOR = -30.0  # below this eta the count is one


@cache
def _cell(plain: Cell) -> Cell:
    def cell(y: float, eta: float, extra: float, values: Values) -> Triple:
        held = select(eta > like(y, _FLOOR), eta, like(y, _FLOOR))
        whole, zero = plain(y, held, extra, values), plain(like(y, 0), held, extra, values)
        absent, present = decay(-zero[0])
        odds = select(zero[0] > like(y, -40), absent / present, like(y, 0))
        pull = odds * zero[1]
        value = whole[0] - log(present) + (y - like(y, 1)) * (eta - held)
        return value, whole[1] + pull, whole[2] + odds * zero[2] - pull * (zero[1] + pull)

    return named(f"truncated_{plain.__name__}", cell)


class Truncated(Counts):
    kind: ClassVar[type[Counts]]
    values = "a whole number, one or more"
    example = 1.0

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self.plain = self.kind(link)
        self.parameters, self.constant_varies = self.plain.parameters, self.plain.constant_varies

    def valid(self, y: Floats) -> Mask:
        return super().valid(y) & (y > 0)

    def kernel(self, data: Responses) -> Kernel:
        plain = self.plain.kernel(data)
        return Kernel(_cell(plain.cell), plain.count)

    def kernel_values(self, theta: Floats) -> Floats:
        return self.plain.kernel_values(theta)

    def constant(self, y: Floats, theta: Floats, trials: Floats) -> Floats:
        return self.plain.constant(y, theta, trials)

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        return self.plain.start(data._replace(y=data.y - 1))

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        """A larger dispersion only trades against a smaller mean, on the way to the logarithmic series."""
        low, high = self.plain.theta_range(data)
        return low, np.minimum(high, 5)

    def ends(self, y: Floats) -> tuple[Mask, Mask]:
        return y == 1, np.zeros(y.shape, bool)

    def smoothness(self, theta: Floats) -> Floats:
        return np.full(len(theta), 0.8)

    def mean(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        eta = np.maximum(eta, _FLOOR)
        return self.link.mean(eta) / self.plain.presence(eta, theta)

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        eta = np.maximum(eta, _FLOOR)
        mean, plain = self.mean(eta, theta), self.link.mean(eta)
        return np.maximum(mean * (self.plain.variance(eta, theta) / plain + (plain - mean)), 0)

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        eta = np.maximum(eta, -15)  # so that the chance of a larger count survives subtraction from one
        above = (1 - self.plain.cdf(y, eta, theta)) / self.plain.presence(eta, theta)
        return np.where(y < 1, 0.0, np.clip(1 - above, 0, 1))

    def presence(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.ones(np.broadcast_shapes(eta.shape, theta.shape[:-1]))


class TruncatedPoisson(Truncated):
    name, kind = "truncated_poisson", Poisson

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        """The first event's time, given that there is one, and then the events in the time that is left."""
        first = -np.log1p(-rng.random(eta.shape) * self.plain.presence(eta, theta))
        return 1 + poisson_draws(rng, np.maximum(self.link.mean(eta) - first, 0))


class TruncatedNegativeBinomial(Truncated):
    name, kind = "truncated_negative_binomial", NegativeBinomial
    log_concave = False

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        """As for the Poisson; the first event's time also tells on the gamma rate."""
        size, mean = np.broadcast_arrays(np.exp(-theta[..., 0]), self.link.mean(eta))
        first = size * special.expm1(-np.log1p(-rng.random(mean.shape) * self.plain.presence(eta, theta)) / size)
        return 1 + poisson_draws(rng, rng.gamma(size + 1, np.maximum(mean - first, 0) / (size + first)))
