"""A model as the user states it, checked as far as it can be without data."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

from sympatry.errors import SympatryError, listing, suggestion
from sympatry.families import Family, Mixed, find_families
from sympatry.families.mixed_hurdles import Hurdles, mixture
from sympatry.formula import Formula, Terms, parse_formula
from sympatry.model.community_priors import COMMUNITY_PRIORS

EVERY_OTHER = "*"


@dataclass(frozen=True, repr=False)
class Specification:
    formula: str
    family: str | Mapping[str, str] | None = None
    link: str | Mapping[str, str] | None = None
    traits: str | None = None
    phylogeny: bool | str | None = None
    pooling: bool = True
    priors: str | Mapping[str, str] | None = None
    trials: str | int | Mapping[str, str | int] | None = None
    dispersion: str | Mapping[str, str] | None = None
    weights: str | None = None
    cutoffs: str | Mapping[str, str] | None = None
    presence: str | None = None
    visits: str | None = None
    detection: str | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if isinstance(given := getattr(self, field.name), Mapping):
                object.__setattr__(self, field.name, MappingProxyType(dict(given)))
        if not isinstance(self.priors, Mapping | None) and self.priors not in tuple(COMMUNITY_PRIORS):
            raise SympatryError(
                f"There are no priors {self.priors!r}. {suggestion(str(self.priors), COMMUNITY_PRIORS)}"
            )
        if self.parsed.response is None and self.family is None:
            raise SympatryError(
                "A model of a species table must name its family: 'binomial' for presence and absence, "
                "'poisson' or 'negative_binomial' for counts, 'gaussian' for measurements."
            )
        if self.pooling not in (True, False):
            raise SympatryError(f"pooling must be True or False, not {self.pooling!r}.")
        if self.phylogeny not in (None, True, False, "per_covariate"):
            raise SympatryError(
                "phylogeny is True, False or 'per_covariate'. Give the tree itself to read_survey(tree=...)."
            )
        self._check_family_options()
        self._check_parts()
        _ = self.trait_terms, self.second_formula

    def _check_family_options(self) -> None:
        trials = self.trials.values() if isinstance(self.trials, Mapping) else [self.trials]
        if not all(isinstance(one, str | int | None) for one in trials) or not isinstance(self.weights, str | None):
            raise SympatryError("weights= names a column, and trials= names a column or is a whole number.")
        if self.trials is not None and not any(law.has_trials for law in self.laws.values()):
            raise SympatryError(f"trials= and cbind() are for family='binomial', not {listing(self.laws)}.")
        sharing = {parameter.sharing for law in self.laws.values() for parameter in law.parameters}
        for name in ("dispersion", "cutoffs"):
            if not isinstance(given := getattr(self, name), str | Mapping | None):
                raise SympatryError(f"{name}= is 'species', 'common', a column of the traits, or a dict of groups.")
            if given is not None and name not in sharing:
                raise SympatryError(f"{name}= does not apply to the family {listing(self.laws)}. Leave it out.")
        by_species = [name for name in ("family", "trials") if isinstance(getattr(self, name), Mapping)]
        by_species += [name for name in ("dispersion", "cutoffs") if getattr(self, name) is not None]
        if by_species and self.parsed.response is not None:
            raise SympatryError(
                f"{by_species[0]}= as given is for a species table, but {self.formula!r} has one response."
            )

    def _check_parts(self) -> None:
        hurdle, occupancy = isinstance(self.law, Hurdles), self.law.name == "occupancy"
        if isinstance(self.law, Mixed) and "occupancy" in self.laws:
            raise SympatryError("'occupancy' cannot be mixed with other families. Give it as the one family.")
        if self.presence is not None and not hurdle:
            raise SympatryError("presence= is the second formula of a hurdle, such as family='hurdle_gamma'.")
        if occupancy != isinstance(self.visits, str) or (self.detection is not None and not occupancy):
            raise SympatryError(
                "family='occupancy' goes with visits=, the name of the column that says which site each row is a visit "
                "to, and may have a formula as detection=."
            )
        if hurdle and self.parsed.response is not None and self.parsed.random:
            raise SympatryError(
                "A hurdle's random terms act on both its parts, which suits a species table. For one response the "
                "parts share nothing, so fit I(y > 0) as 'binomial', and the rows above zero apart."
            )

    @cached_property
    def parsed(self) -> Formula:
        formula = parse_formula(self.formula)
        if not isinstance(self.visits, str):
            return formula
        by_site = (term if term.unit_columns else replace(term, grouping=(self.visits,)) for term in formula.random)
        return replace(formula, random=tuple(by_site))

    @cached_property
    def second_formula(self) -> Formula | None:
        """Of presence in a hurdle, or of detection."""
        name, text = ("presence", self.presence) if self.visits is None else ("detection", self.detection)
        if not self.law.has_parts:
            return None
        if text is None and self.visits is None:
            return replace(self.parsed, shared=Terms(), random=(), selected=(), per_species=())
        parsed = parse_formula("~ 1" if text is None else text)
        special = parsed.response or parsed.random or parsed.shared.terms or parsed.selected or parsed.per_species
        if special or not parsed.fixed or (parsed.offsets and name == "detection"):
            takes = "plain terms" + " and offsets" * (name == "presence")
            raise SympatryError(f"{name}= takes {takes}, such as '~ wind + month', not {text!r}.")
        return parsed

    @property
    def formulas(self) -> list[Formula]:
        return [self.parsed] if self.second_formula is None else [self.parsed, self.second_formula]

    @cached_property
    def laws(self) -> dict[str, Family]:
        """The families that are named."""
        return find_families("gaussian" if self.family is None else self.family, self.link)

    @cached_property
    def law(self) -> Family:
        """With a family for each species, one of each kind; a setup has them in the order of its species."""
        return mixture(list(self.laws.values())) if isinstance(self.family, Mapping) else next(iter(self.laws.values()))

    @cached_property
    def trait_terms(self) -> Terms:
        if self.traits is None:
            return Terms()
        parsed = parse_formula(self.traits)
        if parsed.response or parsed.random or parsed.offsets or parsed.shared.terms or not parsed.fixed:
            raise SympatryError(f"traits= takes plain terms, such as '~ height + guild', not {self.traits!r}.")
        return parsed.fixed

    def arguments(self) -> dict[str, Any]:
        """The arguments that differ from their defaults, as plain values."""
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        changed = {field.name: given[field.name] for field in fields(self) if given[field.name] != field.default}
        return {name: dict(value) if isinstance(value, Mapping) else value for name, value in changed.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self.arguments()), ()

    def __hash__(self) -> int:
        return hash((self.formula, self.law.name))

    def __repr__(self) -> str:
        rest = (f", {name}={value!r}" for name, value in self.arguments().items() if name != "formula")
        return f"{type(self).__name__}({self.formula!r}{''.join(rest)})"
