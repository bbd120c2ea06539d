"""Joins a model to a survey: designs and units for the results, and a `Community` for the engines."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from sympatry.data.survey import Survey
from sympatry.errors import SympatryError, listing
from sympatry.formula import Design, RandomTerm, Units, check_rank
from sympatry.model.community import Community, Level
from sympatry.model.community_priors import COMMUNITY_PRIORS
from sympatry.model.community_scale import WorkingScale
from sympatry.model.kinship import Kinship
from sympatry.model.rows import Rows, find_units, total_offset
from sympatry.model.species_table import SpeciesTable
from sympatry.model.specification import Specification


def _check_supported(model: Specification, survey: Survey) -> None:
    if not survey.species.shape[1]:
        raise SympatryError("The survey has no species table. Give one, or name a response: 'y ~ x'.")
    for term in model.parsed.random:
        if term.loadings == "own" or term.structure != "independent" or term.slopes.terms or not term.slopes:
            raise SympatryError(
                f"{term.label} is not supported for a species table. Its random terms are shared(1 | group), "
                "latent(d) and latent(d, by=group)."
            )
    if isinstance(model.priors, Mapping):
        raise SympatryError(f"For a species table, priors= is one of {listing(COMMUNITY_PRIORS)}.")
    if model.weights is not None:
        raise SympatryError("weights= is for one response.")
    if not model.parsed.fixed:
        raise SympatryError("Each species needs an intercept or a covariate of its own. Remove the 0 or - 1.")
    if model.traits is not None and not model.pooling and not model.parsed.fixed.terms:
        raise SympatryError("Without pooling, traits explain only slopes, and the formula has none. Add a covariate.")
    if model.phylogeny and (survey.tree is None or not model.pooling):
        raise SympatryError("phylogeny=True needs pooling, and a survey with a tree: read_survey(..., tree=...).")
    if model.traits is not None and survey.traits is None:
        raise SympatryError("The model has traits=, but the survey has none. Give read_survey a table of traits.")


def _check_term(term: RandomTerm, units: Units, species: int) -> None:
    count = len(units.labels)
    if count <= (term.rank if term.loadings == "latent" else 1):
        raise SympatryError(f"{term.label} has only {count} unit(s), too few to estimate it. Leave the term out.")
    if term.loadings == "latent" and term.rank >= species:
        raise SympatryError(
            f"{term.label} needs more species than factors, and there are {species}. Use fewer factors."
        )


class CommunitySetup:
    """`like` lends its designs, for a fit to some of its rows that must still predict the others."""

    def __init__(self, model: Specification, survey: Survey, like: "CommunitySetup | None" = None) -> None:
        _check_supported(model, survey)
        survey = survey.take(slice(None))  # a view that later edits of the user's tables do not reach
        self.model, self.survey, formula = model, survey, model.parsed
        self.species: list[str] = survey.species.columns.tolist()
        self.responses = SpeciesTable(model, survey)
        self.family, self.y = self.responses.family, self.responses.y.T
        self.tree = survey.tree if model.pooling and model.phylogeny is not False else None
        self.prior = COMMUNITY_PRIORS[str(model.priors or "default")]
        traits = pd.DataFrame(index=survey.species.columns) if survey.traits is None else survey.traits
        self.traits = Design.learn(model.trait_terms, traits, "species")
        check_rank(self.traits.values, self.traits.names)
        self.design_rows: pd.DataFrame = like.design_rows if like else survey.sites
        self.designs: list[Design] = [
            Design.learn(terms, self.design_rows, "site") for terms in (formula.fixed, formula.shared)
        ]
        self.terms = [name for design in self.designs for name in design.names]
        self.specific = len(self.designs[0].names)
        self.design_values = np.hstack([design.values for design in self.designs])
        check_rank(self.design_values, self.terms)

        # Sorted, so that the order in which terms are written changes nothing.
        self.random = sorted(formula.random, key=lambda term: (term.loadings == "latent", term.grouping, term.rank))
        self.units = [Units.learn(term.grouping, survey.sites) for term in self.random]
        levels, start = [], len(self.terms)
        for term, units in zip(self.random, self.units, strict=True):
            _check_term(term, units, len(self.species))
            shared = term.loadings == "shared"
            columns = slice(start, start := start + (1 if shared else term.rank))
            levels.append(Level(units.index, len(units.labels), columns, shared))
        self.levels = tuple(levels)
        covariates = self.rows(survey.sites).covariates if like else self.design_values
        offset, weight = total_offset(formula, survey.sites), self.responses.trials
        self.training = Rows(covariates, offset, weight, [units.index for units in self.units])

    def rows(self, table: pd.DataFrame, weighted: bool = False) -> Rows:
        covariates = np.hstack([design.matrix(table) for design in self.designs])
        found = [find_units(units, table) for units in self.units]
        trials = self.responses.trials_in(table, weighted)
        return Rows(covariates, total_offset(self.model.parsed, table), trials, found)

    @cached_property
    def scale(self) -> WorkingScale:
        return WorkingScale(
            self.model,
            self.prior.whiten,
            self.design_values,
            self.specific,
            self.traits.values,
            self.responses,
            self.training.offset,
        )

    @cached_property
    def community(self) -> Community:
        model, scale = self.model, self.scale
        observations, offset = self.responses.observations(self.training.offset, scale.centres, scale.units)
        return Community(
            observations=observations,
            covariates=np.ascontiguousarray((self.training.covariates @ scale.covariates).T),
            specific=self.specific,
            intercept=model.parsed.fixed.intercept,
            offset=offset,
            traits=scale.working_traits,
            has_traits=model.traits is not None,
            levels=self.levels,
            pooled=bool(model.pooling),
            prior=self.prior,
            kinship=None if self.tree is None else Kinship(self.tree),
        )
