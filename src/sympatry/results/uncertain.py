"""Estimates (names, rows) that know their joint error, so that any combination of their rows gets an interval."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import special

from sympatry.arrays import Floats
from sympatry.results.summaries import value_columns

Rising: TypeAlias = Callable[[Floats], Floats]


def _differences(values: Floats, weights: Floats) -> Floats:
    """What is zero by the model's form is so up to rounding, which must not look like evidence."""
    differences = values @ weights.T
    return np.where(np.abs(differences) < 1e-12 * np.abs(values).max(-1, keepdims=True), 0, differences)


@dataclass(frozen=True)
class Drawn:
    estimate: Floats
    draws: Floats

    def combined(self, weights: Floats) -> "Drawn":
        draws = _differences(self.draws, weights)
        return Drawn(self.estimate @ weights.T * draws.any(0), draws)

    def columns(self, support: bool = False) -> dict[str, Floats]:
        return value_columns(self.draws, self.estimate, support)

    def mapped(self, function: Rising, slope: Rising) -> "Drawn":
        return Drawn(function(self.estimate), function(self.draws))


@dataclass(frozen=True)
class Linearised:
    """By the delta method, which is exact for what is linear in the coefficients. Intervals are Student's."""

    estimate: Floats
    slopes: Floats
    """(names, rows, sources of error)"""
    covariance: Floats
    """Of those sources."""
    degrees: Floats
    """(names or 1, 1, sources). An estimate has the fewest among its sources."""
    ends: Floats | None = None
    """Those of the 95 % interval, if it was found on another scale and carried back."""

    @property
    def _se(self) -> Floats:
        return np.asarray(np.sqrt(np.maximum((self.slopes @ self.covariance * self.slopes).sum(2), 0)))

    def combined(self, weights: Floats) -> "Linearised":
        slopes = _differences(self.slopes.swapaxes(1, 2), weights).swapaxes(1, 2)
        return replace(self, estimate=_differences(self.estimate, weights), slopes=slopes, ends=None)

    def limits(self, coverage: float) -> Floats:
        quantiles = special.stdtrit(self.degrees, (1 + coverage) / 2)
        reach = (quantiles * (self.slopes != 0)).max(2, initial=0) * self._se
        return np.array([self.estimate - reach, self.estimate + reach])

    def columns(self, support: bool = False) -> dict[str, Floats]:
        se, (lower, upper) = self._se, self.limits(0.95) if self.ends is None else self.ends
        columns = {"estimate": self.estimate, "se": se, "lower": lower, "upper": upper}
        if support:
            degrees = np.where(self.slopes != 0, self.degrees, np.inf).min(2, initial=np.inf)
            by_error = special.stdtr(degrees, self.estimate / np.where(se > 0, se, 1))
            columns["support"] = np.where(se > 0, by_error, (1 + np.sign(self.estimate)) / 2)
        return {name: values.ravel() for name, values in columns.items()}

    def mapped(self, function: Rising, slope: Rising) -> "Linearised":
        slopes, ends = self.slopes * slope(self.estimate)[..., None], function(self.limits(0.95))
        return replace(self, estimate=function(self.estimate), slopes=slopes, ends=ends)


Uncertain: TypeAlias = Drawn | Linearised
