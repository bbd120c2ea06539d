"""The functions that a formula may call, and their arguments. Nothing outside these tables can be reached."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sympatry.errors import SympatryError, listing, suggestion
from sympatry.formula.expressions import Expr

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in ("abs", "ceil", "cos", "exp", "expm1", "floor", "log10", "log1p", "log2", "sign", "sin", "sqrt", "tan")
} | {"acos": np.arccos, "asin": np.arcsin, "atan": np.arctan, "ceiling": np.ceil, "tanh": np.tanh}
ELEMENTWISE |= {"as.numeric": np.positive, "pmin": np.minimum, "pmax": np.maximum}
SUMMARIES: dict[str, Callable[..., Any]] = {
    "max": np.max,
    "mean": np.mean,
    "median": np.median,
    "min": np.min,
    "sd": partial(np.std, ddof=1),
}
FACTORS = ("C", "factor", "as.factor", "relevel")
BASES = ("poly", "bs", "ns")
# These learn from the training rows, and replay what they learnt on new rows.
LEARNING = (*SUMMARIES, *BASES, "scale", "center")

# For each function: how many arguments it needs, and the names of all of them in R's order.
_SIGNATURES: dict[str, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys([*ELEMENTWISE, *SUMMARIES, "I", "center", "as.factor"], (1, ("x",))),
    **dict.fromkeys(["pmin", "pmax"], (2, ("x", "y"))),
    "log": (1, ("x", "base")),
    "ifelse": (3, ("test", "yes", "no")),
    "scale": (1, ("x", "center", "scale")),
    "poly": (1, ("x", "degree", "raw")),
    "bs": (1, ("x", "df", "knots", "degree", "intercept", "Boundary.knots")),
    "ns": (1, ("x", "df", "knots", "intercept", "Boundary.knots")),
    "C": (1, ("x", "ref", "levels")),
    "factor": (1, ("x", "levels")),
    "relevel": (2, ("x", "ref")),
}


def function_name(call: Expr) -> str:
    return call.name.removeprefix("np.").removeprefix("splines.")


def bind(call: Expr) -> dict[str, Expr]:
    """The arguments of an allowed call, by name."""
    name = function_name(call)
    if name not in _SIGNATURES:
        terms = ["latent", "offset", "shared", "select", "per_species", "gp", "car", "bym2", "rw", "ar1"]
        if name in terms:
            raise SympatryError(f"{call} must be a term of its own, joined to the others by +.")
        raise SympatryError(f"A formula cannot call {call.name}(). {suggestion(name, [*terms, *_SIGNATURES])}")
    return bind_names(call, *_SIGNATURES[name])


def bind_names(call: Expr, needed: int, names: tuple[str, ...]) -> dict[str, Expr]:
    bound = dict(call.keywords)
    free = [name for name in names if name not in bound]
    if unknown := [key for key in bound if key not in names]:
        raise SympatryError(f"In {call}, there is no argument {unknown[0]!r}. {suggestion(unknown[0], names)}")
    if len(call.arguments) > len(free):
        raise SympatryError(f"{call} has too many arguments. It takes {listing(names)}.")
    bound |= zip(free, call.arguments, strict=False)
    if absent := [name for name in names[:needed] if name not in bound]:
        raise SympatryError(f"{call} lacks the argument {listing(absent)}.")
    return bound


def check_calls(expr: Expr) -> None:
    """Refuse a variable that could not be computed from any table."""
    for node in expr.walk():
        if node.kind == "call" and node.name != "c":
            bind(node)
    if not expr.columns:
        raise SympatryError(f"{expr.code} reads no column. Write column names without quotes, or in `backticks`.")
