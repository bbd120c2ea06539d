"""Tests of restrictions, and of whether the equations' errors are correlated."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from sympatry.arrays import Floats
from sympatry.errors import SympatryError
from sympatry.sur import goodness
from sympatry.sur.compression import upper_factor
from sympatry.sur.covariance import dependent, most_likely
from sympatry.sur.estimation import APART, MOST_ITERATIONS, estimate
from sympatry.sur.restrictions import Restrictions
from sympatry.sur.system import System
from sympatry.sur.uncertainty import classical_root

if TYPE_CHECKING:
    from sympatry.sur.fit import SURFit


class Outcome(NamedTuple):
    statistic: float
    df: int
    residual_df: float | None
    """Of an F test."""
    p_value: float


def _chi_squared(statistic: float, df: int) -> Outcome:
    return Outcome(statistic, df, None, float(chdtrc(df, statistic)))


def _f(statistic: float, df: int, residual_df: float) -> Outcome:
    p_value = fdtrc(df, residual_df, statistic) if np.isfinite(residual_df) else chdtrc(df, statistic * df)
    return Outcome(statistic, df, residual_df, float(p_value))


def _distance(fit: "SURFit", every: Restrictions, root: Floats) -> tuple[float, int]:
    """Wald's statistic and its degrees of freedom. `every` has the model's own restrictions first."""
    matrix, values = every.matrix[len(fit.restrictions) :], every.values[len(fit.restrictions) :]
    spread = matrix @ root
    if not spread.any(1).all() or dependent(spread @ spread.T, 1e-14).any():
        raise SympatryError(
            "These restrictions cannot be tested together, because their estimated covariance is singular. "
            "Test fewer at a time: with clustered errors, fewer than there are clusters."
        )
    gap = np.linalg.solve(upper_factor(spread.T).T, matrix @ fit.estimate.coefficients - values)
    return float(gap @ gap), len(values)


def _wald_chisq(fit: "SURFit", every: Restrictions) -> Outcome:
    return _chi_squared(*_distance(fit, every, fit.root))


def _wald_f(fit: "SURFit", every: Restrictions) -> Outcome:
    distance, df = _distance(fit, every, fit.root)
    return _f(distance / df, df, fit.residual_df)


def _check_classical(fit: "SURFit", test: str) -> None:
    if fit.model.errors != "classical":
        raise SympatryError(f"{test} assumes independent rows of equal variance. With these errors use kind='wald_f'.")


def _theil_f(fit: "SURFit", every: Restrictions) -> Outcome:
    _check_classical(fit, "Theil's F")
    if fit.estimator in APART:
        raise SympatryError("Theil's F is for equations that were fitted together. Use kind='wald_f'.")
    system, residual_df = fit.system, float(fit.system.observations.sum() - fit.free_coefficients)
    distance, df = _distance(fit, every, classical_root(system, fit.estimate, fit.estimator))
    scale = goodness.weighted_squares(system, fit.estimate.products, fit.estimate.solution.weighting) / residual_df
    return _f(distance / df / scale, df, residual_df)


def _likelihood_ratio(fit: "SURFit", every: Restrictions) -> Outcome:
    """Both models are taken to their maxima, whatever the method and divisor of the fit."""
    _check_classical(fit, "The likelihood ratio")
    maxima = []
    for restrictions in (fit.restrictions, every):
        best = estimate(fit.system, "iterated" if fit.known is None else "gls", restrictions, "n", fit.known)
        if not best.converged:
            raise SympatryError(f"The likelihood reached no maximum in {MOST_ITERATIONS} steps. Use kind='wald_f'.")
        covariance = most_likely(fit.system, best.products) if fit.known is None else fit.known
        maxima.append(goodness.loglik(fit.system, best, covariance))
    return _chi_squared(max(2 * (maxima[0] - maxima[1]), 0), len(every) - len(fit.restrictions))


TESTS: dict[str, Callable[["SURFit", Restrictions], Outcome]] = {
    "wald_f": _wald_f,
    "wald_chisq": _wald_chisq,
    "theil_f": _theil_f,
    "likelihood_ratio": _likelihood_ratio,
}


def breusch_pagan(system: System) -> Outcome:
    """From the OLS residuals, each pair of equations on the rows that have both."""
    pairs = np.triu(system.pairs > 1, 1)
    if not pairs.any():
        raise SympatryError(
            "The Breusch-Pagan test needs two equations whose responses were measured on the same rows."
        )
    products = system.products(np.zeros(len(system.owner)))
    squares = np.diagonal(products, axis1=1, axis2=2).T @ system.patterns
    squared_correlations = products.sum(0)[pairs] ** 2 / (squares * squares.T)[pairs]
    return _chi_squared(float(system.pairs[pairs] @ squared_correlations), int(pairs.sum()))
