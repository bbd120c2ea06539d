"""Cover from 0 to 1 with exact zeros and ones (Kubinec 2023).

P(y = 0) = F(lower cut-off - eta) and P(y = 1) = F(eta - upper cut-off). Between them y is beta with mean F(eta).
An end that the table never reaches has no cut-off, and no chance.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from sympatry.arrays import Floats, Mask
from sympatry.families.base import ONE, Family, Responses, Tables
from sympatry.families.beta import PRECISION, Beta, beta_cell
from sympatry.families.binomial import binary_probit, logit
from sympatry.families.composite import Selective
from sympatry.families.kernel import Cell, Kernel, Triple, Values, named
from sympatry.families.links import Link
from sympatry.families.ordinal import BETWEEN, FAR, left_out
from sympatry.families.parameters import FamilyParameter
from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import like, select

_LOWER = FamilyParameter(
    "cutoff(0)", "Where eta gives an even chance of exactly 0.", -np.inf, sharing="cutoffs", reach=(-40, 40), centre=-2
)
_UPPER = FamilyParameter(
    "cutoff(1)", "Where eta gives an even chance of exactly 1.", -np.inf, sharing="cutoffs", reach=(-40, 40), centre=1.5
)
_GAP = replace(_UPPER, low=0, centre=1.0, width=0.5, reach=None, signed=True, stands_for="for its gap from cutoff(0)")


@inlined
def _inside(log_y: float, weight: float, log_rest: float) -> bool:
    return (log_y < 0) & (weight > 0)


@cache
def _zone_cell(link: str, ones: bool) -> Cell:
    """The kernel reads log y inside, 0 for a zero and 1 for a one."""
    between, binary = BETWEEN[link], logit if link == "logit" else binary_probit

    def three(code: float, eta: float, extra: float, values: Values) -> Triple:
        lower = select(code < 0, values[2], select(code > 0, values[3], like(eta, -FAR)))
        upper = select(code < 0, values[3], select(code > 0, like(eta, FAR), values[2]))
        return between(code, eta, extra, (lower, upper))

    def two(code: float, eta: float, extra: float, values: Values) -> Triple:
        return binary(select(code < 0, like(eta, 1), like(eta, 0)), eta - values[2], extra, values)

    return named(f"zones_{2 + ones}_{link}", three if ones else two)


class OrderedBeta(Family):
    """Theta is the log precision, the lower cut-off, and the upper one or, with both, the log of the gap."""

    name = "ordered_beta"
    links = Beta.links
    values = "a proportion from 0 to 1"
    example = 0.5
    log_concave = False

    def __init__(self, link: Link, zeros: bool = True, ones: bool = True) -> None:
        super().__init__(link)
        self.beta, self.zeros, self.ones, self.both = Beta(link), zeros, ones, zeros and ones
        self.parameters = (PRECISION, *[_LOWER] * zeros, *[_GAP if zeros else _UPPER] * ones)
        self.constant_varies = self.both

    def adapted(self, y: Floats) -> Family:
        return OrderedBeta(self.link, bool((y == 0).any()), bool((y == 1).any()))

    def _cutoffs(self, theta: Floats) -> tuple[Floats, Floats]:
        far = np.full(theta.shape[:-1], FAR)
        lower = theta[..., 1] if self.zeros else -far
        return lower, lower + np.exp(theta[..., 2]) if self.both else theta[..., 1] if self.ones else far

    def reported(self, theta: Floats) -> Floats:
        values = super().reported(theta)
        if self.both:
            values[..., 2] = self._cutoffs(theta)[1]
        return values

    def theta_from(self, values: Floats) -> Floats:
        if self.both:
            values = values.copy()
            values[..., 2] = np.maximum(values[..., 2] - values[..., 1], 1e-12)
        return super().theta_from(values)

    def valid(self, y: Floats) -> Mask:
        return np.asarray((y >= 0) & (y <= 1))

    def kernel(self, data: Responses) -> Kernel:
        zones = _zone_cell(self.link.name, bool((data.y == 1).any()) or self.ones)
        return Selective(zones, 4, chosen=_inside, dear=beta_cell(self.link.name))

    def _between(self, data: Responses) -> Responses:
        inside = self.beta.valid(data.y)
        return Responses(np.where(inside, data.y, 0.5), data.weight * inside, data.trials)

    def kernel_tables(self, data: Responses) -> Tables:
        log_y, _, log_rest = self.beta.kernel_tables(self._between(data))
        return np.where(self.beta.valid(data.y), log_y, data.y), data.weight, log_rest

    def kernel_values(self, theta: Floats) -> Floats:
        return np.column_stack([self.beta.kernel_values(theta[:, :1]), *self._cutoffs(theta)])

    def constant(self, y: Floats, theta: Floats, trials: Floats) -> Floats:
        lower, upper = self._cutoffs(theta)
        return np.asarray(left_out(self.link, upper - lower) * self.beta.valid(y))

    def normaliser(self, data: Responses) -> Callable[[Floats], Floats]:
        inside = self._between(data).weight.sum(1)
        return lambda theta: inside * self.constant(np.full(1, 0.5), theta, ONE)

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        eta, theta = self.beta.start(self._between(data))
        none, full = (0.999 * data.average(1.0 * (data.y == end), 0.5, 1) for end in (0, 1))
        lower, upper = eta + self.link.predictor(none), eta - self.link.predictor(full)
        last = np.log(upper - lower) if self.both else upper
        return eta, np.column_stack([theta, *[lower] * self.zeros, *[last] * self.ones])

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        low, high = self.beta.theta_range(self._between(data))
        limits = np.array([(-40, 40), (-6, 4.5)][: self.size - 1]).reshape(-1, 2).T * np.ones((len(low), 1, 1))
        return np.hstack([low, limits[:, 0]]), np.hstack([high, limits[:, 1]])

    def coupled(self) -> list[tuple[int, int]]:
        return [(1, 2)] * self.both

    def ends(self, y: Floats) -> tuple[Mask, Mask]:
        return y == 0, y == 1

    def suits_single_precision(self, data: Responses) -> bool:
        return self.beta.suits_single_precision(self._between(data))

    def _zones(self, eta: Floats, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """The chances of 0, of a value between, and of 1."""
        lower, upper = self._cutoffs(theta)
        full = self.link.mean(eta - upper) * self.ones
        return self.link.mean(lower - eta) * self.zeros, np.maximum(self.link.mean(eta - lower) - full, 0), full

    def mean(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        _, inside, full = self._zones(eta, theta)
        return inside * self.link.mean(eta) + full

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        (none, inside, full), mean = self._zones(eta, theta), self.mean(eta, theta)
        within = self.beta.variance(eta, theta) + (self.link.mean(eta) - mean) ** 2
        return inside * within + none * mean**2 + full * (1 - mean) ** 2

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        none, inside, _ = self._zones(eta, theta)
        return np.where(y >= 1, 1.0, none * (y >= 0) + inside * self.beta.cdf(y, eta, theta))

    def below(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        none, inside, full = self._zones(eta, theta)
        return np.asarray(none * (y > 0) + inside * self.beta.cdf(y, eta, theta) + full * (y > 1))

    def presence(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.link.mean(eta - self._cutoffs(theta)[0])

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        none, _, full = self._zones(eta, theta)
        chance = rng.random(none.shape)
        return np.where(chance < none, 0.0, np.where(chance > 1 - full, 1.0, self.beta.draw(rng, eta, theta)))
