"""Minus the Hessian of the expected log-likelihood, among species' parameters, among units', and across.

A species' parameters are its effects and then theta. A unit's are its scores and then the triangle of their
covariance; a level with a lattice or features has only its means. A cell depends on them through the mean and the
variance of eta, so each entry is the chain rule on those.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.engines.variational.expectation import Expectation, Integrator, Predictor
from sympatry.engines.variational.state import State
from sympatry.engines.variational.theta import cell_slopes
from sympatry.engines.variational.unit_system import UnitSystem
from sympatry.numerics.batched import inverses, triangle
from sympatry.numerics.compiling import compiled

_MANY_CELLS, _MANY_SPECIES = (
    2e6,
    200,
)  # beyond both, a unit's scores are known so well that their covariance can be held


class _Rows(NamedTuple):
    design: Floats
    """(rows, columns)"""
    spread: Floats
    """(rows, factors, factors): the covariance of the row's scores."""
    places: Ints
    loads: Floats
    """(rows, parameters): how fast a score or a node moves its column."""
    first: Ints
    """For each of a row's unit parameters, its column of the design; for a covariance, the first of two."""
    second: Ints
    """The second column of a covariance, and -1 for a score."""
    yielding: Ints
    """For each column, the number of the `Yielding` of its level, or -1."""


@compiled
def _accumulate(
    rows: _Rows,
    species: tuple[Floats, Floats, Floats, Floats],
    cells: Floats,
    among: tuple[Floats, Floats],
    across: Floats,
) -> None:
    """`cells` is (5 + 2 slots, species, rows): the derivatives named below. Empty blocks `among` are skipped."""
    (effects, covariance, departures, yieldings), (among_species, among_rows) = species, among
    width, factors, count = effects.shape[1], rows.spread.shape[1], len(rows.first)
    fixed, slots = width - factors, across.shape[2] - width
    species_variance, unit_mean, unit_variance = np.zeros(width), np.zeros(count), np.zeros(count)
    left, price = np.ones(width), np.zeros(width)
    for i in range(len(rows.design)):
        design, loads = rows.design[i].copy(), rows.loads[i]
        for j in range(len(effects)):
            if len(departures):
                for c in range(width):
                    design[c] = rows.design[i, c] + departures[j, i, c]
            if len(yieldings):
                for c in range(fixed, width):
                    if rows.yielding[c] >= 0:
                        left[c], price[c] = yieldings[rows.yielding[c], 0, j, i], yieldings[rows.yielding[c], 1, j, i]
            score, damping, mean_mean = cells[0, j, i], cells[1, j, i], cells[2, j, i]
            mean_variance, variance_variance = cells[3, j, i], cells[4, j, i]
            for h in range(factors):
                total = 0.0
                for other in range(factors):
                    total += rows.spread[i, h, other] * effects[j, fixed + other]
                species_variance[fixed + h] = 2 * total * left[fixed + h] ** 2
            for u in range(count):
                a, b = rows.first[u], rows.second[u]
                times = 1.0 if a == b else 2.0
                if b < 0:
                    total = 0.0
                    for c in range(width):
                        total += covariance[j, a, c] * design[c]
                    unit_mean[u], unit_variance[u] = loads[u] * effects[j, a], loads[u] * 2 * total * left[a]
                else:
                    unit_variance[u] = times * (effects[j, a] * effects[j, b] + covariance[j, a, b]) * left[a] ** 2
                on_mean = mean_mean * unit_mean[u] + mean_variance * unit_variance[u]
                on_variance = mean_variance * unit_mean[u] * left[a] + variance_variance * unit_variance[u]
                place = rows.places[i, u]
                for c in range(width):
                    across[place, j, c] += on_mean * design[c] + on_variance * species_variance[c]
                for t in range(slots):
                    theta_mean, theta_variance = cells[5 + 2 * t, j, i], cells[6 + 2 * t, j, i]
                    across[place, j, width + t] += (
                        theta_mean * unit_mean[u] * left[a] + theta_variance * unit_variance[u]
                    )
                if b < 0:
                    across[place, j, a] -= loads[u] * score
                else:
                    eased = (damping * left[a] ** 2 + price[a]) * times / 2
                    across[place, j, a] += eased * effects[j, b]
                    across[place, j, b] += eased * effects[j, a]
                if len(among_rows):
                    for v in range(u + 1):
                        kept = min(left[a], left[rows.first[v]])
                        among_rows[i, v, u] += on_mean * unit_mean[v] * kept + on_variance * unit_variance[v]
                        if b < 0 and rows.second[v] < 0:
                            doubt = covariance[j, a, rows.first[v]] * kept
                            among_rows[i, v, u] += damping * loads[u] * loads[v] * doubt
            if len(among_species):
                for c in range(width):
                    on_mean = mean_mean * design[c] + mean_variance * species_variance[c]
                    on_variance = mean_variance * design[c] + variance_variance * species_variance[c]
                    for other in range(c + 1):
                        among_species[j, c, other] += on_mean * design[other] + on_variance * species_variance[other]
                    eased = damping * left[c] ** 2 + price[c]
                    for other in range(fixed, c + 1):
                        among_species[j, c, other] += eased * rows.spread[i, c - fixed, other - fixed]
                    for t in range(slots):
                        theta_mean, theta_variance = cells[5 + 2 * t, j, i], cells[6 + 2 * t, j, i]
                        among_species[j, width + t, c] += theta_mean * design[c] + theta_variance * species_variance[c]


class SecondDerivatives:
    """With `observed=False`, only the terms that are positive semidefinite everywhere (Gauss-Newton) are kept."""

    def __init__(self, integrator: Integrator, state: State, observed: bool) -> None:
        community = integrator.community
        self.integrator, self.state, self.observed = integrator, state, observed
        self.predictor = predictor = Predictor(community, state)
        self.width = community.width + state.theta.shape[1]
        first: list[int] = []
        second: list[int] = []
        large = community.observations.y.size > _MANY_CELLS and community.species > _MANY_SPECIES
        self.with_covariance = [level.plain and not (large and community.pooled) for level in community.levels]
        pairs_of = [
            triangle(level.rank * wanted) for level, wanted in zip(community.levels, self.with_covariance, strict=True)
        ]
        widths = [level.rank + len(pairs.first) for level, pairs in zip(community.levels, pairs_of, strict=True)]
        self.units = UnitSystem(community, widths)
        for level, columns, pairs in zip(community.levels, self.units.columns, pairs_of, strict=True):
            first += [*columns, *(level.start + pairs.first)]
            second += [*[-1] * len(columns), *(level.start + pairs.second)]
        spread = triangle(community.width - len(community.covariates)).unpack(predictor.spread.T)
        places = self.units.of_rows, self.units.loads(state.scores), np.array(first, int), np.array(second, int)
        yielding = np.full(community.width, -1)
        for number, each in enumerate(predictor.yieldings):
            yielding[each.level.columns] = number
        self.rows = _Rows(predictor.design.T.copy(), spread, *places, yielding)

    def _cells(self, tile: slice) -> Floats:
        integrator, theta = self.integrator, self.state.theta
        mean, variance = self.predictor.moments(tile)
        at = integrator.cells(mean, variance, theta, tile, outputs=5)
        cells = np.zeros((5 + 2 * theta.shape[1], *mean.shape))
        cells[2] = at.curvature if self.observed else np.maximum(at.curvature, 0)
        if not self.observed:
            return cells
        cells[0], cells[1], cells[3], cells[4] = at.score, at.damping, at.higher[0] / 2, at.higher[1] / 4
        if integrator.community.dispersed:
            cells[5:] = cell_slopes(integrator, mean, variance, theta, tile)
        return cells

    def tile_lanes(self) -> list[list[slice]]:
        return self.integrator.tile_lanes(2**14, most=4)  # each lane holds sums for every unit

    def across(self, tiles: list[slice], among: tuple[Floats, Floats] | None = None) -> Iterator[tuple[slice, Floats]]:
        """Tiles of the (unit parameters, species, species parameters) block. Also adds to `among`, if given."""
        state, nothing = self.state, np.empty((0, 0, 0))
        for tile in tiles:
            block = np.zeros((self.units.size, len(state.effects[tile]), self.width))
            wanted = (among[0][tile], among[1]) if among else (nothing, nothing)
            departures = self.predictor.departures(tile)
            species = state.effects[tile], state.covariance[tile], nothing if departures is None else departures
            yieldings = np.array([each.by_cell(tile) for each in self.predictor.yieldings] or np.empty((0, 0, 0, 0)))
            _accumulate(self.rows, (*species, yieldings), self._cells(tile), wanted, block)
            yield tile, block

    def beside_cells(self) -> Floats:
        """What species' blocks get from the prior of their own nodes, and from the barrier on their bends."""
        community, state = self.integrator.community, self.state
        blocks, bends = np.zeros((community.species, self.width, self.width)), community.bends
        blocks[:, : community.width, : community.width] = state.own.stiffness if state.own else 0
        blocks[:, bends, bends] += community.barrier / state.effects[:, bends] ** 2
        return blocks

    def _of_means(self, position: int) -> Floats:
        """The prior's part for a level that has only its means, and what the bend of quadratic columns adds."""
        community, law = self.integrator.community, self.state.fields.get(position)
        level = community.levels[position]
        if law:
            return np.asarray(law.spread.prior[0])
        blocks = np.tile(np.eye(level.rank), (level.size, 1, 1))
        if level.quadratic and self.observed:
            slopes = Expectation(self.integrator, self.state, rows=True).for_rows().gradient
            bends = slopes[:, np.arange(level.bends.start, level.bends.stop) - len(community.covariates)]
            bends = level.of_bends(bends.reshape(len(bends), -1, level.rank))
            blocks += 2 * level.total(bends)[:, None] * np.eye(level.rank)
        return blocks

    def of_divergence(self) -> list[Floats]:
        """Each unit's block from its divergence from the prior."""
        blocks: list[Floats] = []
        for position, covariance in enumerate(self.state.score_covariance):
            if not self.with_covariance[position]:
                blocks.append(self._of_means(position))
                continue
            rank, precision = covariance.shape[1], inverses(covariance)
            pairs = triangle(rank)
            a, b, c, d = pairs.first[:, None], pairs.second[:, None], pairs.first, pairs.second
            block = np.tile(np.eye(rank + len(a)), (len(covariance), 1, 1))
            products = precision[:, a, c] * precision[:, b, d] + precision[:, a, d] * precision[:, b, c]
            block[:, rank:, rank:] = products * np.outer(pairs.times, pairs.times) / 4
            blocks.append(block)
        return blocks
