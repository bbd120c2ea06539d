"""Rows of a table, as a fitted model reads them."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.formula import Formula, Units, evaluate


@dataclass(frozen=True)
class Rows:
    covariates: Floats
    """(rows, columns), on the user's scale."""
    offset: Floats
    weight: Floats
    """The trials of a binomial row, or what divides a Gaussian row's variance."""
    units: list[Ints]
    """For each random term, each row's unit, or -1 if it is new."""
    slopes: list[Floats] = field(default_factory=list)
    """For each random term of a model with one response, (rows, effects a unit)."""

    def __getitem__(self, part: slice) -> "Rows":
        units, slopes = [units[part] for units in self.units], [slopes[part] for slopes in self.slopes]
        return Rows(self.covariates[part], self.offset[part], self.weight[part], units, slopes)


def total_offset(formula: Formula, table: pd.DataFrame) -> Floats:
    return sum((evaluate(expr, table) for expr in formula.offsets), np.zeros(len(table)))


def find_units(units: Units, table: pd.DataFrame) -> Ints:
    """A table without the grouping's columns does not say which groups its rows are in, so they count as new."""
    headers = {str(header).strip() for header in table.columns}
    return units.locate(table) if headers.issuperset(units.grouping) else np.full(len(table), -1)
