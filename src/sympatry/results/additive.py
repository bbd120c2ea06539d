"""A result whose linear predictor is a sum of covariates' and random terms' parts. All answers are built on this."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.data.coordinates import usual_coordinates
from sympatry.engines.mcmc.runner import Draws
from sympatry.formula import Design, Formula, RandomTerm
from sympatry.model.rows import Rows
from sympatry.results.community_terms import Effect
from sympatry.results.fixed_terms import FixedTerms, terms_of
from sympatry.results.modelled import Modelled

_HELD_CELLS = 2**23


class Additive(Modelled):
    @property
    @abstractmethod
    def random(self) -> list[RandomTerm]:
        """In the order of `Rows.units` and `term_effects`."""

    @property
    @abstractmethod
    def designs(self) -> list[Design]:
        """Their columns, side by side, are those of `Rows.covariates`."""

    @property
    def formulas(self) -> list[Formula]:
        return self.model.formulas

    @property
    def local_columns(self) -> list[str]:
        local = self.setup.columns.local_names(self.table) if self.model.parsed.per_species else ()
        return [name for names in local for name in names]

    @property
    def size_columns(self) -> list[str]:
        model, response = self.model, self.model.parsed.response
        trials = model.trials.values() if isinstance(model.trials, Mapping) else [model.trials]
        named = [name for name in (*trials, model.weights) if isinstance(name, str)]
        return named + (list(response.columns) if response is not None and response.is_call("cbind") else [])

    @abstractmethod
    def term_effects(self, rows: Rows, draws: Draws) -> list[Effect]: ...

    @abstractmethod
    def fixed_effect(self, rows: Rows, draws: Draws, columns: Ints | None = None) -> Floats: ...

    @property
    def responses(self) -> list[str]:
        return self.labels["response"]

    def coordinates(self, table: pd.DataFrame) -> tuple[str, str] | None:
        """The columns that place rows on a map: those of a spatial term, or those that are named as usual."""
        planes = [part.grouping for term in self.random for part in term.parts if part.measured]
        response = self.model.parsed.response
        usual = usual_coordinates(name for name in table if not response or name not in response.columns)
        return next(((one[0], one[1]) for one in planes if len(one) == 2 and set(one) <= set(table)), usual)

    def fixed_terms(self, presence: bool = False) -> FixedTerms:
        """The covariates and the columns of each term but the intercept; or of those of a hurdle's presence."""
        formula, named = (self.model.formulas[-1], "presence({})") if presence else (self.model.parsed, "{}")
        return terms_of(formula, getattr(self.setup, "column_terms", self.designs[0].terms), named)

    def species_designs(self, rows: Rows) -> Iterator[tuple[slice, Floats]]:
        """Responses that have one design, and that design. It is all of them, unless covariates differ by species."""
        if rows.local is None:
            yield slice(None), rows.covariates
            return
        first = self.setup.columns.plain
        for species, local in enumerate(rows.local.transpose(1, 2, 0)):
            design = rows.covariates.copy()
            design[:, first : first + local.shape[1]] = local
            yield slice(species, species + 1), design

    @cached_property
    def has_absences(self) -> bool:
        """Whether every response is an amount that can be exactly zero, so that richness means something."""
        law = self.law(self.setup.training)
        if any(family.has_units for family in law.family.each(len(self.responses))):
            return False
        with np.errstate(all="ignore"):
            chances = law.presence(np.full((1, len(self.responses), len(self.table)), -8.0))
        parts = np.array([family.has_parts for family in law.family.each(len(self.responses))])
        return bool(((chances < 1 - 1e-9).any(2) | parts).all())

    def can_forget(self, position: int) -> bool:
        """Whether `Rows.as_new` gives the term's fitted units the law that they would have without their own rows."""
        return True

    def all_draws(self) -> Draws:
        return self.parameter_draws()

    def some_draws(self, most: int | None = None) -> Draws:
        """Evenly spaced over the chains."""
        draws = self.parameter_draws()
        step = -(-len(draws["beta"]) // most) if most else 1
        return {name: values[::step] for name, values in draws.items()}

    def batches(self, rows: Rows, draws: Draws, cells: int = 2**17) -> Iterator[Draws]:
        """So few draws at a time that their tables for these rows stay in the cache."""
        step = max(cells // (len(rows.offset) * len(self.responses)), 1)
        step = min(step, _HELD_CELLS // (len(self.table) * len(self.responses)) + 1)
        for start in range(0, len(draws["beta"]), step):
            yield {name: values[start : start + step] for name, values in draws.items()}
