"""The marginal log-likelihood at a fit, with the scores (and, with pooling, the species' deviations) integrated out."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.special import logsumexp

from sympatry.arrays import Floats, Ints
from sympatry.engines.variational.ascent import Optimum
from sympatry.engines.variational.expectation import Expectation
from sympatry.engines.variational.information import Information
from sympatry.engines.variational.population import score_terms
from sympatry.engines.variational.state import State
from sympatry.engines.variational.unit_system import UnitSystem
from sympatry.families.kernel import DENSITY
from sympatry.model.community import Community
from sympatry.numerics.batched import log_determinants, outers
from sympatry.numerics.quadrature import normal_rule
from sympatry.numerics.sparse import Factor

_SIZES = (31, 21, 15, 11, 9, 7, 5, 3)
_MOST_POINTS = 1000
_MOST_WORK = 1e9  # cells times points, beyond which a coarser rule is taken


class _Scores:
    """The joint density of the table and of all scores, held in one vector, at fixed effects."""

    def __init__(self, community: Community, state: State) -> None:
        self.community, self.state = community, state
        self.system = UnitSystem(community, [level.rank for level in community.levels])
        self.normaliser = float(community.observations.normaliser(state.theta).sum())

    def _etas(self, scores: Floats) -> Iterator[tuple[slice, Floats]]:
        design = np.concatenate([self.community.covariates, scores[self.system.of_rows].T])
        for tile in self.community.observations.tiles():
            yield tile, self.state.effects[tile] @ design + self.community.offset

    def by_row(self, scores: Floats) -> Floats:
        at = self.community.observations.at
        return np.asarray(sum(at(eta, self.state.theta, tile, DENSITY)[0].sum(0) for tile, eta in self._etas(scores)))

    def _value(self, scores: Floats) -> float:
        return float(self.by_row(scores).sum() - scores @ scores / 2)

    def _newton(self, scores: Floats) -> tuple[Floats, Factor]:
        loadings, places = self.state.effects[:, len(self.community.covariates) :], self.system.of_rows
        gradient, curvature = np.zeros(places.shape), np.zeros((*places.shape, places.shape[1]))
        for tile, eta in self._etas(scores):
            _, score, bend = self.community.observations.at(eta, self.state.theta, tile)
            gradient += score.T @ loadings[tile]
            curvature += np.tensordot(bend, outers(loadings[tile]), (0, 0))
        identities: list[Floats] = [np.tile(np.eye(level.rank), (level.size, 1, 1)) for level in self.community.levels]
        factor = self.system.factor(self.community.observations.safe(curvature), identities)
        return factor.solve(np.bincount(places.ravel(), gradient.ravel(), len(scores)) - scores), factor

    def mode(self) -> tuple[Floats, Factor]:
        scores = np.zeros(self.system.size)
        for places, values in zip(self.system.places, self.state.scores, strict=True):
            scores[places] = values
        for _ in range(100):
            step, factor = self._newton(scores)
            if np.abs(step).max(initial=0) < 1e-8:
                break
            floor = self._value(scores) - 1e-6
            while self._value(scores + step) < floor:
                step /= 2
            scores += step
        return scores, factor


def _parents(community: Community, finest_first: list[int]) -> list[Ints] | None:
    """For each level, coarsest last, the unit of it that holds each row or each unit of the level before."""
    parents: list[Ints] = []
    previous: Ints = np.arange(community.rows)
    for position in finest_first:
        index = community.levels[position].index
        parent = np.zeros(previous.max() + 1, int)
        parent[previous] = index
        if (parent[previous] != index).any():
            return None
        parents.append(parent)
        previous = index
    return parents


def _quadrature(joint: _Scores, mode: Floats, factor: Factor, parents: list[Ints], size: int) -> float:
    """Nested Gauss-Hermite rules, in the coordinates that make Laplace's approximation standard normal."""
    order, (nodes, weights) = joint.system.finest_first, normal_rule(size)
    log_weights = np.log(weights) + nodes**2 / 2

    def integrate(depth: int, scores: Floats) -> Floats:
        if depth < 0:
            return joint.by_row(scores)
        places, terms = joint.system.places[order[depth]], []
        for point in map(list, product(range(size), repeat=places.shape[1])):
            standard = np.zeros(len(scores))
            standard[places] = nodes[point]
            moved = scores + factor.colour(standard)
            inner = np.bincount(parents[depth], integrate(depth - 1, moved), len(places))
            terms.append(inner - (moved[places] ** 2).sum(1) / 2 + log_weights[point].sum())
        return np.asarray(logsumexp(terms, axis=0))

    return float(integrate(len(order) - 1, mode).sum())


def log_likelihood(community: Community, state: State) -> tuple[float, str]:
    """With the scores integrated out, at the species' estimates; and how it was computed."""
    joint = _Scores(community, state)
    mode, factor = joint.mode()
    rest = joint.normaliser - factor.log_determinant / 2
    dimensions, parents = joint.system.of_rows.shape[1], _parents(community, joint.system.finest_first)
    points = min(_MOST_POINTS, max(_MOST_WORK / community.observations.y.size, 27))
    size = next((size for size in _SIZES if size**dimensions <= points), 1)
    exact = not dimensions or community.observations.family.is_normal
    if exact or parents is None or size == 1:
        return float(joint.by_row(mode).sum() - mode @ mode / 2 + rest), "exact" if exact else "Laplace"
    return _quadrature(joint, mode, factor, parents, size) + rest, f"adaptive quadrature, {size} nodes a factor"


def pooled_log_likelihood(optimum: Optimum, information: Information) -> tuple[float, str]:
    """The bound plus the two gaps that it leaves: in the scores given the species, and among the species.

    The second is Laplace's volume over all species' deviations together against that of their independent normals.
    """
    community, state = information.community, optimum.state
    given_species, how = log_likelihood(community, state)
    certain = replace(state, covariance=np.zeros_like(state.covariance))
    scores_bound = Expectation(optimum.integrator, certain).by_species.sum()
    scores_bound += sum(score_terms(*level).sum() for level in zip(state.scores, state.score_covariance, strict=True))
    independent = log_determinants(state.covariance + np.diag(~community.own)).sum()
    independent += information.population.theta.log_determinant(state)
    gaps = given_species - scores_bound + information.log_volume() - independent / 2
    return float(optimum.bound + gaps), f"Laplace over species; over sites, {how}" if community.levels else "Laplace"
