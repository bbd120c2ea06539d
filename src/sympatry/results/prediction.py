"""Prediction, a few rows and a few draws at a time, so that memory holds little but the answer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints, Mask
from sympatry.data.survey import Survey
from sympatry.data.tables import TableSource
from sympatry.engines.mcmc.runner import Draws, whole_number
from sympatry.errors import SympatryError
from sympatry.families.hurdle import Hurdle, HurdleLaw
from sympatry.families.law import Law
from sympatry.model.rows import Rows
from sympatry.numerics.threads import one_blas_thread
from sympatry.parallel import run_all
from sympatry.results.additive import Additive
from sympatry.results.conditioning import Conditioning, linked_rows
from sympatry.results.estimated import Estimated
from sympatry.results.given import given_table
from sympatry.results.scenarios import At, New, flag_extrapolation, new_table, predictable, read_rows
from sympatry.results.summaries import check_coverage, limits
from sympatry.results.targets import Target, find_target

if TYPE_CHECKING:
    import xarray as xr

Given: TypeAlias = TableSource | Survey | None

CONDITIONAL_DRAWS = 250
_NEW_EXCESS, _KNOWN_EXCESS = 0.5, 2.0  # how far the log of a mean over draws may exceed their mean log
_CHUNK_CELLS, _HELD_CELLS, _CHUNKS_AT_ONCE = 2**17, 2**23, 64


def drawn_predictor(result: Additive, rows: Rows, draws: Draws, rng: np.random.Generator) -> Floats:
    """eta, with each new unit drawn once for all its rows and all species."""
    eta = result.fixed_effect(rows, draws) + rows.offset
    for effect in result.term_effects(rows, draws):
        eta += effect.draw(rng, eta.shape[1])
    return eta


def drawn_with_law(result: Additive, rows: Rows, draws: Draws, rng: np.random.Generator) -> tuple[Floats, Law]:
    """`drawn_predictor`, and the law given that. A hurdle's presences get the same draw of each new unit."""
    if not rows.presence:
        return drawn_predictor(result, rows, draws, rng), result.law(rows, draws)
    seed = rng.integers(2**63)
    eta, level = (drawn_predictor(result, part, draws, np.random.default_rng(seed)) for part in (rows, rows.presence))
    law, none = result.law(replace(rows, presence=None), draws), np.zeros((1, eta.shape[1], 1))
    assert isinstance(law.family, Hurdle)
    return eta, HurdleLaw(law.family, law.theta, law.trials, level, none, none)


class _Mean:
    """Over draws. Under a log link it can rest on a few wild ones, and for a new unit it is often infinite."""

    def __init__(self, target: Target, rows: Rows) -> None:
        self.target, self.count = target, 0
        self.total, self.logs, self.powers = np.zeros((3, 1, 1))
        self.excess = np.where(np.any([units < 0 for units in rows.units], axis=0), _NEW_EXCESS, _KNOWN_EXCESS)

    def add(self, law: Law, values: Floats) -> None:
        self.total, self.count = self.total + values.sum(0), self.count + len(values)
        if self.target.type != "link" and not self.target.of_presence and law.log_link.any():
            self.logs, self.powers = self.logs + np.log(np.maximum(values, 1e-300)).sum(0), law.log_link

    def value(self) -> Floats:
        mean = self.total / self.count
        if not self.powers.any():
            return mean
        return np.where(self.powers, np.minimum(mean, np.exp(self.logs / self.count + self.excess)), mean)


@dataclass(frozen=True)
class Predictor:
    result: Additive
    target: Target
    over_new_units: bool = True
    """Whether draws are of the mean over all new units, rather than of the mean in one."""

    def of_chunk(
        self, rows: Rows, y: Floats | None = None, rng: np.random.Generator | None = None
    ) -> tuple[Floats, Floats]:
        """The estimate (names, rows), and with a generator the draws too. `y` holds the cells that are given."""
        result, target, mean, drawn = self.result, self.target, _Mean(self.target, rows), []
        central = isinstance(result, Estimated) and y is None
        if isinstance(result, Estimated) and central:
            for eta, variance, law in result.central_predictors(rows):
                mean.add(law, target.expected(law, eta, variance))

        def combined(values: Floats) -> Floats:
            if y is not None and not target.of_each:
                values = np.where(np.isnan(y), values, target.observed(y))
            return target.combine(values)

        condition = None if y is None else Conditioning(result, rows, y)
        simulating = rng if target.type == "observation" else None
        draws = {} if central and rng is None else result.some_draws(None if y is None else CONDITIONAL_DRAWS)
        for batch in result.batches(rows, draws) if draws else ():
            law, joint = result.law(rows, batch), None
            eta, variance = result.mean_predictor(rows, batch)
            if condition:
                belief = condition(batch, None if target.of_each else simulating)
                bounded = np.where(law.log_link, np.minimum(belief.variance, variance), belief.variance)
                eta, variance, joint = belief.eta, bounded, belief.drawn
            if not (central and simulating):
                values = target.expected(law, eta, variance)
            if not central:
                mean.add(law, values)
            if rng is None:
                continue
            if simulating:
                if joint is None and condition:
                    joint = eta + np.sqrt(belief.variance) * rng.standard_normal(eta.shape)
                if joint is None:
                    joint, law = drawn_with_law(result, rows, batch, rng)
                values = target.observed(law.draw(rng, joint))
            elif not self.over_new_units and variance.any():
                values = target.expected(law, eta + np.sqrt(variance) * rng.standard_normal(eta.shape), np.zeros(1))
            drawn.append(combined(values))
        return combined(mean.value()), np.concatenate(drawn) if drawn else np.empty(0)

    def _parts(self, rows: Rows, linked: bool, drawing: bool) -> list[slice | Ints]:
        step = _CHUNK_CELLS // len(self.result.responses)
        if drawing:
            step = min(step, _HELD_CELLS // (len(self.result.parameter_draws()["beta"]) * len(self.target.names)))
        step = max(step, 1)
        if not linked:
            return [slice(start, start + step) for start in range(0, len(rows.offset), step)]
        links = linked_rows(rows)
        chunk = ((np.bincount(links).cumsum() - 1) // step)[links]
        order = np.argsort(chunk, kind="stable")
        return list(np.split(order, np.flatnonzero(np.diff(chunk[order])) + 1))

    def chunks(
        self,
        rows: Rows,
        y: Floats | None = None,
        interval: float | None = None,
        seed: int | None = None,
        jobs: int | None = None,
    ) -> Iterator[tuple[slice | Ints, Floats, Floats]]:
        """Some rows and their estimates; with a seed also their draws, or the ends of an interval of those."""
        parts = self._parts(rows, y is not None, seed is not None)
        with one_blas_thread():
            for start in range(0, len(parts), _CHUNKS_AT_ONCE):
                some = parts[start : start + _CHUNKS_AT_ONCE]
                tasks = [
                    partial(self._task, rows[part], None if y is None else y[:, part], interval, seed, number)
                    for number, part in enumerate(some, start)
                ]
                answers = run_all(tasks, jobs) if len(parts) > 1 else [tasks[0]()]
                yield from ((part, *answer) for part, answer in zip(some, answers, strict=True))

    def _task(
        self, rows: Rows, y: Floats | None, interval: float | None, seed: int | None, number: int
    ) -> tuple[Floats, Floats]:
        # Not the stream of a fit's parameter draws, whose numbers would be reused.
        estimate, draws = self.of_chunk(rows, y, None if seed is None else np.random.default_rng([seed, number, 1]))
        return estimate, limits(draws, interval) if interval else draws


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
            read_rows(result, table)  # says why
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
    if jobs not in (None, -1):
        whole_number("jobs", jobs, 1)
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
