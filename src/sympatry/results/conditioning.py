"""What observed cells say of the unknown values of new units, for each draw of the parameters.

Expectation propagation (Minka 2001) gives each cell a normal stand-in, exp(pull * x - precision * x**2 / 2), for its
likelihood in x, the unknown part of its eta. It starts from Laplace's approximation, and is exact for a Gaussian.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sympatry.arrays import Floats, Ints, Mask
from sympatry.engines.mcmc.runner import Draws
from sympatry.families.law import Law
from sympatry.model.rows import Rows
from sympatry.numerics.quadrature import normal_rule
from sympatry.numerics.sparse import Factor, analyse, selected_inverse, sparing_order
from sympatry.results.additive import Additive
from sympatry.results.community_terms import Effect
from sympatry.results.unimodal import searched

_MOST_STEPS, _NEAR = 50, 0.3  # Newton's steps end when all are under this many posterior sds
_LONGEST_MOVE, _TINY = 0.2, 1e-150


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
    evidence: Floats
    """(draws, rows): summed over linked rows, the log density of their observed cells."""
    drawn: Floats | None
    """A joint draw of eta, given all observed cells."""


class _System:
    """The unknowns, all standard normal. A cell has one in each slot: a term's factor, or its species' own effect."""

    def __init__(self, effects: list[Effect], new: list[bool], species: int) -> None:
        self.common = [k for k, effect in enumerate(effects) if new[k] and effect.factors]
        self.own = [k for k, effect in enumerate(effects) if new[k] and not effect.factors]
        self.slots: list[Ints] = []
        """The unknown (1 or species, rows) of each cell."""
        homes: list[Ints] = []
        for k in self.common + self.own:
            _, first, units = np.unique(effects[k].units, return_index=True, return_inverse=True)
            for copies in [1] * effects[k].factors or [species]:
                self.slots.append(sum(map(len, homes)) + units + len(first) * np.arange(copies)[:, None])
                homes.append(np.tile(first, copies))
        self.size, self.pairs = sum(map(len, homes)), list(combinations_with_replacement(range(len(self.slots)), 2))
        ends = [np.broadcast_arrays(self.slots[a], self.slots[b]) for a, b in self.pairs]
        first, second = (np.concatenate([pair[end].ravel() for pair in ends]) for end in (0, 1))
        order = sparing_order(first, second, self.size)
        self.pattern, self.places = analyse(order[first], order[second], self.size)
        self.slots, self.shapes = [order[slot] for slot in self.slots], [pair[0].shape for pair in ends]
        self.unknowns = np.concatenate([slot.ravel() for slot in self.slots])
        self.home = np.concatenate(homes)[np.argsort(order)]
        """A row of each unknown's unit."""
        self.diagonal = self.pattern.column_start[:-1]

    def solve(self, slopes: list[Floats], precision: Floats, pull: Floats) -> None:
        def gathered(values: Floats, shape: tuple[int, ...]) -> Floats:
            return (values.sum(1) if shape[0] == 1 else values).reshape(len(values), -1)

        weighted = [precision * slope for slope in slopes]
        pairs = zip(self.pairs, self.shapes, strict=True)
        entries = np.hstack([gathered(weighted[a] * slopes[b], shape) for (a, b), shape in pairs])
        forces = np.hstack([gathered(pull * slope, s.shape) for slope, s in zip(slopes, self.slots, strict=True)])
        self.factors, means, covariances, volumes = [], [], [], []
        for entry, force in zip(entries, forces, strict=True):
            values = np.bincount(self.places, entry, len(self.pattern.row)).astype(float)
            values[self.diagonal] += 1
            self.factors.append(factor := Factor(self.pattern, values))
            whitened = factor.whiten(np.bincount(self.unknowns, force, self.size).astype(float))
            volumes.append(np.bincount(self.home, whitened**2 / 2 - np.log(values[self.diagonal]), pull.shape[2]))
            means.append(factor.colour(whitened))
            covariances.append(selected_inverse(self.pattern, values))
        self.means, self.covariances, self.volumes = np.array(means), np.array(covariances), np.array(volumes)

    def moved(self, slopes: list[Floats], values: Floats) -> Floats:
        return np.asarray(sum(slope * values[:, slot] for slope, slot in zip(slopes, self.slots, strict=True)))

    def variance(self, slopes: list[Floats]) -> Floats:
        variance, start = np.full(1, _TINY), 0
        for (a, b), shape in zip(self.pairs, self.shapes, strict=True):
            places = self.places[start : (start := start + shape[0] * shape[1])].reshape(shape)
            variance = variance + slopes[a] * (slopes[b] * (self.covariances[:, places] * (1 + (a != b))))
        return np.asarray(np.maximum(variance, _TINY))

    def factors_of(self, effects: list[Effect]) -> dict[int, Floats]:
        """The means of each common term's z, as last solved: (draws, factors, rows)."""
        ends = np.cumsum([effects[k].factors for k in self.common])
        terms = zip(self.common, ends, strict=True)
        return {k: self.means[:, np.concatenate(self.slots[end - effects[k].factors : end])] for k, end in terms}

    def linearised(self, effects: list[Effect], fixed: Floats, z: dict[int, Floats]) -> tuple[Floats, list[Floats]]:
        """eta at zero and its slope in each slot, along the tangent at z. Only a quadratic term needs a z."""
        base, slopes = fixed + sum(one.mean() for k, one in enumerate(effects) if k not in self.common), []
        for k in self.common:
            slopes += list(np.moveaxis(slope := effects[k].slopes(z.get(k, np.zeros(1))), 2, 0))
            base = base + effects[k].at(z.get(k, np.zeros(1))) - ((slope * z[k][:, None]).sum(2) if k in z else 0)
        return base, slopes + [np.sqrt(effects[k].own_variance) for k in self.own]


def _tilted(law: Law, y: Floats, eta: Floats, sd: Floats, slope: Floats, bend: Floats) -> tuple[Floats, Floats, Floats]:
    """Under u ~ N(0, 1), the log mean of the likelihood at eta + sd u over exp(slope u - bend u**2 / 2); and the mean
    and variance of u when it is weighted by that ratio."""
    nodes, weights = normal_rule(5 if sd.max() < 0.5 else 9 if sd.max() < 1.5 else 15)
    logs = np.array([law.log_density(y, eta + sd * u) - u * (slope - bend * (u / 2)) for u in nodes])
    top = logs.max(0)
    logs -= top
    total, first, second = np.tensordot(weights * nodes ** np.arange(3)[:, None], np.exp(logs, out=logs), 1)
    return top + np.log(total), first / total, second / total - (first / total) ** 2


class Conditioning:
    """Conditions on `y` (species, rows), which is NaN where unobserved. Each batch starts where the last ended."""

    def __init__(self, result: Additive, rows: Rows, y: Floats, sweeps: int = 2) -> None:
        self.result, self.rows, self.sweeps = result, rows, sweeps
        self.seen: Mask = ~np.isnan(y)
        self.y = y
        self.new = [bool((units < 0).any()) for units in rows.units]
        self.system: _System | None = None
        self.last: Floats | None = None

    def __call__(self, draws: Draws, rng: np.random.Generator | None = None) -> Belief:
        result, rows = self.result, self.rows
        law, effects = result.law(rows, draws), result.term_effects(rows, draws)
        fixed = result.fixed_effect(rows, draws) + rows.offset
        if not any(self.new):
            eta = fixed + sum(effect.mean() for effect in effects)
            return Belief(eta, np.zeros((1, 1, 1)), np.nansum(law.log_density(self.y, eta), 1), eta)
        system = self.system = self.system or _System(effects, self.new, len(self.y))
        with np.errstate(all="ignore"):
            return self._propagate(system, law, effects, fixed, rng)

    def _propagate(
        self, system: _System, law: Law, effects: list[Effect], fixed: Floats, rng: np.random.Generator | None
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
        for _ in range(_MOST_STEPS):
            _, score, curvature = law.slopes(self.y, around)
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
        informed = self.seen & (variance > 1e-12 * np.minimum(1, base**2 + _TINY))
        for sweep in range(self.sweeps + 1):
            sd = np.sqrt(variance)
            log_ratio, shift, shrink = _tilted(
                law, self.y, base + mean, sd, sd * (pull - precision * mean), precision * variance
            )
            if sweep == self.sweeps:
                break
            wanted = np.maximum(precision + (1 / np.clip(shrink, 0.25, 4) - 1) / variance, 0)
            change = (wanted - precision) * (mean + sd * shift) + shift / sd
            usable = informed & np.isfinite(change)
            precision, pull = np.where(usable, wanted, precision), np.where(usable, pull + change, pull)
            system.solve(slopes, precision, pull)
            mean, variance = system.moved(slopes, system.means), system.variance(slopes)
        self.last = (base + mean).mean(0)
        evidence = system.volumes + (log_ratio - mean * (pull - precision * mean / 2)).sum(1, where=self.seen)
        if found and sum(self.new) == 1:  # the points count every peak, where they can
            ((_, by_points),) = found.values()
            evidence = np.where(np.isnan(by_points), evidence, by_points)
        kept = np.maximum(1 - precision * variance, 1e-9)
        drawn = None
        if rng is not None:
            noise = np.array([factor.colour(rng.standard_normal(system.size)) for factor in system.factors])
            drawn = base + mean + system.moved(slopes, noise)
        return Belief(base + (mean - pull * variance) / kept, variance / kept, evidence, drawn)
