"""What observed cells say of the unknown values of new units, for each draw of the parameters.

Expectation propagation (Minka 2001) gives each cell a normal stand-in, exp(pull * x - precision * x**2 / 2), for its
likelihood in x, the unknown part of its eta. It starts from Laplace's approximation, and is exact for a Gaussian.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sympatry.arrays import Floats, Ints, Mask
from sympatry.engines.mcmc.runner import Draws
from sympatry.families.base import Cells
from sympatry.families.kernel import CURVATURE, DENSITY
from sympatry.families.law import Law
from sympatry.model.presence import stacked
from sympatry.model.rows import Rows
from sympatry.numerics.compiling import compiled
from sympatry.numerics.elementary import exp
from sympatry.numerics.quadrature import normal_rule
from sympatry.results.additive import Additive
from sympatry.results.community_terms import Effect
from sympatry.results.hurdles import StackedLaw, halves, joint_law, observed_parts, unstacked
from sympatry.results.unimodal import searched
from sympatry.results.unknowns import TINY, Unknowns

_MOST_STEPS, _NEAR = 50, 0.3  # Newton's steps end when all are under this many posterior sds
_LONGEST_MOVE, _LEAST_KEPT = 0.2, 1e-9
CACHED_CELLS = 2**15
"""The cells of a batch whose dozen tables stay in the cache."""
_NODES, _WIDEST_SDS = (3, 5, 9, 15), (0.5, 1.5)


def linked_rows(rows: Rows) -> Ints:
    """Numbers that are equal for rows which new units join, directly or through other rows."""
    count = len(rows.offset)
    ends = [(np.arange(count), np.arange(count))]
    for units, groups in zip(rows.units, rows.groups, strict=True):
        new = np.flatnonzero(units < 0)
        _, first, inverse = np.unique(groups[new], return_index=True, return_inverse=True)
        ends.append((new, new[first][inverse]))
    links = np.concatenate(ends, axis=1)
    return np.asarray(connected_components(sparse.csr_array((np.ones(links.shape[1]), tuple(links))), False)[1])


@dataclass(frozen=True)
class Belief:
    """Tables are (draws, species, rows)."""

    eta: Floats
    variance: Floats
    """With `eta`: each cell's normal law, given all observed cells but itself."""
    law: Law
    """Given that eta. A hurdle's has learnt of its presences too."""
    evidence: Floats | None
    """(draws, rows): summed over linked rows, the log density of their observed cells."""
    drawn: tuple[Floats, Law] | None
    """A joint draw of eta, given all observed cells, with the law that goes with it."""


@compiled
def _weigh(
    density: Floats, middle: Floats, node: float, weight: float, slope: Floats, bend: Floats, sums: Floats
) -> None:
    for i in range(len(density)):
        ratio = weight * exp(density[i] - middle[i] - node * (slope[i] - bend[i] * node / 2))
        sums[0, i] += ratio
        sums[1, i] += ratio * node
        sums[2, i] += ratio * node * node


def _tilted(cells: Cells, eta: Floats, sd: Floats, slope: Floats, bend: Floats, rough: bool) -> tuple[Floats, Floats]:
    """The log-likelihood at eta, and three moments of u ~ N(0, 1), weighted by the likelihood at eta + sd u.

    That is taken relative to the one at eta, and to the stand-in exp(slope u - bend u**2 / 2).
    """
    nodes, weights = normal_rule(_NODES[int(np.searchsorted(_WIDEST_SDS, sd.max())) + (not rough)])
    middle, sums = np.ravel(cells(eta, DENSITY)[0]), np.zeros((3, eta.size))
    sums[0] = weights[len(nodes) // 2]
    for node, weight in np.delete([nodes, weights], len(nodes) // 2, axis=1).T:
        _weigh(np.ravel(cells(eta + sd * node, DENSITY)[0]), middle, node, weight, slope.ravel(), bend.ravel(), sums)
    return middle.reshape(eta.shape), sums.reshape(3, *eta.shape)


def _swapped(table: Floats) -> Floats:
    """Each cell of a hurdle's stacked table in the place of its other part."""
    return np.roll(table, table.shape[-1] // 2, axis=-1)


def _without_pair(
    mean: Floats, variance: Floats, summed: Floats, precision: Floats, pull: Floats
) -> tuple[Floats, Floats, Floats]:
    """The means, variances and covariance of a hurdle's two x, with the stand-ins of both taken out.

    `summed` is the variance of their sum.
    """
    covariance, kept = (summed - variance - _swapped(variance)) / 2, 1 - precision * variance
    across, rest = covariance * _swapped(precision), mean - variance * pull - covariance * _swapped(pull)
    determinant = np.maximum(kept * _swapped(kept) - across * _swapped(across), _LEAST_KEPT)
    return (
        (_swapped(kept) * rest + across * _swapped(rest)) / determinant,
        np.maximum(_swapped(kept) * variance + across * covariance, TINY) / determinant,
        covariance / determinant,
    )


class Conditioning:
    """Conditions on `y` (species, rows), which is NaN where unobserved. Each batch starts where the last ended.

    If `scoring`, it gives the evidence, which is at a turning point in the stand-ins, and so needs only rough ones.
    """

    def __init__(self, result: Additive, rows: Rows, y: Floats, scoring: bool = False) -> None:
        self.result, self.rows, self.scoring, self.count = result, stacked(rows), scoring, len(rows.offset)
        if rows.presence:  # each part tells of the unit's values through its own loadings
            y = np.hstack(observed_parts(result.setup.family, y))
        self.seen: Mask = ~np.isnan(y)
        self.y = y
        self.new = [bool((units < 0).any()) for units in rows.units]
        self.system: Unknowns | None = None
        self.last: Floats | None = None

    def __call__(self, draws: Draws, rng: np.random.Generator | None = None) -> Belief:
        result, rows = self.result, self.rows
        law, effects = result.law(rows, draws), result.term_effects(rows, draws)
        fixed = result.fixed_effect(rows, draws) + rows.offset
        if not any(self.new):
            eta: Floats = fixed + sum(effect.mean() for effect in effects)
            evidence, (eta, law) = np.nansum(law.log_density(self.y, eta), 1), unstacked(eta, law)
            return Belief(eta, np.zeros((1, 1, 1)), law, self._by_row(evidence), (eta, law))
        system = self.system = self.system or Unknowns(effects, self.new, len(self.y))
        with np.errstate(all="ignore"):
            return self._propagate(system, law, effects, fixed, rng)

    def _by_row(self, evidence: Floats) -> Floats:
        return np.asarray(evidence.reshape(len(evidence), -1, self.count).sum(1))

    def _propagate(
        self, system: Unknowns, law: Law, effects: list[Effect], fixed: Floats, rng: np.random.Generator | None
    ) -> Belief:
        # A quadratic term's likelihood can have several peaks, so it starts from the best of many points.
        level = fixed + sum(effect.mean() for effect in effects)
        found = {k: searched(effects[k], law, self.y, level) for k in system.common if effects[k].quadratic}
        curved = {k: z for k, (z, _) in found.items()}
        base, slopes = system.linearised(effects, fixed, curved)
        reach = np.sqrt(sum(slope**2 for slope in slopes))
        around = base if self.last is None else base + np.clip(self.last - base, -4 * reach, 4 * reach)
        if curved:
            around = level + sum(effects[k].at(z) - effects[k].mean() for k, z in curved.items())
        cells, constant = law.cells(self.y, around.shape)
        for _ in range(_MOST_STEPS):
            _, score, curvature = cells(around, CURVATURE)
            precision = np.where(self.seen, np.clip(curvature, 0, 1e12 / reach**2), 0)
            pull = np.where(self.seen, score, 0) + precision * (around - base)
            system.solve(slopes, precision, pull)
            mean, variance = system.moved(slopes, system.means), system.variance(slopes)
            step = base + mean - around
            if (step**2 <= _NEAR**2 * variance + 1e-20 * around**2).all():
                break
            around = around + np.clip(step, -reach, reach)
            if curved:  # a tangent holds only nearby, so z moves part of the way
                solved = system.factors_of(effects)
                curved = {k: z + np.clip((solved[k] - z) / 2, -_LONGEST_MOVE, _LONGEST_MOVE) for k, z in curved.items()}
                base, slopes = system.linearised(effects, fixed, curved)
        informed = self.seen & (variance > 1e-12 * np.minimum(1, base**2 + TINY))
        for _ in range(1 if self.scoring else 2):
            sd = np.sqrt(variance)
            slope = sd * (pull - precision * mean)
            _, sums = _tilted(cells, base + mean, sd, slope, precision * variance, self.scoring)
            shift = sums[1] / sums[0]
            shrink = sums[2] / sums[0] - shift**2
            wanted = np.maximum(precision + (1 / np.clip(shrink, 0.25, 4) - 1) / variance, 0)
            change = (wanted - precision) * (mean + sd * shift) + shift / sd
            usable = informed & np.isfinite(change)
            precision, pull = np.where(usable, wanted, precision), np.where(usable, pull + change, pull)
            system.solve(slopes, precision, pull)
            mean, variance = system.moved(slopes, system.means), system.variance(slopes)
        self.last = (base + mean).mean(0)
        if self.scoring:
            sd = np.sqrt(variance)
            middle, sums = _tilted(cells, base + mean, sd, sd * (pull - precision * mean), precision * variance, False)
            by_cell = middle + constant + np.log(sums[0]) - mean * (pull - precision * mean / 2)
            evidence = system.volumes + by_cell.sum(1, where=self.seen)
            if found and sum(self.new) == 1:  # the points count every peak, where they can
                ((_, by_points),) = found.values()
                evidence = np.where(np.isnan(by_points), evidence, by_points)
            return Belief(base + mean, variance, law, self._by_row(evidence), None)
        drawn = None
        if rng is not None:
            noise = system.factor.colour(rng.standard_normal(system.means.shape))
            drawn = unstacked(base + mean + system.moved(slopes, noise), law)
        if not isinstance(law, StackedLaw):
            kept = np.maximum(1 - precision * variance, _LEAST_KEPT)
            return Belief(base + (mean - pull * variance) / kept, variance / kept, law, None, drawn)
        summed = system.variance([slope + _swapped(slope) for slope in slopes])
        mean, variance, covariance = _without_pair(mean, variance, summed, precision, pull)
        amount, presence = zip(halves(base + mean), halves(variance), strict=True)
        return Belief(*amount, joint_law(law.once, amount, presence, halves(covariance)[0]), None, drawn)
