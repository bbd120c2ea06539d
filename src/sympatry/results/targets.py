"""What a prediction is of: each species, or something made of all of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sympatry.arrays import Floats
from sympatry.data.columns import Columns, Factor
from sympatry.errors import SympatryError, check_choice
from sympatry.families.law import Law
from sympatry.model.rows import Rows
from sympatry.results.additive import Additive

TYPES = ("expected", "link", "observation")
TARGETS = ("species", "presence", "richness", "total", "traits")


@dataclass(frozen=True)
class Target:
    of: str
    type: str
    names: list[str]
    combine: Callable[[Floats], Floats]
    """From (..., species, rows) to (..., names, rows)."""

    @property
    def of_presence(self) -> bool:
        return self.of in ("presence", "richness")

    @property
    def of_each(self) -> bool:
        return self.of in ("species", "presence")

    def is_chance(self, law: Law) -> bool:
        """Whether what a species contributes is the inverse link of eta."""
        return law.family.name == "binomial" and (not self.of_presence or bool((law.trials == 1).all()))

    def moments(self, result: Additive, rows: Rows, eta: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Those to give `expected`. Only amounts are held to what the data support, since chances are bounded."""
        return (eta, variance) if self.of_presence or self.type == "link" else result.supported(rows, eta, variance)

    def expected(self, law: Law, eta: Floats, variance: Floats) -> Floats:
        """What each species contributes, averaged over a normal eta."""
        if self.type == "link":
            return eta
        if self.of_presence and not self.is_chance(law):
            return law.expected_presence(eta, variance)
        return law.expected(eta, variance)

    def observed(self, y: Floats) -> Floats:
        return np.asarray(y > 0, float) if self.of_presence else y


def trait_values(result: Additive) -> dict[str, Floats]:
    """The model's traits, or without any the survey's complete ones. A factor gives an indicator of each level."""
    traits = getattr(getattr(result.setup, "survey", None), "traits", None)
    if traits is None:
        raise SympatryError("The survey has no traits. Give read_survey a table of them.")
    source, values = Columns(traits, "species"), {}
    for name in result.model.trait_terms.columns or [str(name) for name in traits if not source.missing(name).any()]:
        trait = source.read(name)
        if not isinstance(trait, Factor):
            values[name] = trait
        elif len(trait.names) < len(traits):  # otherwise it only names the species
            values |= {f"{name}: {level}": 1.0 * (trait.codes == code) for code, level in enumerate(trait.names)}
    if not values:
        raise SympatryError(
            "No trait has a value for every species. A saved fit keeps only the traits that its model reads."
        )
    return values


def find_target(result: Additive, of: str, type: str) -> Target:
    check_choice("prediction of type", type, TYPES)
    check_choice("prediction of", of, TARGETS)
    if of == "species":
        return Target(of, type, result.responses, lambda values: values)
    if type == "link":
        raise SympatryError(f"Only species have a linear predictor. Leave type out for of={of!r}.")
    if of in ("presence", "richness") and not result.has_absences:
        raise SympatryError(f"of={of!r} needs a family in which a species can be absent, that is, exactly zero.")
    if of == "traits" and any(family.has_units for family in result.family.each(len(result.responses))):
        raise SympatryError("Traits are weighted by presences or amounts, but these responses can be negative.")
    if of == "presence":
        return Target(of, type, result.responses, lambda values: values)
    if of != "traits":
        return Target(of, type, [of], lambda values: values.sum(-2, keepdims=True))
    traits = trait_values(result)
    matrix = np.array(list(traits.values()))

    def weighted_means(values: Floats) -> Floats:
        total = values.sum(-2, keepdims=True)
        return np.asarray(matrix @ values / np.where(total > 0, total, np.nan))

    return Target(of, type, list(traits), weighted_means)
