"""The presence part of a hurdle: its columns, its rows, and the table of twice the rows that the engines fit."""

from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.formula import Design, Formula, check_rank
from sympatry.model.covariate_columns import CovariateColumns
from sympatry.model.lattice import Lattice
from sympatry.model.level import Level
from sympatry.model.rows import Rows, total_offset
from sympatry.model.scaling import constant_in, standardiser


class HurdleColumns(CovariateColumns):
    """The columns of presence follow the amount's plain ones, and are zero in the amount's rows."""

    def __init__(self, formula: Formula, presence: Formula, table: pd.DataFrame, species: list[str]) -> None:
        self.amount = amount = CovariateColumns(formula, table, species)
        self.presence, self.design = presence, Design.learn(presence.fixed, table, "site")
        check_rank(self.design.values, self.design.names)
        vars(self).update(vars(amount))
        count = len(self.design.names)
        self.own = slice(amount.plain, amount.plain + count)
        self.names, self.terms = (
            [*old[: amount.plain], *(f"presence({name})" for name in new), *old[amount.plain :]]
            for old, new in ((amount.names, self.design.names), (amount.terms, self.design.terms))
        )
        self.plain, self.specific, self.designs = (
            amount.plain + count,
            amount.specific + count,
            [*amount.designs, self.design],
        )
        self.selected = tuple(slice(part.start + count, part.stop + count) for part in amount.selected)
        self.intercepts = amount.intercepts + (amount.plain,) * presence.fixed.intercept
        self.values, self.constant = self._widened(amount.values), np.zeros(len(self.names))
        self.constant[self.own] = constant_in(self.design.values)

    def _widened(self, values: Floats) -> Floats:
        return np.insert(values, [self.own.start] * len(self.design.names), 0, axis=1)

    def matrix(self, table: pd.DataFrame) -> Floats:
        return self._widened(self.amount.matrix(table))

    def standardiser(self, values: Floats, whiten: bool, together: bool) -> Floats:
        matrix = self.amount.standardiser(self.amount.values, whiten, together)
        matrix, intercept = self._widened(self._widened(matrix).T).T, self.presence.fixed.intercept
        matrix[self.own, self.own] = standardiser(self.design.values, intercept, whiten and together)
        return matrix

    def presence_rows(self, rows: Rows, table: pd.DataFrame) -> Rows:
        """The same units, with the last of what each latent term's loadings vary by switched on."""
        covariates, slopes = np.zeros_like(rows.covariates), [values.copy() for values in rows.slopes]
        covariates[:, self.own] = self.design.matrix(table)
        for values in slopes:
            values[:, -1:] = 1
        local = None if rows.local is None else np.zeros_like(rows.local)
        return replace(
            rows, covariates=covariates, offset=total_offset(self.presence, table), slopes=slopes, local=local
        )


def stacked(rows: Rows) -> Rows:
    """The amount's rows and then any presence's, as one."""
    if (other := rows.presence) is None:
        return rows
    twice = replace(rows, presence=None)[np.tile(np.arange(len(rows.offset)), 2)]
    return replace(
        twice,
        covariates=np.r_[rows.covariates, other.covariates],
        offset=np.r_[rows.offset, other.offset],
        slopes=[np.concatenate(pair) for pair in zip(rows.slopes, other.slopes, strict=True)],
        local=None if rows.local is None else np.concatenate([rows.local, 0 * rows.local], axis=2),
    )


def stacked_lattice(lattice: Lattice | None) -> Lattice | None:
    if lattice is not None:
        lattice = copy(lattice)
        lattice.index = np.tile(lattice.index, 2)
        vars(lattice).pop("_membership", None)
    return lattice


def stacked_level(level: Level, slopes: Floats) -> Level:
    varying = None if level.varying is None else np.ascontiguousarray(slopes.T)
    return replace(level, index=np.tile(level.index, 2), lattice=stacked_lattice(level.lattice), varying=varying)
