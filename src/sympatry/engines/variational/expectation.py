"""The expected log-likelihood under the variational law, with its derivatives for species and for rows.

A cell enters through the mean and variance of its eta. When effects and scores are both random, eta is a sum of
products of normals, and is taken as the normal with that mean and variance.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.engines.variational.own_effects import OwnStep
from sympatry.engines.variational.state import State
from sympatry.model.community import Community
from sympatry.model.lattice import along_nodes
from sympatry.model.level import Level
from sympatry.numerics.batched import apply, triangle
from sympatry.numerics.compiling import compiled
from sympatry.numerics.quadrature import nodes_needed
from sympatry.numerics.threads import lanes, side_by_side

_CELLS_A_LANE = 30_000


@dataclass(frozen=True)
class Cells:
    """Expectations for a tile of species, each (species, rows)."""

    density: Floats
    score: Floats
    curvature: Floats
    damping: Floats
    """Minus twice the derivative in the variance: the curvature, except under the classic bound."""
    higher: list[Floats]
    """The damping's derivative in the mean, and twice its derivative in the variance, if asked for."""


@dataclass(frozen=True)
class Derivatives:
    """Of the expected log-likelihood, for each of a set of blocks."""

    gradient: Floats
    curvature: Floats
    damping: Floats
    """Minus twice the gradient in the block's covariance."""


class _Eased(NamedTuple):
    """What cells' derivatives in a level's latent part become, as species' own nodes give way to it."""

    level: Level
    fall: Floats
    """Taken from the damping."""
    drag: Floats
    """Added to the score."""


class Predictor:
    """The moments of eta, as matrix products of what belongs to species and what belongs to rows."""

    def __init__(self, community: Community, state: State) -> None:
        self.community, self.state = community, state
        self.design = community.design(state.scores, state.score_covariance)
        self.factors = slice(len(community.covariates), None)
        self.pairs = triangle(community.width)
        first, second = self.pairs.first, self.pairs.second
        self.products = self.design[first] * self.design[second]
        # Factors come last, so their pairs end the packed triangle.
        self.factor_pairs = slice(int(np.searchsorted(first, self.factors.start)), None)
        spread = np.zeros_like(self.products[self.factor_pairs])
        for level, scores, covariance in zip(community.levels, state.scores, state.score_covariance, strict=True):
            inner, places = triangle(level.columns.stop - level.start), self.places(level)
            if level.has_features:
                spread[places] = inner.pack(level.feature_covariance(scores, covariance)).T
            else:
                spread[places] = inner.pack(covariance).T.take(level.index, axis=1)
        self.spread = spread
        self.covariance = self.pairs.pack(state.covariance)
        self.squares = (state.effects[:, first] * state.effects[:, second])[:, self.factor_pairs]
        self.second_moments = self.squares + self.covariance[:, self.factor_pairs]
        self.yieldings = state.own.yieldings if state.own else []

    def places(self, level: Level) -> Ints:
        """Of a level's pairs among the factors' pairs."""
        pairs = triangle(level.columns.stop - level.start).pack(self.pairs.position[level.columns, level.columns])
        return np.asarray(pairs - self.factor_pairs.start)

    def latent_variance(self, level: Level, species: slice = slice(None)) -> Floats:
        """What the errors of one level's scores give eta, before species' own nodes give way to them."""
        places = self.places(level)
        weights = self.second_moments[species, places] * self.pairs.times[self.factor_pairs][places]
        return np.asarray(weights @ self.spread[places])

    def moments(self, species: slice) -> tuple[Floats, Floats]:
        return self.moments_with_departures(species)[:2]

    def moments_with_departures(self, species: slice) -> tuple[Floats, Floats, Floats | None]:
        """The third is the departures times the covariance of the effects, where there are any."""
        mean = self.state.effects[species] @ self.design
        mean += self.community.offset
        variance = (self.second_moments[species] * self.pairs.times[self.factor_pairs]) @ self.spread
        if self.community.pooled:
            variance += (self.covariance[species] * self.pairs.times) @ self.products
        if self.community.local is not None:
            mean += self.community.local_effect(self.state.effects, species)
        if own := self.state.own:
            added = own.cell_moments(species)
            mean, variance = mean + added[0], variance + added[1]
        for each in self.yieldings:
            variance += (each.by_cell(species)[0] ** 2 - 1) * self.latent_variance(each.level, species)
        if self.community.pooled and (departures := self.departures(species)) is not None:
            weighted = departures @ self.state.covariance[species]
            return mean, variance + np.einsum("jic,jic->ji", weighted, departures + 2 * self.design.T), weighted
        return mean, variance, None

    def departures(self, species: slice) -> Floats | None:
        """(species, rows, columns): how each species' design departs from the common one, as its own nodes follow."""
        community, own = self.community, self.state.own
        if own is not None:
            leaning = along_nodes(own.lattice.to_units, -own.lean[species]).take(own.lattice.index, axis=1)
            return community.in_columns(leaning, species)
        shape = len(self.state.effects[species]), community.rows, community.width
        return None if community.local is None else community.in_columns(np.zeros(shape), species)

    def against(self, cells: Floats, species: slice) -> Floats:
        """The sum over rows of cells times the slope of eta in each effect."""
        departures, sums = self.departures(species), cells @ self.design.T
        return np.asarray(sums if departures is None else sums + (cells[:, None] @ departures)[:, 0])


def latent_variances(community: Community, state: State) -> list[Floats]:
    """(species, rows) for each level that species' own nodes give way to."""
    if not (state.own and state.own.nestings):
        return []
    predictor = Predictor(community, state)
    return [predictor.latent_variance(nesting.level) for nesting in state.own.nestings]


class Integrator:
    """Takes expectations with a quadrature rule for each species, or by the classic probit bound."""

    def __init__(self, community: Community, classic: bool, nodes: Ints) -> None:
        self.community, self.classic, self.nodes = community, classic, nodes
        self.uses_nodes = not classic and not community.observations.has_closed_form

    def cells(self, mean: Floats, variance: Floats, theta: Floats, species: slice, outputs: int = 3) -> Cells:
        observations = self.community.observations
        if not self.classic:
            density, score, curvature, *higher = observations.expected(
                mean, variance, theta, self.nodes, species, outputs
            )
            return Cells(density, score, curvature, curvature, higher)
        density, score, curvature = observations.at(mean, theta, species)
        damping = observations.cell_weights[species].copy()
        return Cells(density - damping * variance / 2, score, curvature, damping, [np.zeros_like(mean)] * (outputs - 3))

    def tile_lanes(self, tile_cells: int = 2**15, most: int = 8) -> list[list[slice]]:
        observations = self.community.observations
        tiles = observations.tiles(tile_cells)
        return [tiles[lane] for lane in lanes(len(tiles), observations.y.size, _CELLS_A_LANE, most)]

    def tiles(self, predictor: Predictor) -> Iterator[tuple[slice, Floats, Floats]]:
        for species in self.community.observations.tiles():
            yield species, *predictor.moments(species)


@compiled
def _typical(variance: Floats, curvature: Floats) -> Floats:
    """Each species' variance of eta where it matters. Far in a tail the density is straight, and any rule is exact."""
    typical = np.empty(len(variance))
    for j in range(len(variance)):
        variances, curvatures, total, weights = variance[j], curvature[j], 0.0, 1e-300
        for i in range(len(variances)):
            weight = abs(curvatures[i]) * variances[i]
            total, weights = total + weight * variances[i], weights + weight
        typical[j] = total / weights
    return typical


def _added(first: list[Floats], second: list[Floats]) -> list[Floats]:
    return [a + b for a, b in zip(first, second, strict=True)]


class Expectation:
    """One pass over the table at a state, keeping only sums."""

    def __init__(self, integrator: Integrator, state: State, *, species: bool = False, rows: bool = False) -> None:
        """`species` and `rows` say for which side derivatives are wanted."""
        community = integrator.community
        self.state, self.classic, self.pooled = state, integrator.classic, community.pooled
        self.predictor = Predictor(community, state)
        self._safe = community.observations.safe
        self.by_species = community.observations.normaliser(state.theta).copy()
        self.charge = np.zeros(community.species)
        """What `by_species` has lost to the prior of own nodes that follow the scores."""
        self.nodes_needed = np.zeros(community.species, int)
        """Known if the species' derivatives are."""
        by_row, species_sums = zip(
            *side_by_side(partial(self._lane, integrator, species, rows), integrator.tile_lanes()), strict=True
        )
        self.by_row, *self._row_sums = reduce(_added, by_row)
        self._species_sums = [sums for lane in species_sums for sums in lane]

    def _lane(
        self, integrator: Integrator, species: bool, rows: bool, tiles: list[slice]
    ) -> tuple[list[Floats], list[list[Floats]]]:
        """Sums by row, the density first; and each tile's sums by species."""
        by_row: list[Floats] = []
        by_species, theta, family = [], self.state.theta, integrator.community.observations.family
        smoothness = (
            np.broadcast_to(family.smoothness(theta), len(theta)) if integrator.uses_nodes and species else None
        )
        for tile in tiles:
            mean, variance, weighted = self.predictor.moments_with_departures(tile)
            cells = integrator.cells(mean, variance, theta, tile)
            eased = self._give_way(cells, tile)
            self.by_species[tile] += cells.density.sum(1)
            if smoothness is not None:
                self.nodes_needed[tile] = np.maximum(
                    nodes_needed(_typical(variance, cells.curvature) / smoothness[tile]), 3
                )
            by_species += [self._sum_over_rows(cells, tile, eased)] if species else []
            sums = [cells.density.sum(0), *(self._sum_over_species(cells, tile, weighted, eased) if rows else ())]
            by_row = _added(by_row, sums) if by_row else sums
        return by_row, by_species

    def _give_way(self, cells: Cells, tile: slice) -> list[_Eased]:
        """Charge the cells for the own nodes that follow the scores."""
        predictor, eased = self.predictor, []
        for each in predictor.yieldings:
            left, price = each.by_cell(tile)
            charge = price * predictor.latent_variance(each.level, tile) / 2
            cells.density[:] -= charge
            self.charge[tile] += charge.sum(1)
            drag = each.tilt(tile) - (1 - left) * cells.score
            eased.append(_Eased(each.level, cells.damping * (1 - left**2) - price, drag))
        return eased

    def _sum_over_rows(self, cells: Cells, tile: slice, eased: list[_Eased]) -> list[Floats]:
        predictor = self.predictor
        curvature = cells.curvature @ predictor.products.T
        damping = cells.damping @ predictor.products.T if self.classic and self.pooled else curvature
        sums: list[Floats] = [cells.score @ predictor.design.T, curvature, damping]
        community = predictor.community
        if community.local is not None:
            sums[0][:, community.local_columns] += np.einsum("ji,vji->jv", cells.score, community.local[:, tile])
            curvature += predictor.pairs.pack(community.local_information(cells.curvature, predictor.design, tile))
        sums.append(cells.damping @ predictor.spread.T)
        for level, fall, _ in eased:
            places = predictor.places(level)
            sums[-1][:, places] -= fall @ predictor.spread[places].T
        if own := self.state.own:
            bends = np.maximum(cells.curvature, 0)
            design = community.in_columns(np.tile(predictor.design.T, (len(bends), 1, 1)), tile)
            sums += [own.lattice.total(part) for part in (cells.score, bends, bends[..., None] * design)]
        return sums

    def _sum_over_species(
        self, cells: Cells, tile: slice, weighted: Floats | None, eased: list[_Eased]
    ) -> list[Floats]:
        predictor, state = self.predictor, self.state
        squares = predictor.squares[tile].T
        curvature = squares @ cells.curvature
        sums: list[Floats] = [state.effects[tile, predictor.factors].T @ cells.score, curvature]
        sums.append(squares @ cells.damping if self.classic else curvature)
        for level, fall, drag in eased:
            places, columns = predictor.places(level), np.r_[level.columns]
            curvature[places] -= predictor.second_moments[tile, places].T @ fall
            sums[0][columns - predictor.factors.start] += state.effects[tile, columns].T @ drag
        if self.pooled:
            covariance = state.covariance[tile, predictor.factors]
            sums.append(covariance.reshape(len(covariance), -1).T @ cells.damping)
        if weighted is not None:
            sums[0] -= np.einsum("ji,jih->hi", cells.damping, weighted[..., predictor.factors])
        return sums

    def _joined(self, part: slice) -> list[Floats]:
        return [np.concatenate(tiles) for tiles in zip(*(sums[part] for sums in self._species_sums), strict=True)]

    @cached_property
    def own_step(self) -> OwnStep | None:
        return OwnStep(self.state.own, *self._joined(slice(4, None))) if self.state.own else None

    def for_species(self) -> Derivatives:
        """With each species' own nodes eliminated, and with the barrier that keeps its bends positive."""
        predictor, community = self.predictor, self.predictor.community
        gradient, curvature, damping, spread = self._joined(slice(4))
        if self.own_step:
            gradient, curvature = (
                gradient - self.own_step.gradient,
                curvature - predictor.pairs.pack(self.own_step.curvature),
            )
        damping = damping if self.classic else curvature.copy()
        if len(bends := community.bends):
            gradient[:, bends] += community.barrier / self.state.effects[:, bends]
            curvature[:, predictor.pairs.position[bends, bends]] += (
                community.barrier / self.state.effects[:, bends] ** 2
            )
        from_scores = np.zeros_like(curvature)
        from_scores[:, predictor.factor_pairs] = spread
        unpack = predictor.pairs.unpack
        gradient -= apply(unpack(from_scores), self.state.effects)
        curvature = self._safe(unpack(curvature + from_scores))
        apart = self.classic or len(bends)
        return Derivatives(gradient, curvature, self._safe(unpack(damping + from_scores)) if apart else curvature)

    def for_rows(self) -> Derivatives:
        """In the scores of all levels together, as if every row had its own."""
        design, factors = self.predictor.design, self.predictor.factors
        gradient = self._row_sums[0].T
        curvature, damping = (triangle(gradient.shape[1]).unpack(sums.T) for sums in self._row_sums[1:3])
        if not self.pooled:
            return Derivatives(gradient, self._safe(curvature), damping)
        from_effects = self._row_sums[3].reshape(-1, *design.shape)
        among_factors = from_effects[:, factors].transpose(2, 0, 1)
        gradient = gradient - np.einsum("hci,ci->ih", from_effects, design)
        return Derivatives(gradient, self._safe(curvature + among_factors), damping + among_factors)


def second_moment(means: Floats, covariances: Floats) -> Floats:
    """The sum of E[x x'] over blocks."""
    return np.asarray(means.T @ means + covariances.sum(0))
