"""A random term as a field: one value for each area, time or group."""

import numpy as np
import pandas as pd

from sympatry.arguments import whole_number
from sympatry.arrays import Floats
from sympatry.errors import SympatryError, listing, suggestion
from sympatry.model.structures.groups import Groups
from sympatry.results.hierarchy import HierarchyResult
from sympatry.results.sampled import summarise

_TYPES = ("expected", "effect")


def term_position(result: HierarchyResult, term: str | None) -> int:
    """Of the terms so named, or of all, the first in space or time, else the first with an intercept."""
    if not isinstance(result, HierarchyResult):
        raise SympatryError("This takes a fitted model of one response, such as Model('y ~ (1 | site)').fit(table).")
    structures, named = result.setup.structures, result.positions(term)
    usable = [position for position in named if "Intercept" in structures[position].effects]
    if not usable:
        labels = listing(structures[position].label for position in named)
        raise SympatryError(f"{labels} has slopes but no intercept. Use group_effects().")
    return min(usable, key=lambda position: isinstance(structures[position], Groups))


def intercepts(result: HierarchyResult, position: int) -> pd.DataFrame:
    table = result.group_effects(result.random_terms[position])
    return table[table["effect"] == "Intercept"].drop(columns=["term", "effect"]).reset_index(drop=True)


def _scaled(result: HierarchyResult, type: str, beta: Floats, effects: Floats, theta: Floats) -> Floats:
    """From coefficients (draws, terms), effects (draws, units) and theta (draws, 1, slots)."""
    if type not in _TYPES:
        raise SympatryError(f"There is no field of type {type!r}. {suggestion(str(type), _TYPES)}")
    level = beta @ result.setup.training.covariates.mean(0)
    return effects if type == "effect" else result.family.mean(level[:, None] + effects, theta)


def _draws(result: HierarchyResult, position: int, type: str) -> Floats:
    draws = result.parameter_draws()
    return _scaled(
        result, type, draws["beta"][:, 0], draws[f"effects_{position}"][:, :, 0], result.theta_of(draws["parameters"])
    )


def field(result: HierarchyResult, term: str | None = None, type: str = "expected") -> pd.DataFrame:
    """Each unit's value with its 95 % interval, and the number of `rows` observed in it.

    "effect" is the term alone, on the link scale. "expected" is the mean response that it gives at the covariates'
    means, with no offset and the other random terms at zero.
    """
    position = term_position(result, term)
    table = intercepts(result, position)[["unit", "rows", "estimate", "se", "lower", "upper"]]
    if type == "effect":
        return table
    mean, se, lower, upper = summarise(_draws(result, position, type))
    if not result.bayesian:
        mean = _scaled(
            result, type, result.statistics("beta")[0], table["estimate"].to_numpy()[None], result.theta()[None]
        )[0]
    return table.assign(estimate=mean, se=se, lower=lower, upper=upper)


def field_draws(
    result: HierarchyResult, draws: int = 3, term: str | None = None, type: str = "expected", seed: int = 0
) -> pd.DataFrame:
    """Draws of the whole field, units by draws."""
    position = term_position(result, term)
    available, count = _draws(result, position, type), whole_number("draws", draws, 1)
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    chosen = available[rng.choice(len(available), count, replace=count > len(available))]
    return pd.DataFrame(chosen.T, pd.Index(result.setup.structures[position].units, name="unit"))
