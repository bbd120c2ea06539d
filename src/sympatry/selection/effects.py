"""Curves, contrasts and shares of variance of a selection function, in the form that the common tables take."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import expit

from sympatry.errors import SympatryError
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.effects import NOTHING_HELD, contrasts, curves
from sympatry.results.fixed_terms import terms_of
from sympatry.results.scenarios import At
from sympatry.results.shares import Groups, fixed_parts, fixed_variances, part_names, share_table
from sympatry.results.uncertain import Uncertain

if TYPE_CHECKING:
    from sympatry.selection.result import SelectionResult


def _predicted(result: "SelectionResult", at: At, table: pd.DataFrame, type: str) -> tuple[list[str], Uncertain]:
    """A relative w is set against a typical point. Against zero covariates, it would depend on their origin."""
    reference = result.rows_in(table.assign(**result.typical | dict(at or {}))) if result.relative else None
    values = result.uncertain(result.rows_in(table), reference)
    if type == "expected" and result.model.census:
        values = values.mapped(expit, lambda eta: expit(eta) * expit(-eta))
    elif type == "expected":
        values = values.mapped(np.exp, np.exp)
    return [str(result.model.response)], values


def _noted(result: "SelectionResult", table: pd.DataFrame) -> pd.DataFrame:
    unnamed = [term.label for term in result.model.parsed.random if set(term.grouping) - set(table)]
    if unnamed:
        held = table.attrs["held"] if table.attrs["held"] != NOTHING_HELD else ""
        table.attrs["held"] = f"{held} The population's, with {', '.join(unnamed)} at zero.".strip()
    return table


def gradient(
    result: "SelectionResult",
    covariate: str | None = None,
    second: str | None = None,
    *,
    type: str = "expected",
    others: str = "mean",
    at: At = None,
    points: int | None = None,
) -> pd.DataFrame:
    """w with its 95 % interval, over the range or the levels of one or two covariates.

    It is the probability of use where the model gives one, and otherwise w over that of a typical available point.
    The arguments and columns are those of a `Model`'s gradient. `at` may name an animal, to use its own slopes.
    """
    return _noted(result, curves(result, partial(_predicted, result, at), covariate, second, type, others, at, points))


def contrast(
    result: "SelectionResult",
    factor: str | None = None,
    second: str | None = None,
    *,
    type: str = "link",
    reference: At = None,
    at: At = None,
) -> pd.DataFrame:
    """The log selection strength of each level against its reference; with a second factor, the differences of those.

    The arguments and columns are those of a `Model`'s contrast. Where the model gives a probability of use,
    type="expected" compares those.
    """
    if type == "expected" and result.relative:
        raise SympatryError(
            "w is known only up to a constant, so its differences mean nothing. Leave type out for log ratios, or "
            "use selection_strength()."
        )
    return _noted(result, contrasts(result, partial(_predicted, result, at), factor, second, type, reference, at))


def partition(result: "SelectionResult", groups: Groups = None) -> pd.DataFrame:
    """Each covariate's share of the variance of the population's log w, with a 95 % interval. The shares sum to one.

    That variance is over the available points, or within the choice sets. A covariate's share is what no other could
    explain, and what correlated covariates explain together is a part of its own.

    groups: sets of covariates or terms to count as one, by name.
    """
    design, points = result.locations.design, result.locations.points
    terms = terms_of(result.model.parsed, design.terms)
    if not (parts := fixed_parts(terms, groups)):
        raise SympatryError("The formula has no covariate, so log w has no variance to share out.")
    values = points.take(design.values).T
    if not (result.model.choice_set or result.model.census):  # otherwise the used points were on offer too
        values = values[points.used == 0]
    with one_blas_thread():
        variances = fixed_variances(values, terms, parts, result.coefficient_draws())
    return share_table([str(result.model.response)], part_names(parts, []), variances.T[:, None])
