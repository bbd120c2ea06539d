"""Turns, shears and rescales loadings against scores, which leaves the likelihood unchanged.

These are moves on a group (Liu and Sabatti 2000), and cost nothing per cell. Under a shrinkage prior they are many
small Metropolis steps, with the loadings' local precisions integrated out.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sympatry.arrays import Floats
from sympatry.engines.invariance import Laws
from sympatry.model.community_priors import Shrinkage
from sympatry.model.level import Level
from sympatry.numerics.batched import inverse_roots
from sympatry.numerics.compiling import compiled, helper
from sympatry.numerics.elementary import log

_MOVES = 360  # an iteration, or one for each unit if that is fewer, which keeps them a small share of its cost
_NORMAL = Shrinkage(1e8, 1.0, 1.0, learnt=False)


@helper
def _column_density(loadings: Floats, a: int, b: int, mix: tuple[float, float], log_tau: float, nu: float) -> float:
    """The Student t log density of a mixture of two factors' loadings."""
    total, scale, first, second = 0.0, np.exp(log_tau) / nu, loadings[a], loadings[b]
    for j in range(len(first)):
        total += log(1 + scale * (mix[0] * first[j] + mix[1] * second[j]) ** 2)
    return (len(first) * log_tau - (nu + 1) * total) / 2


@helper
def _tau_density(log_tau: Floats, prior: Shrinkage) -> float:
    total = prior.first_shape * log_tau[0] - prior.first_rate * np.exp(log_tau[0])
    for h in range(1, len(log_tau)):
        log_delta = log_tau[h] - log_tau[h - 1]
        total += prior.later_shape * log_delta - prior.later_rate * np.exp(log_delta)
    return float(total)


@helper
def _combine(rows: Floats, a: int, b: int, matrix: tuple[float, float, float, float]) -> None:
    for i in range(rows.shape[1]):
        first, second = rows[a, i], rows[b, i]
        rows[b, i] = matrix[2] * first + matrix[3] * second
        rows[a, i] = matrix[0] * first + matrix[1] * second


@helper
def _energy(scatter: Floats, mixer: Floats, a: int, b: int, mix: tuple[float, float]) -> float:
    """Of a mixture of two factors' scores, under the prior whose scatter this is."""
    total = 0.0
    for h in range(len(mixer)):
        for k in range(len(mixer)):
            left, right = mix[0] * mixer[a, h] + mix[1] * mixer[b, h], mix[0] * mixer[a, k] + mix[1] * mixer[b, k]
            total += left * scatter[h, k] * right
    return total / 2


@compiled
def _moves(
    loadings: Floats, scores: tuple[Floats, Floats, float, Floats], log_tau: Floats, prior: Shrinkage, chances: Floats
) -> None:
    """Loadings are (factors, species). `chances` are normals, and the bars that the moves' gains must pass.

    The scores appear as their scatter under each factor's prior, the matrix that collects the moves, their count,
    and how stiff each factor's prior is. Turns are taken in the scale that makes all equally stiff.
    """
    (rank, species), (scatters, mixer, units, stiffness), nu = loadings.shape, scores, prior.degrees
    densities, energies = np.empty(rank), np.empty(rank)
    for h in range(rank):
        densities[h] = _column_density(loadings, h, h, (1.0, 0.0), log_tau[h], nu)
        energies[h] = scatters[h, h, h] / 2
    for move in range(chances.shape[1]):
        a, b, kind = move % rank, move // rank % rank, move // rank**2 % 3
        z, old_tau, other, other_energy, gain = chances[0, move], log_tau[a], densities[b], energies[b], 0.0
        ratio = stiffness[a] / stiffness[b]
        if a == b:  # rescale the factor alone, or with its precision, or change only the precision
            log_scale = z * (1.6 / np.sqrt(units + species), 1.6 / np.sqrt(units + 2), 0.0)[kind]
            if prior.learnt:
                gain -= _tau_density(log_tau, prior)
                log_tau[a] += (0.0, -2 * log_scale, 3.5 * z / np.sqrt(species + 4))[kind]
                gain += _tau_density(log_tau, prior)
            scale = np.exp(log_scale)
            forward, backward = (scale, 0.0, 0.0, 0.0), (1 / scale, 0.0, 0.0, 0.0)
            gain += (species - units) * log_scale
        elif kind == 0:  # shear
            amount = 2.4 * z / np.sqrt(units / ratio**2 + species * np.exp(log_tau[a] - log_tau[b]))
            forward, backward = (1.0, amount, 0.0, 1.0), (1.0, 0.0, -amount, 1.0)
        else:  # turn, a little or a lot
            angle = z * (2.0 / np.sqrt(species + units / 16) if kind == 1 else 0.7)
            cos, sin = np.cos(angle), np.sin(angle)
            forward, backward = (cos, sin * ratio, -sin / ratio, cos), (cos, sin / ratio, -sin * ratio, cos)
            other = _column_density(loadings, a, b, (forward[2], forward[3]), log_tau[b], nu)
        density = _column_density(loadings, a, b, (forward[0], forward[1]), log_tau[a], nu)
        energy = _energy(scatters[a], mixer, a, b, (backward[0], backward[1]))
        if a != b:
            other_energy = _energy(scatters[b], mixer, a, b, (backward[2], backward[3]))
        gain += density - densities[a] + other - densities[b] - energy + energies[a] - other_energy + energies[b]
        if gain > chances[1, move]:
            densities[b], energies[b] = other, other_energy
            densities[a], energies[a] = density, energy
            _combine(loadings, a, b, forward)
            _combine(mixer, a, b, backward)
        else:
            log_tau[a] = old_tau


@compiled
def _scale_gain(loadings: Floats, h: int, log_size: float, log_tau: Floats, prior: Shrinkage) -> float:
    if not prior.learnt:
        after = _column_density(loadings, h, h, (np.exp(log_size), 0.0), log_tau[h], prior.degrees)
        return float(
            after
            - _column_density(loadings, h, h, (1.0, 0.0), log_tau[h], prior.degrees)
            + loadings.shape[1] * log_size
        )
    moved = log_tau.copy()
    moved[h] -= 2 * log_size
    return _tau_density(moved, prior) - _tau_density(log_tau, prior)


class Resistance(NamedTuple):
    """How the priors of a level's loadings resist a change of its basis.

    Where a pooled law follows the loadings, what resists is that law's own prior: `loadings` are then the columns of
    gamma, and the inverse Wishart acts as `degrees` further scores with this `scatter`.
    """

    loadings: Floats
    """(factors, count)"""
    log_tau: Floats
    prior: Shrinkage
    scatter: Floats
    degrees: int
    log_bend_tau: Floats | None = None
    bend_prior: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def of(cls, level: Level, effects: Floats, log_tau: Floats, laws: Laws) -> "Resistance":
        community, columns, nothing = laws.community, level.linear, np.zeros((level.rank, level.rank))
        if community.shrinkage and not level.shared:
            bends = log_tau[level.bends] if level.quadratic else None, community.prior.bend_precision
            loadings = effects[:, columns].reshape(-1, level.rank).T.copy()
            return cls(
                loadings, log_tau[level.start : level.start + level.rank], community.shrinkage, nothing, 0, *bends
            )
        gamma = laws.gamma[community.free[:, level.start], columns].T.copy()
        scatter = nothing if level.shared else community.prior.loading_scale * laws.precision[columns, columns]
        degrees = 0 if level.shared else len(community.pooled_columns) + 1
        return cls(gamma, np.log(laws.gamma_precision[columns]), _NORMAL, scatter, degrees)

    def of_scale(self, factor: int, log_size: float) -> float:
        """The gain, Jacobian included, as one factor's loadings grow and their precision, if learnt, follows."""
        law = self.degrees * log_size + self.scatter[factor, factor] * np.expm1(-2 * log_size) / 2
        if self.log_bend_tau is not None:  # bends grow as the square, and their tau follows
            shape, rate = self.bend_prior
            taus = np.exp(self.log_bend_tau[factor :: len(self.log_tau)])
            law += (4 * shape * log_size + rate * taus * np.expm1(-4 * log_size)).sum()
        return float(_scale_gain(self.loadings, factor, log_size, self.log_tau, self.prior) - law)

    def mixer(self, rng: np.random.Generator, scatters: Floats, units: int, stiffness: Floats) -> Floats:
        """The matrix by which to multiply each unit's scores, after many moves. `log_tau` changes in place."""
        rank = len(self.log_tau)
        count = 3 * rank**2 * max(min(units, _MOVES) // (3 * rank**2), 2)
        chances, mixer = np.array([rng.standard_normal(count), -rng.standard_exponential(count)]), np.eye(rank)
        scores = scatters + self.scatter, mixer, float(units + self.degrees), stiffness
        _moves(self.loadings, scores, self.log_tau, self.prior, chances)
        return mixer


def local_precisions(rng: np.random.Generator, loadings: Floats, log_tau: Floats, prior: Shrinkage) -> Floats:
    """Draw the precisions psi tau, given which the loadings are normal."""
    tau = np.exp(log_tau)
    gamma = rng.standard_gamma((prior.degrees + 1) / 2, loadings.shape)
    return np.asarray(2 * tau * gamma / (prior.degrees + tau * loadings**2))


@compiled
def _bartlett(root: Floats, normals: Floats, squares: Floats) -> Floats:
    size = len(root)
    row, precision = np.empty(size), np.zeros((size, size))
    for a in range(size):
        for c in range(size):
            row[c] = np.sqrt(squares[a]) * root[a, c]
            for b in range(a):
                row[c] += normals[a, b] * root[b, c]
        for b in range(size):
            for c in range(size):
                precision[b, c] += row[b] * row[c]
    return precision


def wishart(rng: np.random.Generator, scatter: Floats, degrees: float) -> Floats:
    """A precision whose scale is the inverse of `scatter`, by Bartlett's decomposition."""
    squares = np.array([rng.chisquare(degrees - fewer) for fewer in range(len(scatter) - 1, -1, -1)])
    return _bartlett(inverse_roots(scatter[None])[0], rng.standard_normal(scatter.shape), squares)


def rescale(rng: np.random.Generator, level: Level, effects: Floats, scores: Floats, laws: Laws) -> Floats:
    """Rescale a level whose loadings' law can follow them: the centred update of a variance. Returns the scores.

    The matrix has a Wishart law but for gamma's prior, which Metropolis's rule accounts for.
    """
    community, columns = laws.community, level.columns
    scatter, degrees = scores.T @ scores, level.size - community.free[:, columns.start].sum()
    if not level.shared:
        scatter += community.prior.loading_scale * laws.precision[columns, columns]
        degrees += len(community.pooled_columns) + 1
    if degrees < level.rank:
        return scores
    # Any root would do, as the posterior is the same in every rotation; the symmetric one turns the factors least.
    values, vectors = lapack.dsyev(wishart(rng, scatter, degrees))[:2]
    inverse, matrix = vectors * np.sqrt(values) @ vectors.T, vectors / np.sqrt(values) @ vectors.T
    gamma = laws.gamma[:, columns]
    if rng.standard_exponential() < ((gamma @ matrix) ** 2 - gamma**2).sum() * laws.gamma_precision[columns.start] / 2:
        return scores
    effects[:, columns] = effects[:, columns] @ matrix
    laws.rescale(columns, matrix, inverse)
    return np.asarray(scores @ inverse.T)
