"""The way back from a transformed response to the response itself."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.errors import SympatryError
from sympatry.formula import Expr, evaluate
from sympatry.formula.functions import bind, function_name
from sympatry.numerics.quadrature import normal_rule

_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}
LOG = 0.0
"""The power that stands for the logarithm, as with Box and Cox."""


@dataclass(frozen=True)
class Transform:
    """z = outer(inner(y) ** power), where y is `response`. Each of outer and inner is a slope and an intercept.

    A root cannot be negative, so a prediction of one below zero counts as zero.
    """

    response: Expr
    power: float = 1.0
    outer: tuple[float, float] = (1.0, 0.0)
    inner: tuple[float, float] = (1.0, 0.0)

    def _core(self, z: Floats) -> Floats:
        core = (z - self.outer[1]) / self.outer[0]
        return core if self.power in (LOG, 1) else np.maximum(core, 0)

    def inverse(self, z: Floats) -> Floats:
        with np.errstate(over="ignore"):
            raised = np.exp(self._core(z)) if self.power == LOG else self._core(z) ** (1 / self.power)
        return (raised - self.inner[1]) / self.inner[0]

    def moments(self, z: Floats, variance: Floats) -> tuple[Floats, Floats, Floats]:
        """The mean of y, that mean's derivative in z, and the variance of y, if errors about z are normal."""
        core, spread = self._core(z), variance / self.outer[0] ** 2
        if self.power == 1:
            mean, slope, scatter = core, np.ones_like(core), spread
        elif self.power == LOG:
            with np.errstate(over="ignore"):
                mean = slope = np.exp(core + spread / 2)
                scatter = mean**2 * np.expm1(spread)
        elif self.power == 0.5:
            mean, slope, scatter = core**2 + spread, 2 * core, 4 * core**2 * spread + 2 * spread**2
        else:
            mean, slope, scatter = self._by_quadrature(core, np.sqrt(spread))
        return (
            (mean - self.inner[1]) / self.inner[0],
            slope / self.inner[0] / self.outer[0],
            scatter / self.inner[0] ** 2,
        )

    def _by_quadrature(self, core: Floats, sd: Floats) -> tuple[Floats, Floats, Floats]:
        mean, tilted, square = np.zeros((3, len(core)))
        for point, weight in zip(*normal_rule(32), strict=True):
            value = np.maximum(core + sd * point, 0) ** (1 / self.power)
            mean += weight * value
            tilted += weight * value * point
            square += weight * value**2
        # Stein's lemma gives the slope without differentiating at the kink.
        return mean, tilted / np.where(sd > 0, sd, np.inf), np.maximum(square - mean**2, 0)

    @property
    def shift_per_variance(self) -> float:
        """The change in z that moves the mean as a unit of variance does. It is negligible but for logarithms."""
        return 0.5 / self.outer[0] if self.power == LOG else 0.0


def find_transform(left: Expr) -> Transform:
    """Peel what can be undone off the left side of a formula. What remains is a column, or is made of several."""
    expr, power, lines = left, 1.0, [(1.0, 0.0)]
    while step := _outermost(expr):
        expr, raised, before, after = step
        lines[-1] = (lines[-1][0] * before[0], lines[-1][0] * before[1] + lines[-1][1])
        if raised != 1:
            power = raised
            lines.append((1.0, after))
    undone = len(lines) <= 2 and all(slope for slope, _ in lines)
    if not undone or (expr.kind != "column" and len(expr.columns) == 1):
        raise SympatryError(
            f"Predictions of {left} cannot be turned back into {left.columns[0]}. Use one logarithm, root or positive "
            "power; or compute the transformed values as a column, to predict on that scale."
        )
    return Transform(expr, power, *lines)


def _constant(expr: Expr) -> float:
    return float(evaluate(expr, pd.DataFrame(index=[0]))[0])


def _outermost(expr: Expr) -> tuple[Expr, float, tuple[float, float], float] | None:
    """Read expr as slope * (operand + shift) ** power + intercept: operand, power, (slope, intercept) and shift."""
    if expr.kind == "call" and (name := function_name(expr)) in (*_BASES, "sqrt", "I"):
        given = bind(expr)
        if name not in _BASES:
            return given["x"], 0.5 if name == "sqrt" else 1.0, (1.0, 0.0), 0.0
        if "base" in given and given["base"].columns:
            return None
        base = _constant(given["base"]) if "base" in given else _BASES[name]
        return (given["x"], LOG, (1 / math.log(base), 0.0), float(name == "log1p")) if 0 < base != 1 else None
    if expr.kind != "operator":
        return None
    if len(expr.arguments) == 1:
        return None if expr.name == "!" else (expr.arguments[0], 1.0, (-1.0 if expr.name == "-" else 1.0, 0.0), 0.0)
    left, right = expr.arguments
    if not expr.is_binary("+", "-", "*", "/", "**") or (left.columns and right.columns):
        return None
    operand, number = (left, _constant(right)) if left.columns else (right, _constant(left))
    lines = {"+": (1.0, number), "*": (number, 0.0), "-": (1.0, -number) if left.columns else (-1.0, number)}
    if expr.name in lines:
        return operand, 1.0, lines[expr.name], 0.0
    if right.columns or not number:
        return None
    if expr.name == "/":
        return operand, 1.0, (1 / number, 0.0), 0.0
    return (operand, number, (1.0, 0.0), 0.0) if number > 0 else None
