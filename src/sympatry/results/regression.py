"""A result whose predictions follow from covariates. Typical rows, curves and contrasts need no more than this."""

from abc import abstractmethod

import pandas as pd

from sympatry.formula import Design, Formula, RandomTerm
from sympatry.results.base import Result


class Regression(Result):
    @property
    @abstractmethod
    def formulas(self) -> list[Formula]: ...

    @property
    @abstractmethod
    def designs(self) -> list[Design]:
        """How the formulas' covariates were coded."""

    @property
    def random(self) -> list[RandomTerm]:
        """The terms whose new units a prediction averages over."""
        return []

    @property
    def usual_rows(self) -> pd.DataFrame:
        """The fitted rows that say which values of the covariates are typical."""
        return self.table

    @property
    def block_columns(self) -> list[str]:
        """Factors outside the formulas, each of whose levels has coefficients of its own."""
        return []

    @property
    def local_columns(self) -> list[str]:
        """Those of the covariates that differ by species."""
        return []

    @property
    def size_columns(self) -> list[str]:
        """Those of trials and weights."""
        return []
