"""Markov processes along a numeric axis, at times that may have gaps: a random walk and AR(1)."""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.data.cells import label
from sympatry.data.columns import Columns
from sympatry.errors import SympatryError
from sympatry.formula import RandomTerm
from sympatry.model.distributions import Distribution
from sympatry.model.structures.base import Kriging, Parameter, Structure, entries, sd_parameter

_SHORTEST_GAP = 1 / 400


class Temporal(Structure):
    """After a gap, a value is normal around `carry` times the one before, with variance `noise`."""

    step = 1.0
    """The unit of time of the raw parameters."""

    def __init__(self, term: RandomTerm, table: pd.DataFrame) -> None:
        self.label, self.column, self.effects = term.label, term.grouping[0], ["Intercept"]
        self.times = np.unique(self._read(table))
        if len(self.times) < 3:
            raise SympatryError(f"{term.label} needs three or more different values of {self.column!r}.")
        self.units = [label(time) for time in self.times.tolist()]
        self.index, self.slopes = self.locate(table)
        self.gaps, kind, self.gap_counts = np.unique(np.diff(self.times), return_inverse=True, return_counts=True)
        before, kinds, origin = np.arange(len(kind)), len(self.gaps), np.zeros(1, int)
        self.entries = entries(
            (before + 1, before + 1, kind, 1.0),
            (before, before + 1, kinds + kind, -1.0),
            (before, before, 2 * kinds + kind, 1.0),
            (origin, origin, 3 * kinds, 1.0),
        )

    @abstractmethod
    def transition(self, values: Floats, gaps: Floats) -> tuple[Floats, Floats]:
        """`carry` and `noise`, each (draws, gaps)."""

    @abstractmethod
    def first_precision(self, values: Floats) -> Floats:
        """(draws, 1)"""

    def _read(self, table: pd.DataFrame) -> Floats:
        source = Columns(table)
        times = source.numbers(self.column)
        source.require(self.column, ~np.isfinite(times))
        return times

    def locate(self, table: pd.DataFrame) -> tuple[Ints, Floats]:
        times = self._read(table)
        return pd.Index(self.times).get_indexer(pd.Index(times)), np.c_[np.ones(len(times)), times]

    def coefficients(self, values: Floats) -> Floats:
        carry, noise = self.transition(values, self.gaps / self.step)
        return np.hstack([1 / noise, carry / noise, carry**2 / noise, self.first_precision(values)])

    def _steps_log_determinant(self, values: Floats) -> Floats:
        return np.asarray(-np.log(self.transition(values, self.gaps / self.step)[1]) @ self.gap_counts)

    def kriging(self, slopes: Floats, values: Floats) -> Kriging:
        """A new time is forecast from the nearest one, or bridged between the two around it."""
        times, last = slopes[:, 1], len(self.times) - 1
        after = np.searchsorted(self.times, times)
        near, far = np.maximum(after - 1, 0), np.minimum(after, last)
        carry, noise = self.transition(values, np.abs(times - self.times[near]))
        onward, onward_noise = self.transition(values, np.abs(self.times[far] - times))
        gain = (near != far) * noise * onward / (onward**2 * noise + onward_noise)
        weights = np.stack([carry * (1 - gain * onward), gain], axis=2)
        return Kriging(np.c_[near, far], weights, np.arange(len(values)), noise * (1 - gain * onward))


class RandomWalk(Temporal):
    """Steps have variance sd**2 a unit of time.

    The values sum to zero if `centred`. Otherwise the first is as uncertain as a walk over the whole span.
    """

    def __init__(self, term: RandomTerm, table: pd.DataFrame, scale: float, centred: bool) -> None:
        super().__init__(term, table)
        self.parameters = [sd_parameter(f"sd({self.label})", scale / np.sqrt(np.diff(self.times).mean()))]
        self.zero_sums, self.span = (np.arange(len(self.times)),) * centred, float(np.ptp(self.times))
        self.unit_sd = (self.span * (1 / 6 if centred else 1.5)) ** -0.5

    def transition(self, values: Floats, gaps: Floats) -> tuple[Floats, Floats]:
        return np.ones((len(values), len(gaps))), values**2 * gaps

    def first_precision(self, values: Floats) -> Floats:
        return np.zeros_like(values) if self.zero_sums else values**-2.0 / self.span

    def log_determinant(self, values: Floats) -> Floats:
        first = len(self.times) ** 2 if self.zero_sums else self.first_precision(values)[:, 0]
        return np.asarray(self._steps_log_determinant(values) + np.log(first))

    def prior_variance(self, slopes: Floats, values: Floats) -> Floats:
        return np.asarray(values**2 * (self.span + np.abs(slopes[:, 1] - self.times[0])))


class Autoregression(Temporal):
    """Stationary with this sd, and correlation rho a unit of time apart. Rho can be negative only for whole gaps."""

    def __init__(self, term: RandomTerm, table: pd.DataFrame, scale: float) -> None:
        super().__init__(term, table)
        # With only even gaps, rho and -rho could not be told apart.
        signed = (self.gaps == np.round(self.gaps)).all() and (self.gaps % 2 == 1).any()
        low, start = -1.0 * signed, float(np.clip(0.5 ** (1 / np.diff(self.times).mean()), 1e-200, 1 - 1e-6))
        rho = Parameter(f"rho({self.label})", Distribution("uniform", (low, 1.0)), start, low, 1.0)
        self.parameters = [sd_parameter(f"sd({self.label})", scale), rho]
        if np.median(np.diff(self.times)) < _SHORTEST_GAP:
            raise SympatryError(
                f"The gaps in {self.column!r} are so short that a correlation one unit apart is too small to hold. "
                "Count time in a smaller unit, such as days."
            )

    def adapt(self, named: Collection[str]) -> None:
        """Take rho over the usual gap, so that neither the fit nor the default prior depends on the unit of time."""
        rho = self.parameters[1]
        if rho.low == 0 and rho.name not in named:
            self.step = float(np.median(np.diff(self.times)))
            self.parameters[1] = replace(rho, start=0.5, note=f", for a gap of {self.step:.3g}")

    def decode(self, values: Floats) -> Floats:
        return values if self.step == 1 else values ** np.array([1, 1 / self.step])

    def encode(self, values: Floats) -> Floats:
        return values if self.step == 1 else values ** np.array([1, self.step])

    def transition(self, values: Floats, gaps: Floats) -> tuple[Floats, Floats]:
        rho = values[:, 1:]
        if (rho < 0).any() and (gaps != np.round(gaps)).any():
            raise SympatryError(f"{self.label} may have a negative rho, so it can only predict whole units of time.")
        carry = rho**gaps
        return carry, values[:, :1] ** 2 * (1 - carry**2)

    def first_precision(self, values: Floats) -> Floats:
        return values[:, :1] ** -2.0

    def log_determinant(self, values: Floats) -> Floats:
        return np.asarray(self._steps_log_determinant(values) - 2 * np.log(values[:, 0]))
