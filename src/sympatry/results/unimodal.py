"""New units of a quadratic term. Their eta is far from normal, so their factors are integrated over a set of points."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import sparse, special

from sympatry.arrays import Floats
from sympatry.engines.mcmc.runner import Draws
from sympatry.families import Law
from sympatry.model.rows import Rows
from sympatry.numerics.quadrature import normal_rule
from sympatry.results.additive import Additive
from sympatry.results.community_terms import Effect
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
    """The sum of the terms' parts of eta, at one point for all their factors."""
    parts = np.split(z, np.cumsum([effect.factors for effect in effects])[:-1])
    return np.asarray(sum(effect.at(own[:, None]) for effect, own in zip(effects, parts, strict=True)))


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
) -> tuple[Floats, Floats]:
    """Expected values (draws, species, rows), each given the other cells of `y`; and a draw of eta, given them all.

    Given cells inform the quadratic terms alone. To them, the other terms' new units are noise of each cell's own.
    """
    positions, law = curved_terms(result, rows), result.law(rows, draws)
    effects = [effect for k, effect in enumerate(result.term_effects(rows, draws)) if k in positions]
    eta, variance = result.linear_predictor(rows, draws)
    eta, variance = eta - sum(one.mean() for one in effects), variance - sum(one.variance() for one in effects)
    others = replace(rows, units=[np.abs(units) if k in positions else units for k, units in enumerate(rows.units)])
    eta, variance = target.moments(result, others, eta, np.where(variance > 1e-9, variance, 0))
    units = np.unique([one.units for one in effects], axis=1, return_inverse=True)[1].ravel()
    order, starts = np.argsort(units, kind="stable"), np.flatnonzero(np.diff(np.sort(units), prepend=-1))
    mean, mass, best, drawn = np.zeros(1), np.full(1, -np.inf), np.full(1, -np.inf), eta
    for z, prior in zip(*points(sum(one.factors for one in effects)), strict=True):
        cells: Floats = np.zeros(1)
        here, by_unit = eta + at_points(effects, z), np.full((len(eta), 1, len(starts)), prior)
        if y is not None:
            cells = _log_densities(law, y, here, variance)
            by_unit += np.add.reduceat(cells.sum(1, keepdims=True)[..., order], starts, axis=2)
        weight = by_unit[..., units] - cells
        mass = np.logaddexp(mass, weight)
        mean = mean + np.exp(weight - mass) * (target.expected(law, here, variance) - mean)
        # The largest log weight plus Gumbel noise picks a point in proportion to its weight.
        key = (by_unit + rng.gumbel(size=by_unit.shape))[..., units]
        best, drawn = np.maximum(best, key), np.where(key > best, here, drawn)
    return mean, drawn + np.sqrt(variance) * rng.standard_normal(eta.shape)
