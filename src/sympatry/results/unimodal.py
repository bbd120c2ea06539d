"""New units of a quadratic term. Their eta is far from normal, so their factors are integrated over a set of points."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import sparse, special

from sympatry.arrays import Floats
from sympatry.engines.mcmc.runner import Draws
from sympatry.families import Law
from sympatry.families.hurdle import TwoPartLaw
from sympatry.model.rows import Rows
from sympatry.numerics.quadrature import normal_rule
from sympatry.results.additive import Additive
from sympatry.results.community_terms import Effect
from sympatry.results.hurdles import Moments, hurdle_law
from sympatry.results.targets import Target

DRAWS = 100
"""Of the parameters. Each costs as much as a hundred or more of another model."""
_WIDTH, _FEWEST_POINTS = 1.6, 2.5


def curved_terms(result: Additive, rows: Rows) -> list[int]:
    return [k for k, term in enumerate(result.random) if term.quadratic and term.residual and (rows.units[k] < 0).any()]


@cache
def points(factors: int) -> tuple[Floats, Floats]:
    """(points, factors), and their log weights. They reach far out, where a site with no species lies."""
    from scipy.stats.qmc import Sobol

    count = 128 if factors == 1 else 512
    normal = special.ndtri(Sobol(factors, scramble=False).random(count) + 0.5 / count)
    return _WIDTH * normal, special.log_softmax((1 - _WIDTH**2) * (normal**2).sum(1) / 2)


def at_points(effects: list[Effect], z: Floats) -> Floats:
    """The sum of the terms' parts of eta, where all their factors are z: (..., factors, rows or 1)."""
    parts = np.split(z, np.cumsum([effect.factors for effect in effects])[:-1], axis=-2)
    return np.asarray(sum(effect.at(own) for effect, own in zip(effects, parts, strict=True)))


def searched(effect: Effect, law: Law, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
    """Each unit's likeliest point (draws, factors, rows), where `eta` has the term at its mean.

    Also the log density of each unit's cells (draws, rows), shared out over its rows. That is NaN where the likelihood
    is too narrow for the points to measure.
    """
    _, units, counts = np.unique(effect.units, return_inverse=True, return_counts=True)
    members, rest = sparse.csr_array((np.ones(len(units)), (np.arange(len(units)), units))), eta - effect.mean()
    tried, weights = points(effect.factors)
    logs = np.array([np.nansum(law.log_density(y, rest + effect.at(z[:, None])), 1) @ members for z in tried])
    logs += weights[:, None, None]
    total = special.logsumexp(logs, axis=0)
    evidence = np.where(logs.max(0) < total - np.log(_FEWEST_POINTS), total, np.nan)
    return tried[logs.argmax(0)[:, units]].swapaxes(1, 2), (evidence / counts)[:, units]


def _log_densities(law: Law, y: Floats, eta: Floats, variance: Floats) -> Floats:
    nodes, weights = normal_rule(11 if variance.any() else 1)
    logs = [
        law.log_density(y, eta + node * np.sqrt(variance)) + np.log(w) for node, w in zip(nodes, weights, strict=True)
    ]
    return np.where(np.isnan(y), 0, np.maximum(np.logaddexp.reduce(np.nan_to_num(logs, nan=-np.inf)), -1e9))


def over_points(
    result: Additive, target: Target, rows: Rows, draws: Draws, y: Floats | None, rng: np.random.Generator
) -> tuple[Floats, Floats, Law]:
    """Expected values (draws, species, rows), each given the rest of `y`; and given all, a drawn eta and its law.

    Given cells inform the quadratic terms alone. To them, the other terms' new units are noise of each cell's own.
    """
    positions = curved_terms(result, rows)

    def curved(part: Rows) -> list[Effect]:
        return [effect for k, effect in enumerate(result.term_effects(part, draws)) if k in positions]

    def rest(part: Rows) -> Moments:
        (eta, variance), own = result.linear_predictor(part, draws), curved(part)
        variance = variance - sum(one.variance() for one in own)
        return eta - sum(one.mean() for one in own), np.where(variance > 1e-9, variance, 0)

    effects, of_presence = curved(rows), curved(rows.presence) if rows.presence else []
    law = result.law(rows, draws)
    law = hurdle_law(law, rows, rest) if rows.presence else law
    others = replace(rows, units=[np.abs(units) if k in positions else units for k, units in enumerate(rows.units)])
    eta, variance = target.moments(result, others, *rest(rows))
    units = np.unique([one.units for one in effects], axis=1, return_inverse=True)[1].ravel()
    order, starts = np.argsort(units, kind="stable"), np.flatnonzero(np.diff(np.sort(units), prepend=-1))
    tried, priors = points(sum(one.factors for one in effects))

    def at(z: Floats) -> tuple[Floats, Law]:
        added = at_points(effects, z)
        if not isinstance(law, TwoPartLaw):
            return eta + added, law
        return eta + added, replace(law, level=law.level + at_points(of_presence, z) - law.slope * added)

    mean, mass, best, chosen = np.zeros(1), np.full(1, -np.inf), np.full(1, -np.inf), np.zeros(1, int)
    for number, (z, prior) in enumerate(zip(tried, priors, strict=True)):
        cells: Floats = np.zeros(1)
        (here, given), by_unit = at(z[:, None]), np.full((len(eta), 1, len(starts)), prior)
        if y is not None:
            cells = _log_densities(given, y, here, variance)
            by_unit += np.add.reduceat(cells.sum(1, keepdims=True)[..., order], starts, axis=2)
        weight = by_unit[..., units] - cells
        mass = np.logaddexp(mass, weight)
        mean = mean + np.exp(weight - mass) * (target.expected(given, here, variance) - mean)
        # The largest log weight plus Gumbel noise picks a point in proportion to its weight.
        key = (by_unit + rng.gumbel(size=by_unit.shape))[:, 0, units]
        best, chosen = np.maximum(best, key), np.where(key > best, number, chosen)
    drawn, given = at(tried[chosen].swapaxes(1, 2))
    return mean, drawn + np.sqrt(variance) * rng.standard_normal(eta.shape), given
