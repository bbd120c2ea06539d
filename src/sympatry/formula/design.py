"""Design matrices: learnt on the training rows, and replayed on new ones."""

import math
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.data.columns import Columns, Factor
from sympatry.errors import SympatryError, listing, suggestion
from sympatry.formula.coding import Block, code_term
from sympatry.formula.evaluation import Basis, Evaluator, Variable
from sympatry.formula.expressions import Expr
from sympatry.formula.terms import Terms, term_name
from sympatry.limits import MAX_CELLS

MAX_COLUMNS = 10_000


@dataclass(frozen=True, eq=False)
class Design:
    names: list[str]
    terms: list[str]
    """The term of each column."""
    values: Floats = field(repr=False)
    """The training matrix, rows by columns, stored column by column."""
    levels: dict[Expr, list[str]] = field(repr=False)
    """The levels of each factor, with the reference first."""
    _blocks: list[Block] = field(repr=False)
    _learnt: dict[Expr, Any] = field(repr=False)
    _noun: str = field(repr=False)

    @classmethod
    def learn(cls, terms: Terms, table: pd.DataFrame, noun: str = "row") -> "Design":
        """`noun` is what messages call the rows: "row", "site", or "species" for a table of traits."""
        evaluator = Evaluator(Columns(table, noun), {})
        beside = terms.beside if terms else ()
        needed = dict.fromkeys(variable for term in (*terms.terms, *beside) for variable in term)
        with np.errstate(all="ignore"):
            variables = {expr: evaluator.variable(expr) for expr in needed}
        levels = {expr: values.labels for expr, values in variables.items() if isinstance(values, Factor)}
        for expr, labels in levels.items():
            if len(labels) < 2:
                raise SympatryError(
                    f"{expr} has only the level {listing(labels)}, so its effect cannot be estimated. "
                    "Leave it out of the formula."
                )
        spanned: set[frozenset[Expr]] = set()
        for term in beside:
            code_term(term, levels, spanned)
        coded = [(term, block) for term in terms.with_intercept for block in code_term(term, levels, spanned)]
        blocks = [block for _, block in coded]
        values = _fill(blocks, variables, evaluator.source)
        named = [(name, term_name(term)) for term, block in coded for name in _names(block, variables)]
        names, owners = [name for name, _ in named], [owner for _, owner in named]
        if len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise SympatryError(f"Two columns of the design would be called {repeated!r}. Rename that column.")
        return cls(names, owners, values, levels, blocks, evaluator.learnt, noun)

    def matrix(self, table: pd.DataFrame) -> Floats:
        """The same columns for other rows, with the training rows' levels, centres and knots."""
        evaluator = Evaluator(Columns(table, self._noun), self._learnt, training=False)
        needed = dict.fromkeys(expr for block in self._blocks for expr in block)
        with np.errstate(all="ignore"):
            variables = {expr: self._replay(expr, evaluator) for expr in needed}
        return _fill(self._blocks, variables, evaluator.source)

    def _replay(self, expr: Expr, evaluator: Evaluator) -> Variable:
        if expr not in self.levels:
            return evaluator.finite(expr) if expr.kind == "column" else evaluator.variable(expr)
        known, factor = self.levels[expr], evaluator.factor(expr)
        codes = factor.codes_among(known)
        if (codes < 0).any():
            unseen = [factor.labels[code] for code in np.unique(factor.codes[codes < 0])]
            raise SympatryError(
                f"{expr} is {listing(unseen)} for {evaluator.source.rows(codes < 0)}, but the model was fitted "
                f"without that level. {suggestion(unseen[0], known)} Or leave those rows out."
            )
        return Factor(codes, known, known)


def _part_names(expr: Expr, values: Variable, reduced: bool) -> list[str]:
    if isinstance(values, Factor):
        return [f"{expr}[{'T.' if reduced else ''}{level}]" for level in values.names[reduced:]]
    if isinstance(values, Basis):
        return [f"{expr}[{values.first_number + i}]" for i in range(len(values.columns))]
    return [str(expr)]


def _names(block: Block, variables: dict[Expr, Variable]) -> list[str]:
    # The first variable varies fastest, as in R.
    parts = [_part_names(expr, variables[expr], reduced) for expr, reduced in reversed(block.items())]
    return [":".join(reversed(choice)) or "Intercept" for choice in product(*parts)]


def _width(values: Variable, reduced: bool) -> int:
    if isinstance(values, Factor):
        return len(values.labels) - reduced
    return len(values.columns) if isinstance(values, Basis) else 1


def _fill(blocks: list[Block], variables: dict[Expr, Variable], source: Columns) -> Floats:
    rows = len(source.table)
    widths = [math.prod(_width(variables[expr], reduced) for expr, reduced in block.items()) for block in blocks]
    if sum(widths) > MAX_COLUMNS or sum(widths) * rows > MAX_CELLS:
        raise SympatryError(
            f"The design would have {rows:,} rows and {sum(widths):,} columns, {max(widths):,} of them from "
            f"{term_name(tuple(blocks[widths.index(max(widths))]))}. The limits are {MAX_COLUMNS:,} columns and "
            f"{MAX_CELLS:,} cells. A factor with many levels is better as a group term, (1 | group)."
        )
    matrix = np.empty((sum(widths), rows))
    start = 0
    for block, width in zip(blocks, widths, strict=True):
        out = matrix[start : start + width]
        start += width
        try:
            with np.errstate(over="raise", under="ignore"):
                _fill_block(out, block, variables)
        except FloatingPointError as error:
            raise SympatryError(f"{term_name(tuple(block))} is too large to compute. Rescale its columns.") from error
    return matrix.T


def _fill_block(out: Floats, block: Block, variables: dict[Expr, Variable]) -> None:
    if not block:
        out[:] = 1.0
    filled = 0
    for expr, reduced in block.items():
        values = variables[expr]
        parts: list[Any]
        if isinstance(values, Factor):
            parts = [values.codes == code for code in range(reduced, len(values.labels))]
        else:
            parts = values.columns if isinstance(values, Basis) else [values]
        # Backwards, so that the products so far, which are at the front, are overwritten last.
        for i, part in reversed(list(enumerate(parts))):
            if filled:
                np.multiply(out[:filled], part, out=out[i * filled : (i + 1) * filled])
            else:
                out[i] = part
        filled = max(filled, 1) * len(parts)
