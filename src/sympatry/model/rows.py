"""Rows of a table, as a fitted model reads them."""

from dataclasses import dataclass, field, replace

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
    """The trials of a binomial row, or what divides a Gaussian row's variance; (species, rows) if they differ."""
    units: list[Ints]
    """For each random term, each row's unit, or -1 if it is new."""
    slopes: list[Floats] = field(default_factory=list)
    """For each random term of one response, (rows, effects a unit); of a community, what its loadings vary by."""
    groups: list[Ints] = field(default_factory=list)
    """For each random term, numbers that are equal for rows of one unit, even a new one."""
    located: list[list[Floats]] = field(default_factory=list)
    """For each random term of a community, each of its structures' (rows, index and slopes)."""
    local: Floats | None = None
    """(covariates, species, rows): those that differ by species. Their columns of `covariates` are zero."""
    presence: "Rows | None" = None
    """For a hurdle, the same rows as its presence part reads them."""
    visits: tuple[Floats, Ints] | None = None
    """For occupancy, the design of detection, and numbers that are equal for the visits to one site."""

    def __post_init__(self) -> None:
        if not self.groups:
            apart = -1 - np.arange(len(self.offset))
            object.__setattr__(self, "groups", [np.where(units < 0, apart, units) for units in self.units])

    def as_new(self, *positions: int) -> "Rows":
        """With what was learnt of these terms' units forgotten."""
        units = [np.full_like(units, -1) if k in positions else units for k, units in enumerate(self.units)]
        return replace(self, units=units, presence=self.presence and self.presence.as_new(*positions))

    def __getitem__(self, part: slice | Ints) -> "Rows":
        units, slopes = [units[part] for units in self.units], [slopes[part] for slopes in self.slopes]
        groups = [groups[part] for groups in self.groups]
        located = [[values[part] for values in term] for term in self.located]
        sliced = self.covariates[part], self.offset[part], self.weight[..., part], units, slopes, groups, located
        local, visits = None if self.local is None else self.local[..., part], self.visits
        return Rows(
            *sliced, local, self.presence and self.presence[part], visits and (visits[0][part], visits[1][part])
        )


def total_offset(formula: Formula, table: pd.DataFrame) -> Floats:
    return sum((evaluate(expr, table) for expr in formula.offsets), np.zeros(len(table)))


def find_units(units: Units, table: pd.DataFrame) -> Ints:
    """A table without the grouping's columns does not say which groups its rows are in, so they count as new."""
    headers = {str(header).strip() for header in table.columns}
    return units.locate(table) if headers.issuperset(units.grouping) else np.full(len(table), -1)


def number_groups(table: pd.DataFrame, columns: tuple[str, ...], units: Ints) -> Ints:
    """`Rows.groups`: rows with the same labels are in one unit, even a new one. A new row without labels is apart."""
    groups = np.where(units < 0, -1 - np.arange(len(table)), units)
    if not columns or (units >= 0).all() or not set(columns) <= set(table.columns):
        return groups
    keys = table[list(columns)].reset_index(drop=True).groupby(list(columns), sort=False, observed=True).ngroup()
    return np.where((units < 0) & (keys >= 0), -1 - len(table) - keys.fillna(0).to_numpy(int), groups)
