"""What every fitted model offers, and what evaluation, plots, reports and storage rely on."""

import warnings
from abc import ABC, abstractmethod
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.data.columns import holds_numbers
from sympatry.data.survey import Survey
from sympatry.data.tables import TableSource, load_table
from sympatry.errors import SympatryWarning
from sympatry.families import Family
from sympatry.results.display import notebook_html, terminal_text
from sympatry.results.storage import Stored, write

if TYPE_CHECKING:
    from sympatry.plots import Plots


def rows_of(new: TableSource | Survey, fitted: pd.DataFrame | None = None) -> pd.DataFrame:
    """New rows to predict. Columns that were text in the `fitted` table stay text, so that 1.10 is not 1.1."""
    if isinstance(new, Survey):
        return new.sites
    columns = () if fitted is None or isinstance(new, pd.DataFrame) else fitted.items()
    return load_table(new, as_text=[str(name) for name, cells in columns if not holds_numbers(cells)])


class Result(ABC):
    converged: bool
    seconds: float = 0.0
    """How long fitting took, by the clock."""
    family: Family
    method: str
    """How it was fitted, in a few words."""

    @abstractmethod
    def coefficients(self) -> pd.DataFrame:
        """Columns response, term, estimate, se, lower and upper (95 %), and after sampling ess and rhat."""

    @abstractmethod
    def parameters(self) -> pd.DataFrame:
        """The parameters that are not coefficients, indexed by name, with the same value columns."""

    @abstractmethod
    def predict(
        self, new: TableSource | Survey | None = None, type: str = "expected", interval: float | None = None
    ) -> pd.DataFrame:
        """Rows by responses. With an interval, the columns are (estimate | lower | upper, response)."""

    @property
    @abstractmethod
    def table(self) -> pd.DataFrame:
        """The covariates and groups of the rows that were fitted."""

    @abstractmethod
    def observed(self) -> pd.DataFrame:
        """The responses, laid out as `predict()` and on its scale. NaN is unobserved."""

    def theta(self) -> Floats:
        """Each response's parameters, as `family` takes them."""
        return np.zeros((self.observed().shape[1], self.family.size))

    def weights(self) -> Floats:
        """How much each row counts in a deviance: its weight times its trials."""
        return np.ones(len(self.table))

    @abstractmethod
    def refit(self, rows: Ints) -> "Result":
        """The same model by the same method on these rows of `table`, able to predict all the others."""

    def held_out(self, table: pd.DataFrame, given: pd.DataFrame | None = None) -> pd.DataFrame:
        """Expected values of a fold, whose rows often lie a little outside the others' range."""
        return self.predict(table)

    @abstractmethod
    def description(self) -> list[str]:
        """Lines that state the model, the data as it was read, and how the fit went."""

    def cautions(self) -> list[str]:
        """What the user must know before trusting the result. Each is also issued as a warning."""
        return []

    @abstractmethod
    def stored(self) -> Stored:
        """Everything that a saved file holds."""

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        return {"Coefficients": self.coefficients(), "Parameters": self.parameters().reset_index()}

    def summary(self) -> str:
        return terminal_text(self.description(), self.cautions(), self.summary_tables(), 40)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return notebook_html(self.description(), self.cautions(), self.summary_tables())

    def warn(self) -> None:
        for caution in self.cautions():
            warnings.warn(caution, SympatryWarning, stacklevel=4)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one netCDF file, which `sympatry.load` opens."""
        write(self.stored(), Path(path))

    @property
    def plot(self) -> "Plots":
        from sympatry.plots import Plots

        return Plots(self)

    def report(self, path: str | PathLike[str]) -> Path:
        """Write one self-contained HTML file."""
        from sympatry.report import write_report

        return write_report(self, Path(path))
