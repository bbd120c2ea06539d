"""Equations as the user states them, checked as far as they can be without data."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Mask
from sympatry.data.columns import Columns
from sympatry.errors import SympatryError, listing, within
from sympatry.formula import Expr, Formula, evaluate, parse_formula
from sympatry.formula.evaluation import Evaluator
from sympatry.formula.functions import FACTORS, LEARNING, function_name
from sympatry.sur.transforms import Transform, find_transform


@dataclass(frozen=True)
class Equation:
    name: str
    formula: Formula
    left: Expr
    transform: Transform

    def measured(self, table: pd.DataFrame, transformed: bool = True) -> Floats:
        """The response, and NaN where it is missing."""
        with within("equation", self.name):
            return evaluate(self.left if transformed else self.transform.response, table, allow_missing=True)

    def offset(self, table: pd.DataFrame) -> Floats | float:
        return sum((evaluate(offset, table) for offset in self.formula.offsets), 0.0)

    def has_covariates(self, table: pd.DataFrame) -> Mask:
        known = np.ones(len(table), bool)
        for name in self.formula.columns:
            known &= ~Columns(table).missing(name)
        return known

    def computable(self, table: pd.DataFrame) -> Mask:
        """False where a term is undefined, as the logarithm of a height is on open ground."""
        defined, evaluator = np.ones(len(table), bool), _Unchecked(Columns(table), {}, False, allow_missing=True)
        pending = [*self.formula.fixed.variables, *self.formula.offsets]
        while pending:
            expr = pending.pop()
            if any(node.kind == "call" and function_name(node) in (*LEARNING, *FACTORS) for node in expr.walk()):
                pending += () if expr.is_call(*FACTORS) else expr.children
            elif expr.columns:
                with np.errstate(all="ignore"):
                    defined &= np.isfinite(evaluator.finite(expr))
        return defined


class _Unchecked(Evaluator):
    def _checked(self, expr: Expr, values: Floats) -> Floats:
        return values


def _equation(name: str, text: str) -> Equation:
    with within("equation", name):
        formula = parse_formula(text)
        if formula.response is None or formula.response.is_call("cbind"):
            raise SympatryError(f"{text!r} must have one response before the ~, as in 'height ~ p95'.")
        if formula.random or formula.shared.terms or formula.selected or formula.per_species:
            raise SympatryError(
                "SUR takes no group, latent or shared terms. Use cluster= for errors that allow for groups, "
                "by= for a fit in each, or restrictions= for a shared coefficient."
            )
        if not formula.fixed:
            raise SympatryError(f"{text!r} has nothing to estimate. Give it an intercept or a term.")
        return Equation(name, formula, formula.response, find_transform(formula.response))


def parse_equations(texts: Mapping[str, str]) -> list[Equation]:
    if not isinstance(texts, Mapping) or not texts or not all(isinstance(name, str) and name for name in texts):
        raise SympatryError("SUR takes formulas by name, such as {'height': 'height ~ p95', 'volume': 'volume ~ p80'}.")
    equations = [_equation(name, text) for name, text in texts.items()]
    covariates = {equation.name: set(equation.formula.columns) for equation in equations}
    for equation in equations:
        response = equation.transform.response
        if users := [name for name, columns in covariates.items() if columns.issuperset(response.columns)]:
            raise SympatryError(
                f"{response} is the response of the equation {equation.name!r} and a regressor in {listing(users)}. "
                "It is then correlated with the errors, which biases the estimates. Leave it out there; to use its "
                f"measured values, predict with given={equation.name!r}."
            )
    return equations
