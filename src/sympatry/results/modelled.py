"""What results of a `Model` have in common: tables of named quantities, and prediction from draws."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.data.survey import Survey
from sympatry.data.tables import TableSource
from sympatry.engines.mcmc.runner import Draws
from sympatry.errors import SympatryError, suggestion
from sympatry.model.rows import Rows
from sympatry.numerics.threads import one_blas_thread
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

    @abstractmethod
    def statistics(self, name: str) -> Floats:
        """The first four or all six of COLUMNS for a quantity, along a new first axis."""

    @abstractmethod
    def parameter_draws(self) -> Draws:
        """Draws of the quantities along one first axis: from the posterior, or from the fitted normal."""

    @abstractmethod
    def linear_predictor(self, rows: Rows, draws: Draws) -> tuple[Floats, Floats]:
        """For each draw, eta (draws, responses, rows) with new units at zero, and the variance that they add."""

    def central_predictors(self, rows: Rows) -> Iterator[tuple[Floats, Floats]]:
        """The normal laws of eta whose equal mixture is the prediction."""
        return (self.linear_predictor(rows, batch) for batch in self._batches(rows))

    def tabulate(self, name: str) -> pd.DataFrame:
        """A quantity as a long table, with a column for each of its dimensions."""
        statistics, dimensions = self.statistics(name), self.dimensions[name]
        places = np.indices(statistics.shape[1:]).reshape(len(dimensions), -1)
        keys = {
            key: pd.Index(self.labels[key], dtype=str)[place] for key, place in zip(dimensions, places, strict=True)
        }
        return pd.DataFrame(keys | dict(zip(COLUMNS, statistics.reshape(len(statistics), -1), strict=False)))

    def coefficients(self) -> pd.DataFrame:
        return self.tabulate("beta")

    def parameters(self) -> pd.DataFrame:
        return self.tabulate("parameters").set_index("parameter")

    def theta_of(self, parameters: Floats) -> Floats:
        """Log dispersions, which are the last of the parameters in the last axis."""
        responses = len(self.labels["response"])
        if self.family.dispersion is None:
            return np.zeros((*parameters.shape[:-1], responses))
        return np.log(parameters[..., -responses:])

    def theta(self) -> Floats:
        return self.theta_of(self.statistics("parameters")[0])

    def _batches(self, rows: Rows) -> Iterator[Draws]:
        draws = self.parameter_draws()
        step = max(_CACHED_CELLS // (len(rows.offset) * len(self.labels["response"])), 1)
        for start in range(0, len(draws["beta"]), step):
            yield {name: values[start : start + step] for name, values in draws.items()}

    def _mean(self, rows: Rows, on_link: bool) -> Floats:
        link, count = self.family.link, 0
        total, logs = np.zeros((2, len(self.labels["response"]), len(rows.offset)))
        capped = link.name == "log" and not on_link
        for eta, variance in self.central_predictors(rows):
            total += (eta if on_link else link.expected(eta, variance)).sum(0)
            logs += (eta + variance / 2).sum(0) if capped else 0
            count += len(eta)
        if not capped:
            return total / count
        # Under a log link a posterior mean can rest on a few wild draws, and for a new unit it is often infinite.
        excess = np.where(np.any([units < 0 for units in rows.units], axis=0), _NEW_EXCESS, _KNOWN_EXCESS)
        return np.minimum(total / count, link.mean(logs / count + excess))

    def predicted_draws(self, rows: Rows, type: str, rng: np.random.Generator) -> Floats:
        """(draws, responses, rows). Only an observation draws its new units; otherwise they are integrated over."""
        link, parts = self.family.link, []
        for batch in self._batches(rows):
            eta, variance = self.linear_predictor(rows, batch)
            if type == "observation":
                mean = link.mean(eta + np.sqrt(variance) * rng.standard_normal(eta.shape))
                parts.append(self.family.draw(rng, mean, self.theta_of(batch["parameters"])[..., None], rows.weight))
            else:
                parts.append(eta if type == "link" else link.expected(eta, variance))
        return np.concatenate(parts)

    def rows_for(self, new: TableSource | Survey | None, type: str) -> tuple[pd.DataFrame, Rows]:
        if type not in PREDICTIONS:
            raise SympatryError(f"There is no prediction of type {type!r}. {suggestion(str(type), PREDICTIONS)}")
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
        responses, rng = self.labels["response"], np.random.default_rng(0)
        held = len(self.parameter_draws()["beta"]) if interval else 16
        step = max(_HELD_CELLS // (held * len(responses)), 1)
        values = np.empty((3 if interval else 1, len(responses), len(table)))
        with one_blas_thread():
            for start in range(0, len(table), step):
                part = slice(start, start + step)
                values[0, :, part] = self._mean(rows[part], type == "link")
                if interval:
                    tails, draws = [(1 - interval) / 2, (1 + interval) / 2], self.predicted_draws(rows[part], type, rng)
                    values[1:, :, part] = np.quantile(draws, tails, axis=0, method="inverted_cdf")
        frames = [pd.DataFrame(part.T, table.index, responses) for part in values]
        return pd.concat(frames, axis=1, keys=["estimate", "lower", "upper"]) if interval else frames[0]
