"""Reads a model's one response, with its trials and weights, from a table."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Mask
from sympatry.data.columns import Columns, Factor, are_answers
from sympatry.errors import SympatryError, listing
from sympatry.formula import Expr, evaluate
from sympatry.model.checks import check_trials, check_values, shares_of
from sympatry.model.specification import Specification


@dataclass(frozen=True)
class Response:
    name: str
    y: Floats
    """NaN where unobserved; with trials, the share of successes."""
    trials: Floats
    weights: Floats


def _refuse(table: pd.DataFrame, wrong: Mask, what: str) -> None:
    if wrong.any():
        raise SympatryError(f"{what}, which fails for {Columns(table).rows(wrong)}. Correct those cells.")


def _column(table: pd.DataFrame, given: str | int | None) -> Floats:
    return (
        Columns(table).numbers(given)
        if isinstance(given, str)
        else np.full(len(table), float(1 if given is None else given))
    )


def _outcome(model: Specification, response: Expr, table: pd.DataFrame) -> Floats:
    values = Columns(table).read(response.name) if response.kind == "column" and model.law.has_trials else None
    if isinstance(values, Factor) and not are_answers(values.labels):
        raise SympatryError(
            f"The response {response.name!r} holds the words {listing(values.names)}. Say which is a success, "
            f"as in I({response.code} == {values.names[-1]!r}) ~ ..."
        )
    return evaluate(response, table, allow_missing=True)


def observation_sizes(model: Specification, table: pd.DataFrame) -> Floats:
    """What a new observation's law needs beyond its mean: binomial trials, or what divides a Gaussian variance."""
    response = model.parsed.response
    if response is not None and response.is_call("cbind"):
        return np.asarray(sum(evaluate(part, table, allow_missing=True) for part in response.arguments))
    assert not isinstance(model.trials, Mapping)
    return _column(table, model.weights if model.law.is_normal else model.trials)


def read_response(model: Specification, table: pd.DataFrame) -> Response:
    response, family = model.parsed.response, model.law
    assert response is not None
    paired = response.is_call("cbind")
    if (paired or model.trials is not None) and not family.has_trials:
        raise SympatryError(f"trials= and cbind() are for family='binomial', not {family.name!r}.")
    if paired and (len(response.arguments) != 2 or model.trials is not None):
        raise SympatryError("Write cbind(successes, failures) with two columns and no trials=.")
    outcome = response.arguments[0] if paired else response
    y, weights = _outcome(model, outcome, table), _column(table, model.weights)
    trials = observation_sizes(model, table) if family.has_trials else np.ones(len(table))
    seen = ~np.isnan(y)
    _refuse(table, seen & ~((weights >= 0) & np.isfinite(weights)), "A weight must be a number, zero or more")
    if paired or model.trials is not None:
        y = shares_of(y[None], trials[None], [str(outcome)], Columns(table))[0]
    check_trials(family, trials)
    y = np.where(weights > 0, y, np.nan)
    checked = np.where(np.isnan(y), y, 0) if paired or model.trials is not None else y
    check_values(family, checked[:, None], [str(outcome)], table, "row")
    return Response(str(outcome), y, np.nan_to_num(trials, nan=1), np.nan_to_num(weights, nan=1))
