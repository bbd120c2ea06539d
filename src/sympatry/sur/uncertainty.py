"""The covariance of the coefficients, as a root F of F F', which stays accurate when terms are collinear."""

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.sur.compression import tiles
from sympatry.sur.estimation import APART, Estimate, normal_matrix
from sympatry.sur.system import System

ERRORS = ("classical", "robust", "clustered")
_FIXED = 1e-10


def classical_root(system: System, estimate: Estimate, method: str) -> Floats:
    if method not in APART:
        return _for_coefficients(system, estimate, np.eye(estimate.solution.root.shape[1]))
    # Equations fitted apart still have correlated errors, which a test across them must allow for.
    weights = estimate.solution.precisions
    return _sandwich(system, estimate, normal_matrix(system, weights @ estimate.covariance @ weights))


def robust_root(system: System, estimate: Estimate, clusters: Ints | None) -> Floats:
    """From the scores of rows or of clusters, with the small-sample factors known as HC1 and CR1."""
    size, n = len(system.owner), system.observations
    places = [place for regressors in system.regressors for place in regressors]
    coefficients = system.by_equation(estimate.coefficients)
    meat = np.zeros((size, size))
    sums = np.zeros((0 if clusters is None else clusters.max() + 1, size))
    for rows, weights in zip(system.groups, estimate.solution.precisions, strict=True):
        for where, tile in tiles(system.columns, rows, system.weights):
            x = tile[places]
            scores = (system.basis.T @ x) * (weights @ (tile[system.responses] - coefficients.T @ x))[system.owner]
            if clusters is None:
                meat += scores @ scores.T
            else:
                np.add.at(sums, clusters[where], scores.T)
    factor = n / (n - estimate.free)
    if clusters is not None:
        groups = cluster_counts(system, clusters)
        meat, factor = sums.T @ sums, factor * (n - 1) / n * groups / (groups - 1)
    scale = np.sqrt(factor)[system.owner]
    return _sandwich(system, estimate, meat * np.outer(scale, scale))


def cluster_counts(system: System, clusters: Ints) -> Ints:
    return np.array([np.count_nonzero(np.bincount(clusters[seen])) for seen in system.seen.T])


def _sandwich(system: System, estimate: Estimate, meat: Floats) -> Floats:
    scale = np.sqrt(np.diag(meat))
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh(meat / np.outer(scale, scale))
    filling = scale[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    return _for_coefficients(system, estimate, estimate.solution.root.T @ filling)


def _for_coefficients(system: System, estimate: Estimate, filling: Floats) -> Floats:
    root, unrestricted = system.basis @ estimate.solution.root, system.basis @ estimate.solution.whitener.T
    # A coefficient that the restrictions fix has no error, not one of the size of rounding.
    root[np.linalg.norm(root, axis=1) < _FIXED * np.linalg.norm(unrestricted, axis=1)] = 0
    return np.asarray(root @ filling)
