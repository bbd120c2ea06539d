"""What a fitted SUR offers, whether it is one system or one for each block."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sympatry.arguments import check_coverage
from sympatry.arrays import Floats, Ints
from sympatry.data.columns import Columns
from sympatry.data.coordinates import usual_coordinates
from sympatry.data.rasters import File, RasterSource
from sympatry.data.survey import Survey
from sympatry.data.tables import TableSource, as_names
from sympatry.errors import SympatryWarning, check_choice
from sympatry.families import find_family
from sympatry.formula import Design, Formula
from sympatry.results.base import rows_of
from sympatry.results.effects import contrasts, curves
from sympatry.results.moran import moran_table
from sympatry.results.regression import Regression
from sympatry.results.scenarios import At
from sympatry.results.storage import Stored, used_columns
from sympatry.sur import effects
from sympatry.sur.estimation import METHODS
from sympatry.sur.maps import write_map
from sympatry.sur.prediction import TARGETS, TYPES, Linear, linear_predictions
from sympatry.sur.totals import stand_totals

if TYPE_CHECKING:
    from sympatry.sur.fit import SURFit
    from sympatry.sur.model import SUR


def _request(type: str, of: str) -> tuple[str, str]:
    check_choice("prediction of type", type, TYPES)
    check_choice("error of", of, TARGETS)
    return ("expected", "plot") if type == "observation" else (type, of)


class SURResult(Regression):
    def __init__(self, model: "SUR", table: pd.DataFrame, estimator: str) -> None:
        self.model, self._table, self.estimator = model, table, estimator
        self.method, self.family = METHODS[estimator], find_family("gaussian")
        self.responses = model.names

    @property
    @abstractmethod
    def blocks(self) -> "dict[str, SURFit]":
        """The system of each block. With no blocks there is one, whose name is empty."""

    @abstractmethod
    def divide(self, table: pd.DataFrame) -> "Iterator[tuple[SURFit, Ints, pd.DataFrame]]":
        """Each system that has rows in a table, with their positions and those rows."""

    @abstractmethod
    def goodness(self) -> pd.DataFrame:
        """For each equation: its rows, R² and residual standard deviation, on the scale on which it is fitted."""

    @abstractmethod
    def system_statistics(self) -> pd.DataFrame:
        """McElroy's R², the log-likelihood, AIC and the Breusch-Pagan test."""

    @property
    def table(self) -> pd.DataFrame:
        return self._table

    @property
    def covariates(self) -> list[str]:
        """The columns or bands that a prediction needs."""
        return list(dict.fromkeys([*(name for one in self.formulas for name in one.columns), *self.block_columns]))

    @property
    def formulas(self) -> list[Formula]:
        return [equation.formula for fit in self.blocks.values() for equation in fit.system.equations]

    @property
    def designs(self) -> list[Design]:
        return [design for fit in self.blocks.values() for design in fit.system.designs]

    @property
    def block_columns(self) -> list[str]:
        return [self.model.by] if self.model.by else []

    @property
    def size_columns(self) -> list[str]:
        return [self.model.weights] if self.model.weights else []

    def for_each_block(self, tabulate: "Callable[[SURFit], pd.DataFrame]") -> pd.DataFrame:
        """The systems' tables as one."""
        return tabulate(self.blocks[""])

    def _gather(self, table: pd.DataFrame, compute: "Callable[[SURFit, pd.DataFrame], Any]", layers: int = 1) -> Floats:
        """Layers by rows by responses, from each system's responses by layers by rows."""
        values = np.full((layers, len(table), len(self.responses)), np.nan)
        for fit, rows, part in self.divide(table):
            values[:, rows] = np.reshape(compute(fit, part), (-1, layers, len(rows))).transpose(1, 2, 0)
        return values

    def observed(self, transformed: bool = False) -> pd.DataFrame:
        (values,) = self._gather(
            self.table, lambda fit, rows: [equation.measured(rows, transformed) for equation in fit.system.equations]
        )
        return pd.DataFrame(values, self.table.index, self.responses)

    def residuals(self) -> pd.DataFrame:
        """Observed minus fitted, on the scale on which each equation is fitted."""
        return self.observed(transformed=True) - self.predict(type="link")

    def moran(self, places: str | Iterable[str] = (), neighbours: int = 8) -> pd.DataFrame:
        """Moran's I of each equation's residuals, among the nearest rows by these columns of coordinates or time."""
        names = as_names(places) or list(usual_coordinates(set(self.table) - set(self.responses)) or ())
        return moran_table(self.residuals(), self.table, names, neighbours)

    def _predicted(
        self,
        new: TableSource | Survey | None,
        given: str | Iterable[str],
        compute: Callable[[Linear], Any],
        layers: int,
    ) -> list[pd.DataFrame]:
        table, names = self.table if new is None else rows_of(new, self.table), as_names(given)
        for name in names:
            check_choice("equation", name, self.responses)
        values = self._gather(table, lambda fit, rows: list(map(compute, linear_predictions(fit, rows, names))), layers)
        if new is not None and (empty := np.isnan(values[0]).any(1)).any():
            message = f"A covariate is missing for {Columns(table).rows(empty)}, so some predictions there are empty."
            warnings.warn(message, SympatryWarning, stacklevel=3)
        return [pd.DataFrame(layer, table.index, self.responses) for layer in values]

    def predict(
        self,
        new: TableSource | Survey | None = None,
        type: str = "expected",
        interval: float | None = None,
        *,
        of: str = "mean",
        given: str | Iterable[str] = (),
    ) -> pd.DataFrame:
        """Rows by responses. With an interval, such as 0.95, the columns are (estimate | lower | upper, response).

        type: "expected" is on the response's own scale, corrected for the bias of the back-transformation;
            "median" is the plain back-transformation; "link" stays on the transformed scale.
        of: whether the interval is for the "mean" or for a new "plot". As for other models, type="observation" is
            the expected value with the interval of a new plot.
        given: equations whose responses were measured on these rows, and inform the others.
        """
        type, of = _request(type, of)
        if interval is None:
            return self._predicted(new, given, lambda part: part.value(type), 1)[0]
        check_coverage(interval)
        layers = self._predicted(new, given, lambda part: [part.value(type), *part.limits(type, of, interval)], 3)
        return pd.concat(layers, axis=1, keys=["estimate", "lower", "upper"])

    def predict_se(
        self,
        new: TableSource | Survey | None = None,
        type: str = "expected",
        *,
        of: str = "mean",
        given: str | Iterable[str] = (),
    ) -> pd.DataFrame:
        """The standard errors of `predict`: of the "mean", or of a new "plot" about it."""
        type, of = _request(type, of)
        return self._predicted(new, given, lambda part: part.se(type, of), 1)[0]

    def predict_raster(self, rasters: RasterSource, path: File, *, of: str = "plot") -> Path:
        """Write a GeoTIFF with three bands for each response: NAME, NAME_se and NAME_extrapolation.

        Bands are matched to covariates by name. The error is that of one cell, or with of="mean" that of its
        expected value. Extrapolation is leverage over the largest among the fitted rows: above 1 is beyond them.
        """
        check_choice("error of", of, TARGETS)
        return write_map(self, rasters, path, of)

    def totals(
        self, cells: TableSource | Survey | RasterSource, stand: str | None = None, area: float | str | None = None
    ) -> pd.DataFrame:
        """Predictions times areas, summed over the rows of a table or the cells of rasters in each stand.

        stand: the column or band of stand ids. Without it there is one total.
        area: of one cell, or the column that holds it. For rasters it defaults to the cell's size in hectares.
        """
        return stand_totals(self, cells, stand, area)

    def gradient(
        self,
        covariate: str | None = None,
        second: str | None = None,
        *,
        type: str = "expected",
        others: str = "mean",
        at: At = None,
        points: int | None = None,
    ) -> pd.DataFrame:
        """Every response's `predict`, with its 95 % interval, over the range or the levels of one or two covariates.

        The arguments and columns are those of a `Model`'s gradient. The column of blocks counts as a covariate.
        """
        return curves(self, partial(effects.predicted, self), covariate, second, type, others, at, points)

    def contrast(
        self,
        factor: str | None = None,
        second: str | None = None,
        *,
        type: str = "expected",
        reference: At = None,
        at: At = None,
    ) -> pd.DataFrame:
        """Each level of a factor, or each block, less its reference; with a second factor, the differences of those.

        The arguments and columns are those of a `Model`'s contrast, but it is on each response's own scale unless
        type="link".
        """
        return contrasts(self, partial(effects.predicted, self), factor, second, type, reference, at)

    partition = effects.partition

    def refit(self, rows: Ints) -> "SURResult":
        return self.model.estimated(self.table.iloc[rows], self.estimator)

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        return {"Coefficients": self.coefficients(), "Equations": self.goodness(), "System": self.system_statistics()}

    def stored(self) -> Stored:
        sides = [equation.left for fit in self.blocks.values() for equation in fit.system.equations]
        names = [*(name for left in sides for name in left.columns), *self.covariates]
        names += filter(None, [self.model.weights, self.model.cluster])
        table = self.coefficients()
        return Stored(
            "SUR fit",
            {"model": self.model.arguments(), "method": self.estimator, "seconds": self.seconds},
            {"rows": used_columns(self.table, dict.fromkeys(names))},
            {"estimates": {name: (("coefficient",), table[name].to_numpy()) for name in ("estimate", "se")}},
        )
