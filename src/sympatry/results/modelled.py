"""What results of a `Model` have in common: tables of named quantities, and prediction from draws."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.data.survey import Survey
from sympatry.data.tables import TableSource
from sympatry.engines.mcmc.runner import Draws
from sympatry.errors import SympatryError, check_choice
from sympatry.families import Law
from sympatry.model.rows import Rows
from sympatry.numerics.threads import one_blas_thread
from sympatry.parallel import run_each
from sympatry.results.base import Result, rows_of

if TYPE_CHECKING:
    from sympatry.api import Model

COLUMNS = ["estimate", "se", "lower", "upper", "ess", "rhat"]
PREDICTIONS = ("expected", "link", "observation")
_NEW_EXCESS, _KNOWN_EXCESS = 0.5, 2.0  # how far the log of a mean over draws may exceed their mean log
_CACHED_CELLS, _HELD_CELLS = 2**16, 2**24


class Modelled(Result):
    model: "Model"
    setup: Any
    labels: dict[str, list[Any]]
    """The labels along each named dimension."""
    dimensions: dict[str, tuple[str, ...]]
    """The dimensions of each named quantity."""
    draws_new_units = False
    """Whether an interval is for the mean in one new unit, rather than for the mean over all new units."""

    @abstractmethod
    def statistics(self, name: str) -> Floats:
        """The first four or all six of COLUMNS for a quantity, along a new first axis."""

    @abstractmethod
    def parameter_draws(self) -> Draws:
        """Draws of the quantities along one first axis: from the posterior, or from the fitted normal."""

    @abstractmethod
    def linear_predictor(self, rows: Rows, draws: Draws) -> tuple[Floats, Floats]:
        """For each draw, eta (draws, responses, rows) with new units at zero, and the variance that they add."""

    def mean_predictor(self, rows: Rows, draws: Draws) -> tuple[Floats, Floats]:
        """`linear_predictor`, as the expected value uses it."""
        return self.linear_predictor(rows, draws)

    def central_predictors(self, rows: Rows) -> Iterator[tuple[Floats, Floats, Law]]:
        """The normal laws of eta, each with the response's law given eta, whose equal mixture is the prediction."""
        return ((*self.mean_predictor(rows, batch), self.law(rows, batch)) for batch in self._batches(rows))

    def tabulate(self, name: str) -> pd.DataFrame:
        """A quantity as a long table, with a column for each of its dimensions."""
        statistics, dimensions = self.statistics(name), self.dimensions[name]
        places = np.indices(statistics.shape[1:]).reshape(len(dimensions), statistics[0].size)
        keys = {
            key: pd.Index(self.labels[key], dtype=str)[place] for key, place in zip(dimensions, places, strict=True)
        }
        return pd.DataFrame(
            keys | dict(zip(COLUMNS, statistics.reshape(len(statistics), statistics[0].size), strict=False))
        )

    def coefficients(self) -> pd.DataFrame:
        return self.tabulate("beta")

    def parameters(self) -> pd.DataFrame:
        return self.tabulate("parameters").set_index("parameter")

    @abstractmethod
    def theta_of(self, parameters: Floats) -> Floats:
        """(..., responses, slots), from values of all parameters in the last axis."""

    def law(self, rows: Rows, draws: Draws | None = None) -> Law:
        """The responses' law in these rows given eta: for each draw, or at the estimates."""
        theta = self.theta()[None] if draws is None else self.theta_of(draws["parameters"])
        return Law(self.family, theta[:, :, None], rows.weight)

    def theta(self) -> Floats:
        return self._theta.copy()

    @cached_property
    def _theta(self) -> Floats:
        return self.theta_of(self.statistics("parameters")[0])

    def _batches(self, rows: Rows) -> Iterator[Draws]:
        draws = self.parameter_draws()
        step = max(_CACHED_CELLS // (len(rows.offset) * len(self.labels["response"])), 1)
        step = min(step, _HELD_CELLS // (len(self.table) * len(self.labels["response"])) + 1)
        for start in range(0, len(draws["beta"]), step):
            yield {name: values[start : start + step] for name, values in draws.items()}

    def _mean(self, rows: Rows, on_link: bool) -> Floats:
        count, log_link = 0, self.law(rows).log_link
        total, logs = np.zeros((2, len(self.labels["response"]), len(rows.offset)))
        capped = log_link.any() and not on_link
        for eta, variance, law in self.central_predictors(rows):
            means = eta if on_link else law.expected(eta, variance)
            total += means.sum(0)
            logs += np.log(np.maximum(means, 1e-300)).sum(0) if capped else 0
            count += len(eta)
        if not capped:
            return total / count
        # Under a log link a posterior mean can rest on a few wild draws, and for a new unit it is often infinite.
        excess = np.where(np.any([units < 0 for units in rows.units], axis=0), _NEW_EXCESS, _KNOWN_EXCESS)
        return np.minimum(total / count, np.where(log_link, np.exp(logs / count + excess), np.inf))

    def observation_draws(self, rows: Rows, draws: Draws, rng: np.random.Generator) -> Floats:
        eta, variance = self.linear_predictor(rows, draws)
        return self.law(rows, draws).draw(rng, eta + np.sqrt(variance) * rng.standard_normal(eta.shape))

    def _chunks(self, rows: Rows, held: int) -> list[slice]:
        step = max(_HELD_CELLS // (held * len(self.labels["response"])), 1)
        return [slice(start, start + step) for start in range(0, len(rows.offset), step)]

    def drawn_chunks(self, rows: Rows, type: str) -> Iterator[tuple[slice, Floats]]:
        """(draws, responses, rows) for a few rows at a time."""
        for part in self._chunks(rows, len(self.parameter_draws()["beta"])):
            yield part, self._drawn(rows[part], type, part.start)

    def _drawn(self, chunk: Rows, type: str, start: int) -> Floats:
        # Each chunk has its own stream, so that it is the same on any worker. None is that of a fit's parameter draws.
        rng = np.random.default_rng([1, start])

        def draw(batch: Draws) -> Floats:
            if type == "observation":
                return self.observation_draws(chunk, batch, rng)
            eta, variance = self.mean_predictor(chunk, batch)
            if self.draws_new_units:
                eta, variance = eta + np.sqrt(variance) * rng.standard_normal(eta.shape), np.zeros(1)
            return eta if type == "link" else self.law(chunk, batch).expected(eta, variance)

        return np.concatenate([draw(batch) for batch in self._batches(chunk)])

    def _summary(self, rows: Rows, type: str, tails: list[float] | None, part: slice) -> Floats:
        """The mean of one chunk, or its quantiles."""
        with one_blas_thread():
            if tails is None:
                return self._mean(rows[part], type == "link")
            return np.quantile(self._drawn(rows[part], type, part.start), tails, axis=0, method="inverted_cdf")

    def rows_for(self, new: TableSource | Survey | None, type: str) -> tuple[pd.DataFrame, Rows]:
        check_choice("prediction of type", type, PREDICTIONS)
        table = self.table if new is None else rows_of(new, self.table)
        return table, self.setup.training if new is None else self.setup.rows(table, type == "observation")

    def predict(
        self, new: TableSource | Survey | None = None, type: str = "expected", interval: float | None = None
    ) -> pd.DataFrame:
        """Predict the fitted rows or new ones. Known groups use what was learnt; others are integrated over.

        `type` is "expected" (the mean response), "link" (the linear predictor) or "observation" (the same mean,
        with the interval of a new observation). `interval` is a coverage, such as 0.95.
        """
        if interval is not None and not (isinstance(interval, float) and 0 < interval < 1):
            raise SympatryError(f"interval is a coverage between 0 and 1, such as 0.95, not {interval!r}.")
        table, rows = self.rows_for(new, type)
        responses = self.labels["response"]
        values = np.empty((3 if interval else 1, len(responses), len(table)))
        with one_blas_thread():
            parts = self._chunks(rows, 16)
            for part, mean in zip(parts, run_each(partial(self._summary, rows, type, None), parts), strict=True):
                values[0, :, part] = mean
            if interval:
                ends = partial(self._summary, rows, type, [(1 - interval) / 2, (1 + interval) / 2])
                parts = self._chunks(rows, len(self.parameter_draws()["beta"]))
                for part, quantiles in zip(parts, run_each(ends, parts), strict=True):
                    values[1:, :, part] = quantiles
        frames = [pd.DataFrame(part.T, table.index, responses) for part in values]
        return pd.concat(frames, axis=1, keys=["estimate", "lower", "upper"]) if interval else frames[0]
