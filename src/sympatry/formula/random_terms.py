"""Group effects, structured effects and latent factors, as a formula states them."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias, cast

from sympatry.errors import SympatryError
from sympatry.formula.expressions import Constant, Expr, literal
from sympatry.formula.functions import FACTORS, bind_names
from sympatry.formula.terms import Term, Terms, expand

Structure: TypeAlias = Literal["independent", "car", "bym2", "rw", "ar1"]

_STRUCTURES = ("car", "bym2", "rw", "ar1", "gp")


@dataclass(frozen=True)
class RandomTerm:
    label: str
    loadings: Literal["own", "shared", "latent"]
    rank: int = 0
    """The number of latent factors; zero for other terms."""
    grouping: tuple[str, ...] = ()
    """The columns whose combinations are the units. With none, each row is a unit."""
    slopes: Terms = field(default_factory=Terms)
    correlated: bool = True
    structure: Structure = "independent"
    options: dict[str, Constant] = field(default_factory=dict, hash=False)


def is_random(expr: Expr) -> bool:
    return expr.is_binary("|", "||") or expr.is_call("latent", *_STRUCTURES)


def random_terms(expr: Expr, shared: bool) -> list[RandomTerm]:
    if expr.is_call("latent"):
        if shared:
            raise SympatryError(f"{expr} cannot be inside shared(): each species has its own loadings.")
        return _latent(expr)
    loadings: Literal["shared", "own"] = "shared" if shared else "own"
    if expr.kind == "call":
        grouping, options = _structure(expr)
        label = f"shared({expr})" if shared else str(expr)
        return [RandomTerm(label, loadings, grouping=grouping, structure=cast(Structure, expr.name), options=options)]
    slopes = expand(expr.arguments[0].summands())
    if not slopes:
        raise SympatryError(f"({expr}) has no effect left of the bar. For a group intercept, write (1 | group).")
    return [
        RandomTerm(
            f"{'shared' if shared else ''}({slopes} {expr.name} {_code(group)})",
            loadings,
            grouping=_names(group),
            slopes=slopes,
            correlated=expr.name == "|",
        )
        for group in _groupings(expr.arguments[1])
    ]


def check_distinct(terms: list[RandomTerm]) -> None:
    seen: dict[object, RandomTerm] = {}
    for term in terms:
        for slope in term.slopes.with_intercept:
            key = (term.loadings, frozenset(term.grouping), term.structure, frozenset(slope))
            if seen.setdefault(key, term) is not term:
                raise SympatryError(
                    f"{seen[key].label} and {term.label} give the same units the same effect twice, "
                    "so the two cannot be told apart. Keep one, or merge them."
                )


def _latent(call: Expr) -> list[RandomTerm]:
    if any(key in ("on", "residual") for key, _ in call.keywords):
        raise SympatryError(f"{call}: ordination on covariates (on=) is not supported. Use fixed terms.")
    given = bind_names(call, 0, ("d", "by"))
    if "d" not in given:
        raise SympatryError("latent() without a number of factors is not supported. Give one, as in latent(2).")
    rank = given["d"].value
    if type(rank) is not int or rank < 1:
        raise SympatryError(f"In {call}, the number of factors must be a whole number from 1, as in latent(2).")
    if "by" not in given:
        return [RandomTerm(f"latent({rank})", "latent", rank)]
    return [
        RandomTerm(f"latent({rank}, by={_code(group)})", "latent", rank, _names(group))
        for group in _groupings(given["by"])
    ]


def _structure(call: Expr) -> tuple[tuple[str, ...], dict[str, Constant]]:
    if call.name == "gp":
        raise SympatryError(f"{call}: Gaussian processes are not supported.")
    options = {}
    for key, given in call.keywords:
        if key == "by":
            raise SympatryError(f"{call}: by= on a structured term is not supported.")
        value = literal(given)
        if value is None:
            raise SympatryError(f"In {call}, {key}= must be a number, TRUE, FALSE or text in quotes.")
        options[key] = value
    if len(call.arguments) != 1 or call.arguments[0].kind != "column":
        raise SympatryError(f"{call} must name one column, as in {call.name}(plot).")
    return (call.arguments[0].name,), options


def _groupings(expr: Expr) -> list[Term]:
    """The columns of each grouping: a/b is a, and a:b."""
    if any(node.is_call(*_STRUCTURES) for node in expr.walk()):
        raise SympatryError(f"Grouping by the structured term {expr} is not supported. Group by a column.")
    for node in expr.walk():
        as_factor = node.is_call(*FACTORS) and [child.kind for child in node.children] == ["column"]
        if not (node.kind == "column" or node.is_binary(":", "/") or as_factor):
            raise SympatryError(f"Cannot group by {expr.code}. A grouping is a column without quotes, a:b or a/b.")
    terms = expand([("+", expr)]).terms
    return [tuple(dict.fromkeys((*part.children, part)[0] for part in term)) for term in terms]


def _names(group: Term) -> tuple[str, ...]:
    return tuple(column.name for column in group)


def _code(group: Term) -> str:
    return ":".join(column.code for column in group)
