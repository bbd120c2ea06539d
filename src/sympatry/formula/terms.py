"""The algebra of terms: what +, -, :, *, /, ^ and %in% expand to."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from sympatry.errors import SympatryError
from sympatry.formula.expressions import Expr, columns_of
from sympatry.formula.functions import check_calls

Term: TypeAlias = tuple[Expr, ...]
"""Variables that are multiplied together. The intercept is the product of none."""

MAX_TERMS = 2_000


@dataclass(frozen=True)
class Terms:
    """Main effects first, then interactions by their order, as in R."""

    terms: tuple[Term, ...] = ()
    intercept: bool = True
    beside: tuple[Term, ...] = ()
    """Terms elsewhere in the model, which the coding of factors here must not repeat."""

    def __str__(self) -> str:
        return " + ".join(["1" if self.intercept else "0", *map(term_name, self.terms)])

    def __bool__(self) -> bool:
        return bool(self.terms) or self.intercept

    @property
    def with_intercept(self) -> tuple[Term, ...]:
        return ((), *self.terms) if self.intercept else self.terms

    @property
    def variables(self) -> tuple[Expr, ...]:
        return _union(self.terms)

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of(self.variables)


def term_name(term: Term) -> str:
    return ":".join(map(str, term)) or "Intercept"


def expand(summands: list[tuple[str, Expr]]) -> Terms:
    """Expand signed parts of a formula. There is an intercept unless they remove it."""
    expansion = _Expansion()
    terms = expansion.add_up(summands, removing=False)
    return Terms(tuple(sorted(terms, key=len)), expansion.intercept)


class _Expansion:
    def __init__(self) -> None:
        self.intercept = True

    def add_up(self, summands: list[tuple[str, Expr]], removing: bool) -> list[Term]:
        kept: dict[frozenset[Expr], Term] = {}
        for sign, part in summands:
            while part.kind == "operator" and len(part.arguments) == 1 and part.name != "!":
                sign, part = "+" if sign == part.name else "-", part.arguments[0]
            negative = removing != (sign == "-")
            if part.code in ("0", "1"):
                self.intercept = (part.code == "1") != negative
                continue
            for term in self._terms(part, negative):
                if sign == "+":
                    kept.setdefault(frozenset(term), term)
                else:
                    kept.pop(frozenset(term), None)
            _check_count(len(kept))
        return list(kept.values())

    def _terms(self, expr: Expr, removing: bool) -> list[Term]:
        if expr.kind != "operator":
            check_calls(expr)
            return [(expr,)]
        if expr.is_binary("+", "-"):
            return self.add_up(expr.summands(), removing)
        if expr.is_binary("|", "||"):
            raise SympatryError(f"({expr}) must be a term of its own, joined to the others by +.")
        if not expr.is_binary(":", "*", "/", "%in%", "**"):
            raise SympatryError(f"To compute {expr} from the columns, write I({expr}).")
        left = self._operand(expr, 0, removing)
        if expr.name == "**":
            return _power(expr, left)
        right = self._operand(expr, 1, removing)
        if expr.name == ":":
            return _products(left, right)
        if expr.name == "*":
            return _distinct([*left, *right, *_products(left, right)])
        if expr.name == "/":
            return _distinct([*left, *_products([_union(left)], right)])
        return _products([_union(right)], left)

    def _operand(self, expr: Expr, side: int, removing: bool) -> list[Term]:
        operand = expr.arguments[side]
        terms = [] if operand.kind == "constant" else self.add_up(operand.summands(), removing)
        if not terms:
            raise SympatryError(f"In {expr}, {operand.code} is not a term. For arithmetic, write I({expr}).")
        return terms


def _power(expr: Expr, base: list[Term]) -> list[Term]:
    order = expr.arguments[1].value
    # R reads a lone x^2 as x, which is never what its writer meant.
    if not isinstance(order, int) or order < 1 or len(base) == 1:
        raise SympatryError(f"For a power, write I({expr}). Outside I(), (a + b)^2 means a + b + a:b.")
    terms = base
    for _ in range(min(order, len(base)) - 1):
        terms = _products(terms, base)
    return terms


def _products(left: list[Term], right: list[Term]) -> list[Term]:
    _check_count(len(left) * len(right) // 10)
    return _distinct(_union([first, second]) for first in left for second in right)


def _union(terms: Iterable[Term]) -> Term:
    return tuple(dict.fromkeys(variable for term in terms for variable in term))


def _distinct(terms: Iterable[Term]) -> list[Term]:
    kept: dict[frozenset[Expr], Term] = {}
    for term in terms:
        kept.setdefault(frozenset(term), term)
    _check_count(len(kept))
    return list(kept.values())


def _check_count(count: int) -> None:
    if count > MAX_TERMS:
        raise SympatryError(f"The formula expands to more than {MAX_TERMS:,} terms. Use fewer interactions.")
