"""Presence, and the amount where present, each with a linear predictor of its own.

The engines see a table of twice the rows: first the amounts, unobserved where absent, and then the presences.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

import numpy as np
from scipy import special

from sympatry.arrays import Floats, Ints, Mask
from sympatry.families.base import ONE, Family, Responses, Tables
from sympatry.families.beta import Beta
from sympatry.families.binomial import Binomial
from sympatry.families.composite import Selective
from sympatry.families.kernel import Cell, Kernel, Triple, Values, named
from sympatry.families.law import Law
from sympatry.families.links import LINKS, Link
from sympatry.families.positive import Exponential, Gamma, Lognormal
from sympatry.families.truncated import TruncatedNegativeBinomial, TruncatedPoisson
from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import like, select
from sympatry.numerics.quadrature import log_linear_average, normal_average

_PRESENCE_ROW = 2.0  # an `extra` that no family of amounts uses


@inlined
def _is_amount(y: float, weight: float, extra: float) -> bool:
    return (extra < _PRESENCE_ROW) & (weight > 0)


@cache
def _presence_cell(binary: Cell) -> Cell:
    def cell(y: float, eta: float, extra: float, values: Values) -> Triple:
        (value, slope, bend), mine, zero = binary(y, eta, extra, values), extra == like(y, _PRESENCE_ROW), like(y, 0)
        return select(mine, value, zero), select(mine, slope, zero), select(mine, bend, zero)

    return named(f"hurdle_{binary.__name__}", cell)


class Hurdle(Family):
    """`link` is the amount's. The methods on single values are the amount's too; `HurdleLaw` has the whole."""

    kind: ClassVar[type[Family]]
    links: ClassVar[tuple[str, ...]] = Binomial.links
    """Of presence, and of the amount too if it is a proportion."""
    values = "a number, zero or more"
    has_parts = True

    def __init__(self, link: Link) -> None:
        self.binary = Binomial(link)
        self.amount = amount = self.kind(link if link.name in self.kind.links else LINKS[self.kind.links[0]])
        super().__init__(amount.link)
        self.parameters, self.log_concave = amount.parameters, amount.log_concave

    def describe(self) -> str:
        return f"{self.name} with {self.binary.link.name} link for presence and {self.link.name} link for the amount"

    def _amounts(self, data: Responses) -> Responses:
        return Responses(np.where(data.y > 0, data.y, self.amount.example), data.weight * (data.y > 0), data.trials)

    def _presences(self, data: Responses) -> Responses:
        return data._replace(y=1.0 * (data.y > 0))

    def valid(self, y: Floats) -> Mask:
        return np.asarray((y == 0) | self.amount.valid(y))

    def kernel(self, data: Responses) -> Kernel:
        binary, amount = self.binary.kernel(self._presences(data)), self.amount.kernel(self._amounts(data))
        return Selective(_presence_cell(binary.cell), amount.count, chosen=_is_amount, dear=amount.cell)

    def kernel_tables(self, data: Responses) -> Tables:
        y, weight, extra = self.amount.kernel_tables(self._amounts(data))
        extra = np.hstack([extra, np.full(extra.shape, _PRESENCE_ROW)])
        return np.hstack([y, data.y > 0]), np.hstack([weight, data.weights]), extra

    def kernel_values(self, theta: Floats) -> Floats:
        return self.amount.kernel_values(theta)

    def normaliser(self, data: Responses) -> Callable[[Floats], Floats]:
        return self.amount.normaliser(self._amounts(data))

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        """A species that was never present starts with the typical amount."""
        (eta, theta), present = self.amount.start(self._amounts(data)), (data.y * data.weight).any(1)
        return np.where(present, eta, np.median(eta[present]) if present.any() else 0), theta

    def presence_level(self, data: Responses) -> Floats:
        return self.binary.start(self._presences(data))[0]

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        return self.amount.theta_range(self._amounts(data))

    def residuals(self, data: Responses, eta: Floats, theta: Floats) -> Floats:
        parts = (self.amount, self._amounts(data)), (self.binary, self._presences(data))
        return np.hstack([part.residuals(own, part.start(own)[0][:, None], theta) for part, own in parts])

    def suits_single_precision(self, data: Responses) -> bool:
        return self.amount.suits_single_precision(self._amounts(data))

    def smoothness(self, theta: Floats) -> Floats:
        return np.minimum(self.amount.smoothness(theta), self.binary.link.smoothness)

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.amount.variance(eta, theta)

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.amount.cdf(y, eta, theta)

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.amount.draw(rng, eta, theta)

    def link_variance(self, eta: Floats, theta: Floats) -> Floats:
        return self.amount.link_variance(eta, theta)

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        """A mean does not tell the two parts apart, so this is the deviance of a variance that grows as mean**1.5."""
        return np.asarray(4 * (np.sqrt(y) - np.sqrt(mean)) ** 2 / np.sqrt(np.maximum(mean, 1e-300)))


class _CountHurdle(Hurdle):
    values = "a whole number, zero or more"

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        return np.asarray(2 * special.kl_div(y, mean))


class HurdlePoisson(_CountHurdle):
    name, kind = "hurdle_poisson", TruncatedPoisson


class HurdleNegativeBinomial(_CountHurdle):
    name, kind = "hurdle_negative_binomial", TruncatedNegativeBinomial


class HurdleGamma(Hurdle):
    name, kind = "hurdle_gamma", Gamma


class HurdleExponential(Hurdle):
    name, kind = "hurdle_exponential", Exponential


class HurdleLognormal(Hurdle):
    name, kind = "hurdle_lognormal", Lognormal


class HurdleBeta(Hurdle):
    name, kind, links = "hurdle_beta", Beta, Beta.links
    values = "a proportion from 0 up to, but not, 1"

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        return self.binary.deviance(y, mean, theta)


@dataclass(frozen=True)
class TwoPartLaw(Law):
    """Eta is the amount's. Given that, the predictor of presence is normal, because random terms act on both."""

    level: Floats
    slope: Floats
    """The mean of that normal is `level + slope * eta`."""
    spread: Floats
    """Its variance."""

    def take(self, species: slice | Ints) -> "TwoPartLaw":
        own = {name: getattr(self, name)[:, species] for name in ("level", "slope", "spread")}
        return replace(self, **vars(super().take(species)) | own)


@dataclass(frozen=True)
class HurdleLaw(TwoPartLaw):
    family: Hurdle

    @property
    def _amount(self) -> Law:
        return Law(self.family.amount, self.theta, ONE)

    def presence(self, eta: Floats) -> Floats:
        return self.expected_presence(eta, np.zeros(1))

    def expected_presence(self, eta: Floats, variance: Floats) -> Floats:
        return self.family.binary.link.expected(self.level + self.slope * eta, self.spread + self.slope**2 * variance)

    def log_density(self, y: Floats, eta: Floats) -> Floats:
        present = np.clip(self.presence(eta), 1e-300, 1 - 1e-16)
        amount = self._amount.log_density(np.where(y == 0, self.family.amount.example, y), eta)
        return np.where(y == 0, np.log1p(-present), np.log(present) + amount)

    def slopes(self, y: Floats, eta: Floats) -> Floats:
        return self._by_differences(y, eta)

    def mean(self, eta: Floats) -> Floats:
        return self.presence(eta) * self._amount.mean(eta)

    def expected(self, eta: Floats, variance: Floats) -> Floats:
        if self.family.amount.name in ("gamma", "exponential", "lognormal"):  # a mean of exp(eta) shifts the normal
            return self._amount.expected(eta, variance) * self.expected_presence(eta + variance, variance)
        smoothness = float(variance.max(initial=0) / np.maximum(variance, self.slope**2 * variance).max(initial=1e-300))
        average = log_linear_average if self.family.link.name == "log" else normal_average
        return average(self.mean, eta, variance, max(smoothness, 1e-9) * self.family.binary.link.smoothness)

    def variance(self, eta: Floats) -> Floats:
        present = self.presence(eta)
        return present * (self._amount.variance(eta) + (1 - present) * self._amount.mean(eta) ** 2)

    def cdf(self, y: Floats, eta: Floats) -> Floats:
        return np.asarray((1 - self.presence(eta) * (1 - self._amount.cdf(y, eta))) * (y >= 0))

    def below(self, y: Floats, eta: Floats) -> Floats:
        return np.asarray((1 - self.presence(eta) * (1 - self._amount.below(y, eta))) * (y > 0))

    def draw(self, rng: np.random.Generator, eta: Floats) -> Floats:
        present, eta = np.broadcast_arrays(self.presence(eta), eta)
        return np.asarray(self._amount.draw(rng, eta) * (rng.random(eta.shape) < present))
