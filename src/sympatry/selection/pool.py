"""The sampling error of a shared pool of available points, in models with random terms.

Their likelihood repeats the pool for each animal and takes the copies to be independent. A chance in the pool in fact
moves every animal's slope the same way, so it neither averages out nor shows in the spread between animals.
"""

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.laplace.conditional import NormalPrior, solve
from sympatry.engines.laplace.objective import Objective
from sympatry.engines.mcmc.runner import Draws
from sympatry.model.hierarchy import Hierarchy
from sympatry.numerics.threads import one_blas_thread
from sympatry.selection.hierarchy import SelectionSetup


def pool_error(setup: SelectionSetup, hierarchy: Hierarchy, prior: NormalPrior, free: Floats) -> Floats:
    """F, where F'F is the covariance that the pool adds to the coefficients.

    It is the infinitesimal jackknife of the joint mode of coefficients and random effects, with all the copies of a
    point changing weight together.
    """
    points, field, size = setup.points, hierarchy.field, hierarchy.size

    def eta(x: Floats) -> Floats:
        return np.asarray(setup.covariates @ x[:size] + (field.loads * x[size:][field.places]).sum(1))

    with one_blas_thread(), np.errstate(all="ignore"):
        mode = Objective(hierarchy, prior)(free)
        residuals = points.weight * (points.used - points.chances(hierarchy.likelihood.offset + eta(mode.x)))
        directions = (solve(field.layout, mode.law, unit, False) for unit in np.eye(size, len(mode.x)))
        influences = np.array([np.bincount(points.rows, residuals * eta(one))[setup.pool] for one in directions])
        influences = influences.reshape(size, len(setup.pool))
        return np.asarray(np.linalg.qr((influences - influences.mean(1, keepdims=True)).T, mode="r") @ setup.change.T)


def with_error(draws: Draws, error: Floats, seed: int) -> Draws:
    """The same draws, with a normal error of covariance F'F added to the coefficients."""
    noise = np.random.default_rng([seed, 1]).standard_normal((*draws["beta"].shape[:-1], len(error)))
    return draws | {"beta": draws["beta"] + noise @ error}
