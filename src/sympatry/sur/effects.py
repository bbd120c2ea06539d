"""Curves, contrasts and shares of variance of a SUR, in the form that the common tables take."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import chdtri

from sympatry.arrays import Floats
from sympatry.errors import SympatryError, listing, within
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.estimated import NORMAL_DRAWS
from sympatry.results.fixed_terms import FixedTerms, terms_of
from sympatry.results.shares import RESIDUAL, Groups, Parts, fixed_parts, fixed_variances, part_names, share_table
from sympatry.results.uncertain import Linearised
from sympatry.sur.prediction import linear_predictions

if TYPE_CHECKING:
    from sympatry.sur.fit import SURFit
    from sympatry.sur.result import SURResult


def _of_system(fit: "SURFit", table: pd.DataFrame, type: str) -> tuple[Floats, Floats]:
    """Each response's estimates and their limits; and their slopes in independent errors, the variance's last."""
    values, slopes = [], []
    for part, span in zip(linear_predictions(fit, table), fit.system.spans, strict=True):
        values.append([part.value(type), *part.limits(type, "mean", 0.95)])
        slopes.append(np.c_[part.x @ fit.root[span], part.correction_error(type)] * part.slope(type)[:, None])
    return np.swapaxes(values, 0, 1), np.array(slopes)


def predicted(result: "SURResult", table: pd.DataFrame, type: str) -> tuple[list[str], Linearised]:
    """Each block has sources of error of its own."""
    count, systems = len(result.responses), list(result.divide(table))
    sides = np.array([[str(equation.left) for equation in fit.system.equations] for fit, _, _ in systems])
    if type == "link" and (unlike := (sides != sides[0]).any(0)).any():
        names = np.array(result.responses)[unlike].tolist()
        raise SympatryError(f"The blocks fit {listing(names)} on different scales. Use type='expected'.")
    blocks = {fit: name for name, fit in result.blocks.items()}
    values, slopes, degrees = np.empty((3, count, len(table))), [], []
    for fit, rows, part in systems:
        with within("block", blocks[fit]):
            values[..., rows], own = _of_system(fit, part, type)
        slopes.append(np.zeros((count, len(table), own.shape[2])))
        slopes[-1][:, rows] = own
        degrees.append(np.broadcast_to(fit.df[:, None, None], (count, 1, own.shape[2])))
    whole = np.dstack(slopes)
    return result.responses, Linearised(values[0], whole, np.eye(whole.shape[2]), np.dstack(degrees), values[1:])


def _terms(fit: "SURFit") -> list[FixedTerms]:
    pairs = zip(fit.system.equations, fit.system.designs, strict=True)
    return [terms_of(equation.formula, design.terms) for equation, design in pairs]


def _variance_ratios(degrees: float, chances: Floats) -> Floats:
    """Quantiles of a true variance over its estimate."""
    return np.asarray(degrees / chdtri(degrees, chances)) if np.isfinite(degrees) else np.ones(len(chances))


def _variances(fit: "SURFit", parts: Parts) -> Floats:
    """(draws, responses, parts). The coefficients' errors grow with each draw of sigma, which makes them Student's."""
    system, rng, values = fit.system, np.random.default_rng(0), []
    for i, (terms, span, seen) in enumerate(zip(_terms(fit), system.spans, system.seen.T, strict=True)):
        chances = rng.random(NORMAL_DRAWS)
        errors = rng.standard_normal((NORMAL_DRAWS, fit.root.shape[1])) @ fit.root[span].T
        beta = fit.estimate.coefficients[span] + errors * np.sqrt(_variance_ratios(fit.df[i], chances))[:, None]
        spare = system.observations[i] - fit.estimate.free[i] if fit.known is None else np.inf
        noise = fit.error_covariance[i, i] * (1 if system.weights is None else np.mean(1 / system.weights[seen]))
        design = np.column_stack([system.columns[place][seen] for place in system.regressors[i]])
        values.append([*fixed_variances(design, terms, parts, beta), noise * _variance_ratios(spare, chances)])
    return np.transpose(values, (2, 0, 1))


def partition(result: "SURResult", groups: Groups = None, residual: bool = True, average: bool = False) -> pd.DataFrame:
    """Each equation's shares of variance on the scale on which it is fitted, which sum to one, with 95 % intervals.

    A covariate's share is what no other could explain, and is zero in an equation that lacks it. What correlated
    covariates explain together is a part of its own.

    groups: sets of covariates or terms to count as one, by name.
    residual: False leaves the errors' variance out.
    average: True gives the mean shares over the responses.
    """
    every = {name: term for fit in result.blocks.values() for terms in _terms(fit) for name, term in terms.items()}
    parts = fixed_parts(every, groups)
    names = part_names(parts, [RESIDUAL])
    with one_blas_thread():
        return result.for_each_block(
            lambda fit: share_table(fit.responses, names, _variances(fit, parts), residual, average)
        ).reset_index(drop=True)
