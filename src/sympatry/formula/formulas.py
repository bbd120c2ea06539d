"""Sort the parts of a formula into response, fixed terms, shared terms, offsets and random terms."""

from dataclasses import dataclass, replace

from sympatry.errors import SympatryError
from sympatry.formula.expressions import Expr, columns_of
from sympatry.formula.functions import LEARNING, bind_names, check_calls, function_name
from sympatry.formula.parser import parse_sides
from sympatry.formula.random_terms import RandomTerm, check_distinct, is_random, random_terms
from sympatry.formula.terms import Term, Terms, expand, term_name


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
    selected: tuple[str, ...] = ()
    """The names of the fixed terms that each species may do without."""
    per_species: tuple[str, ...] = ()
    """Covariates with a column for each species, named by the covariate and then the species."""

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column that the right side reads."""
        names = [*self.fixed.columns, *self.shared.columns, *columns_of(self.offsets)]
        for term in self.random:
            names += term.slopes.columns + term.on.columns + term.varying.columns + term.unit_columns
        return tuple(dict.fromkeys(names))

    @property
    def labels(self) -> list[str]:
        """The columns that only name groups or areas. Read as numbers, their labels 1.10 and 1.1 would be one."""
        parts = [part for term in self.random for part in term.parts]
        groups = {name for part in parts if not part.measured for name in part.grouping}
        measured = replace(self, random=tuple(replace(term, grouping=(), crossed=None) for term in self.random)).columns
        times = {name for part in parts if part.measured for name in part.grouping}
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
    selected: list[str] = []
    per_species: list[str] = []
    for sign, part, is_shared in _parts(right, shared=False):
        if sign == "-" and (is_random(part) or part.is_call("offset", "shared", "select", "per_species")):
            raise SympatryError(f"{part} cannot be subtracted. Leave it out of the formula.")
        if is_random(part):
            random += random_terms(part, is_shared)
        elif part.is_call("offset"):
            offsets.append(_offset(part))
        elif part.is_call("select", "per_species"):
            inner = bind_names(part, 1, ("x",))["x"]
            terms = expand(inner.summands()).terms
            if is_shared or not terms:
                raise SympatryError(f"{part} takes covariates with an effect for each species, outside shared().")
            if part.name == "select":
                own.append((sign, inner))
                selected += map(term_name, terms)
            else:
                per_species += _plain_names(part, terms)
        else:
            (common if is_shared else own).append((sign, part))
    check_distinct(random)
    fixed = expand(own)
    shared = _shared(common, fixed)
    _check_ordinated(random, fixed)
    names = {frozenset(name.split(":")) for name in selected}
    selected = [name for name in map(term_name, fixed.terms) if frozenset(name.split(":")) in names]
    once = tuple(dict.fromkeys(offsets)), tuple(random), tuple(selected), tuple(dict.fromkeys(per_species))
    return Formula(text, response, fixed, shared, *once)


def _plain_names(call: Expr, terms: tuple[Term, ...]) -> list[str]:
    if any(len(term) > 1 or term[0].kind != "column" for term in terms):
        raise SympatryError(f"{call} takes plain names. per_species(host) reads the columns host_<species>.")
    return [term[0].name for term in terms]


def _check_ordinated(random: list[RandomTerm], fixed: Terms) -> None:
    taken = dict.fromkeys(map(frozenset, fixed.terms), "a term of its own")
    for latent in random:
        for term in latent.on.terms:
            if frozenset(term) in taken:
                raise SympatryError(
                    f"{term_name(term)} is both {taken[frozenset(term)]} and in {latent.label}, and the two effects "
                    "cannot be told apart. Keep one."
                )
        taken |= dict.fromkeys(map(frozenset, latent.on.terms), f"in {latent.label}")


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
