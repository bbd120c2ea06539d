"""Turns, shears and rescales loadings against scores, which leaves the likelihood unchanged.

These are moves on a group (Liu and Sabatti 2000), and cost nothing per cell. Under a shrinkage prior they are many
small Metropolis steps, with the loadings' local precisions integrated out.
"""

from functools import cache

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.invariance import Laws
from sympatry.model.community import Level
from sympatry.model.community_priors import Shrinkage
from sympatry.numerics.batched import inverse_roots
from sympatry.numerics.compiling import compiled, helper
from sympatry.numerics.elementary import log

_MOVES = 360  # an iteration, or one for each unit if that is fewer, which keeps them a small share of its cost


@helper
def _column_density(loadings: Floats, a: int, b: int, mix: tuple[float, float], log_tau: float, nu: float) -> float:
    """The Student t log density of a mixture of two factors' loadings."""
    total, scale, first, second = 0.0, np.exp(log_tau) / nu, loadings[a], loadings[b]
    for j in range(len(first)):
        total += log(1 + scale * (mix[0] * first[j] + mix[1] * second[j]) ** 2)
    return (len(first) * log_tau - (nu + 1) * total) / 2


@helper
def _tau_density(log_tau: Floats, prior: Shrinkage) -> float:
    total = prior.first_shape * log_tau[0] - np.exp(log_tau[0])
    for h in range(1, len(log_tau)):
        log_delta = log_tau[h] - log_tau[h - 1]
        total += prior.later_shape * log_delta - np.exp(log_delta)
    return float(total)


@helper
def _combine(rows: Floats, a: int, b: int, matrix: tuple[float, float, float, float]) -> None:
    for i in range(rows.shape[1]):
        first, second = rows[a, i], rows[b, i]
        rows[b, i] = matrix[2] * first + matrix[3] * second
        rows[a, i] = matrix[0] * first + matrix[1] * second


@compiled
def _moves(
    loadings: Floats, scores: tuple[Floats, int], log_tau: Floats, prior: Shrinkage, normals: Floats, bars: Floats
) -> None:
    """Loadings are (factors, species). A move is accepted if its gain passes its bar.

    The scores appear as their count and as [R | I], where R R' is their scatter and I collects the moves.
    """
    (rank, species), (root, units), nu = loadings.shape, scores, prior.degrees
    densities = np.empty(rank)
    for h in range(rank):
        densities[h] = _column_density(loadings, h, h, (1.0, 0.0), log_tau[h], nu)
    for move in range(len(bars)):
        a, b, kind = move % rank, move // rank % rank, move // rank**2 % 3
        aa = ab = 0.0
        for h in range(rank):
            aa, ab = aa + root[a, h] ** 2, ab + root[a, h] * root[b, h]
        z, old_tau, other, gain = normals[move], log_tau[a], densities[b], 0.0
        if a == b:  # rescale the factor alone, or with its precision, or change only the precision
            log_scale = z * (1.6 / np.sqrt(units + species), 1.6 / np.sqrt(units + 2), 0.0)[kind]
            if prior.learnt:
                gain -= _tau_density(log_tau, prior)
                log_tau[a] += (0.0, -2 * log_scale, 3.5 * z / np.sqrt(species + 4))[kind]
                gain += _tau_density(log_tau, prior)
            scale = np.exp(log_scale)
            forward, backward = (scale, 0.0, 0.0, 0.0), (1 / scale, 0.0, 0.0, 0.0)
            gain += (species - units) * log_scale - aa * (1 / scale**2 - 1) / 2
        elif kind == 0:  # shear
            amount = 2.4 * z / np.sqrt(units + species * np.exp(log_tau[a] - log_tau[b]))
            forward, backward = (1.0, amount, 0.0, 1.0), (1.0, 0.0, -amount, 1.0)
            gain += amount * ab - amount**2 * aa / 2
        else:  # turn, a little or a lot
            angle = z * (2.0 / np.sqrt(species) if kind == 1 else 0.7)
            cos, sin = np.cos(angle), np.sin(angle)
            forward = backward = (cos, sin, -sin, cos)
            other = _column_density(loadings, a, b, (-sin, cos), log_tau[b], nu)
        density = _column_density(loadings, a, b, (forward[0], forward[1]), log_tau[a], nu)
        if gain + density - densities[a] + other - densities[b] > bars[move]:
            densities[b] = other
            densities[a] = density
            _combine(loadings, a, b, forward)
            _combine(root, a, b, backward)
        else:
            log_tau[a] = old_tau


def mix_factors(
    rng: np.random.Generator, loadings: Floats, scores: Floats, log_tau: Floats, prior: Shrinkage
) -> tuple[Floats, Floats]:
    """New loadings and scores with the same product. `log_tau` changes in place."""
    rank = len(log_tau)
    count = 3 * rank**2 * max(min(len(scores), _MOVES) // (3 * rank**2), 2)
    loadings, root = loadings.T.copy(), np.hstack([np.linalg.cholesky(scores.T @ scores), np.eye(rank)])
    _moves(loadings, (root, len(scores)), log_tau, prior, rng.standard_normal(count), -rng.standard_exponential(count))
    return loadings.T, scores @ root[:, rank:].T


def local_precisions(rng: np.random.Generator, loadings: Floats, log_tau: Floats, prior: Shrinkage) -> Floats:
    """Draw the precisions psi tau, given which the loadings are normal."""
    tau = np.exp(log_tau)
    gamma = rng.standard_gamma((prior.degrees + 1) / 2, loadings.shape)
    return np.asarray(2 * tau * gamma / (prior.degrees + tau * loadings**2))


def wishart(rng: np.random.Generator, scatter: Floats, degrees: float) -> Floats:
    """A precision whose scale is the inverse of `scatter`, by Bartlett's decomposition."""
    size = len(scatter)
    bartlett = rng.standard_normal((size, size)) * _below(size)
    bartlett.flat[:: size + 1] = np.sqrt(rng.chisquare(degrees - np.arange(size)[::-1]))
    root = bartlett @ inverse_roots(scatter[None])[0]
    return np.asarray(root.T @ root)


@cache
def _below(size: int) -> Floats:
    return np.tri(size, k=-1)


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
    values, vectors = np.linalg.eigh(wishart(rng, scatter, degrees))
    inverse, matrix = vectors * np.sqrt(values) @ vectors.T, vectors / np.sqrt(values) @ vectors.T
    gamma = laws.gamma[:, columns]
    if rng.standard_exponential() < ((gamma @ matrix) ** 2 - gamma**2).sum() * laws.gamma_precision[columns.start] / 2:
        return scores
    effects[:, columns] = effects[:, columns] @ matrix
    laws.rescale(columns, matrix, inverse)
    return np.asarray(scores @ inverse.T)
