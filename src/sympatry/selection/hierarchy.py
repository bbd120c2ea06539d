"""Selection functions as the one-response engines take them, for random slopes and for MCMC."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from sympatry.api import Model
from sympatry.arrays import Floats, Mask
from sympatry.data.columns import Columns
from sympatry.errors import SympatryError, listing
from sympatry.formula import Expr
from sympatry.model.hierarchy_setup import HierarchySetup
from sympatry.model.likelihood import Likelihood
from sympatry.model.observations import Observations
from sympatry.model.response import Response
from sympatry.model.rows import Rows
from sympatry.model.structures.base import sd_parameter
from sympatry.model.structures.groups import Groups
from sympatry.selection.estimation import check_estimable, maximise
from sympatry.selection.likelihood import GroupedLikelihood
from sympatry.selection.locations import Locations
from sympatry.selection.points import NO_ANIMAL, Independent, Matched, Points

_LEAST_RUN = 30
_FAR = 20  # standard deviations from zero


def _intercept_sd(grouping: tuple[str, ...]) -> str:
    return f"sd(Intercept | {':'.join(grouping)})"


def added_intercepts(locations: Locations) -> tuple[list[str], dict[str, str]]:
    """A random intercept for each grouping that has slopes but none, in a logistic model of used and available points.

    There the intercept is minus the log of the mean available w, so it must move freely with the slopes or they are
    biased. The priors returned keep it from shrinking (Muff, Signer and Fieberg 2020), unless the population's
    intercept is wanted for a probability.
    """
    model = locations.model
    if model.choice_set or model.census:
        return [], {}
    have = {term.grouping for term in model.parsed.random if term.slopes.intercept}
    have |= {term[0].columns for term in model.parsed.fixed.terms if len(term) == 1}
    lacking = dict.fromkeys(term.grouping for term in model.parsed.random if term.grouping not in have)
    terms = [f"(1 | {':'.join(Expr('column', name).code for name in grouping)})" for grouping in lacking]
    priors = {_intercept_sd(grouping): "fixed(1000)" for grouping in lacking}
    return terms, {} if model.sampling_fractions else priors


def _check_errors(locations: Locations) -> None:
    """The engines have no sandwich, so without random terms they would take every row or set to be independent."""
    model = locations.model
    asked = model.errors or ("clustered" if len(locations.animals) > 1 else model.unclustered_errors)
    if asked != "classical" and not model.parsed.random:
        slopes = f"Let the animals differ, with a term such as (0 + x | {model.animal}) for each covariate x. Or use"
        raise SympatryError(
            f"sample() and priors= cannot give {asked} errors, and the intervals could be far too narrow without them. "
            f"{slopes if model.animal else 'Use'} fit() with no priors, where offset(2 * x) fixes a coefficient. "
            "If the choices really are independent, give errors='classical'."
        )


class SelectionSetup(HierarchySetup):
    """Its rows are the `points`, in their order. Transforms such as scale() are learnt on the user's table."""

    model: Model

    def __init__(self, locations: Locations) -> None:
        _check_errors(locations)
        selection, points = locations.model, locations.points
        self.added, self.added_priors = added_intercepts(locations)
        self._free_sds = self.added_priors.keys() - (selection.priors or {}).keys()
        ending = " - 1" if selection.choice_set else "".join(f" + {term}" for term in self.added)
        self.model = Model(
            selection.formula + ending, "binomial", priors={**self.added_priors, **(selection.priors or {})}
        )
        table = self._with_animals(locations)
        self.pool = points.rows[(points.animal == NO_ANIMAL) & bool(self.model.parsed.random)]
        """The rows that are repeated for each animal."""
        if isinstance(points, Independent) and len(self.pool):
            points = points.with_own_pools()
        self.points: Points = points
        self.table, self.neighbours, self.hidden = table.take(points.rows), None, None
        if selection.animal and points is not locations.points:
            self.table[selection.animal] = pd.Categorical.from_codes(points.animal, pd.Index(locations.animals))
        self.terms, values = locations.design.names, points.take(locations.design.values)
        check_estimable(points, values, self.terms)
        self.design, self.seen = replace(locations.design, values=values.T), np.ones(len(points.rows), bool)
        self.response = Response(str(selection.response), points.used, np.ones(len(self.seen)), points.weight)
        self.observations = Observations(self.model.law, points.used[None], points.weight)
        level = self.observations.start[0]
        self.level, self.scale = 0.0 if selection.choice_set else float(level[0]), 1.0
        self.groups = [self._arranged(Groups(term, table, self.scale)) for term in self.model.parsed.random]
        self.structures = list(self.groups)
        units, slopes = [groups.index for groups in self.groups], [groups.slopes for groups in self.groups]
        self.training = Rows(self.design.values, points.offset, self.response.trials, units, slopes)
        self._assign_priors()
        self._whiten()

    def _with_animals(self, locations: Locations) -> pd.DataFrame:
        """The columns that are read, with the shared available points lent to the first animal."""
        selection = locations.model
        columns = {name: Columns(locations.table).cells(name).array for name in selection.columns}
        if selection.animal:
            codes = np.maximum(locations.animal, 0)
            columns[selection.animal] = pd.Categorical.from_codes(codes, pd.Index(locations.animals))
        return pd.DataFrame(columns, locations.table.index, copy=False)

    def _has_free_intercept(self, groups: Groups) -> bool:
        return _intercept_sd(groups.grouping.grouping) in self._free_sds and "Intercept" not in groups.effects

    def _arranged(self, groups: Groups) -> Groups:
        points = self.points
        if isinstance(points, Matched) and points.varies(groups.index):
            raise SympatryError(
                f"The groups of {groups.label} differ within a choice set. If set ids are reused between animals, "
                "give animal=. Otherwise group by something that each set has one of."
            )
        groups.index, groups.slopes = groups.grouping.locate(self.table), points.take(groups.slopes).T
        if not isinstance(points, Matched):
            self._check_identified(groups.label, groups.width == 1, groups.index)
            if self._has_free_intercept(groups) and (spreads := groups.slopes.std(0)).all():
                # It would have to cancel the slope times the mean, which for a year or a northing is beyond its sd.
                means = groups.slopes.mean(0)
                groups.slopes = groups.slopes - means * (np.abs(means) > _FAR * spreads)
                self._scale_sds(groups, spreads)
            return groups
        spreads = np.sqrt(np.mean(groups.slopes**2, axis=0))
        if not spreads.all():
            raise SympatryError(
                f"In {groups.label}, {listing(np.array(groups.effects)[spreads == 0])} is constant within every choice "
                "set, so it cannot affect which point is used. Give slopes alone, as in (0 + x | animal)."
            )
        self._scale_sds(groups, spreads)
        return groups

    def _scale_sds(self, groups: Groups, spreads: Floats) -> None:
        """A slope is large or small by how much its covariate differs among the points that are compared."""
        for k, spread in enumerate(spreads):
            groups.parameters[k] = sd_parameter(groups.parameters[k].name, self.scale / spread)

    @cached_property
    def likelihood(self) -> Likelihood:
        offset = self.training.offset + self.design.values @ self.origin
        grouped = GroupedLikelihood(self.points, self.covariates, offset, self.field)
        # Where the groups change every few rows, the likelihood that goes row by row is the faster.
        scattered = isinstance(self.points, Independent) and len(grouped.places) > len(offset) / _LEAST_RUN
        return super().likelihood if scattered else grouped

    def separated(self, among: Mask) -> list[str]:
        values = np.ascontiguousarray(self.design.values.T[among])
        unbounded = maximise(self.points, values, self.intercept and bool(among[0])).unbounded
        return list(np.array(self.terms)[among][unbounded])
