"""Tables to predict: new rows with some columns fixed, typical rows, and rows unlike those that were fitted."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sympatry.arrays import Mask
from sympatry.data.cells import label
from sympatry.data.columns import Columns, as_factor, holds_numbers
from sympatry.data.survey import Survey
from sympatry.data.tables import TableSource
from sympatry.errors import SympatryError, SympatryWarning, check_choice, listing
from sympatry.formula.expressions import columns_of
from sympatry.formula.terms import Terms
from sympatry.model.rows import Rows
from sympatry.results.additive import Additive
from sympatry.results.base import rows_of
from sympatry.results.regression import Regression

New: TypeAlias = TableSource | Survey | None
At: TypeAlias = Mapping[str, Any] | None


def _all_terms(result: Regression) -> list[Terms]:
    formulas = result.formulas
    parts = [*(one.fixed for one in formulas), *(one.shared for one in formulas)]
    return parts + [part for one in formulas for term in one.random for part in (term.slopes, term.on, term.varying)]


def covariates(result: Regression) -> list[str]:
    """The columns whose values have effects, as against those that name units or give an offset."""
    return list(dict.fromkeys([*(name for part in _all_terms(result) for name in part.columns), *result.block_columns]))


def needed(result: Regression) -> list[str]:
    """The columns without which a row cannot be predicted."""
    offsets = columns_of([offset for one in result.formulas for offset in one.offsets])
    return list(dict.fromkeys([*covariates(result), *offsets, *result.local_columns]))


def is_factor(result: Regression, name: str) -> bool:
    coded = any(factor.columns == (name,) for design in result.designs for factor in design.levels)
    return coded or name in result.block_columns or not holds_numbers(Columns(result.table).cells(name))


def is_continuous(result: Regression, name: str) -> bool:
    return not is_factor(result, name) and Columns(result.table).cells(name).nunique() > 2


def levels(result: Regression, name: str) -> list[Any]:
    """A column's distinct values, with the model's reference first."""
    cells = Columns(result.table).cells(name)
    factor = as_factor(cells)
    values = {level: cells.iloc[int(np.argmax(factor.codes == code))] for code, level in enumerate(factor.labels)}
    orders = (order for d in result.designs for coded, order in d.levels.items() if coded.columns == (name,))
    order = next((order for order in orders if set(order) == set(values)), factor.labels)
    return [values[level] for level in order]


def typical(result: Regression) -> dict[str, Any]:
    """Each needed column's mean; or its commonest value, if it is a factor or has only two."""
    source = Columns(result.usual_rows)
    cells = {name: source.cells(name) for name in needed(result)}
    return {name: one.mean() if is_continuous(result, name) else one.mode().iloc[0] for name, one in cells.items()}


def typical_places(result: Additive) -> dict[str, Any]:
    """A fitted time or place for each term that needs one: where the term's effects are nearest to their means."""
    linked = {
        k: [name for part in term.parts if part.structure != "independent" for name in part.grouping]
        for k, term in enumerate(result.random)
    }
    if not any(linked.values()):
        return {}
    rows, draws, places = result.setup.training, result.some_draws(20), dict[str, Any]()
    effects = result.term_effects(rows, draws)
    for k in (k for k, names in linked.items() if names):
        values = np.broadcast_to(effects[k].mean().mean(0), (len(result.responses), len(rows.offset)))
        row = int(((values - values.mean(1, keepdims=True)) ** 2).sum(0).argmin())
        places |= {name: Columns(result.table).cells(name).iloc[row] for name in linked[k]}
    return places


def settable(result: Regression) -> list[str]:
    return [*(name for one in result.formulas for name in one.columns), *needed(result), *result.size_columns]


def checked(result: Regression, at: At) -> dict[str, Any]:
    if not isinstance(at, Mapping | None):
        raise SympatryError(f"at= gives columns one value each, by name, as in at={{'year': 2020}}, not {at!r}.")
    for name, value in (at or {}).items():
        check_choice("column of the model called", name, settable(result))
        if np.ndim(value) or pd.isna(value):
            raise SympatryError(f"at= gives each column one value, but {name!r} has {value!r}.")
        if name in _coded(result):
            check_choice(f"fitted level of {name} called", label(value), Columns(result.table).factor(name).labels)
    return dict(at or {})


def new_table(result: Additive, new: New, at: At) -> pd.DataFrame:
    table, fixed = result.table if new is None else rows_of(new, result.table), checked(result, at)
    kept = [label(header) not in fixed for header in table.columns]
    return table.loc[:, kept].assign(**fixed) if fixed else table


def _unseen(result: Additive, table: pd.DataFrame, name: str) -> Mask:
    factor = as_factor(Columns(table).cells(name))
    return (factor.codes >= 0) & (factor.codes_among(Columns(result.table).factor(name).labels) < 0)


def _coded(result: Regression) -> list[str]:
    """Factors of which each level has an effect. A column that is only compared, as in I(a == "b"), may hold any."""
    plain = [expr for part in _all_terms(result) for expr in part.variables if expr.kind == "column"]
    plain += [expr for design in result.designs for expr in design.levels if len(expr.columns) == 1]
    names = dict.fromkeys(expr.columns[0] for expr in plain if not any(n.kind == "operator" for n in expr.walk()))
    return [name for name in (*names, *result.block_columns) if is_factor(result, name)]


def predictable(result: Additive, table: pd.DataFrame) -> Mask:
    """The rows with a value in every needed column, and no level that the model was fitted without."""
    usable = np.ones(len(table), bool)
    with advising(result, table):
        for name in needed(result):
            usable &= ~Columns(table).missing(name)
        for name in _coded(result):
            usable &= ~_unseen(result, table, name)
    return usable


@contextmanager
def advising(result: Additive, table: pd.DataFrame) -> Iterator[None]:
    """Add the ways on to an error in reading new rows."""
    try:
        yield
    except SympatryError as error:
        headers, usual = set(map(label, table.columns)), typical(result)
        absent, advice = [name for name in usual if name not in headers], []
        if unseen := [name for name in _coded(result) if name not in absent and _unseen(result, table, name).any()]:
            advice.append(
                f"Nothing is known of a level of {unseen[0]} that no fitted row had. Use skip=True to leave those rows "
                "empty, or recode them as a level that is like it; "
                f"at={{{unseen[0]!r}: {shown(usual[unseen[0]], repr)}}} predicts all rows as one level."
            )
        elif any(Columns(table).missing(name).any() for name in usual if name not in absent):
            advice.append("Use skip=True to leave the rows empty that lack a value.")
        if absent:
            values = ", ".join(f"{name!r}: {shown(usual[name], repr)}" for name in absent)
            advice.append(
                f"The rows need {listing(absent)}: to give all one value, use at={{{values}}}, which is typical."
            )
        if not advice:
            raise
        raise SympatryError(" ".join([str(error).removesuffix(" Or leave those rows out."), *advice])) from error


def unfitted_levels(result: Additive, table: pd.DataFrame) -> list[str]:
    """Phrases such as "habitat is 'marine'"."""
    cells = {name: Columns(table).cells(name)[_unseen(result, table, name)] for name in _coded(result)}
    return [f"{name} is {listing(values.unique(), 3)}" for name, values in cells.items() if len(values)]


def shown(value: Any, text: Any = str) -> str:
    return f"{value:.5g}" if isinstance(value, float | np.floating | np.integer) else text(value)


def read_rows(result: Additive, table: pd.DataFrame, sized: bool = False) -> Rows:
    with advising(result, table):
        rows: Rows = result.setup.rows(table, sized)
    return rows


def beyond_range(result: Additive, table: pd.DataFrame) -> pd.DataFrame:
    """For each continuous covariate, how far each row is beyond the fitted rows' range, in widths of that range."""
    beyond = {}
    for name in covariates(result):
        if not is_factor(result, name):
            fitted, values = Columns(result.table).numbers(name), Columns(table).numbers(name)
            low, high = np.nanmin(fitted), np.nanmax(fitted)
            beyond[name] = (values - np.clip(values, low, high)) / (high - low or 1)
    return pd.DataFrame(beyond, table.index)


def extrapolation(result: Additive, new: New, at: At = None) -> pd.DataFrame:
    """How far each row lies outside the fitted rows, for each numeric covariate.

    Zero is within their range. Otherwise the distance is in widths of that range, and negative below it.
    """
    table = new_table(result, new, at)
    with advising(result, table):
        return beyond_range(result, table)


def flag_extrapolation(result: Additive, table: pd.DataFrame) -> None:
    outside = beyond_range(result, table).abs() > 0
    if count := int(outside.any(axis=1).sum()):
        message = (
            f"{count:,} of {len(table):,} rows lie outside the fitted range of "
            f"{listing(outside.columns[outside.any()])}, so their predictions are extrapolated. "
            "extrapolation(new) says which, and how far."
        )
        warnings.warn(message, SympatryWarning, stacklevel=4)
