"""The marginal log-likelihood at a fit, with the scores (and, with pooling, the species' deviations) integrated out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.special import logsumexp

from sympatry.arrays import Floats, Ints
from sympatry.engines.variational.ascent import Optimum
from sympatry.engines.variational.expectation import Expectation, Integrator
from sympatry.engines.variational.fields import PINNED
from sympatry.engines.variational.information import Information
from sympatry.engines.variational.state import State
from sympatry.engines.variational.unit_system import UnitSystem
from sympatry.engines.variational.yielding import Following
from sympatry.families.kernel import CURVATURE, DENSITY
from sympatry.model.community import Community
from sympatry.numerics.batched import log_determinants, outers
from sympatry.numerics.factor_stack import FactorStack
from sympatry.numerics.quadrature import normal_rule

_SIZES = (31, 21, 15, 11, 9, 7, 5, 3)
_MOST_POINTS = 1000
_MOST_WORK = 1e9  # cells times points, beyond which a coarser rule is taken


class _Scores:
    """The joint density of the table and of all scores or nodes, held in one vector, at fixed effects.

    Species' own nodes stay under their variational law given the scores. Nodes with no prior stay at their estimates.
    """

    def __init__(self, integrator: Integrator, state: State) -> None:
        self.community, self.state, self.integrator = integrator.community, state, integrator
        levels, laws = self.community.levels, state.fields
        constrained = [position in laws and not laws[position].spread.all_flat for position in range(len(levels))]
        self.system = UnitSystem(self.community, [level.rank for level in levels], constrained)
        self.normaliser = float(self.community.observations.normaliser(state.theta).sum())
        self.normaliser += float(state.own.terms(state.covariance).sum()) if state.own else 0
        self.start, self.centre = np.zeros((2, self.system.size))
        self.priors: list[Floats] = [np.tile(np.eye(level.rank), (level.size, 1, 1)) for level in levels]
        for position, places in enumerate(self.system.places):
            law = laws.get(position)
            self.start[places] = law.nodes[0] if law else state.scores[position]
            if law:
                pinned = law.spread.lattice.flat & law.spread.flat
                self.priors[position] = law.spread.prior[0].copy()
                self.priors[position][law.spread.lattice.diagonal[pinned]] = PINNED
                self.centre[places[pinned]] = self.start[places[pinned]]
                self.normaliser += (law.spread.log_determinants.sum() + places[pinned].size * np.log(PINNED)) / 2

    def _by_level(self, scores: Floats) -> list[Floats]:
        levels = zip(self.community.levels, self.system.places, strict=True)
        return [
            level.lattice.to_units @ scores[places] if level.lattice else scores[places] for level, places in levels
        ]

    def _cells(self, scores: Floats, wanted: int) -> Iterator[tuple[slice, Sequence[Floats], Following]]:
        community, state, own = self.community, self.state, self.state.own
        design = community.design(self._by_level(scores))
        errors = design - community.design(state.scores) if own else design
        for tile in community.observations.tiles():
            eta = state.effects[tile] @ design + community.offset
            if community.local is not None:
                eta += community.local_effect(state.effects, tile)
            following = Following(own.yieldings if own else [], state.effects, errors, tile)
            if own is None:
                yield tile, list(community.observations.at(eta, state.theta, tile, wanted)), following
                continue
            mean, variance = own.cell_moments(tile)
            eta += mean + following.shift
            yield (
                tile,
                community.observations.expected(eta, variance, state.theta, self.integrator.nodes, tile),
                following,
            )

    def by_row(self, scores: Floats) -> Floats:
        return np.asarray(sum(cells[0].sum(0) + own.log_prior for _, cells, own in self._cells(scores, DENSITY)))

    def _pull(self, scores: Floats) -> Floats:
        pull = scores - self.centre
        for position, law in self.state.fields.items():
            places = self.system.places[position]
            pull[places] = law.spread.times(pull[places][None], self.priors[position][None])[0]
        return pull

    def value(self, scores: Floats) -> float:
        return float(self.by_row(scores).sum() - (scores - self.centre) @ self._pull(scores) / 2)

    def _newton(self, scores: Floats) -> tuple[Floats, FactorStack]:
        community, places = self.community, self.system.of_rows
        loadings = self.state.effects[:, len(community.covariates) :]
        gradient = np.zeros((community.rows, loadings.shape[1]))
        curvature: Floats = np.zeros((community.rows, *outers(loadings).shape[1:]))
        for tile, (_, score, bend), following in self._cells(scores, CURVATURE):
            gradient += score.T @ loadings[tile]
            curvature += np.tensordot(bend, outers(loadings[tile]), (0, 0))
            following.amend(gradient, curvature, score, bend)
        columns = np.concatenate([np.empty(0, int), *self.system.columns]) - len(community.covariates)
        loads, curvature = self.system.loads(self._by_level(scores)), community.observations.safe(curvature)
        factor = self.system.factor(curvature[:, columns[:, None], columns] * outers(loads), self.priors)
        by_place = np.bincount(places.ravel(), (gradient[:, columns] * loads).ravel(), len(scores))
        return factor.solve(by_place - self._pull(scores)), factor

    def mode(self) -> tuple[Floats, FactorStack]:
        scores = self.start.copy()
        for _ in range(100):
            step, factor = self._newton(scores)
            if not np.abs(step).max(initial=0) > 1e-8:
                break
            floor = self.value(scores) - 1e-6
            while self.value(scores + step) < floor:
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


def _quadrature(joint: _Scores, mode: Floats, factor: FactorStack, parents: list[Ints], size: int) -> float:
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


def log_likelihood(integrator: Integrator, state: State) -> tuple[float, str]:
    """With the scores integrated out, at the species' estimates; and how it was computed."""
    joint, community = _Scores(integrator, state), integrator.community
    mode, factor = joint.mode()
    rest = joint.normaliser - float(factor.log_determinants[0]) / 2
    dimensions, parents = sum(level.rank for level in community.levels), None
    if not state.fields:
        parents = _parents(community, joint.system.finest_first)
    points = min(_MOST_POINTS, max(_MOST_WORK / community.observations.y.size, 27))
    size = next((size for size in _SIZES if size**dimensions <= points), 1)
    exact = not dimensions or (community.observations.family.is_normal and not len(community.bends))
    bounded = "; species' own effects by their bound" * (state.own is not None)
    if exact or parents is None or size == 1:
        return joint.value(mode) + rest, ("exact" if exact else "Laplace") + bounded
    return _quadrature(
        joint, mode, factor, parents, size
    ) + rest, f"adaptive quadrature, {size} nodes a factor{bounded}"


def pooled_log_likelihood(optimum: Optimum, information: Information) -> tuple[float, str]:
    """The bound plus the two gaps that it leaves: in the scores given the species, and among the species.

    The second is Laplace's volume over all species' deviations together against that of their independent normals.
    """
    community, state = information.community, optimum.state
    certain = replace(state, covariance=np.zeros_like(state.covariance))
    given_species, how = log_likelihood(optimum.integrator, certain)
    scores_bound = Expectation(optimum.integrator, certain).by_species.sum()
    scores_bound += state.score_terms + (certain.own.terms(certain.covariance).sum() if certain.own else 0)
    independent = log_determinants(state.covariance + np.diag(~community.own)).sum()
    independent += information.population.theta.log_determinant(state)
    gaps = given_species - scores_bound + information.log_volume() - independent / 2
    return float(optimum.bound + gaps), f"Laplace over species; over sites, {how}" if community.levels else "Laplace"
