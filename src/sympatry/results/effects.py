"""How predictions change with one or two covariates: along gradients, and between levels."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from sympatry.arguments import whole_number
from sympatry.arrays import Floats
from sympatry.data.cells import label
from sympatry.data.columns import Columns
from sympatry.errors import SympatryError, check_choice, listing, suggestion
from sympatry.results.additive import Additive
from sympatry.results.prediction import Predictor
from sympatry.results.scenarios import (
    At,
    checked,
    covariates,
    is_continuous,
    levels,
    read_rows,
    shown,
    sizes,
    typical,
    typical_places,
)
from sympatry.results.summaries import value_columns
from sympatry.results.targets import find_target

OTHERS = ("mean", "follow")
_POINTS, _GRID_POINTS, _MOST_LEVELS = 30, 12, 12
_RESERVED = ("response", "contrast", "scale", "estimate", "se", "lower", "upper", "support")


def column_for(covariate: str) -> str:
    """A covariate's column in these tables."""
    return covariate + "_" * (covariate in _RESERVED)


def _focal(result: Additive, first: str | None, second: str | None, continuous: bool) -> list[str]:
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


def _following(result: Additive, grid: pd.DataFrame, name: str) -> Any:
    """A covariate's usual value at each point of a grid: by linear regression, or the most probable of its levels."""

    def design(table: pd.DataFrame) -> Floats:
        columns = [np.ones(len(table))]
        for focal in grid.columns:
            if is_continuous(result, focal):
                fitted = Columns(result.table).numbers(focal)
                columns.append((Columns(table).numbers(focal) - fitted.mean()) / fitted.std())
            else:
                codes = Columns(table).factor(focal).codes_among(known := Columns(result.table).factor(focal).labels)
                columns += [1.0 * (codes == code) for code in range(1, len(known))]
        return np.column_stack(columns)

    fitted, wanted, cells = design(result.table), design(grid), Columns(result.table).cells(name)
    if is_continuous(result, name):
        values = Columns(result.table).numbers(name)
        return np.clip(wanted @ np.linalg.lstsq(fitted, values)[0], values.min(), values.max())
    # A level's share among the nearest rows: regression on indicators never chooses a level that lies between others.
    codes, distinct = pd.factorize(cells)
    apart = ((wanted[:, None] - fitted) ** 2).sum(2)
    near = apart <= np.quantile(apart, 0.1, axis=1, keepdims=True, method="higher")
    return distinct.take([np.bincount(codes[row]).argmax() for row in near])


def _completed(result: Additive, grid: pd.DataFrame, others: str, at: At) -> tuple[pd.DataFrame, str]:
    """The grid with the other columns filled in, and a sentence that says how."""
    check_choice("choice of others", others, OTHERS)
    fixed = checked(result, at)
    if both := [name for name in fixed if name in grid]:
        raise SympatryError(f"{listing(both)} is varied, so at= cannot also fix it.")
    held = {
        name: value for name, value in (typical_places(result) | typical(result) | fixed).items() if name not in grid
    }
    following = [name for name in covariates(result) if others == "follow" and name in held and name not in fixed]
    table = grid.assign(**held | {name: _following(result, grid, name) for name in following})
    values = [f"{name} = {shown(value)}" for name, value in held.items() if name not in following]
    averaged = [term.label for term in result.random if not term.unit_columns or set(term.unit_columns) - set(table)]
    notes = [f"Held fixed: {', '.join(values)}."] * bool(values)
    notes += [f"Following {' and '.join(grid.columns)}: {', '.join(following)}."] * bool(following)
    notes += [f"Averaged over new units of {', '.join(averaged)}."] * bool(averaged)
    return table, " ".join(notes) or "The model has no other term."


def _predicted(result: Additive, table: pd.DataFrame, of: str, type: str) -> tuple[list[str], Floats, Floats]:
    """The names, the estimates (names, rows) and their draws."""
    check_choice("effect of type", type, ("expected", "link"))
    target = find_target(result, of, type)
    rows = read_rows(result, table, bool(sizes(result)) and set(sizes(result)) <= set(table))
    _, estimates, draws = zip(*Predictor(result, target).chunks(rows, seed=0), strict=True)
    return target.names, np.concatenate(estimates, axis=-1), np.concatenate(draws, axis=-1)


def _table(
    names: list[str], keys: pd.DataFrame, values: dict[str, Floats], held: pd.DataFrame, note: str
) -> pd.DataFrame:
    def repeated(part: pd.DataFrame) -> pd.DataFrame:
        return part.iloc[np.tile(np.arange(len(part)), len(names))].reset_index(drop=True)

    parts = pd.DataFrame({"response": np.repeat(names, len(keys))}), repeated(keys), pd.DataFrame(values)
    table = pd.concat([*parts, repeated(held.rename(columns=column_for))], axis=1)
    table.attrs["held"] = note
    return table


def gradient(
    result: Additive,
    covariate: str | None = None,
    second: str | None = None,
    *,
    of: str = "species",
    type: str = "expected",
    others: str = "mean",
    at: At = None,
    points: int | None = None,
) -> pd.DataFrame:
    """Response curves with 95 % intervals, over the fitted range or the levels of one or two covariates.

    The last columns hold the other covariates' values, and `.attrs["held"]` says the same in words.

    of, type: as in `predict`.
    others: "mean" holds them at their means or commonest levels; "follow" lets them change as they do in the data.
    at: values for some of the others, or a group to use.
    points: how many along each continuous covariate.
    """
    focal = _focal(result, covariate, second, continuous=True)
    surface = all(is_continuous(result, name) for name in focal) and len(focal) == 2
    count = whole_number("points", (_GRID_POINTS if surface else _POINTS) if points is None else points, 2)

    def along(name: str) -> list[Any]:
        if not is_continuous(result, name):
            return levels(result, name)
        values = Columns(result.table).numbers(name)
        distinct = np.unique(values)
        # Times are taken as they are, because a series may be undefined between them.
        exact = name not in covariates(result) and len(distinct) <= 4 * count
        return list(distinct if exact else np.linspace(values.min(), values.max(), count))

    grid = pd.DataFrame(list(product(*map(along, focal[::-1]))), columns=focal[::-1])[focal]
    table, note = _completed(result, grid, others, at)
    names, estimates, draws = _predicted(result, table, of, type)
    return _table(
        names, grid.rename(columns=column_for), value_columns(draws, estimates), table.drop(columns=focal), note
    )


def _ordered_levels(result: Additive, name: str, reference: At) -> list[Any]:
    values = levels(result, name)
    if is_continuous(result, name) and len(values) > _MOST_LEVELS:
        raise SympatryError(f"{name!r} is continuous, so it has no levels to contrast. Use gradient({name!r}).")
    if name not in (reference or {}):
        return values
    wanted, labels = label((reference or {})[name]), [label(value) for value in values]
    if wanted not in labels:
        raise SympatryError(f"{name!r} has no level {wanted!r}. {suggestion(wanted, labels)}")
    return sorted(values, key=lambda value: label(value) != wanted)


def contrast(
    result: Additive,
    factor: str | None = None,
    second: str | None = None,
    *,
    of: str = "species",
    type: str | None = None,
    reference: At = None,
    at: At = None,
) -> pd.DataFrame:
    """Each level of a factor less its reference, with a 95 % interval and `support`, the chance that it is positive.

    With a second factor it is the difference of those differences, as in a before-after-control-impact design.
    The last columns hold the other covariates' values, and `.attrs["held"]` says the same in words.

    of, type: as in `predict`. Species are compared on the link scale unless type="expected".
    reference: levels to compare with, by factor, in place of the model's own.
    at: values for other covariates, in place of their means or commonest levels.
    """
    focal = _focal(result, factor, second, continuous=False)
    if not isinstance(reference, Mapping | None):
        raise SympatryError(
            f"reference= names levels by their factors, as in reference={{{focal[-1]!r}: {reference!r}}}."
        )
    for name in reference or ():
        check_choice("contrasted factor", name, focal)
    type = type or ("link" if of == "species" else "expected")
    values = [_ordered_levels(result, name, reference) for name in focal]
    table, note = _completed(result, pd.DataFrame(list(product(*values)), columns=focal), "mean", at)
    names, estimates, draws = _predicted(result, table, of, type)
    weights = np.ones((1, 1))
    for own in values:
        weights = np.kron(weights, np.eye(len(own))[1:] - np.eye(len(own))[0])
    parts = product(*([f"{shown(level)} - {shown(own[0])}" for level in own[1:]] for own in values))
    keys = pd.DataFrame({"contrast": [part[0] if len(part) == 1 else f"({part[0]}) x ({part[1]})" for part in parts]})
    differences = draws @ weights.T
    # What is zero by the model's form is so up to rounding, which must not look like evidence.
    differences[np.abs(differences) < 1e-12 * np.abs(draws).max(-1, keepdims=True)] = 0
    columns = value_columns(differences, estimates @ weights.T * differences.any(0), support=True)
    return _table(names, keys.assign(scale=type), columns, table.drop(columns=focal).iloc[: len(keys)], note)
