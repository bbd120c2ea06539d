"""Compute an expression from the columns of a table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.data.cells import label
from sympatry.data.columns import Columns, Factor, as_factor
from sympatry.errors import SympatryError, listing, suggestion
from sympatry.formula.bases import OrthogonalPolynomials, Powers, Splines
from sympatry.formula.expressions import Constant, Expr, literal
from sympatry.formula.functions import BASES, ELEMENTWISE, FACTORS, SUMMARIES, bind, function_name

MAX_BASIS_SIZE = 200

_OPERATORS: dict[str, Callable[..., Any]] = {
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
_CONDITIONS: dict[str, Callable[..., Any]] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "|": np.logical_or,
    "!": np.logical_not,
}


@dataclass(frozen=True)
class Basis:
    columns: list[Floats]
    first_number: int = 1


Variable: TypeAlias = Floats | Factor | Basis


def evaluate(expr: Expr, table: pd.DataFrame, allow_missing: bool = False) -> Floats:
    """One number for each row, such as an offset or a response. If allowed, a missing input gives NaN."""
    with np.errstate(all="ignore"):
        return np.array(Evaluator(Columns(table), {}, allow_missing=allow_missing).finite(expr))


@dataclass(frozen=True)
class Evaluator:
    """Evaluates on one table. `learnt` is filled on the training table, and only read on later ones."""

    source: Columns
    learnt: dict[Expr, Any]
    training: bool = True
    allow_missing: bool = False

    def variable(self, expr: Expr) -> Variable:
        """Whatever can be a part of a term."""
        if expr.kind == "column":
            values = self.source.read(expr.name)
            if not isinstance(values, Factor):
                return self._checked(expr, values)
            self.source.require(expr.name, values.codes < 0)
            return values
        if expr.is_call(*FACTORS):
            return self.factor(expr)
        if expr.kind == "call" and function_name(expr) in BASES:
            return self._basis(expr)
        return self.finite(expr)

    def finite(self, expr: Expr) -> Floats:
        return self._checked(expr, np.broadcast_to(self._numbers(expr), len(self.source.table)))

    def factor(self, expr: Expr) -> Factor:
        if expr.kind == "column":
            factor = self.source.factor(expr.name)
            if not self.allow_missing:
                self.source.require(expr.name, factor.codes < 0)
            return factor
        if not expr.is_call(*FACTORS):
            values = self.finite(expr)
            is_condition = expr.kind == "operator" and expr.name in [*_CONDITIONS, "%in%"]
            return as_factor(pd.Series(values.astype(bool)) if is_condition else values)
        given = bind(expr)
        factor = self.factor(given["x"])
        # New rows are matched to the training levels by label, so their order does not matter.
        return self._reordered(expr, factor, given) if self.training else factor

    def _reordered(self, call: Expr, factor: Factor, given: dict[str, Expr]) -> Factor:
        order = factor.labels
        if "levels" in given:
            listed = list(dict.fromkeys(map(label, _constants(given["levels"]))))
            if unlisted := [level for level in order if level not in listed]:
                raise SympatryError(f"{call} does not list the levels {listing(unlisted)}. Add them to levels=.")
            order = [level for level in listed if level in factor.labels]
        if "ref" in given:
            reference = label(_constant(given["ref"]))
            if reference not in order:
                raise SympatryError(f"In {call}, there is no level {reference!r}. {suggestion(reference, order)}")
            order = sorted(order, key=lambda level: level != reference)
        names = dict(zip(factor.labels, factor.names, strict=True))
        return Factor(factor.codes_among(order), order, [names[level] for level in order])

    def _checked(self, expr: Expr, values: Floats) -> Floats:
        if np.isfinite(values).all():
            return values
        wrong = ~np.isfinite(values)
        for name in expr.columns:
            missing = self.source.missing(name)
            if not self.allow_missing:
                self.source.require(name, missing & wrong)
            wrong &= ~missing
        if wrong.any():
            advice = (
                "Correct those values."
                if expr.kind == "column"
                else f"Check {listing(expr.columns)} there: a logarithm needs values above zero (log1p allows zero), "
                "a square root none below zero, and a divisor must not be zero."
            )
            raise SympatryError(f"{expr} is not a finite number for {self.source.rows(wrong)}. {advice}")
        return values

    def _remembered(self, expr: Expr, argument: Floats, learn: Callable[[Floats], Any]) -> Any:
        if expr not in self.learnt:
            known = argument[~np.isnan(argument)] if self.allow_missing else argument
            try:
                if len(known) < 2:
                    raise SympatryError("it needs at least two values.")
                self.learnt[expr] = learn(known)
            except SympatryError as error:
                raise SympatryError(f"Cannot compute {expr}: {error}") from error
        return self.learnt[expr]

    def _numbers(self, expr: Expr) -> Any:
        """An array, or one number."""
        if expr.kind == "column":
            return self.source.numbers(expr.name)
        if expr.kind == "constant":
            if not isinstance(expr.value, int | float):
                raise SympatryError(f"{expr} is text where a number is needed. Write column names without quotes.")
            return np.float64(expr.value)
        return self._call(expr) if expr.kind == "call" else self._operation(expr)

    def _operation(self, expr: Expr) -> Any:
        if expr.is_binary("+", "-"):
            parts = expr.summands()
            return sum(self._numbers(part) if sign == "+" else -self._numbers(part) for sign, part in parts)
        if expr.is_binary("%in%"):
            return self._among(expr.arguments[0], _constants(expr.arguments[1]))
        if expr.is_binary("==", "!="):
            for subject, other in (expr.arguments, expr.arguments[::-1]):
                if isinstance(other.value, str):
                    equal = self._among(subject, [other.value])
                    return equal if expr.name == "==" else 1 - equal
        operands = [self._numbers(operand) for operand in expr.arguments]
        if expr.name in ("+", "-"):
            return -operands[0] if expr.name == "-" else operands[0]
        if expr.name not in _OPERATORS and expr.name not in _CONDITIONS:
            raise SympatryError(f"Cannot compute {expr}: {expr.name!r} has no meaning inside a function.")
        if expr.name in _OPERATORS:
            return _OPERATORS[expr.name](*operands)
        return np.where(np.isnan(operands[0]) | np.isnan(operands[-1]), np.nan, _CONDITIONS[expr.name](*operands))

    def _among(self, subject: Expr, values: list[Constant]) -> Floats:
        factor = self.factor(subject)
        wanted = [label(value) for value in values]
        if self.training and not self.allow_missing and not set(wanted) & set(factor.labels):
            raise SympatryError(f"{subject} is never {listing(wanted)}. {suggestion(wanted[0], factor.labels)}")
        return np.where(factor.codes < 0, np.nan, factor.codes_among(wanted) >= 0)

    def _call(self, call: Expr) -> Any:
        name = function_name(call)
        if name in (*FACTORS, *BASES, "c", "cbind"):
            raise SympatryError(f"{call} does not give one number for each row, so it cannot be used here.")
        given = bind(call)
        if name == "ifelse":
            test = self._numbers(given["test"])
            chosen = np.where(test != 0, self._numbers(given["yes"]), self._numbers(given["no"]))
            return np.where(np.isnan(test), np.nan, chosen)
        if name in SUMMARIES:
            if call in self.learnt:
                return self.learnt[call]
            return self._remembered(call, self.finite(given["x"]), SUMMARIES[name])
        if name in ("scale", "center"):
            x = self.finite(given["x"])
            centre, spread = self._remembered(call, x, lambda known: _scaling(known, given, divide=name == "scale"))
            return (x - centre) / spread
        x = self._numbers(given["x"])
        if name == "log":
            return np.log(x) / np.log(self._numbers(given["base"])) if "base" in given else np.log(x)
        if "y" in given:
            return ELEMENTWISE[name](x, self._numbers(given["y"]))
        return x if name == "I" else ELEMENTWISE[name](x)

    def _basis(self, call: Expr) -> Basis:
        given = bind(call)
        x = self.finite(given["x"])
        basis = self._remembered(call, x, lambda known: _learn_basis(function_name(call), known, given))
        columns = [self._checked(call, column) for column in basis(x)]
        # formulaic numbers columns from zero when no constant column was dropped from the front.
        from_zero = isinstance(basis, Powers) or (function_name(call) == "bs" and _switch(given, "intercept"))
        return Basis(columns, 0 if from_zero else 1)


def _scaling(x: Floats, given: dict[str, Expr], divide: bool) -> tuple[float, float]:
    centre = _constant(given["center"]) if "center" in given else True
    spread = _constant(given["scale"]) if "scale" in given else divide
    if isinstance(centre, str) or isinstance(spread, str):
        raise SympatryError("center= and scale= take TRUE, FALSE or a number.")
    if spread is True and centre is True and x.min() == x.max():
        raise SympatryError("its values are all the same. Leave the term out.")
    centre = float(x.mean() if centre is True else centre)
    if spread is True:
        return centre, float(np.sqrt(((x - centre) ** 2).sum() / (len(x) - 1)))
    return centre, 1.0 if spread is False else float(spread)


def _learn_basis(name: str, x: Floats, given: dict[str, Expr]) -> Callable[[Floats], list[Floats]]:
    if name == "poly":
        degree = _size(given, "degree") or 1
        return Powers(degree) if _switch(given, "raw") else OrthogonalPolynomials.learn(x, degree)
    return Splines.learn(
        x,
        natural=name == "ns",
        df=_size(given, "df"),
        inner=_knots(given, "knots"),
        boundary=_knots(given, "Boundary.knots"),
        degree=_size(given, "degree") or 3,
        intercept=_switch(given, "intercept"),
    )


def _constant(expr: Expr) -> Constant:
    value = literal(expr)
    if value is None:
        raise SympatryError(f"{expr} must be a number, TRUE, FALSE or text in quotes.")
    return value


def _constants(expr: Expr) -> list[Constant]:
    return [_constant(item) for item in (expr.children if expr.is_call("c") and expr.children else [expr])]


def _size(given: dict[str, Expr], key: str) -> int | None:
    if key not in given:
        return None
    value = given[key].value
    if not isinstance(value, int | float) or value != int(value) or not 1 <= value <= MAX_BASIS_SIZE:
        raise SympatryError(f"{key} must be a whole number from 1 to {MAX_BASIS_SIZE}.")
    return int(value)


def _switch(given: dict[str, Expr], key: str) -> bool:
    if key in given and not isinstance(given[key].value, bool):
        raise SympatryError(f"{key} must be TRUE or FALSE.")
    return key in given and given[key].value is True


def _knots(given: dict[str, Expr], key: str) -> Floats | None:
    if key not in given:
        return None
    values = _constants(given[key])
    if any(isinstance(value, str) for value in values):
        raise SympatryError(f"{key} must be numbers, as in c(2, 5).")
    return np.array(values, dtype=float)
