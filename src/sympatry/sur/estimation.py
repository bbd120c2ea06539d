"""Least squares for a system. Block (i, j) of the normal equations is w_ij Q_i'Q_j, so no Kronecker product is made."""

from dataclasses import dataclass

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.sur.covariance import DIVISORS, check_invertible, check_responses, precisions, residual_covariance
from sympatry.sur.restrictions import Restrictions
from sympatry.sur.system import System

METHODS = {
    "fgls": "SUR by feasible GLS",
    "iterated": "SUR by iterated feasible GLS",
    "gls": "SUR by GLS with a known covariance",
    "ols": "ordinary least squares",
    "wls": "weighted least squares",
}
APART = ("ols", "wls")
"""The methods that ignore the correlation between equations."""
MOST_ITERATIONS = 5000
_TOLERANCE = 1e-8  # standard errors


@dataclass(frozen=True)
class Solution:
    """One weighted least-squares solve."""

    weighting: Floats
    """The covariance whose inverse is the weight."""
    precisions: Floats
    step: Floats
    """From the OLS coefficients of Q."""
    whitener: Floats
    """The inverse Cholesky factor of the normal matrix."""
    root: Floats
    """Its product with its transpose is the inverse of the normal matrix, within the restrictions."""


@dataclass(frozen=True)
class Estimate:
    coefficients: Floats
    solution: Solution
    products: Floats
    covariance: Floats
    """Of the final residuals."""
    free: Ints
    """Each equation's coefficients, less the restrictions that concern it alone."""
    iterations: int
    converged: bool


def normal_matrix(system: System, weights: Floats) -> Floats:
    return np.asarray((weights[:, system.owner[:, None], system.owner] * system.qq).sum(0))


def _solve(system: System, weighting: Floats, restrictions: Restrictions) -> Solution:
    weights = precisions(weighting, system.patterns)
    normal = normal_matrix(system, weights)
    scale = np.sqrt(np.diag(normal))
    whitener = np.linalg.inv(np.linalg.cholesky(normal / np.outer(scale, scale))) / scale
    target, root = whitener @ (weights[:, system.owner] * system.qe).sum((0, 2)), whitener.T
    if len(restrictions):
        # Once whitened, the restricted estimate is the nearest point that meets the restrictions.
        matrix = restrictions.matrix @ system.basis
        q, r = np.linalg.qr(whitener @ matrix.T, mode="complete")
        bound, free = np.split(q, [len(restrictions)], axis=1)
        needed = np.linalg.solve(r[: len(restrictions)].T, restrictions.values - matrix @ system.ols)
        target, root = bound @ needed + free @ (free.T @ target), root @ free
    return Solution(weighting, weights, whitener.T @ target, whitener, root)


def _free_coefficients(system: System, restrictions: Restrictions) -> Ints:
    concerns = (restrictions.matrix != 0) @ system.by_equation(np.ones(len(system.owner))) > 0
    return np.asarray(system.sizes - concerns[concerns.sum(1) == 1].sum(0))


def estimate(
    system: System, method: str, restrictions: Restrictions, divisor: str, known: Floats | None = None
) -> Estimate:
    free = _free_coefficients(system, restrictions)
    rows = np.sqrt(np.outer(system.observations, system.observations.astype(float)))
    inflation = rows / DIVISORS[divisor](rows, free, system)

    def covariance_at(step: Floats) -> Floats:
        return residual_covariance(system, system.products(step), inflation, apart=method in APART)

    solution = _solve(system, np.eye(len(free)) if known is None else known, restrictions)
    iterations, converged = 0, True
    if method == "wls":
        solution, iterations = _solve(system, np.diag(np.diag(covariance_at(solution.step))), restrictions), 1
    elif method in ("fgls", "iterated"):
        check_responses(system)
        for iterations in range(1, MOST_ITERATIONS + 1):
            before, weighting = solution.step, covariance_at(solution.step)
            check_invertible(system, weighting, iterations)
            solution = _solve(system, weighting, restrictions)
            if (
                method == "fgls"
                or np.abs(np.linalg.solve(solution.whitener.T, solution.step - before)).max() < _TOLERANCE
            ):
                break
        else:
            converged = False
    coefficients, products = system.basis @ (system.ols + solution.step), system.products(solution.step)
    return Estimate(coefficients, solution, products, covariance_at(solution.step), free, iterations, converged)
