"""Sort the parts of a formula into response, fixed terms, shared terms, offsets and random terms."""

from dataclasses import dataclass, replace

from sympatry.errors import SympatryError
from sympatry.formula.expressions import Expr, columns_of
from sympatry.formula.functions import LEARNING, bind_names, check_calls, function_name
from sympatry.formula.parser import parse_sides
from sympatry.formula.random_terms import RandomTerm, check_distinct, is_random, random_terms
from sympatry.formula.terms import Terms, expand, term_name


@dataclass(frozen=True)
class Formula:
    text: str
    response: Expr | None
    fixed: Terms
    """Each species' own effects."""
    shared: Terms
    """One effect for all species."""
    offsets: tuple[Expr, ...]
    """What is inside each offset()."""
    random: tuple[RandomTerm, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column that the right side reads."""
        names = [*self.fixed.columns, *self.shared.columns, *columns_of(self.offsets)]
        for term in self.random:
            names += term.slopes.columns + term.grouping
        return tuple(dict.fromkeys(names))

    @property
    def labels(self) -> list[str]:
        """The columns that only name groups or areas. Read as numbers, their labels 1.10 and 1.1 would be one."""
        groups = {name for term in self.random if term.structure not in ("rw", "ar1") for name in term.grouping}
        measured = replace(self, random=tuple(replace(term, grouping=()) for term in self.random)).columns
        times = {name for term in self.random if term.structure in ("rw", "ar1") for name in term.grouping}
        return sorted(groups - {*measured, *times})


def parse_formula(text: str) -> Formula:
    if not isinstance(text, str):
        raise SympatryError(f'A formula is text, such as "~ pH + latent(2)", not {type(text).__name__}.')
    response, right = parse_sides(text)
    if response is not None:
        for part in response.children if response.is_call("cbind") else [response]:
            check_calls(part)
    own: list[tuple[str, Expr]] = []
    common: list[tuple[str, Expr]] = []
    offsets: list[Expr] = []
    random: list[RandomTerm] = []
    for sign, part, is_shared in _parts(right, shared=False):
        if sign == "-" and (is_random(part) or part.is_call("offset", "shared")):
            raise SympatryError(f"{part} cannot be subtracted. Leave it out of the formula.")
        if is_random(part):
            random += random_terms(part, is_shared)
        elif part.is_call("offset"):
            offsets.append(_offset(part))
        else:
            (common if is_shared else own).append((sign, part))
    check_distinct(random)
    fixed = expand(own)
    return Formula(text, response, fixed, _shared(common, fixed), tuple(dict.fromkeys(offsets)), tuple(random))


def _parts(expr: Expr, shared: bool) -> list[tuple[str, Expr, bool]]:
    """The signed summands, and whether each is inside shared()."""
    parts = []
    for sign, part in expr.summands():
        if sign == "+" and part.is_call("shared"):
            parts += _parts(bind_names(part, 1, ("term",))["term"], shared=True)
        elif sign == "+" and part.is_binary("+"):
            parts += _parts(part, shared)
        else:
            parts.append((sign, part, shared))
    return parts


def _offset(call: Expr) -> Expr:
    inner = bind_names(call, 1, ("x",))["x"]
    check_calls(inner)
    if any(node.kind == "call" and function_name(node) in LEARNING for node in inner.walk()):
        raise SympatryError(f"{call} would depend on which rows are in the table. Compute it as a column first.")
    return inner


def _shared(summands: list[tuple[str, Expr]], fixed: Terms) -> Terms:
    terms = expand(summands).terms
    if summands and not terms:
        raise SympatryError("shared() needs a covariate or a group term, as in shared(x) or shared(1 | site).")
    own = set(map(frozenset, fixed.terms))
    for term in terms:
        if frozenset(term) in own:
            name = term_name(term)
            raise SympatryError(
                f"{name} and shared({name}) cannot be told apart. Keep {name} for an effect on each species, "
                f"or shared({name}) for one effect on all."
            )
    return Terms(terms, intercept=False, beside=fixed.with_intercept)
