"""Ordered classes, such as a cover scale: P(y <= class k) = F(cut-off k - eta), with the first cut-off at zero.

The classes are the distinct values in the table. Theta holds the logs of the gaps between cut-offs.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from sympatry.arrays import Floats, Ints, Mask
from sympatry.errors import SympatryError
from sympatry.families.base import ONE, Family, Responses, Tables
from sympatry.families.composite import Lookup
from sympatry.families.kernel import Kernel, Triple, Values
from sympatry.families.links import Link
from sympatry.families.parameters import FamilyParameter
from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import exp, like, log, log_normal_density, mills_ratio, select, wide_log1p

FAR = 1e4
"""Stands for an infinite cut-off."""
MOST_CLASSES = 25


@inlined
def logit_between(y: float, eta: float, extra: float, values: Values) -> Triple:
    """Leaves out log(1 - exp(lower - upper))."""
    zero, one, above, below = like(y, 0), like(y, 1), eta - values[0], values[1] - eta
    first, second = exp(-abs(above)), exp(-abs(below))
    excess = first + second + first * second  # so that one log and one division serve both ends
    inverse = one / (one + excess)
    low, high = (one + second) * inverse, (one + first) * inverse
    value = select(above < zero, above, zero) + select(below < zero, below, zero) - wide_log1p(excess)
    slope = select(above < zero, one, first) * low - select(below < zero, one, second) * high
    return value, slope, first * low * low + second * high * high


@inlined
def probit_between(y: float, eta: float, extra: float, values: Values) -> Triple:
    """The interval is mirrored into the lower tail, where the difference of its two ends keeps its precision."""
    zero, one, lower, upper = like(y, 0), like(y, 1), values[0] - eta, values[1] - eta
    mirrored = lower + upper > zero
    far, near = select(mirrored, -upper, lower), select(mirrored, -lower, upper)
    log_density, ratio = log_normal_density(near), exp(like(y, 0.5) * (near - far) * (near + far))
    density, inner, outer = exp(log_density), mills_ratio(near), ratio * mills_ratio(far)
    rest = select(near < zero, inner - outer, one - density * (inner + outer))
    edge = select(near < zero, one, density) / rest
    slope = edge - edge * ratio
    value = log(rest) + select(near < zero, log_density, zero)
    return value, select(mirrored, slope, -slope), slope * slope + edge * (near - far * ratio)


BETWEEN = {"logit": logit_between, "probit": probit_between}


def left_out(link: Link, gap: Floats) -> Floats:
    """What BETWEEN leaves out of the log chance of an interval."""
    return np.asarray(np.log(-np.expm1(-gap))) if link.name == "logit" else np.zeros(gap.shape)


class Ordinal(Family):
    name = "ordinal"
    links = ("logit", "probit")
    values = "a number that names its class"

    def __init__(self, link: Link, classes: Floats | None = None) -> None:
        super().__init__(link)
        self.classes = np.arange(3.0) if classes is None else classes
        self.example, self.constant_varies = float(self.classes[0]), link.name == "logit"
        meaning = "Where eta plus noise passes from one class to the next. The first cut-off is zero."
        self.parameters = tuple(
            FamilyParameter(
                f"cutoff({low:g}|{high:g})",
                meaning,
                sharing="cutoffs",
                width=0.5,
                stands_for="for its gap from the cut-off below",
            )
            for low, high in pairwise(self.classes[1:])
        )

    def adapted(self, y: Floats) -> Family:
        classes = np.unique(y[~np.isnan(y)])
        if not 2 <= len(classes) <= MOST_CLASSES:
            raise SympatryError(
                f"An ordinal response needs 2 to {MOST_CLASSES} classes, but this one has {len(classes)} distinct "
                "value(s). For cover use 'ordered_beta', for counts 'negative_binomial', or group the values."
            )
        return Ordinal(self.link, classes)

    def reported(self, theta: Floats) -> Floats:
        return np.asarray(np.exp(theta).cumsum(-1))

    def theta_from(self, values: Floats) -> Floats:
        return np.log(np.maximum(np.diff(values, prepend=0), 1e-12))

    def _place(self, y: Floats) -> Ints:
        """A value that the fitted table lacked counts with the class below it."""
        return np.maximum(np.searchsorted(self.classes, y, side="right") - 1, 0)

    def _cutoffs(self, theta: Floats) -> Floats:
        end = np.ones((*theta.shape[:-1], 1))
        return np.concatenate([-FAR * end, 0 * end, self.reported(theta), FAR * end], axis=-1)

    def valid(self, y: Floats) -> Mask:
        return np.isfinite(y)

    def kernel(self, data: Responses) -> Kernel:
        return Lookup(BETWEEN[self.link.name])

    def kernel_tables(self, data: Responses) -> Tables:
        return data.y, data.weight, self._place(data.y).astype(float)

    def kernel_values(self, theta: Floats) -> Floats:
        return self._cutoffs(theta)

    def constant(self, y: Floats, theta: Floats, trials: Floats) -> Floats:
        place, logs = self._place(y), left_out(self.link, np.exp(theta))
        return np.asarray(sum((logs[..., slot] * (place == slot + 1) for slot in range(self.size)), np.zeros(1)))

    def _counts(self, data: Responses) -> Floats:
        """(species, classes)"""
        place = self._place(data.y)
        return np.column_stack([((place == k) * data.weight).sum(1) for k in range(len(self.classes))])

    def normaliser(self, data: Responses) -> Callable[[Floats], Floats]:
        inner = self._counts(data)[:, 1:-1]
        return lambda theta: (inner * left_out(self.link, np.exp(theta))).sum(1)

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        counts = self._counts(data)
        shares = counts / np.maximum(counts.sum(1, keepdims=True), 1e-300)
        shares += 0.5 * (shares.mean(0) + 1e-3) / data.y.shape[1] * len(self.classes)
        cutoffs = self.link.predictor((shares.cumsum(1) / shares.sum(1, keepdims=True))[:, :-1])
        return -cutoffs[:, 0], np.log(np.diff(cutoffs))

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        """The gap of a class that a species lacks may all but close, and above its top class be all but infinite."""
        low = np.where(self._counts(data)[:, 1:-1] > 0, -8.0, -12.0)
        return low, np.full(low.shape, 4.0)

    def ends(self, y: Floats) -> tuple[Mask, Mask]:
        return y == self.classes[0], y == self.classes[-1]

    def suits_single_precision(self, data: Responses) -> bool:
        return True

    def _above(self, eta: Floats, variance: Floats, theta: Floats) -> list[Floats]:
        """The chance of exceeding each class but the last."""
        return [self.link.expected(eta - cutoff, variance) for cutoff in np.moveaxis(self._cutoffs(theta), -1, 0)[1:-1]]

    def mean(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.expected(eta, np.zeros(1), theta)

    def expected(self, eta: Floats, variance: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.asarray(self.classes[0] + np.tensordot(np.diff(self.classes), self._above(eta, variance, theta), 1))

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        heights, above = self.classes - self.classes[0], self._above(eta, np.zeros(1), theta)
        mean, square = (np.tensordot(np.diff(heights**power), above, 1) for power in (1, 2))
        return np.asarray(np.maximum(square - mean**2, 0))

    def _up_to(self, count: Ints, eta: Floats, theta: Floats) -> Floats:
        """The chance of one of the first `count` classes."""
        cutoffs = np.moveaxis(self._cutoffs(theta), -1, 0)
        chance = self.link.mean(np.asarray(sum(cutoff * (count == k) for k, cutoff in enumerate(cutoffs))) - eta)
        return np.where(count == 0, 0.0, chance)

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self._up_to(np.searchsorted(self.classes, y, side="right"), eta, theta)

    def below(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self._up_to(np.searchsorted(self.classes, y), eta, theta)

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        above = np.array(self._above(eta, np.zeros(1), theta))
        return np.asarray(self.classes[(rng.random(above.shape[1:]) < above).sum(0)])
