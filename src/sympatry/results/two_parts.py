"""Results of the families that have a second formula: hurdles, and occupancy with detection."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sympatry.arguments import check_coverage
from sympatry.arrays import Floats
from sympatry.engines.mcmc.runner import Draws
from sympatry.errors import SympatryError
from sympatry.families import Law
from sympatry.families.base import ONE
from sympatry.families.hurdle import Hurdle, HurdleLaw
from sympatry.model.rows import Rows
from sympatry.results.additive import Additive
from sympatry.results.scenarios import At, New, covariates, new_table, read_rows, typical
from sympatry.results.summaries import limits


def hurdle_law(law: Law, rows: Rows, moments: Callable[[Rows], tuple[Floats, Floats]]) -> HurdleLaw:
    """`moments` gives the mean and variance of eta. Those of the two parts' average tell how the parts covary."""
    other = rows.presence
    assert isinstance(law.family, Hurdle)
    assert other is not None
    level, spread = moments(other)
    if not spread.any():
        return HurdleLaw(law.family, law.theta, ONE, level, np.zeros(level.shape[:2])[..., None], 0 * level[..., :1])
    halfway = replace(
        rows,
        covariates=(rows.covariates + other.covariates) / 2,
        slopes=[(a + b) / 2 for a, b in zip(rows.slopes, other.slopes, strict=True)],
        local=None if rows.local is None else rows.local / 2,
    )
    mean, variance = moments(rows)
    covariance = 2 * moments(halfway)[1] - (variance + spread) / 2
    slope = covariance / (variance + 1e-9 * spread + 1e-300) * np.ones_like(level[..., :1])
    return HurdleLaw(
        law.family, law.theta, ONE, level - slope * mean, slope, np.maximum(spread - slope * covariance, 0)
    )


def plain_laws(law: Law, y: Floats) -> list[tuple[Law, Floats]]:
    """A hurdle's amounts and presences, each with what was observed of it."""
    assert isinstance(law.family, Hurdle)
    amounts, presences = Law(law.family.amount, law.theta, ONE), Law(law.family.binary, law.theta[..., :0], ONE)
    return [(amounts, np.where(y > 0, y, np.nan)), (presences, np.sign(y))]


@dataclass(frozen=True)
class StackedLaw(Law):
    """Of a hurdle's amounts and then its presences, side by side in the last axis."""

    def _halves(self, method: str, y: Floats, eta: Floats) -> Floats:
        parts = zip(plain_laws(self, y), np.split(y, 2, axis=-1), np.split(eta, 2, axis=-1), strict=True)
        return np.concatenate([getattr(law, method)(own, at) for (law, _), own, at in parts], axis=-1)

    def log_density(self, y: Floats, eta: Floats) -> Floats:
        return self._halves("log_density", y, eta)

    def slopes(self, y: Floats, eta: Floats) -> Floats:
        return self._halves("slopes", y, eta)


def occupancy(result: Additive, new: New = None, interval: float | None = None, *, at: At = None) -> pd.DataFrame:
    """The chance that each species occupies each site, whether or not it is detected.

    A fitted site is judged by its own visits too, so a species that was detected there has a chance of one. The rows of
    `new` need only the columns of the main formula. With `interval`, the columns are as those of `predict`.
    """
    check_coverage(interval)
    if result.model.visits is None:
        raise SympatryError("occupancy() is for family='occupancy'. For another family, use predict(of='presence').")
    family, fitted = result.setup.family, new is None and not at
    if fitted:
        rows, index = result.setup.training[family.first_rows], pd.Index(result.setup.responses.visits.sites.labels)
        index = index.rename(result.model.visits)
    else:
        table, usual = new_table(result, new, at), typical(result)
        unused = {name: usual[name] for name in covariates(result) if name not in result.model.parsed.columns}
        rows, index = read_rows(result, table.assign(**unused)), table.index

    def chances(draws: Draws) -> Floats:
        occupied: Floats = family.link.expected(*result.linear_predictor(rows, draws))
        if not fitted:
            return occupied
        unseen = occupied * np.exp([family.log_missed(theta) for theta in result.theta_of(draws["parameters"])])
        return np.where(family.detected, 1, unseen / (unseen + (1 - occupied) + 1e-300))

    draws = result.some_draws(int(np.clip(2**25 // (len(index) * len(result.responses)), 100, 1000)))
    drawn = np.concatenate([chances(batch).astype(np.float32) for batch in result.batches(rows, draws)])
    parts = [drawn.mean(0, dtype=float), *(limits(drawn, interval) if interval else ())]
    tables = [pd.DataFrame(part.T, index, result.responses, dtype=float) for part in parts]
    return pd.concat(tables, axis=1, keys=["estimate", "lower", "upper"]) if interval else tables[0]
