"""A model as the user states it, checked as far as it can be without data."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

from sympatry.errors import SympatryError, suggestion
from sympatry.families import Family, find_family
from sympatry.formula import Formula, Terms, parse_formula
from sympatry.model.community_priors import COMMUNITY_PRIORS


@dataclass(frozen=True, repr=False)
class Specification:
    formula: str
    family: str | None = None
    link: str | None = None
    traits: str | None = None
    phylogeny: bool | None = None
    pooling: bool = True
    priors: str | Mapping[str, str] | None = None
    trials: str | int | None = None
    dispersion: str | None = None
    weights: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.priors, Mapping):
            object.__setattr__(self, "priors", MappingProxyType(dict(self.priors)))
        elif self.priors is not None and self.priors not in tuple(COMMUNITY_PRIORS):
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
        if self.phylogeny not in (None, True, False):
            raise SympatryError("phylogeny is True or False. Give the tree itself to read_survey(tree=...).")
        if self.dispersion:
            raise SympatryError("dispersion= is not supported. Leave it out.")
        if not isinstance(self.trials, str | int | None) or not isinstance(self.weights, str | None):
            raise SympatryError("weights= names a column, and trials= names a column or is a whole number.")
        _ = self.law, self.trait_terms

    @cached_property
    def parsed(self) -> Formula:
        return parse_formula(self.formula)

    @cached_property
    def law(self) -> Family:
        return find_family(self.family or "gaussian", self.link)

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
        return hash((self.formula, self.family))

    def __repr__(self) -> str:
        rest = (f", {name}={value!r}" for name, value in self.arguments().items() if name != "formula")
        return f"{type(self).__name__}({self.formula!r}{''.join(rest)})"
