"""The expected log-likelihood under the variational law, with its derivatives for species and for rows.

A cell enters through the mean and variance of its eta. When effects and scores are both random, eta is a sum of
products of normals, and is taken as the normal with that mean and variance.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.engines.variational.state import State
from sympatry.model.community import Community
from sympatry.numerics.batched import apply, triangle
from sympatry.numerics.quadrature import nodes_needed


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


class Predictor:
    """The moments of eta, as matrix products of what belongs to species and what belongs to rows."""

    def __init__(self, community: Community, state: State) -> None:
        self.community, self.state = community, state
        self.design = community.design(state.scores)
        self.factors = slice(len(community.covariates), None)
        self.pairs = triangle(community.width)
        first, second = self.pairs.first, self.pairs.second
        self.products = self.design[first] * self.design[second]
        # Factors come last, so their pairs end the packed triangle.
        self.factor_pairs = slice(int(np.searchsorted(first, self.factors.start)), None)
        spread = np.zeros_like(self.products[self.factor_pairs])
        for level, covariance in zip(community.levels, state.score_covariance, strict=True):
            inner = triangle(level.rank)
            places = inner.pack(self.pairs.position[level.columns, level.columns]) - self.factor_pairs.start
            spread[places] = inner.pack(covariance).T.take(level.index, axis=1)
        self.spread = spread
        self.covariance = self.pairs.pack(state.covariance)
        self.squares = (state.effects[:, first] * state.effects[:, second])[:, self.factor_pairs]
        self.second_moments = self.squares + self.covariance[:, self.factor_pairs]

    def moments(self, species: slice) -> tuple[Floats, Floats]:
        mean = self.state.effects[species] @ self.design
        mean += self.community.offset
        variance = (self.second_moments[species] * self.pairs.times[self.factor_pairs]) @ self.spread
        if self.community.pooled:
            variance += (self.covariance[species] * self.pairs.times) @ self.products
        return mean, variance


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

    def tiles(self, predictor: Predictor) -> Iterator[tuple[slice, Floats, Floats]]:
        for species in self.community.observations.tiles():
            yield species, *predictor.moments(species)


def _typical(variance: Floats, curvature: Floats) -> Floats:
    """Each species' variance of eta where it matters. Far in a tail the density is straight, and any rule is exact."""
    weights = np.abs(curvature) * variance
    return np.asarray(np.einsum("ji,ji->j", weights, variance) / (weights.sum(1) + 1e-300))


class Expectation:
    """One pass over the table at a state, keeping only sums."""

    def __init__(self, integrator: Integrator, state: State, *, species: bool = False, rows: bool = False) -> None:
        """`species` and `rows` say for which side derivatives are wanted."""
        community = integrator.community
        self.state, self.classic, self.pooled = state, integrator.classic, community.pooled
        self.predictor = predictor = Predictor(community, state)
        self._safe = community.observations.safe
        self.by_species = community.observations.normaliser(state.theta).copy()
        self.by_row = np.zeros(community.rows)
        typical = np.empty(community.species)
        self._species_sums: list[list[Floats]] = []
        self._row_sums: list[Floats] = []
        for tile, mean, variance in integrator.tiles(predictor):
            cells = integrator.cells(mean, variance, state.theta, tile)
            self.by_species[tile] += cells.density.sum(1)
            self.by_row += cells.density.sum(0)
            typical[tile] = _typical(variance, cells.curvature) if integrator.uses_nodes else 0
            if species:
                self._species_sums.append(self._sum_over_rows(cells))
            if rows:
                sums = self._sum_over_species(cells, tile)
                self._row_sums = [a + b for a, b in zip(sums, self._row_sums, strict=True)] if tile.start else sums
        self.nodes_needed = np.maximum(nodes_needed(typical / community.observations.family.smoothness(state.theta)), 3)

    def _sum_over_rows(self, cells: Cells) -> list[Floats]:
        predictor = self.predictor
        curvature = cells.curvature @ predictor.products.T
        damping = cells.damping @ predictor.products.T if self.classic and self.pooled else curvature
        return [cells.score @ predictor.design.T, curvature, damping, cells.damping @ predictor.spread.T]

    def _sum_over_species(self, cells: Cells, tile: slice) -> list[Floats]:
        predictor, state = self.predictor, self.state
        squares = predictor.squares[tile].T
        curvature = squares @ cells.curvature
        sums: list[Floats] = [state.effects[tile, predictor.factors].T @ cells.score, curvature]
        sums.append(squares @ cells.damping if self.classic else curvature)
        if self.pooled:
            covariance = state.covariance[tile, predictor.factors]
            sums.append(covariance.reshape(len(covariance), -1).T @ cells.damping)
        return sums

    def for_species(self) -> Derivatives:
        predictor = self.predictor
        gradient, curvature, damping, spread = (np.concatenate(part) for part in zip(*self._species_sums, strict=True))
        from_scores = np.zeros_like(curvature)
        from_scores[:, predictor.factor_pairs] = spread
        unpack = predictor.pairs.unpack
        gradient -= apply(unpack(from_scores), self.state.effects)
        return Derivatives(gradient, self._safe(unpack(curvature + from_scores)), unpack(damping + from_scores))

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
