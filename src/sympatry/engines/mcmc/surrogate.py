"""The normal approximation that the one-response sampler corrects: frozen at the posterior's mode."""

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.laplace.conditional import NormalPrior
from sympatry.engines.laplace.objective import Objective
from sympatry.engines.laplace.optimiser import Estimate, nearly_flat, profile
from sympatry.engines.mcmc.one_block import Data, Target
from sympatry.model.distributions import Distribution
from sympatry.model.hierarchy import Hierarchy
from sympatry.model.likelihood import recentred

_MATCHING_ROUNDS = 6
_WIDEST = 3.0  # the sd of a first proposal, for a hyperparameter on which the posterior is flat


def _first_site(prior: Distribution, origin: float) -> tuple[float, float]:
    """The slope and precision, around the origin, of a normal that is roughly the prior."""
    _, mean, sharpness, rate = prior.bell
    low, high = prior.support
    if rate:
        mean, sharpness = 1 / rate, rate
    elif np.isfinite(high - low):
        mean, sharpness = (low + high) / 2, 1 / (high - low)
    return (mean - origin) * sharpness**2, sharpness**2


def _matched_site(prior: Distribution, origin: float, site: Floats, mean: float, variance: float) -> Floats:
    """The normal that gives the same mean and variance as the prior itself (expectation propagation)."""
    precision = max(1 / variance - site[1], 1e-3 / variance)
    centre, sd = (mean / variance - site[0]) / precision, precision**-0.5
    low, high = np.array(prior.support) - origin
    nearest = np.clip(centre, low, high)
    reach = 8 * sd * min(1, 2 * sd / (abs(nearest - centre) + 1e-300))
    wide = np.linspace(max(low, min(nearest - reach, mean)), min(high, max(nearest + reach, mean)), 401)
    points = np.unique(np.clip(np.r_[wide, mean + np.sqrt(variance) * np.linspace(-8, 8, 401)], low, high))
    density = prior.log_density(points + origin) - precision * (points - centre) ** 2 / 2
    weights = np.exp(density - density.max()) * np.gradient(points)
    tilted_mean = np.average(points, weights=weights)
    added = max(1 / np.average((points - tilted_mean) ** 2, weights=weights) - precision, 0)
    return np.array([tilted_mean * (precision + added) - centre * precision, added])


def _fit(hierarchy: Hierarchy, sites: Floats, odd: list[int]) -> tuple[Estimate, NormalPrior]:
    """Fit with normal sites for the coefficients' priors, matching in place those that are not normal."""
    rows, origins, distributions = hierarchy.priors
    for remaining in range(_MATCHING_ROUNDS, -1, -1):
        prior = NormalPrior(sites[:, 0] @ rows, rows.T * sites[:, 1] @ rows)
        guarded = NormalPrior(prior.slope, prior.precision + nearly_flat(hierarchy).precision)
        estimate = profile(Objective(hierarchy, guarded, restricted=hierarchy.likelihood.exact), 1e-2)
        means, variances = rows @ estimate.point.x[: hierarchy.size], ((rows @ estimate.point.law.root.T) ** 2).sum(1)
        matched = sites.copy()
        for k in odd:
            matched[k] = _matched_site(distributions[k], origins[k], sites[k], means[k], variances[k])
        slope, precision = (matched - sites).T
        if (
            not remaining
            or (np.abs(precision) * variances + np.abs(slope - precision * means) * variances**0.5 < 0.2).all()
        ):
            break
        sites[:] = matched
    return estimate, prior


def surrogate(hierarchy: Hierarchy) -> tuple[Target, Floats, Floats]:
    """The sampler's target, and the mode and covariance of the free hyperparameters."""
    (rows, origins, distributions), likelihood, field = hierarchy.priors, hierarchy.likelihood, hierarchy.field
    sites = np.array([_first_site(*pair) for pair in zip(distributions, origins, strict=True)]).reshape(-1, 2)
    odd = [k for k, distribution in enumerate(distributions) if not distribution.is_normal]
    with np.errstate(all="ignore"):
        estimate, prior = _fit(hierarchy, sites, odd)
    free, (beta, u) = estimate.point.free, np.split(estimate.point.x, [hierarchy.size])
    theta = np.zeros(1) if likelihood.exact else hierarchy.theta(hierarchy.hyperparameters.values(free[None]))[0]
    quadratic = recentred(field.layout, likelihood.expand(beta, u, theta), -beta, -u)
    address, y, weight, extra = likelihood.kernel()
    used = slice(0 if likelihood.exact else None)
    arrays = (
        y[used],
        weight[used],
        extra[used],
        likelihood.offset[used],
        likelihood.covariates[used].T,
        field.places[used],
        field.loads[used],
    )
    data = Data(address, *(np.array(array, order="C") for array in arrays))
    terms = np.array([[origins[k], *distributions[k].support, *distributions[k].bell, *sites[k]] for k in odd])
    quadratic = quadratic._replace(value=quadratic.value * likelihood.exact)
    variances, axes = np.linalg.eigh(estimate.covariance[: len(free), : len(free)])
    target = Target(field.layout, quadratic, prior, data, np.ascontiguousarray(rows[odd]), terms.reshape(-1, 9))
    return target, free, axes * np.minimum(variances, _WIDEST**2) @ axes.T
