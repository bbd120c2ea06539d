"""Equations and a table, reduced in one pass to the small arrays that every estimator works on.

Rows with the same responses observed form a pattern, and each pattern is compressed to a square. Each equation's
design X is then written as Q R with orthonormal Q, so that neither units nor collinearity reach the normal equations.
Arrays are (pattern, row, ...), with G equations and K coefficients in all.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Mask
from sympatry.data.columns import Columns
from sympatry.data.magnitudes import check_magnitudes
from sympatry.errors import SympatryError, within
from sympatry.formula import Design, Expr, check_rank, evaluate
from sympatry.sur.compression import compress, patterns_of
from sympatry.sur.equations import Equation

_EXACT_FIT = 1e-12


def read_weights(column: str, table: pd.DataFrame, noun: str = "weight") -> Floats:
    weights = evaluate(Expr("column", column), table)
    if (weights <= 0).any():
        raise SympatryError(
            f"The {noun} {column!r} is not above zero for {Columns(table).rows(weights <= 0)}. "
            "Correct it, or remove those rows."
        )
    return weights


class System:
    def __init__(self, equations: Sequence[Equation], table: pd.DataFrame, weights: str | None) -> None:
        self.equations, self.table = equations, table
        self.names = [equation.name for equation in equations]
        self.weights = None if weights is None else read_weights(weights, table)
        self.seen = np.empty((len(equations), len(table)), bool).T
        self.columns: list[Floats] = [np.broadcast_to(1.0, len(table))]
        """The distinct columns of all designs and responses."""
        self._places: dict[Hashable, int] = {"Intercept": 0}
        self.designs: list[Design] = []
        self.regressors: list[list[int]] = []
        self.responses: list[int] = []
        for equation, seen in zip(equations, self.seen.T, strict=True):
            self._add(equation, seen)

        self.sizes = np.array([len(places) for places in self.regressors])
        self.spans = [slice(*ends) for ends in pairwise([0, *np.cumsum(self.sizes).tolist()])]
        self.owner = np.repeat(np.arange(len(equations)), self.sizes)
        """The equation of each coefficient."""
        self.terms = [term for design in self.designs for term in design.names]
        self.labels = [f"{self.names[i]}_{term}" for i, term in zip(self.owner, self.terms, strict=True)]
        self.patterns, self.groups = patterns_of(self.seen)
        self.counts = np.array([len(rows) for rows in self.groups])
        self.pairs = (self.patterns.T * self.counts) @ self.patterns
        """How many rows have both of two responses."""
        self.observations = np.diag(self.pairs)
        self._reduce(np.array([compress(self.columns, rows, self.weights) for rows in self.groups]))

    def _add(self, equation: Equation, seen: Mask) -> None:
        response = equation.measured(self.table)
        np.logical_not(np.isnan(response), out=seen)
        complete = bool(seen.all())
        with within("equation", equation.name):
            if not seen.any():
                raise SympatryError(f"{equation.transform.response} has no values. Leave the equation out.")
            table = self.table if complete else self.table.loc[seen]
            design = Design.learn(equation.formula.fixed, table)
            if len(table) <= len(design.names):
                raise SympatryError(
                    f"{len(table)} rows are too few for {len(design.names)} coefficients and their errors. "
                    "Use fewer terms."
                )
            check_rank(design.values, design.names)
            response = response if complete else response[seen]
            response -= equation.offset(table)

        def place(key: Hashable, values: Floats) -> int:
            # A basis or a scaling depends on the rows that it was learnt on.
            key = key if complete or key == "Intercept" else (equation.name, key)
            if key not in self._places:
                self._places[key] = len(self.columns)
                self.columns.append(values if complete and values.base is None else _spread(values, seen))
            return self._places[key]

        named = zip(design.names, design.terms, design.values.T, strict=True)
        self.regressors.append([place(self._key(name, term, equation), values) for name, term, values in named])
        self.responses.append(place((equation.left, equation.formula.offsets), response))
        self.designs.append(replace(design, values=np.empty((0, len(design.names)))))

    @staticmethod
    def _key(name: str, term: str, equation: Equation) -> Hashable:
        return "Intercept" if name == "Intercept" and equation.formula.fixed.intercept else (term, name)

    def _reduce(self, squares: Floats) -> None:
        shape, mask, sizes = squares.shape[:2], self.patterns[:, None, :], np.abs(squares).max((0, 1))
        for i, equation in enumerate(self.equations):
            with within("equation", equation.name):
                places = [self.responses[i], *self.regressors[i]]
                check_magnitudes(sizes[places], [str(equation.left), *self.designs[i].names])
        self.y, self.ones = squares[:, :, self.responses] * mask, squares[:, :, :1] * mask
        self.q = np.empty((*shape, len(self.owner)))
        self.basis = np.zeros((len(self.owner), len(self.owner)))
        """The inverse of R: X @ basis = Q."""
        for i, (places, span) in enumerate(zip(self.regressors, self.spans, strict=True)):
            q, r = np.linalg.qr((squares[:, :, places] * mask[:, :, i, None]).reshape(-1, len(places)))
            self.q[:, :, span], self.basis[span, span] = q.reshape(*shape, -1), np.linalg.inv(r)
        self.ols = (self.q * self.y[:, :, self.owner]).sum((0, 1))
        """The coefficients of Q. Estimators find a step from here, which keeps large responses from costing digits."""
        self.ols_residuals = self.y - self.q @ self.by_equation(self.ols)
        self.qq, self.qe = self.q.mT @ self.q, self.q.mT @ self.ols_residuals
        exact = (self.ols_residuals**2).sum((0, 1)) <= _EXACT_FIT**2 * (self.y**2).sum((0, 1))
        if exact.any():
            raise SympatryError(
                f"The equation {self.names[exact.argmax()]!r} fits every row exactly, so the system is singular: its "
                "response is constant, or is computed from its regressors. Leave the equation out."
            )

    def by_equation(self, coefficients: Floats) -> Floats:
        """K by G, with each equation's coefficients in its own column."""
        return np.asarray(coefficients[:, None] * (self.owner[:, None] == np.arange(len(self.names))))

    def products(self, step: Floats) -> Floats:
        """Each pattern's cross products of residuals."""
        residuals = self.ols_residuals - self.q @ self.by_equation(step)
        return np.asarray(residuals.mT @ residuals)

    def centred_products(self) -> Floats:
        """The same for the responses about their means."""
        centred = self.y - self.ones * (self.ones * self.y).sum((0, 1)) / (self.ones**2).sum((0, 1))
        return np.asarray(centred.mT @ centred)

    def orthonormal(self, equation: int) -> Floats:
        """The table's rows in an equation's basis, unweighted. Only those with its response are meaningful."""
        span = self.spans[equation]
        return np.asarray(
            np.column_stack([self.columns[i] for i in self.regressors[equation]]) @ self.basis[span, span]
        )


def _spread(values: Floats, seen: Mask) -> Floats:
    """A column of its own, so that the design it came from can be freed; zero where the response is missing."""
    if len(values) == len(seen):
        return values.copy()
    column = np.zeros(len(seen))
    column[seen] = values
    return column
