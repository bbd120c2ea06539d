"""`predict` and `predict_draws`: from the rows that are asked for to a labelled answer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from sympatry.arguments import check_coverage, checked_jobs
from sympatry.arrays import Floats, Ints, Mask
from sympatry.data.survey import Survey
from sympatry.data.tables import TableSource
from sympatry.errors import SympatryError
from sympatry.model.rows import Rows
from sympatry.results.additive import Additive
from sympatry.results.given import given_table
from sympatry.results.predictor import Predictor
from sympatry.results.scenarios import At, New, flag_extrapolation, new_table, predictable, read_rows
from sympatry.results.targets import find_target

if TYPE_CHECKING:
    import xarray as xr

Given: TypeAlias = TableSource | Survey | None


@dataclass(frozen=True)
class Request:
    """New rows, read for prediction."""

    table: pd.DataFrame
    kept: Ints
    """The rows of the table that are predicted."""
    rows: Rows
    y: Floats | None

    @classmethod
    def read(
        cls, result: Additive, new: New, at: At, given: Given = None, skip: bool = False, sized: bool = False
    ) -> "Request":
        table = new_table(result, new, at)
        if new is None and not at and given is None:
            return cls(table, np.arange(len(table)), result.setup.training, None)
        usable: Mask = predictable(result, table) if skip else np.ones(len(table), bool)
        if not usable.any():
            raise SympatryError("No row can be predicted: each lacks a value, or has a level that no fitted row had.")
        rows = read_rows(result, table if usable.all() else table[usable], sized or given is not None)
        y = None if given is None else given_table(result, table, given, rows, usable)
        return cls(table, np.flatnonzero(usable), rows, y)


def predicted(predictor: Predictor, request: Request, interval: float | None, jobs: int | None = None) -> pd.DataFrame:
    names, table, kept = predictor.target.names, request.table, request.kept
    values = np.full((3 if interval else 1, len(names), len(table)), np.nan)
    for part, estimate, ends in predictor.chunks(request.rows, request.y, interval, 0 if interval else None, jobs):
        where = part if len(kept) == len(table) else kept[part]
        values[0][:, where] = estimate
        if interval:
            values[1:][..., where] = ends
    columns = pd.MultiIndex.from_product([["estimate", "lower", "upper"], names]) if interval else pd.Index(names)
    return pd.DataFrame(values.reshape(-1, len(table)).T, table.index, columns, copy=False)


def _prepared(
    result: Additive, new: New, type: str, of: str, at: At, given: Given, skip: bool, jobs: int | None
) -> tuple[Predictor, Request]:
    target = find_target(result, of, type)
    checked_jobs(jobs)
    request = Request.read(result, new, at, given, skip, type == "observation" or target.of_presence)
    if new is not None or at:
        flag_extrapolation(result, request.table.iloc[request.kept] if skip else request.table)
    return Predictor(result, target, not result.draws_new_units), request


def predict(
    result: Additive,
    new: New = None,
    type: str = "expected",
    interval: float | None = None,
    *,
    of: str = "species",
    at: At = None,
    given: Given = None,
    skip: bool = False,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Predict the fitted rows or new ones. Known groups use what was learnt; others are integrated over.

    type: "expected" (the mean), "link" (the linear predictor) or "observation" (the same mean, with the interval of
        a new observation).
    interval: a coverage, such as 0.95. The columns are then (estimate | lower | upper, response).
    of: "species", "presence" (of each), "richness", "total" or "traits" (their community-weighted means).
    at: one value each for columns that `new` lacks, or in place of its own.
    given: a partly filled species table of the same rows. Each cell is predicted from all the others.
    skip: True leaves rows empty that lack a value, or have a level that the model was fitted without.
    jobs: how many chunks of rows are predicted at once. It does not change the answer.
    """
    check_coverage(interval)
    return predicted(*_prepared(result, new, type, of, at, given, skip, jobs), interval, jobs)


def predict_draws(
    result: Additive,
    new: New = None,
    type: str = "expected",
    *,
    of: str = "species",
    at: At = None,
    given: Given = None,
    skip: bool = False,
) -> "xr.DataArray":
    """The draws (draw, row, response) behind the interval of `predict`, which takes the same arguments."""
    import xarray as xr

    predictor, request = _prepared(result, new, type, of, at, given, skip, None)
    values = np.empty(0)
    for part, _, draws in predictor.chunks(request.rows, request.y, seed=0):
        if not values.size:
            shape = len(draws), len(request.table), draws.shape[1]
            if np.prod(shape, dtype=float) > 2**29:
                raise SympatryError(f"{shape} draws by rows by responses would take over 4 GB. Predict fewer rows.")
            values = np.full(shape, np.nan)
        values[:, request.kept[part]] = draws.swapaxes(1, 2)
    labels = {"row": request.table.index.to_numpy(), "response": predictor.target.names}
    return xr.DataArray(values, labels, ("draw", "row", "response"))
