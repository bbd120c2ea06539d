"""A result whose linear predictor is a sum of covariates' and random terms' parts. All answers are built on this."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.data.coordinates import usual_coordinates
from sympatry.engines.mcmc.runner import Draws
from sympatry.formula import Design, RandomTerm
from sympatry.formula.terms import term_name
from sympatry.model.rows import Rows
from sympatry.results.community_terms import Effect
from sympatry.results.modelled import Modelled

_CACHED_CELLS, _HELD_CELLS = 2**17, 2**23


class Additive(Modelled):
    @property
    @abstractmethod
    def random(self) -> list[RandomTerm]:
        """In the order of `Rows.units` and `term_effects`."""

    @property
    @abstractmethod
    def designs(self) -> list[Design]:
        """Their columns, side by side, are those of `Rows.covariates`."""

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

    def fixed_terms(self) -> dict[str, tuple[frozenset[str], Ints]]:
        """For each term but the intercept, the covariates that it reads and its columns of the design."""
        formula, owners = self.model.parsed, np.array([name for design in self.designs for name in design.terms])
        return {
            term_name(term): (frozenset(name for part in term for name in part.columns), columns)
            for term in (*formula.fixed.terms, *formula.shared.terms)
            if len(columns := np.flatnonzero(owners == term_name(term)))
        }

    def terms_with(self, name: str) -> list[str]:
        """The terms that read this covariate; or this term, and the interactions that contain it."""
        wanted = set("".join(str(name).split()).split(":"))
        terms = self.fixed_terms().items()
        return [term for term, (reads, _) in terms if name in reads or wanted <= set("".join(term.split()).split(":"))]

    def all_draws(self) -> Draws:
        return self.parameter_draws()

    def some_draws(self, most: int | None = None) -> Draws:
        """Evenly spaced over the chains."""
        draws = self.parameter_draws()
        step = -(-len(draws["beta"]) // most) if most else 1
        return {name: values[::step] for name, values in draws.items()}

    def batches(self, rows: Rows, draws: Draws) -> Iterator[Draws]:
        """So few draws at a time that their tables for these rows stay in the cache."""
        step = max(_CACHED_CELLS // (len(rows.offset) * len(self.responses)), 1)
        step = min(step, _HELD_CELLS // (len(self.table) * len(self.responses)) + 1)
        for start in range(0, len(draws["beta"]), step):
            yield {name: values[start : start + step] for name, values in draws.items()}
