"""The covariates of a community in the order of its columns: plain, differing by species, selected, and shared."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.data.columns import Columns
from sympatry.data.ids import loosely
from sympatry.errors import SympatryError, listing
from sympatry.formula import Design, Formula, RandomTerm, Terms, Units, check_rank
from sympatry.formula.functions import FACTORS
from sympatry.model.scaling import standardiser

MOST_SHARED_LEVELS = 20
"""A shared factor with more levels is held as a sparse row effect rather than as columns."""
MOST_SELECTED = 12


def _without_row_effects(shared: Terms, table: pd.DataFrame) -> tuple[Terms, list[RandomTerm]]:
    kept, effects = [], []
    for term in shared.terms:
        factor = len(term) == 1 and term[0].is_call(*FACTORS) and [part.kind for part in term[0].children] == ["column"]
        if factor and len(Units.learn(term[0].columns, table).labels) > MOST_SHARED_LEVELS:
            effects.append(RandomTerm(f"shared({term[0]})", "shared", grouping=term[0].columns))
        else:
            kept.append(term)
    return replace(shared, terms=tuple(kept)), effects


class CovariateColumns:
    def __init__(self, formula: Formula, table: pd.DataFrame, species: list[str]) -> None:
        self.formula, self.species, self.intercept = formula, species, formula.fixed.intercept
        self.intercepts: tuple[int, ...] = (0,) * self.intercept
        shared, self.row_effects = _without_row_effects(formula.shared, table)
        self.designs = [Design.learn(terms, table, "site") for terms in (formula.fixed, shared)]
        own, local = self.designs[0], [f"per_species({name})" for name in formula.per_species]
        if len(formula.selected) > MOST_SELECTED:
            raise SympatryError(f"select() takes at most {MOST_SELECTED} terms in all, not {len(formula.selected)}.")
        chosen = np.isin(own.terms, formula.selected)
        if chosen.all():
            raise SympatryError("select() needs an intercept, or some other term that every species has.")
        self.plain = int((~chosen).sum())
        self.specific = self.plain + len(local)
        names, terms = own.names + local + self.designs[1].names, own.terms + local + self.designs[1].terms
        ranks = np.r_[2 * chosen, [1] * len(local), [3] * len(self.designs[1].names)]
        self._order = np.argsort(ranks, kind="stable")
        self.names, self.terms = [names[c] for c in self._order], [terms[c] for c in self._order]
        """The name of each column, and its term."""
        ends = np.cumsum([self.specific, *(own.terms.count(term) for term in formula.selected)]).tolist()
        self.selected = tuple(slice(*pair) for pair in pairwise(ends))
        self.values, self.local_values = self._joined([design.values for design in self.designs]), self.local(table)
        common = np.r_[: self.plain, self.specific : len(self.names)]
        check_rank(self.values[:, common] if local else self.values, [self.names[c] for c in common])

    def _joined(self, matrices: list[Floats]) -> Floats:
        values = np.hstack([matrices[0], np.zeros((len(matrices[0]), self.specific - self.plain)), matrices[1]])
        return values[:, self._order] if self.selected else values

    def matrix(self, table: pd.DataFrame) -> Floats:
        return self._joined([design.matrix(table) for design in self.designs])

    def local_names(self, table: pd.DataFrame) -> list[list[str]]:
        """For each covariate that differs by species, the table's column for each species."""
        headers, found = {loosely(str(header)): str(header) for header in table.columns}, []
        for covariate in self.formula.per_species:
            wanted = [f"{covariate}_{name}" for name in self.species]
            if absent := [name for name in wanted if loosely(name) not in headers]:
                raise SympatryError(
                    f"per_species({covariate}) needs a column for each species, and the sites lack {listing(absent)}. "
                    f"Add a table of them with survey.assign(**table.add_prefix('{covariate}_'))."
                )
            found.append([headers[loosely(name)] for name in wanted])
        return found

    def local(self, table: pd.DataFrame) -> Floats | None:
        """(covariates, species, rows)"""
        if not self.formula.per_species:
            return None
        source, names = Columns(table, "site"), self.local_names(table)
        values = np.array([[source.numbers(name) for name in columns] for columns in names])
        for v, j in np.argwhere(~np.isfinite(values).all(2))[:1]:
            source.require(names[v][j], ~np.isfinite(values[v, j]))
        for covariate, each in zip(self.formula.per_species, values, strict=True):
            if not hasattr(self, "local_values") and not np.ptp(each, axis=1).any():
                raise SympatryError(f"per_species({covariate}) does not vary between sites. Give it as a trait.")
        return values

    def standardiser(self, values: Floats, whiten: bool, together: bool) -> Floats:
        """Blocks of columns are centred on the intercept, and never mixed with each other.

        Unless `together`, the plain columns are not mixed either.
        """
        first, count = int(self.intercept), len(self.names)
        plain = [slice(first, self.plain)] if together else [slice(c, c + 1) for c in range(first, self.plain)]
        local = [slice(c, c + 1) for c in range(self.plain, self.specific)]
        matrix = np.eye(count)
        for block in (
            *plain,
            *local,
            *self.selected,
            slice((self.specific, *(b.stop for b in self.selected))[-1], count),
        ):
            given = values[:, block]
            if self.local_values is not None and block in local:
                given = self.local_values[block.start - self.plain].reshape(-1, 1)
            inner = standardiser(
                np.c_[np.ones((len(given), first)), given], self.intercept, whiten or block in self.selected
            )
            matrix[block, block], matrix[:first, block] = inner[first:, first:], inner[:first, first:]
        return matrix
