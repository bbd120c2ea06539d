"""The covariance of the equations' errors, and what makes it singular."""

from collections.abc import Callable, Sequence

import numpy as np

from sympatry.arrays import Floats, Ints, Mask
from sympatry.errors import SympatryError, listing
from sympatry.sur.system import System

SINGULAR = 1e-10
"""The least eigenvalue of a correlation matrix that still counts as positive."""
_EM_STEPS, _EM_TOLERANCE = 20_000, 1e-12


def _theil(n: Floats, k: Ints, system: System) -> Floats:
    member = system.by_equation(np.ones(len(system.owner)))
    return np.asarray(n - np.add.outer(k, k) + member.T @ system.qq.sum(0) ** 2 @ member)


DIVISORS: dict[str, Callable[[Floats, Ints, System], Floats]] = {
    "geomean": lambda n, k, _: np.sqrt(np.outer(np.diag(n) - k, np.diag(n) - k)),
    "n": lambda n, k, _: n,
    "max": lambda n, k, _: n - np.maximum.outer(k, k),
    "theil": _theil,
}
"""What divides the cross products of residuals, from the rows of each pair and the coefficients of each equation."""


def correlation(covariance: Floats) -> Floats:
    sd = np.sqrt(np.diag(covariance))
    return np.asarray(covariance / np.outer(sd, sd))


def dependent(covariance: Floats, least: float = SINGULAR, share: float = 1e-4) -> Mask:
    """The variables that have at least this share in a linear dependence."""
    values, vectors = np.linalg.eigh(correlation(covariance))
    return np.asarray(np.linalg.norm(vectors[:, values < least], axis=1) > share)


def chosen(names: Sequence[str], mask: Mask) -> str:
    return listing((name for name, taken in zip(names, mask, strict=True) if taken), 20)


def padded(covariance: Floats, patterns: Mask) -> Floats:
    """For each pattern, the correlations of its observed responses, with the identity in the other places."""
    return np.where(patterns[:, :, None] & patterns[:, None, :], correlation(covariance), np.eye(len(covariance)))


def precisions(covariance: Floats, patterns: Mask) -> Floats:
    """For each pattern, the inverse covariance of its observed responses, with zeros in the other places."""
    scale = patterns / np.sqrt(np.diag(covariance))
    return np.asarray(np.linalg.inv(padded(covariance, patterns)) * scale[:, :, None] * scale[:, None, :])


def most_likely(system: System, products: Floats) -> Floats:
    """The covariance under which these residuals are most likely.

    With missing responses it is found by EM. Covariances of pairs would be biased where a response is missing more
    often at some values of another, and need not form a positive definite matrix.
    """
    rows = system.counts[system.patterns.any(1)].sum()
    if (system.observations == rows).all():
        return np.asarray(products.sum(0) / rows)
    covariance: Floats = np.diag(np.diag(products.sum(0)) / system.observations)
    for _ in range(_EM_STEPS):
        inverse = precisions(covariance, system.patterns)
        score = (inverse @ products @ inverse - system.counts[:, None, None] * inverse).sum(0)
        change = covariance @ score @ covariance / rows
        covariance = covariance + (change + change.T) / 2
        sd = np.sqrt(np.diag(covariance))
        if np.abs(change / np.outer(sd, sd)).max() < _EM_TOLERANCE or dependent(covariance).any():
            break
    return covariance


def residual_covariance(system: System, products: Floats, inflation: Floats, apart: bool) -> Floats:
    """Equations fitted `apart` keep the variances of their own residuals."""
    covariance = most_likely(system, products)
    if apart:
        sd = np.sqrt(np.diag(products.sum(0)) / system.observations)
        covariance = correlation(covariance) * np.outer(sd, sd)
    return covariance * inflation


def adding_up(system: System, least: float = SINGULAR, share: float = 1e-4) -> Mask:
    """The responses that depend linearly on one another, in the rows that have them all."""
    complete, involved = np.flatnonzero(system.patterns.all(1)), np.zeros(len(system.names), bool)
    # Two equations may have the very same response, as supply and demand do.
    distinct = np.unique([equation.left.code for equation in system.equations], return_index=True)[1]
    if len(complete) and system.counts[complete[0]] > len(system.names) + 1:
        y, ones = system.y[complete[0]][:, distinct], system.ones[complete[0]][:, 0]
        centred = y - np.outer(ones, ones @ y / (ones @ ones))
        involved[distinct] = centred.any(0).all() and dependent(centred.T @ centred, least, share)
    return involved


def check_responses(system: System) -> None:
    """Refuse responses that add up. With different regressors their residuals do not, but the errors must."""
    if (involved := adding_up(system)).any():
        raise SympatryError(
            f"The system is singular: of the equations {chosen(system.names, involved)}, one has a response that is "
            "a sum or a multiple of the others. Leave that equation out, and add up the predictions of the rest."
        )


def check_invertible(system: System, covariance: Floats, iteration: int) -> None:
    involved = dependent(covariance)
    if not involved.any():
        return
    which, together = chosen(system.names, involved), system.counts[system.patterns[:, involved].all(1)].sum()
    if np.linalg.eigvalsh(correlation(covariance))[0] < -SINGULAR:
        cause = f"this divisor gives the equations {which} impossible correlations. Use divisor='geomean'."
    elif together < involved.sum() + system.sizes[involved].max():
        cause = f"only {together} rows have the responses of all of {which}. Use fewer equations, or method='ols'."
    elif iteration > 1:
        cause = (
            f"by iteration {iteration} the residuals of the equations {which} are perfectly correlated, so the "
            "likelihood has no maximum. This happens when equations share a response, or have few rows. "
            "Use method='fgls', which takes one step."
        )
    else:
        cause = (
            f"the residuals of the equations {which} are linearly dependent, as when one equation repeats another "
            "or its response is the sum of others. Leave one of them out."
        )
    raise SympatryError(f"The system is singular: {cause}")
