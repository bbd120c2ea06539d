"""Group effects, structured effects and latent factors, as a formula states them."""

from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias, cast

from sympatry.errors import SympatryError, check_choice
from sympatry.formula.expressions import Constant, Expr, literal
from sympatry.formula.functions import FACTORS, bind_names
from sympatry.formula.terms import Term, Terms, expand

Structure: TypeAlias = Literal["independent", "car", "bym2", "rw", "ar1", "gp"]

_STRUCTURES = ("car", "bym2", "rw", "ar1", "gp")
_NONE = Terms(intercept=False)


@dataclass(frozen=True)
class RandomTerm:
    label: str
    loadings: Literal["own", "shared", "latent"]
    rank: int = 0
    """The number of latent factors; zero for other terms, and while the number is yet to be chosen."""
    grouping: tuple[str, ...] = ()
    """The columns whose combinations are the units. With none, each row is a unit."""
    slopes: Terms = field(default_factory=Terms)
    correlated: bool = True
    structure: Structure = "independent"
    options: dict[str, Constant] = field(default_factory=dict, hash=False)
    crossed: "RandomTerm | None" = None
    """A second structure, or the groups that each have their own series. Units are pairs of the two's."""
    on: Terms = _NONE
    """Covariates that the factors follow."""
    residual: bool = True
    canonical: str | None = None
    """Whether the coefficients of `on` are "fixed" or "random". By default they are random with pooling."""
    quadratic: bool = False
    varying: Terms = _NONE
    """Covariates with which the loadings change."""

    @property
    def parts(self) -> tuple["RandomTerm", ...]:
        return (self,) if self.crossed is None else (self, self.crossed)

    @property
    def unit_columns(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.grouping)

    @property
    def measured(self) -> bool:
        """Whether the grouping's columns are times or coordinates, rather than labels."""
        return self.structure in ("rw", "ar1", "gp")

    @property
    def areal(self) -> bool:
        """Whether it needs to know which areas touch."""
        return any(part.structure in ("car", "bym2") for part in self.parts)

    def is_called(self, name: object) -> bool:
        """By its label or its grouping, whatever the spaces."""
        spellings = ["".join(text.split()) for text in (self.label, ":".join(self.unit_columns))]
        return "".join(str(name).split()) in spellings


def _is_structure(expr: Expr) -> bool:
    return expr.is_call(*_STRUCTURES) or (expr.is_binary(":") and all(map(_is_structure, expr.arguments)))


def is_random(expr: Expr) -> bool:
    return expr.is_binary("|", "||") or expr.is_call("latent") or _is_structure(expr)


def random_terms(expr: Expr, shared: bool) -> list[RandomTerm]:
    if expr.is_call("latent"):
        if shared:
            raise SympatryError(f"{expr} cannot be inside shared(): each species has its own loadings.")
        return _latent(expr)
    loadings: Literal["shared", "own"] = "shared" if shared else "own"
    if _is_structure(expr):
        return [replace(_structured(expr), label=f"shared({expr})" if shared else str(expr), loadings=loadings)]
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
        units = frozenset((frozenset(part.grouping), part.structure) for part in term.parts)
        for slope in term.slopes.with_intercept:
            key = (term.loadings, units, frozenset(slope), frozenset(term.on.terms))
            if seen.setdefault(key, term) is not term:
                raise SympatryError(
                    f"{seen[key].label} and {term.label} give the same units the same effect twice, "
                    "so the two cannot be told apart. Keep one, or merge them."
                )


def _covariates(call: Expr, key: str, given: dict[str, Expr]) -> Terms:
    if key not in given:
        return _NONE
    terms = expand(given[key].summands()).terms
    if not terms:
        raise SympatryError(f"In {call}, {key}= needs covariates, as in {key}=pH + moisture.")
    return Terms(terms)


def _switch(call: Expr, key: str, given: dict[str, Expr], default: bool) -> bool:
    value = given[key].value if key in given else default
    if not isinstance(value, bool):
        raise SympatryError(f"In {call}, {key}= is TRUE or FALSE.")
    return value


def _latent(call: Expr) -> list[RandomTerm]:
    given = bind_names(call, 0, ("d", "by", "on", "residual", "canonical", "quadratic", "varying"))
    rank = given["d"].value if "d" in given else 0
    if type(rank) is not int or ("d" in given and rank < 1):
        raise SympatryError(f"In {call}, the number of factors must be a whole number from 1, as in latent(2).")
    on, varying = _covariates(call, "on", given), _covariates(call, "varying", given)
    residual, quadratic = _switch(call, "residual", given, True), _switch(call, "quadratic", given, False)
    canonical = str(given["canonical"].value) if "canonical" in given else None
    if canonical:
        check_choice(f"kind of canonical coefficients in {call}:", canonical, ("fixed", "random"))
    if not on.terms and (canonical or not residual):
        raise SympatryError(f"In {call}, residual= and canonical= are about the covariates of on=, which it lacks.")
    if not residual and "by" in given:
        raise SympatryError(f"In {call}, by= gives the units of the residual, but residual=FALSE leaves that out.")
    if quadratic and varying.terms:
        raise SympatryError(f"{call} cannot be both quadratic and varying. Write them as two latent terms.")

    plain = RandomTerm("", "own")
    if "by" not in given:
        bases = [plain]
    elif _is_structure(given["by"]):
        bases = [_structured(given["by"])]
    else:
        bases = [replace(plain, label=_code(group), grouping=_names(group)) for group in _groupings(given["by"])]
    rest = [
        f"{key}={given[key].code}" for key in ("on", "residual", "canonical", "quadratic", "varying") if key in given
    ]
    return [
        replace(
            base,
            label=f"latent({', '.join([str(rank)] * bool(rank) + [f'by={base.label}'] * bool(base.label) + rest)})",
            loadings="latent",
            rank=rank,
            on=on,
            residual=residual,
            canonical=canonical,
            quadratic=quadratic,
            varying=varying,
        )
        for base in bases
    ]


def _structured(expr: Expr) -> RandomTerm:
    if expr.kind == "operator":
        first, second = map(_structured, expr.arguments)
        if first.crossed or second.crossed or set(first.grouping) & set(second.grouping):
            raise SympatryError(f"{expr} must cross two structures of different columns, as gp(x, y):ar1(year) does.")
        return replace(first, label=str(expr), crossed=second)
    options, series = {}, None
    for key, given in expr.keywords:
        if key == "by":
            group, *more = _groupings(given)
            if more:
                raise SympatryError(f"In {expr}, by= takes one grouping: a column, or a:b.")
            series = RandomTerm(_code(group), "own", grouping=_names(group))
        elif (value := literal(given)) is None:
            raise SympatryError(f"In {expr}, {key}= must be a number, TRUE, FALSE or text in quotes.")
        else:
            options[key] = value
    if any(argument.is_binary("|") for argument in expr.arguments):
        raise SympatryError(f"{expr} has a bar. For a series in each group, write as in ar1(year, by=site).")
    names = tuple(argument.name for argument in expr.arguments if argument.kind == "column")
    if not 1 <= len(set(names)) == len(expr.arguments) <= (3 if expr.name == "gp" else 1):
        wanted = "one to three columns, as in gp(x, y)" if expr.name == "gp" else f"one column, as in {expr.name}(plot)"
        raise SympatryError(f"{expr} must name {wanted}.")
    if series and set(series.grouping) & set(names):
        raise SympatryError(f"In {expr}, by= must name another column.")
    structure = cast(Structure, expr.name)
    return RandomTerm(str(expr), "own", grouping=names, structure=structure, options=options, crossed=series)


def _groupings(expr: Expr) -> list[Term]:
    """The columns of each grouping: a/b is a, and a:b."""
    if any(node.is_call(*_STRUCTURES) for node in expr.walk()):
        raise SympatryError(f"Cannot group by {expr}. For a series in each group, write as in ar1(year, by=site).")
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
