"""Lets related species borrow from each other, under a variational law that is jointly normal over the tree.

With each species' likelihood replaced by its present quadratic, the tree's nodes have a sparse normal law. From it
come rho, V and gamma, and for each species a `Cavity`: the prior that all the others imply for its coefficients.
The species' own steps then use that prior, and are together the exact joint step.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from sympatry.arrays import Floats
from sympatry.engines.variational.elimination import Elimination
from sympatry.engines.variational.expectation import Derivatives
from sympatry.engines.variational.population import EXTRA_SPECIES, Population
from sympatry.engines.variational.state import Cavity, State
from sympatry.model.community import Community
from sympatry.model.kinship import Kinship
from sympatry.numerics.batched import apply, inverses, log_determinants
from sympatry.numerics.sparse import Factor, analyse, selected_inverse

LOGIT_LIMIT = 7.0
_LOGIT_STEP = 0.05
_MOST_SPREAD_STEPS, _SPREAD_TOLERANCE = 20, 0.02
_RHO_POWER = 0.5
"""The estimate has the weak prior (rho (1 - rho)) ** this, which keeps a signal that is merely uncertain off zero."""


class NodeSystem:
    """The pattern of a precision over all nodes' coefficients."""

    def __init__(self, kinship: Kinship, size: int) -> None:
        self.kinship, self.size, tree = kinship, size, kinship.tree
        rows, columns = np.indices((size, size))
        first, second = tree.first[:, None, None] * size + rows, tree.second[:, None, None] * size + columns
        self.pattern, places = analyse(first.ravel(), second.ravel(), kinship.nodes * size)
        self.places = places.reshape(first.shape)
        self.diagonal = np.flatnonzero(tree.first == tree.second)


class Nodes:
    """The nodes' normal law, once each species' deviation from its node is eliminated."""

    def __init__(self, layout: NodeSystem, system: Elimination, rho: Floats, precision: Floats) -> None:
        self.layout, self.kinship, size = layout, layout.kinship, layout.size
        self.reach = self.kinship.reach(rho)[..., None]
        self.reaches = self.reach * self.reach.swapaxes(1, 2)
        self.information = system.reduced[:, :size, :size]
        self.response = system.follow[:, :, :size] * self.reach.swapaxes(1, 2)
        """(species, columns, coefficients): how a species' effects follow its node."""
        blocks = self.kinship.tree.precision[:, None, None] * precision
        blocks[layout.diagonal] += self.kinship.total(self.reaches * self.information)
        values = np.zeros(len(layout.pattern.row))
        values[layout.places] = blocks
        self.factor = Factor(layout.pattern, values)

    def whitened(self, forces: Floats) -> Floats:
        """Forces (species, coefficients, count) on the species' means, as (nodes' standard normals, count)."""
        return self.factor.whiten(self.kinship.total(self.reach * forces).reshape(self.factor.size, -1))

    def values(self, whitened: Floats) -> Floats:
        """(nodes, coefficients, count)"""
        return self.factor.colour(whitened.copy()).reshape(self.kinship.nodes, self.layout.size, -1)

    def covariances(self) -> tuple[Floats, Floats]:
        """Between the nodes of each entry of the tree's precision, and of each species' node."""
        blocks = selected_inverse(self.layout.pattern, self.factor.values)[self.layout.places]
        return blocks, blocks[self.layout.diagonal][self.kinship.tree.node]


@dataclass(frozen=True)
class _Solution:
    evidence: float
    """The log marginal likelihood of the quadratics, at the best gamma."""
    volume: float
    """What integrating gamma out adds to that. Without it rho is too low, since gamma takes up the deep branches."""
    gamma: Floats
    nodes: Nodes
    node_means: Floats
    moves: Floats
    """Of each species' prior mean, by gamma and its node together."""
    forces: Floats
    """The slope of each species' marginal likelihood in its prior mean."""
    alone: float
    """The part of the evidence that the species have at their present prior means."""
    system: Elimination


def _merits(at: _Solution, rho: Floats) -> Floats:
    """What rho maximises, and the part of that which the climb's objective lacks."""
    beyond = at.volume + _RHO_POWER * np.log(rho * (1 - rho)).sum()
    return np.array([at.evidence + beyond, beyond])


class Relatives:
    def __init__(self, community: Community, kinship: Kinship) -> None:
        self.community, self.kinship, self.size = community, kinship, community.specific
        self.layout = NodeSystem(kinship, self.size)
        self.next_gain_beyond = 0.0
        """What the step to `next_rho` will gain beyond the objective, which alone is not flat at rho's estimate."""

    def eliminate(
        self,
        information: Floats,
        population: Population,
        rho: Floats,
        precision: Floats,
        patterns: Floats | None = None,
    ) -> tuple[Elimination, Nodes]:
        given_node = population.with_coefficients(precision / self.kinship.spread(rho)[..., None])
        system = Elimination(self.community, information, given_node, patterns)
        return system, Nodes(self.layout, system, rho, precision)

    def _solve(
        self, state: State, slopes: Derivatives, population: Population, rho: Floats, precision: Floats
    ) -> _Solution:
        community, size = self.community, self.size
        system, nodes = self.eliminate(slopes.curvature, population, rho, precision)
        deviations = state.effects - community.traits @ state.gamma
        pulls = apply(system.precision, deviations)
        rest, own = slopes.gradient - pulls, np.diag(~community.own)
        evidence = np.vdot(rest, apply(system.within, rest)) - np.vdot(pulls, deviations)
        evidence += (log_determinants(system.within + own) + log_determinants(system.precision + own)).sum()
        alone = float(evidence) / 2
        forces = (apply(system.follow.swapaxes(1, 2), rest) + pulls)[:, :size]

        # Only the pooled coefficients' part of gamma moves here; the tied part has its own step.
        mine = system.column < size
        design = np.eye(size)[:, system.column[mine]] * system.multiples[:, None, mine]
        whitened = nodes.whitened(np.concatenate([nodes.information @ design, forces[:, :, None]], axis=2))
        gram, old = whitened.T @ whitened, state.gamma[community.free][mine]
        prior = population.gamma_precision[system.column[mine]]
        slope = np.einsum("jcf,jc->f", design, forces) - prior * old - gram[:-1, -1]
        schur = system.schur[np.ix_(mine, mine)] - gram[:-1, :-1]
        step, volume = np.linalg.solve(schur, slope), float(np.linalg.slogdet(schur)[1]) / -2
        evidence += gram[-1, -1] + step @ slope - prior @ old**2 - nodes.factor.log_determinant
        evidence += size * self.kinship.log_determinant + self.kinship.nodes * np.linalg.slogdet(precision)[1]
        gamma = state.gamma.copy()
        gamma[1:, :size] += step.reshape(-1, size)
        means = nodes.values(whitened @ np.r_[-step, 1][:, None])[..., 0]
        moves = design @ step + nodes.reach[..., 0] * means[self.kinship.tree.node]
        return _Solution(float(evidence) / 2, volume, gamma, nodes, means, moves, forces, alone, system)

    def _next_spread(
        self, at: _Solution, rho: Floats, spread: Floats, node_covariances: tuple[Floats, Floats]
    ) -> Floats:
        """MacKay's update of V: the scatter of the means, over the number of them that the data determine."""
        tree, size, (between, at_tips) = self.kinship.tree, self.size, node_covariances
        weights = tree.precision * np.where(tree.first == tree.second, 0.5, 1)
        residuals = (at.forces - apply(at.nodes.information, at.moves)) @ spread  # deviations, over their spread
        spreads, lag = self.kinship.spread(rho), at.nodes.response[:, :size] - at.nodes.reach * np.eye(size)
        scatter = (weights[:, None] * at.node_means[tree.first]).T @ at.node_means[tree.second]
        scatter = scatter + scatter.T + (spreads * residuals).T @ residuals
        doubt = np.tensordot(weights, between, 1)
        at_species = at.system.within[:, :size, :size] + lag @ at_tips @ lag.swapaxes(1, 2)
        doubt = doubt + doubt.T + (at_species / spreads[..., None]).sum(0)
        if self.community.signal_by_column:
            scatter, doubt = np.diag(scatter.diagonal()), np.diag(doubt.diagonal())
        root = np.linalg.cholesky(spread)
        inverse, count = np.linalg.inv(root), len(spreads) + self.kinship.nodes + EXTRA_SPECIES
        values, axes = np.linalg.eigh(count * np.eye(size) - inverse @ doubt @ inverse.T)
        change = root @ (axes / np.sqrt(np.maximum(values, EXTRA_SPECIES)) @ axes.T) @ inverse
        return np.asarray(change @ (scatter + self.community.prior.spread_scale * np.eye(size)) @ change.T)

    def profile(
        self, state: State, slopes: Derivatives, population: Population, rho: Floats, spread: Floats
    ) -> tuple[float, Floats]:
        """The restricted log-likelihood of rho with V at its best, and that V. The search starts from `spread`."""
        before, scale = -np.inf, self.community.prior.spread_scale
        for _ in range(_MOST_SPREAD_STEPS):
            precision = np.linalg.inv(spread)
            at = self._solve(state, slopes, population, rho, precision)
            prior = EXTRA_SPECIES * np.linalg.slogdet(precision)[1] - scale * precision.trace()
            value, spread = at.evidence + prior / 2, self._next_spread(at, rho, spread, at.nodes.covariances())
            if abs(value - before) < _SPREAD_TOLERANCE:
                break
            before = value
        return float(value + at.volume), spread

    def refreshed(self, state: State, slopes: Derivatives, population: Population) -> State:
        """The state with gamma and the cavities at their best, and with rho and V a step nearer theirs."""
        size, old = self.size, state.cavity
        rho: Floats = np.full(1, 0.3)
        spread: Floats = population.covariance[:size, :size]
        if old:
            rho, spread = old.next_rho, old.next_spread
        elif self.community.signal_by_column:
            rho, spread = rho.repeat(size), np.diag(spread.diagonal())
        precision, odds, moves = np.linalg.inv(spread), logit(rho), _LOGIT_STEP * np.eye(len(rho))
        at = self._solve(state, slopes, population, rho, precision)
        below, above = (
            np.array([_merits(self._solve(state, slopes, population, moved, precision), moved) for moved in side]).T
            for side in (expit(odds - moves), expit(odds + moves))
        )
        slope, slope_beyond = (above - below) / (2 * _LOGIT_STEP)
        bend = (2 * _merits(at, rho)[0] - above[0] - below[0]) / _LOGIT_STEP**2
        next_rho = expit(np.clip(odds + slope / np.maximum(bend, np.abs(slope) + 1e-9), -LOGIT_LIMIT, LOGIT_LIMIT))
        self.next_gain_beyond = float(slope_beyond @ (logit(next_rho) - odds))

        # Each species' own likelihood is taken back out of the law of its prior mean.
        covariances, information = at.nodes.covariances(), at.nodes.information
        doubt = at.nodes.reaches * covariances[1]
        removal = np.eye(size) - doubt @ information
        both = np.linalg.solve(
            removal, np.concatenate([doubt, (at.moves - apply(doubt, at.forces))[..., None]], axis=2)
        )
        moves, left = both[..., -1], at.forces - apply(information, both[..., -1])
        means = (self.community.traits @ (state.gamma - at.gamma))[:, :size] + moves
        precisions = inverses(both[..., :-1] + self.kinship.spread(rho)[..., None] * spread)

        # The tree's evidence, less that of each species under its cavity, completes the bound.
        apart = (
            np.vdot(at.forces + left, moves) + np.vdot(left, apply(doubt, left)) + np.linalg.slogdet(removal)[1].sum()
        )
        gamma_term = population.gamma_term(at.gamma * (np.arange(self.community.width) < size))
        gap = at.evidence - gamma_term - at.alone - apart / 2
        rho_se = rho * (1 - rho) / np.sqrt(np.maximum(bend, 1))
        next_spread = self._next_spread(at, rho, spread, covariances)
        cavity = Cavity(means, precisions, spread, rho, rho_se, float(gap), next_spread, next_rho)
        return replace(state, gamma=at.gamma, cavity=cavity)
