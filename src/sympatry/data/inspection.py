"""Describes tables as they were read, and finds what a model would refuse in them."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.data.cells import label
from sympatry.data.columns import Columns, Factor
from sympatry.data.survey import Survey
from sympatry.errors import SympatryError, listing

_RARE = 5  # occurrences
_NO_DATA_CODES = (-99, -999, -9999, -32768, 999, 9999)


@dataclass
class Findings:
    lines: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Worth knowing, but no obstacle."""
    problems: list[str] = field(default_factory=list)
    """What stops the reading, or any model that uses the column."""

    def add_survey(self, survey: Survey) -> None:
        if survey.species.shape[1]:
            self._add_species(survey.species)
        self.add_columns(survey.sites, "site", "Site columns")
        if survey.traits is not None:
            self.add_columns(survey.traits, "species", "Traits")
        if survey.tree is not None:
            self.lines += ["", f"Tree: has all {survey.species.shape[1]:,} species"]
        if (graph := survey.neighbours) is not None:
            self.lines += ["", f"Neighbours: {len(graph.areas):,} areas and {len(graph.edges):,} pairs"]

    def add_columns(self, table: pd.DataFrame, noun: str, title: str) -> None:
        source, described = Columns(table, noun), {}
        for name in dict.fromkeys(label(header) for header in table.columns):
            if name and name != table.index.name:
                try:
                    described[name] = self._column(source, name)
                except SympatryError as error:
                    described[name] = "cannot be used"
                    self.problems.append(str(error))
        if described:
            width = min(max(map(len, described)), 30)
            self.lines += ["", title, *(f"  {name:{width}}  {text}" for name, text in described.items())]

    def _column(self, source: Columns, name: str) -> str:
        dated = source.cells(name).dtype.kind in "mM"
        values = source.factor(name) if dated else source.read(name)
        if isinstance(values, Factor):
            missing, distinct = values.codes < 0, len(values.labels)
            text = f"{distinct:,} level{'s' * (distinct != 1)}: {listing(values.names, 5)}"
        else:
            missing, seen = np.isnan(values), np.unique(values[~np.isnan(values)])
            if np.isinf(values).any():
                raise SympatryError(f"The {source.called(name)} is infinite for {source.rows(np.isinf(values))}.")
            distinct = len(seen)
            text = f"numbers from {seen[0]:.6g} to {seen[-1]:.6g}, {distinct:,} distinct" if distinct else "empty"
            self._note_code(seen, f"The {source.called(name)}")
        if missing.any():
            self.notes.append(f"The {source.called(name)} has no value for {source.rows(missing)}.")
        if distinct == 1 and len(missing) > 1:
            self.notes.append(f"The {source.called(name)} has only one value, so it can explain nothing.")
        return text + f"; {missing.sum():,} missing" * bool(missing.any())

    def _note_code(self, ascending: Floats, subject: str) -> None:
        """An extreme such as -999 that lies further from the rest than the rest spread."""
        for end, rest in (ascending[:1], ascending[1:]), (ascending[-1:], ascending[:-1]):
            if len(rest) and end[0] in _NO_DATA_CODES and np.abs(rest - end[0]).min() > np.ptp(rest):
                self.notes.append(f"{subject} has {end[0]:g}. If that stands for no data, leave such cells empty.")

    def _add_species(self, species: pd.DataFrame) -> None:
        y = species.to_numpy()
        seen, present = ~np.isnan(y), (y != 0) & ~np.isnan(y)
        values = np.sort(pd.unique(y.ravel("K")))
        values = values[~np.isnan(values)]
        self.lines.append(f"{len(y):,} sites and {y.shape[1]:,} species: {listing(species.columns, 4)}")
        if not len(values):
            self.problems.append("Every cell of the species table is empty.")
            return
        kind = "counts" if values[0] >= 0 and (values == values.round()).all() else "measurements"
        kind = "0 and 1" if np.isin(values, (0, 1)).all() else f"{kind} from {values[0]:.6g} to {values[-1]:.6g}"
        self.lines.append(f"Values: {kind}; {1 - present.sum() / seen.sum():.0%} zero, {(~seen).sum():,} unobserved")
        self._note_code(values, "The species table")
        occurrences = present.sum(0)
        for names, what in [
            (species.columns[occurrences == 0], "Species that never occur"),
            (species.columns[(occurrences > 0) & (occurrences < _RARE)], f"Species at fewer than {_RARE} sites"),
            (
                species.columns[(occurrences == seen.sum(0)) & (kind == "0 and 1") & seen.any(0)],
                "Species at every site",
            ),
            (species.index[~present.any(1)], "Sites with no species"),
        ]:
            if len(names):
                self.notes.append(f"{what} ({len(names):,}): {listing(names)}.")
