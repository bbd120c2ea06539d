"""Linear restrictions, from text such as "volume_std = 2 * diameter_std" to a matrix."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sympatry.arrays import Floats
from sympatry.errors import SympatryError, listing, suggestion
from sympatry.formula import Expr
from sympatry.formula.parser import parse_sides

_FORM = "Write sums of coefficients times numbers on each side of =, as in 'volume_p80 = 2 * height_p80'."


@dataclass(frozen=True)
class Restrictions:
    """matrix @ coefficients = values."""

    matrix: Floats
    values: Floats

    def __len__(self) -> int:
        return len(self.values)


def as_texts(restrictions: str | Iterable[str]) -> tuple[str, ...]:
    texts = tuple(restrictions) if isinstance(restrictions, list | tuple) else (restrictions,)
    if not all(isinstance(text, str) for text in texts):
        raise SympatryError(f"Restrictions are text, or a list of texts. {_FORM}")
    return tuple(map(str, texts))


def parse_restrictions(texts: Sequence[str], names: Sequence[str]) -> Restrictions:
    """Coefficients are called equation_term. a = b = c is two restrictions, and text with no = is set to zero."""
    rows: list[Floats] = []
    for text in texts:
        try:
            first, *others = (_linear(side, names) for side in _sides(text, names))
        except SympatryError as error:
            raise SympatryError(f"Cannot use the restriction {text!r}. {error}") from error
        rows += [first - other for other in others] or [first]
    stacked = np.array(rows).reshape(len(rows), len(names) + 1)
    if rows:
        # Rows and columns to one size, so that the units of the coefficients do not decide the rank.
        scaled = stacked[:, :-1] / np.maximum(np.abs(stacked[:, :-1]).max(0), 1e-300)
        if np.linalg.matrix_rank(scaled / np.maximum(np.abs(scaled).max(1, keepdims=True), 1e-300)) < len(rows):
            raise SympatryError(
                f"One of the restrictions {listing(texts)} says nothing, or repeats or contradicts the others. "
                "Leave it out."
            )
    return Restrictions(stacked[:, :-1], -stacked[:, -1])


def _sides(text: str, names: Sequence[str]) -> list[Expr]:
    """Names hold operators and spaces, so each is first replaced by its number in backticks."""
    spellings = [(name, i) for i, name in enumerate(names)]
    spellings += [(name.removesuffix("Intercept") + "(Intercept)", i) for name, i in spellings if "_Intercept" in name]
    spellings.sort(key=lambda pair: -len(pair[0]))
    choices = "|".join("(" + r"\s*".join(map(re.escape, "".join(name.split()))) + ")" for name, _ in spellings)

    def number(match: re.Match[str]) -> str:
        name, position = spellings[(match.lastindex or 1) - 1]
        if names.count(name) > 1:
            raise SympatryError(f"{name!r} could mean two coefficients. Rename one of the equations.")
        return f"`#{position}`"

    numbered = re.sub(rf"`?(?<![\w.])(?:{choices})(?![\w.])`?", number, text.replace("^", "**"))
    if unknown := re.search(r"(?<![\w.])[^\W\d][\w.]*(\([^=]*?\)|\[.*?\])?", numbered):
        raise SympatryError(
            f"There is no coefficient {unknown[0]!r}; they are called equation_term. {suggestion(unknown[0], names)}"
        )
    try:
        return [parse_sides(f"~ {side}")[1] for side in re.split("==?", numbered)]
    except SympatryError:
        raise SympatryError(_FORM) from None


def _linear(expr: Expr, names: Sequence[str]) -> Floats:
    """The multiple of each coefficient, and last the constant."""
    row = np.zeros(len(names) + 1)
    if expr.kind == "column" and expr.name in (f"#{i}" for i in range(len(names))):
        row[int(expr.name[1:])] = 1
        return row
    if isinstance(expr.value, int | float):
        row[-1] = expr.value
        return row
    if expr.is_binary("+", "-"):
        return sum((_linear(part, names) * (1 if sign == "+" else -1) for sign, part in expr.summands()), row)
    parts = [_linear(part, names) for part in expr.arguments]
    if len(parts) == 1 and expr.name in ("+", "-"):
        return parts[0] if expr.name == "+" else -parts[0]
    if expr.is_binary("*") and not parts[0][:-1].any():
        return np.asarray(parts[0][-1] * parts[1])
    if expr.is_binary("*", "/") and not parts[1][:-1].any() and (expr.name == "*" or parts[1][-1]):
        return np.asarray(parts[0] * (parts[1][-1] if expr.name == "*" else 1 / parts[1][-1]))
    raise SympatryError(f"It is not linear. {_FORM}")
