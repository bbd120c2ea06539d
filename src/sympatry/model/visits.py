"""Reads the visits of an occupancy model: which site each row is of, and what affects detection there."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.errors import SympatryError, listing
from sympatry.families.occupancy import Visits
from sympatry.formula import Design, Formula, Units, check_rank
from sympatry.model.scaling import standardiser


class VisitTable:
    """`design_rows` lend the coding of covariates."""

    def __init__(self, column: str, detection: Formula, table: pd.DataFrame, design_rows: pd.DataFrame) -> None:
        self.column, self.table, self.sites = column, table, Units.learn([column], table)
        if np.bincount(self.sites.index).max() < 2:
            raise SympatryError(
                f"Every {column!r} has one row, so a missed species cannot be told from an absent one. "
                "visits= names the column that is the same for all the visits to a site."
            )
        self.design = Design.learn(detection.fixed, design_rows, "site")
        check_rank(self.design.values, self.design.names)
        self.change = standardiser(self.design.values, detection.fixed.intercept, whiten=True)

    def with_detections(self, y: Floats) -> Visits:
        return Visits(self.sites.index, self.design.matrix(self.table), self.change, self.design.names, y)

    def check_constant(self, columns: Iterable[str]) -> None:
        for name in columns:
            changes = self.table[name].groupby(self.sites.index).nunique(dropna=False).to_numpy() > 1
            if changes.any():
                sites = listing(np.array(self.sites.labels)[changes].tolist())
                raise SympatryError(
                    f"{name!r} differs between the visits to {self.column} {sites}, "
                    "but a site's occupancy cannot. Move it to detection=, or give each site one value."
                )

    def read(self, table: pd.DataFrame) -> tuple[Floats, Ints]:
        """The design of detection, and each row's site. Without the column of sites, each row is its own."""
        named = self.column in table and table[self.column].notna().all()
        return self.design.matrix(table), Units.learn([self.column], table).index if named else np.arange(len(table))
