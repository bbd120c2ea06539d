"""What results of a `Model` have in common: tables of named quantities, and draws of them."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.engines.mcmc.runner import Draws
from sympatry.families import Law
from sympatry.model.rows import Rows
from sympatry.model.specification import Specification
from sympatry.results.regression import Regression

COLUMNS = ["estimate", "se", "lower", "upper", "ess", "rhat"]


class Modelled(Regression):
    model: Specification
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

    def supported(self, rows: Rows, eta: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The moments of eta from which to take a mean of the response."""
        return eta, variance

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
