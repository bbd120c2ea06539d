"""Families with more zeros than another allows: with chance pi a cell is zero whatever eta is.

The mean is (1 - pi) times the other family's. With trials, a second such chance may make every trial a success.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import ClassVar

import numpy as np
from scipy import special

from sympatry.arrays import Floats, Mask
from sympatry.families.base import ONE, Family, Responses
from sympatry.families.binomial import Binomial
from sympatry.families.kernel import Cell, Kernel, Triple, Values, named
from sympatry.families.links import Link
from sympatry.families.negative_binomial import NegativeBinomial
from sympatry.families.parameters import FamilyParameter
from sympatry.families.poisson import Poisson
from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import like, log_logistic, select

_ZEROS = FamilyParameter(
    "zero_inflation", "The chance of a zero that no term explains.", high=1, centre=-1.5, width=0.7
)
_FULL = FamilyParameter(
    "n_inflation", "The chance that all trials succeed, whatever the terms.", high=1, centre=-1.5, width=0.7
)


@inlined
def with_excess(plain: Triple, possible: bool, log_odds: float) -> Triple:
    """log(density + odds) and its derivatives, where the excess could have made this cell."""
    value, slope, bend = plain
    _, log_excess, ordinary, excess = log_logistic(value - log_odds)
    ordinary, excess = select(possible, ordinary, like(value, 1)), select(possible, excess, like(value, 0))
    # Where exp has reached its floor, a huge slope would still show through it.
    ordinary = select(possible and value - log_odds < like(value, -40), like(value, 0), ordinary)
    pull = ordinary * slope
    return select(possible, log_odds - log_excess, value), pull, ordinary * bend - pull * excess * slope


@cache
def _cell(plain: Cell, both_ends: bool) -> Cell:
    def cell(y: float, eta: float, trials: float, values: Values) -> Triple:
        value, slope, bend = plain(y, eta, trials, values[3:])
        full = both_ends and y == 1
        value, slope, bend = with_excess(
            (trials * value, trials * slope, trials * bend), (y == 0) | full, select(full, values[2], values[1])
        )
        return value + values[0], slope, bend

    return named(f"{plain.__name__}_inflated_{1 + both_ends}", cell)


class Inflated(Family):
    """Theta starts with the log odds of each excess against an ordinary cell, and ends with the other family's."""

    kind: ClassVar[type[Family]]
    excesses: ClassVar[tuple[FamilyParameter, ...]] = (_ZEROS,)
    log_concave = False

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self.plain = plain = self.kind(link)
        self.values, self.has_trials, self.constant_varies = plain.values, plain.has_trials, plain.constant_varies
        self.parameters, self.count = (*self.excesses, *plain.parameters), len(self.excesses)
        self.least_trials = 1 + self.count * plain.has_trials

    def _rest(self, theta: Floats) -> Floats:
        return theta[..., self.count :]

    def _chances(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """Of an excess zero, an ordinary cell, and an excess of all successes."""
        odds = np.exp(theta[..., : self.count])
        ordinary = 1 / (1 + odds.sum(-1))
        return odds[..., 0] * ordinary, ordinary, odds[..., 1:].sum(-1) * ordinary

    def reported(self, theta: Floats) -> Floats:
        chances = np.exp(theta[..., : self.count]) * self._chances(theta)[1][..., None]
        return np.concatenate([chances, self.plain.reported(self._rest(theta))], axis=-1)

    def theta_from(self, values: Floats) -> Floats:
        chances = values[..., : self.count]
        odds = chances / np.maximum(1 - chances.sum(-1, keepdims=True), 1e-300)
        return np.concatenate([np.log(odds), self.plain.theta_from(self._rest(values))], axis=-1)

    def valid(self, y: Floats) -> Mask:
        return self.plain.valid(y)

    def kernel(self, data: Responses) -> Kernel:
        plain = self.plain.kernel(data)
        return Kernel(_cell(plain.cell, self.count == 2), 3 + plain.count)

    def kernel_values(self, theta: Floats) -> Floats:
        mine = np.log(self._chances(theta)[1]), theta[:, 0], theta[:, self.count - 1]
        return np.column_stack([*mine, self.plain.kernel_values(self._rest(theta))])

    def constant(self, y: Floats, theta: Floats, trials: Floats) -> Floats:
        return self.plain.constant(y, self._rest(theta), trials)

    def normaliser(self, data: Responses) -> Callable[[Floats], Floats]:
        plain = self.plain.normaliser(data)
        return lambda theta: plain(self._rest(theta))

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        """Half of the cells at an end are taken for the excess, or fewer where that would be most of the table."""
        ends = [data.y == end for end in range(self.count)]
        odds = [special.logit(np.minimum(data.average(1.0 * end, 0.5, 1) / 2, 0.25)) for end in ends]
        eta, theta = self.plain.start(data._replace(weight=data.weight * (1 - 0.3 * np.any(ends, axis=0))))
        return eta, np.column_stack([*odds, theta])

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        low, high = self.plain.theta_range(data)
        limit = np.ones((len(low), self.count))
        return np.hstack([-12 * limit, low]), np.hstack([6 * limit, high])

    def ends(self, y: Floats) -> tuple[Mask, Mask]:
        return self.plain.ends(y)

    def suits_single_precision(self, data: Responses) -> bool:
        return self.plain.suits_single_precision(data)

    def smoothness(self, theta: Floats) -> Floats:
        return super().smoothness(theta) / 3

    def mean(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.expected(eta, np.zeros(1), theta)

    def expected(self, eta: Floats, variance: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        _, ordinary, full = self._chances(theta)
        return ordinary * self.link.expected(eta, variance) + full

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        (none, ordinary, full), plain, mean = self._chances(theta), self.link.mean(eta), self.mean(eta, theta)
        within = self.plain.variance(eta, self._rest(theta), trials) + (plain - mean) ** 2
        return ordinary * within + none * mean**2 + full * (1 - mean) ** 2

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        none, ordinary, full = self._chances(theta)
        return np.asarray(
            none * (y >= 0) + ordinary * self.plain.cdf(y, eta, self._rest(theta), trials) + full * (y >= 1)
        )

    def below(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.cdf(y - 0.5 / np.maximum(trials, 1), eta, theta, trials)

    def presence(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        _, ordinary, full = self._chances(theta)
        return ordinary * self.plain.presence(eta, self._rest(theta), trials) + full

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        eta, none, _, full = np.broadcast_arrays(eta, *self._chances(theta))
        plain = self.plain.draw(rng, eta, self._rest(theta), trials)
        chance = rng.random(plain.shape)
        return np.where(chance < none, 0.0, np.where(chance > 1 - full, 1.0, plain))

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        return self.plain.deviance(y, mean, theta) if self.has_trials else super().deviance(y, mean, theta)


class ZeroInflatedPoisson(Inflated):
    name, kind, links = "zero_inflated_poisson", Poisson, Poisson.links


class ZeroInflatedNegativeBinomial(Inflated):
    name, kind, links = "zero_inflated_negative_binomial", NegativeBinomial, NegativeBinomial.links


class ZeroInflatedBinomial(Inflated):
    name, kind, links = "zero_inflated_binomial", Binomial, Binomial.links


class ZeroNInflatedBinomial(Inflated):
    name, kind, links = "zero_n_inflated_binomial", Binomial, Binomial.links
    excesses = tuple(
        replace(excess, stands_for="among the cells without the other excess") for excess in (_ZEROS, _FULL)
    )
