"""A hurdle's law, from what is known of the predictors of its two parts."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.errors import SympatryError
from sympatry.families import Law
from sympatry.families.base import ONE
from sympatry.families.hurdle import Hurdle, HurdleLaw, TwoPartLaw
from sympatry.families.mixed_hurdles import Hurdles, MixedHurdleLaw, MixedHurdles, hurdles_in
from sympatry.model.rows import Rows
from sympatry.results.additive import Additive

Moments = tuple[Floats, Floats]
"""The mean and variance of eta."""


def part_of(result: Additive, presence: bool) -> tuple[Rows, Ints]:
    """The fitted rows as a hurdle's presences or its amounts read them, and the responses that have that part."""
    rows = result.setup.training
    if not presence:
        return rows, np.arange(len(result.responses))
    if rows.presence is None:
        raise SympatryError("presence=True is for the first part of a hurdle. Leave it out.")
    return rows.presence, np.flatnonzero(result.setup.responses.hurdles)


def halves(stacked: Floats) -> tuple[Floats, Floats]:
    """The amounts' part of a table and the presences'."""
    rows = stacked.shape[-1] // 2
    return stacked[..., :rows], stacked[..., rows:]


def _with_presence(law: Law, level: Floats, slope: Floats | float = 0.0, spread: Floats | float = 0.0) -> TwoPartLaw:
    none = np.zeros((1, level.shape[1], 1))
    if isinstance(law.family, Hurdle):
        return HurdleLaw(law.family, law.theta, ONE, level, slope + none, spread + none)
    assert isinstance(law.family, MixedHurdles)
    return MixedHurdleLaw(law.family, law.theta, law.trials, level, slope + none, spread + none)


def joint_law(law: Law, amount: Moments, presence: Moments, covariance: Floats) -> TwoPartLaw:
    """For predictors that are jointly normal."""
    (mean, variance), (level, spread) = amount, presence
    slope = covariance / (variance + 1e-9 * spread + 1e-300)
    return _with_presence(law, level - slope * mean, slope, np.maximum(spread - slope * covariance, 0))


def hurdle_law(law: Law, rows: Rows, moments: Callable[[Rows], Moments]) -> TwoPartLaw:
    """The moments of the two parts' average tell how the parts covary."""
    other = rows.presence
    assert other is not None
    level, spread = moments(other)
    if not spread.any():
        return _with_presence(law, level)
    halfway = replace(
        rows,
        covariates=(rows.covariates + other.covariates) / 2,
        slopes=[(a + b) / 2 for a, b in zip(rows.slopes, other.slopes, strict=True)],
        local=None if rows.local is None else rows.local / 2,
    )
    mean, variance = moments(rows)
    return joint_law(law, (mean, variance), (level, spread), 2 * moments(halfway)[1] - (variance + spread) / 2)


def observed_parts(family: Hurdles, y: Floats) -> tuple[Floats, Floats]:
    """What a table of species by rows says of the amounts, and of the presences."""
    hurdles = hurdles_in(family, len(y))[:, None]
    return np.where(hurdles & (y == 0), np.nan, y), np.where(hurdles, np.sign(y), np.nan)


def plain_laws(law: Law) -> tuple[Law, Law]:
    """Of the amounts, and of the presences."""
    assert isinstance(law.family, Hurdles)
    return Law(law.family.amount, law.theta, law.trials), Law(law.family.binary, law.theta[..., :0], ONE)


@dataclass(frozen=True)
class StackedLaw(Law):
    """Of the amounts and then the presences, side by side in the last axis."""

    @property
    def once(self) -> Law:
        """With the trials of each row once."""
        return Law(self.family, self.theta, halves(self.trials)[0])

    def _by_part(self, method: str, y: Floats, eta: Floats) -> Floats:
        parts = zip(plain_laws(self.once), halves(y), halves(eta), strict=True)
        return np.concatenate([getattr(law, method)(own, at) for law, own, at in parts], axis=-1)

    def log_density(self, y: Floats, eta: Floats) -> Floats:
        return self._by_part("log_density", y, eta)

    def slopes(self, y: Floats, eta: Floats) -> Floats:
        return self._by_part("slopes", y, eta)


def unstacked(eta: Floats, law: Law) -> tuple[Floats, Law]:
    """From both predictors side by side, the amount's and the whole response's law. Other laws stay as they are."""
    if not isinstance(law, StackedLaw):
        return eta, law
    amount, presence = halves(eta)
    return amount, _with_presence(law.once, presence)
