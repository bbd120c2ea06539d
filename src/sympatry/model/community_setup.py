"""Joins a model to a survey: designs and units for the results, and a `Community` for the engines."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Mask
from sympatry.data.survey import Survey
from sympatry.errors import SympatryError, listing
from sympatry.formula import Design, RandomTerm, check_rank
from sympatry.model.community import Community
from sympatry.model.community_priors import COMMUNITY_PRIORS
from sympatry.model.community_scale import WorkingScale
from sympatry.model.covariate_columns import CovariateColumns
from sympatry.model.kinship import Kinship
from sympatry.model.presence import HurdleColumns, stacked, stacked_lattice, stacked_level
from sympatry.model.random_parts import Located, RandomPart, own_lattice
from sympatry.model.rows import Rows, total_offset
from sympatry.model.species_table import SpeciesTable
from sympatry.model.specification import Specification

_ORDER = ("shared", "latent", "own")


def _check_supported(model: Specification, survey: Survey) -> None:
    if not survey.species.shape[1]:
        raise SympatryError("The survey has no species table. Give one, or name a response: 'y ~ x'.")
    if isinstance(model.priors, Mapping):
        raise SympatryError(f"For a species table, priors= is one of {listing(COMMUNITY_PRIORS)}.")
    if model.weights is not None:
        raise SympatryError("weights= is for one response.")
    if not model.parsed.fixed:
        raise SympatryError("Each species needs an intercept or a covariate of its own. Remove the 0 or - 1.")
    if model.traits is not None and not model.pooling and not model.parsed.fixed.terms:
        raise SympatryError("Without pooling, traits explain only slopes, and the formula has none. Add a covariate.")
    if model.phylogeny and (survey.tree is None or not model.pooling):
        raise SympatryError("phylogeny= needs pooling, and a survey with a tree: read_survey(..., tree=...).")
    traits = () if survey.traits is None else survey.traits.columns
    if misplaced := [name for name in model.parsed.columns if name in traits and name not in survey.sites]:
        raise SympatryError(
            f"{listing(misplaced)} is a trait, and the formula takes only site columns. With "
            f"traits='~ {misplaced[0]}', it acts on the intercepts and on every slope."
        )
    if model.traits is not None and survey.traits is None:
        raise SympatryError("The model has traits=, but the survey has none. Give read_survey a table of traits.")


def _check_own(term: RandomTerm, part: RandomPart, responses: SpeciesTable) -> None:
    if term.structure != "independent" or term.slopes.terms or np.bincount(part.units.index).max() > 1:
        return
    families = responses.family.each(len(responses.species))
    if any(family.has_trials for family in families) and responses.model.trials is None:
        raise SympatryError(f"{term.label} has one row a group, and 0/1 data say nothing of its sd. Leave it out.")
    if any(family.is_normal for family in families):
        raise SympatryError(f"{term.label} has one row a group, so it cannot be told from sigma. Leave it out.")


class CommunitySetup:
    """`like` lends its designs, for a fit to some of its rows that must still predict the others."""

    def __init__(
        self,
        model: Specification,
        survey: Survey,
        like: "CommunitySetup | None" = None,
        ranks: Mapping[str, int] | None = None,
    ) -> None:
        _check_supported(model, survey)
        survey = survey.take(slice(None))  # a view that later edits of the user's tables do not reach
        self.model, self.survey, formula = model, survey, model.parsed
        self.species: list[str] = survey.species.columns.tolist()
        self.design_rows: pd.DataFrame = like.design_rows if like else survey.sites
        self.responses = SpeciesTable(model, survey, self.design_rows)
        self.family, self.y = self.responses.family, self.responses.y.T
        self.tree = survey.tree if model.pooling and model.phylogeny is not False else None
        self.prior = COMMUNITY_PRIORS[str(model.priors or "default")]
        traits = pd.DataFrame(index=survey.species.columns) if survey.traits is None else survey.traits
        self.traits = Design.learn(model.trait_terms, traits, "species")
        check_rank(self.traits.values, self.traits.names)
        presence = model.second_formula if model.visits is None else None
        self.columns = columns = (
            HurdleColumns(formula, presence, self.design_rows, self.species)
            if presence
            else CovariateColumns(formula, self.design_rows, self.species)
        )
        self.terms, self.column_terms, self.specific = columns.names, columns.terms, columns.specific
        covariates = columns.matrix(survey.sites) if like else columns.values
        self.ranks: dict[str, int] = dict(ranks or (like.ranks if like else {}))
        """The number of factors of each latent term that names none; one until it is chosen."""

        # Sorted, so that the order in which terms are written changes nothing. Levels come first.
        terms = [*formula.random, *columns.row_effects]
        terms = [replace(t, rank=self.ranks.get(t.label, 1)) if t.label in self.open_terms else t for t in terms]
        self.random = sorted(terms, key=lambda t: (_ORDER.index(t.loadings), t.grouping, t.rank, t.label))
        self.parts = [
            RandomPart(term, survey, self.design_rows, bool(model.pooling), term in columns.row_effects, bool(presence))
            for term in self.random
        ]
        levels, start = [], len(self.terms)
        for term, part in zip(self.random, self.parts, strict=True):
            if term.loadings == "own":
                _check_own(term, part, self.responses)
            else:
                levels.append(part.level(start, survey.sites, covariates, self.prior.gridded_ranges))
                start = levels[-1].columns.stop
        self.levels = tuple(levels)
        self.own_lattice = own_lattice(self.parts, len(covariates), self.prior.gridded_ranges)
        self.training = self._rows(survey.sites, covariates, self.responses.trials, [p.trained() for p in self.parts])
        if self.responses.visits:
            self.responses.visits.check_constant(self._predictor_columns)

    @property
    def open_terms(self) -> list[str]:
        """The latent terms whose number of factors is to be chosen."""
        return [term.label for term in self.model.parsed.random if term.loadings == "latent" and not term.rank]

    @cached_property
    def applies(self) -> Mask:
        """(species, terms). Among hurdles, a species of another family has no use for the terms of presence."""
        applies = np.ones((len(self.species), len(self.terms)), bool)
        if isinstance(self.columns, HurdleColumns):
            applies[~self.responses.hurdles, self.columns.own] = False
        return applies

    @property
    def idle_effects(self) -> int:
        """How many of the species' own coefficients and loadings act on no observation, for that reason."""
        if self.applies.all():
            return 0
        others, own = ~self.responses.hurdles, self.community.own[: len(self.terms)]
        loadings = sum(level.rank * (1 + level.quadratic) for level in self.community.latent_levels)
        return int((~self.applies & own).sum() + others.sum() * loadings)

    @property
    def _predictor_columns(self) -> list[str]:
        local = [name for names in self.columns.local_names(self.survey.sites) for name in names]
        return [*self.model.parsed.columns, *local]

    @property
    def site_columns(self) -> list[str]:
        """All that the model reads."""
        return [*self._predictor_columns, *self.responses.site_columns]

    def _rows(self, table: pd.DataFrame, covariates: Floats, trials: Floats, found: list[Located]) -> Rows:
        units, groups, located = [one[0] for one in found], [one[1] for one in found], [one[2] for one in found]
        varying, offset = [part.varying_in(table) for part in self.parts], total_offset(self.model.parsed, table)
        rows = Rows(covariates, offset, trials, units, varying, groups, located, self.columns.local(table))
        if isinstance(self.columns, HurdleColumns):
            return replace(rows, presence=self.columns.presence_rows(rows, table))
        return replace(rows, visits=self.responses.visits.read(table)) if self.responses.visits else rows

    def rows(self, table: pd.DataFrame, weighted: bool = False) -> Rows:
        covariates, trials = self.columns.matrix(table), self.responses.trials_in(table, weighted)
        return self._rows(table, covariates, trials, [part.locate(table) for part in self.parts])

    def working_design(self, rows: Rows) -> tuple[Floats, Floats | None]:
        """The common covariates (columns, rows) and the local ones, as a `Community` has them."""
        common, local = np.ascontiguousarray((rows.covariates @ self.scale.covariates).T), rows.local
        if local is not None:
            columns = slice(self.columns.plain, self.specific)
            local = local * self.scale.covariates.diagonal()[columns, None, None] + common[columns, None]
            common[columns] = 0
        return common, local

    @cached_property
    def scale(self) -> WorkingScale:
        return WorkingScale(
            self.model,
            self.prior.whiten,
            self.columns.values,
            self.columns,
            self.traits.values,
            self.responses,
            self.training,
        )

    @cached_property
    def community(self) -> Community:
        model, scale = self.model, self.scale
        rows, levels, own = self.training, self.levels, self.own_lattice
        observations, offset = self.responses.observations(rows.offset, scale.centres, scale.units)
        if rows.presence:
            offset = self.responses.stack(observations, offset, rows.presence.offset + scale.presence_centre)
            rows, own = stacked(rows), stacked_lattice(own)
            levels = tuple(map(stacked_level, levels, rows.slopes))
        covariates, local = self.working_design(rows)
        return Community(
            observations=observations,
            covariates=covariates,
            specific=self.specific,
            intercepts=self.columns.intercepts,
            offset=offset,
            traits=scale.working_traits,
            has_traits=model.traits is not None,
            levels=levels,
            pooled=bool(model.pooling),
            prior=self.prior,
            kinship=None if self.tree is None else Kinship(self.tree),
            local=local,
            selected=self.columns.selected,
            own_lattice=own,
            signal_by_column=model.phylogeny == "per_covariate",
            spare_factors=bool(self.open_terms),
            idle=None if self.applies.all() else ~self.applies[:, : self.specific],
        )
