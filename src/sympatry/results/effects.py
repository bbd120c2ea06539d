"""How predictions change with one or two covariates: along gradients, and between levels."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sympatry.arguments import whole_number
from sympatry.arrays import Floats
from sympatry.data.cells import label
from sympatry.data.columns import Columns
from sympatry.errors import SympatryError, check_choice, listing, suggestion
from sympatry.results.additive import Additive
from sympatry.results.regression import Regression
from sympatry.results.scenarios import (
    At,
    checked,
    covariates,
    is_continuous,
    levels,
    shown,
    typical,
    typical_places,
)
from sympatry.results.uncertain import Uncertain

Predicted: TypeAlias = Callable[[pd.DataFrame, str], tuple[list[str], Uncertain]]
"""From complete rows and a type, to the names of what is predicted and its values."""

OTHERS, _TYPES = ("mean", "follow"), ("expected", "link")
NOTHING_HELD = "The model has no other term."
_POINTS, _GRID_POINTS, _MOST_LEVELS = 30, 12, 12
_RESERVED = ("response", "contrast", "scale", "estimate", "se", "lower", "upper", "support")


def column_for(covariate: str) -> str:
    """A covariate's column in these tables."""
    return covariate + "_" * (covariate in _RESERVED)


def _focal(result: Regression, first: str | None, second: str | None, continuous: bool) -> list[str]:
    """The covariates to vary. By default it is the formula's first of the kind that suits."""
    names = covariates(result)
    timed = [n for term in result.random for part in term.parts if part.measured for n in part.grouping]
    if first is None:
        if not names + timed:
            raise SympatryError("The model has no covariate to vary.")
        first = min(names + timed, key=lambda name: is_continuous(result, name) != continuous)
    focal = [first] if second is None else [first, second]
    for name in focal:
        check_choice("covariate", name, names + timed)
    if first == second:
        raise SympatryError(f"{first!r} is named twice. The second covariate must be another.")
    return focal


def _following(result: Regression, grid: pd.DataFrame, name: str) -> Any:
    """A covariate's usual value at each point of a grid: by linear regression, or the most probable of its levels."""

    usual = result.usual_rows
    for column in (*grid.columns, name):  # an equation of a SUR may lack its covariates where it has no response
        usual = usual.loc[~Columns(usual).missing(column)]

    def design(table: pd.DataFrame) -> Floats:
        columns = [np.ones(len(table))]
        for focal in grid.columns:
            if is_continuous(result, focal):
                fitted = Columns(usual).numbers(focal)
                columns.append((Columns(table).numbers(focal) - fitted.mean()) / fitted.std())
            else:
                codes = Columns(table).factor(focal).codes_among(known := Columns(result.table).factor(focal).labels)
                columns += [1.0 * (codes == code) for code in range(1, len(known))]
        return np.column_stack(columns)

    fitted, wanted, cells = design(usual), design(grid), Columns(usual).cells(name)
    if is_continuous(result, name):
        values = Columns(usual).numbers(name)
        return np.clip(wanted @ np.linalg.lstsq(fitted, values)[0], values.min(), values.max())
    # A level's share among the nearest rows: regression on indicators never chooses a level that lies between others.
    codes, distinct = pd.factorize(cells)
    apart = ((wanted[:, None] - fitted) ** 2).sum(2)
    near = apart <= np.quantile(apart, 0.1, axis=1, keepdims=True, method="higher")
    return distinct.take([np.bincount(codes[row]).argmax() for row in near])


def _completed(result: Regression, grid: pd.DataFrame, others: str, at: At) -> tuple[pd.DataFrame, str]:
    """The grid with the other columns filled in, and a sentence that says how."""
    check_choice("choice of others", others, OTHERS)
    fixed = checked(result, at)
    if both := [name for name in fixed if name in grid]:
        raise SympatryError(f"{listing(both)} is varied, so at= cannot also fix it.")
    places = typical_places(result) if isinstance(result, Additive) else {}
    held = {name: value for name, value in (places | typical(result) | fixed).items() if name not in grid}
    following = [name for name in covariates(result) if others == "follow" and name in held and name not in fixed]
    table = grid.assign(**held | {name: _following(result, grid, name) for name in following})
    values = [f"{name} = {shown(value)}" for name, value in held.items() if name not in following]
    averaged = [term.label for term in result.random if not term.unit_columns or set(term.unit_columns) - set(table)]
    notes = [f"Held fixed: {', '.join(values)}."] * bool(values)
    notes += [f"Following {' and '.join(grid.columns)}: {', '.join(following)}."] * bool(following)
    notes += [f"Averaged over new units of {', '.join(averaged)}."] * bool(averaged)
    return table, " ".join(notes) or NOTHING_HELD


def _table(
    names: list[str], keys: pd.DataFrame, values: dict[str, Floats], held: pd.DataFrame, note: str
) -> pd.DataFrame:
    def repeated(part: pd.DataFrame) -> pd.DataFrame:
        return part.iloc[np.tile(np.arange(len(part)), len(names))].reset_index(drop=True)

    parts = pd.DataFrame({"response": np.repeat(names, len(keys))}), repeated(keys), pd.DataFrame(values)
    table = pd.concat([*parts, repeated(held.rename(columns=column_for))], axis=1)
    table.attrs["held"] = note
    return table


def along(result: Regression, name: str, count: int) -> list[Any]:
    """A covariate's levels, or evenly spaced values over its fitted range."""
    if not is_continuous(result, name):
        return levels(result, name)
    values = Columns(result.table).numbers(name)
    if name not in covariates(result) and len(distinct := np.unique(values)) <= 4 * count:
        return list(distinct)  # times are taken as they are, because a series may be undefined between them
    return list(np.linspace(np.nanmin(values), np.nanmax(values), count))


def curves(
    result: Regression,
    predicted: Predicted,
    covariate: str | None,
    second: str | None,
    type: str,
    others: str,
    at: At,
    points: int | None,
) -> pd.DataFrame:
    """The table of every `gradient`."""
    check_choice("effect of type", type, _TYPES)
    focal = _focal(result, covariate, second, continuous=True)
    surface = all(is_continuous(result, name) for name in focal) and len(focal) == 2
    count = whole_number("points", (_GRID_POINTS if surface else _POINTS) if points is None else points, 2)

    axes = [along(result, name, count) for name in focal[::-1]]
    grid = pd.DataFrame(list(product(*axes)), columns=focal[::-1])[focal]
    table, note = _completed(result, grid, others, at)
    names, predictions = predicted(table, type)
    return _table(names, grid.rename(columns=column_for), predictions.columns(), table.drop(columns=focal), note)


def _ordered_levels(result: Regression, name: str, reference: At) -> list[Any]:
    values = levels(result, name)
    if is_continuous(result, name) and len(values) > _MOST_LEVELS:
        raise SympatryError(f"{name!r} is continuous, so it has no levels to contrast. Use gradient({name!r}).")
    if name not in (reference or {}):
        return values
    wanted, labels = label((reference or {})[name]), [label(value) for value in values]
    if wanted not in labels:
        raise SympatryError(f"{name!r} has no level {wanted!r}. {suggestion(wanted, labels)}")
    return sorted(values, key=lambda value: label(value) != wanted)


def contrasts(
    result: Regression, predicted: Predicted, factor: str | None, second: str | None, type: str, reference: At, at: At
) -> pd.DataFrame:
    """The table of every `contrast`."""
    check_choice("effect of type", type, _TYPES)
    focal = _focal(result, factor, second, continuous=False)
    if not isinstance(reference, Mapping | None):
        raise SympatryError(
            f"reference= names levels by their factors, as in reference={{{focal[-1]!r}: {reference!r}}}."
        )
    for name in reference or ():
        check_choice("contrasted factor", name, focal)
    values = [_ordered_levels(result, name, reference) for name in focal]
    table, note = _completed(result, pd.DataFrame(list(product(*values)), columns=focal), "mean", at)
    names, predictions = predicted(table, type)
    weights = np.ones((1, 1))
    for own in values:
        weights = np.kron(weights, np.eye(len(own))[1:] - np.eye(len(own))[0])
    parts = product(*([f"{shown(level)} - {shown(own[0])}" for level in own[1:]] for own in values))
    keys = pd.DataFrame({"contrast": [part[0] if len(part) == 1 else f"({part[0]}) x ({part[1]})" for part in parts]})
    columns = predictions.combined(weights).columns(support=True)
    return _table(names, keys.assign(scale=type), columns, table.drop(columns=focal).iloc[: len(keys)], note)
