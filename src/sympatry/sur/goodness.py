"""How well a system fits, on the scale of its transformed responses."""

import numpy as np

from sympatry.arrays import Floats
from sympatry.sur.covariance import dependent, padded, precisions
from sympatry.sur.estimation import Estimate
from sympatry.sur.system import System


def weighted_squares(system: System, products: Floats, covariance: Floats) -> float:
    """The sum over rows of e' inverse(covariance) e."""
    return float((precisions(covariance, system.patterns) * products).sum())


def r2(system: System, estimate: Estimate) -> Floats:
    return np.asarray(1 - np.diag(estimate.products.sum(0)) / np.diag(system.centred_products().sum(0)))


def mcelroy_r2(system: System, estimate: Estimate) -> float:
    if dependent(estimate.covariance).any():
        return np.nan
    unexplained = weighted_squares(system, estimate.products, estimate.covariance)
    return 1 - unexplained / weighted_squares(system, system.centred_products(), estimate.covariance)


def loglik(system: System, estimate: Estimate, covariance: Floats) -> float:
    if dependent(covariance).any():
        return np.nan
    determinants = system.counts @ np.linalg.slogdet(padded(covariance, system.patterns))[1]
    determinants += system.observations @ np.log(2 * np.pi * np.diag(covariance))
    if system.weights is not None:
        determinants -= np.log(system.weights) @ system.seen.sum(1)
    return -float(determinants + weighted_squares(system, estimate.products, covariance)) / 2
