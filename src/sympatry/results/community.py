"""What a fitted community answers, whichever engine fitted it."""

from abc import abstractmethod
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from sympatry.arrays import Floats, Ints, Mask
from sympatry.engines.mcmc.runner import Draws
from sympatry.errors import SympatryError, suggestion
from sympatry.families import Law
from sympatry.families.occupancy import OccupancyLaw
from sympatry.formula import Design, RandomTerm, describe_columns, parse_formula
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.rows import Rows
from sympatry.model.specification import Specification
from sympatry.results import hurdles, two_parts
from sympatry.results.answers import CommunityAnswers
from sympatry.results.community_fields import field_names
from sympatry.results.community_structure import CommunityStructure
from sympatry.results.community_terms import Effect, term_effect
from sympatry.results.predictor import NEW_EXCESS
from sympatry.results.storage import Labelled, Stored, unlabelled, used_columns
from sympatry.results.stored_neighbours import with_neighbours

_STATED = ("traits", "presence", "visits", "detection")

_DOUBLING = 2 * np.log(2)  # the variance of eta that doubles the mean of its exponential


class CommunityResult(CommunityStructure, CommunityAnswers):
    setup: CommunitySetup

    def describe(self, model: Specification, setup: CommunitySetup) -> None:
        """Name the quantities that both engines report."""
        self.model, self.setup, self.family = model, setup, setup.family
        specific = setup.terms[: setup.specific]
        self.factors: dict[int, slice] = {}
        """For each latent term, by its position among the random terms, its part of the loadings."""
        parameters: list[str] = []
        factors: list[str] = []
        self.labels = {"response": setup.species, "term": setup.terms, "trait": setup.traits.names}
        self.labels |= {"specific_term": specific, "other_term": specific}
        self.dimensions = {
            "beta": ("response", "term"),
            "gamma": ("trait", "term"),
            "community": ("term",),
            "V": ("specific_term", "other_term"),
            "loadings": ("response", "factor"),
            "latent_variance": ("response",),
            "parameters": ("parameter",),
            "included": ("response", "selected_term"),
            "nodes_own": ("response", "own_node"),
            "shapes_own": ("response", "own_shape"),
        }
        for position, level in enumerate(setup.levels):
            term = setup.random[position]
            names = [f"{term.label}[{number + 1}]" for number in range(level.rank)]
            self.labels |= {f"unit_{position}": setup.parts[position].labels, f"factor_{position}": names}
            self._name_level(position)
            if not level.shared:
                self.factors[position] = slice(len(factors), len(factors) + level.rank)
                factors += names
            elif level.lattice is None:
                parameters.append(f"sd({term.label})")
        parameters += [f"sd({term} | species)" for term in specific if model.pooling]
        if setup.tree is not None:
            parameters += [f"rho({term})" for term in specific] if model.phylogeny == "per_covariate" else ["rho"]
        parameters += field_names(setup) + setup.responses.layout.names
        self.labels |= {"factor": factors, "parameter": parameters, "selected_term": list(model.parsed.selected)}

    def _name_level(self, position: int) -> None:
        factor, setup = f"factor_{position}", self.setup
        axes = {
            "scores": (f"unit_{position}", factor),
            "nodes": (f"node_{position}", factor),
            "shapes": (factor, f"shape_{position}"),
            "scale": (),
            "further": ("response", f"further_factor_{position}"),
            "implied": ("response", f"covariate_{position}"),
        }
        self.dimensions |= {f"{name}_{position}": dimensions for name, dimensions in axes.items()}
        if setup.random[position].on:
            self.labels[f"covariate_{position}"] = setup.parts[position].structures[-1].effects

    @abstractmethod
    def fit_description(self) -> list[str]: ...

    @abstractmethod
    def _fit_again(self, setup: CommunitySetup) -> "CommunityResult": ...

    @abstractmethod
    def _directions(self, factors: Ints) -> Floats:
        """Vectors, one row a species, whose inner products are the associations."""

    @abstractmethod
    def _configuration(self, position: int) -> tuple[Floats, Floats]:
        """A latent term's scores and loadings, in any one orientation."""

    @property
    def table(self) -> pd.DataFrame:
        return self.setup.survey.sites

    @property
    def random(self) -> list[RandomTerm]:
        return self.setup.random

    @property
    def designs(self) -> list[Design]:
        return self.setup.columns.designs

    def observed(self) -> pd.DataFrame:
        species = self.setup.survey.species
        return (
            species.copy() if self.model.trials is None else pd.DataFrame(self.setup.y, species.index, species.columns)
        )

    def weights(self) -> Floats:
        return self.setup.training.weight

    def theta_of(self, parameters: Floats) -> Floats:
        return self.setup.responses.layout.theta(parameters)

    def refit(self, rows: Ints) -> "CommunityResult":
        return self._fit_again(self.setup_for(rows))

    def setup_for(self, rows: Ints) -> CommunitySetup:
        survey = self.setup.survey.take(rows)
        try:
            setup = CommunitySetup(self.model, survey, ranks=self.setup.ranks)
            setup.rows(self.table)
        except SympatryError:  # these rows lack a level, say: its effect is then left to its prior
            setup = CommunitySetup(self.model, survey, like=self.setup)
        return setup

    @cached_property
    def log_link(self) -> Mask:
        return super().law(self.setup.training).log_link

    def law(self, rows: Rows, draws: Draws | None = None) -> Law:
        law = super().law(rows, draws)
        if rows.visits:
            return OccupancyLaw.of(law, *rows.visits)
        if not rows.presence:
            return hurdles.StackedLaw(law.family, law.theta, law.trials) if self.family.has_parts else law
        return hurdles.hurdle_law(
            law, rows, self.central_moments if draws is None else partial(self.linear_predictor, draws=draws)
        )

    def central_moments(self, rows: Rows) -> tuple[Floats, Floats]:
        """The mean and variance of eta, (1, species, rows)."""
        eta, variance = self.linear_predictor(rows, self.some_draws(50))
        return eta.mean(0, keepdims=True), eta.var(0, keepdims=True) + variance.mean(0, keepdims=True)

    occupancy = two_parts.occupancy

    def training_logs(self, without: tuple[int, ...]) -> Floats:
        """For each species, the log of the fitted rows' summed exp(eta), with these random terms left out."""
        rows, logs = self.setup.training, []
        for batch in self.batches(rows, self.some_draws(100)):
            effects = [effect.mean() for k, effect in enumerate(self.term_effects(rows, batch)) if k not in without]
            logs.append(logsumexp(self.fixed_effect(rows, batch) + rows.offset + sum(effects), axis=2))
        drawn = np.concatenate(logs)  # averaged as a prediction is
        return np.asarray(np.minimum(logsumexp(drawn, axis=0) - np.log(len(drawn)), drawn.mean(0) + NEW_EXCESS))

    @cached_property
    def _most_variance(self) -> dict[tuple[int, ...], Floats]:
        return {}

    def supported(self, rows: Rows, eta: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Under a log link, a normal law's mean can come from values far beyond any that were seen.

        So the variance is held to what would have given the fitted rows, had their units been new, twice their mean.
        """
        new = np.array([units < 0 for units in rows.units], bool).reshape(-1, len(rows.offset))
        if not (self.log_link.any() and new.any()):
            return eta, variance
        codes = 2 ** np.arange(len(new), dtype=float) @ new  # which terms are new in each row
        limits = np.full((len(self.responses), len(codes)), np.inf)
        for code in np.unique(codes[codes > 0]):
            chosen = codes == code
            if (terms := tuple(np.flatnonzero(new[:, chosen.argmax()]).tolist())) not in self._most_variance:
                self._most_variance[terms] = _DOUBLING + 2 * (self.training_logs(()) - self.training_logs(terms))
            limits[:, chosen] = np.where(self.log_link, self._most_variance[terms][:, None], np.inf)
        # Where leaving the terms out already raises the mean, eta gives way, as far as the row's units are unknown.
        excess = np.maximum(_DOUBLING - limits, 0) * np.minimum(variance / _DOUBLING, 1)
        return eta - excess / 2 if excess.any() else eta, np.minimum(variance, np.maximum(limits, _DOUBLING))

    def fixed_effect(self, rows: Rows, draws: Draws, columns: Ints | None = None) -> Floats:
        """The part of eta (draws, species, rows) from the covariates, or from some columns of their design."""
        chosen = np.arange(len(self.setup.terms)) if columns is None else np.asarray(columns)
        effect = (draws["beta"] if columns is None else draws["beta"][..., chosen]) @ rows.covariates[:, chosen].T
        for column, values in enumerate(() if rows.local is None else rows.local, self.setup.columns.plain):
            if column in chosen:
                effect += draws["beta"][..., column, None] * values
        return np.asarray(effect)

    def term_effects(self, rows: Rows, draws: Draws) -> list[Effect]:
        """One for each of `setup.random`."""
        return [term_effect(self.setup, k, self.factors.get(k), rows, draws) for k in range(len(self.setup.random))]

    def linear_predictor(self, rows: Rows, draws: Draws) -> tuple[Floats, Floats]:
        eta = self.fixed_effect(rows, draws)
        if rows.offset.any():
            eta += rows.offset
        variance = np.zeros((len(eta), 1, 1))
        for effect in self.term_effects(rows, draws):
            if (mean := effect.mean()).size > 1 or mean.any():
                eta += mean
            variance = variance + effect.variance()
        return eta, variance

    def coefficients(self) -> pd.DataFrame:
        table = super().coefficients()
        return table if self.setup.applies.all() else table[self.setup.applies.ravel()].reset_index(drop=True)

    def community_effects(self) -> pd.DataFrame:
        """Each term's mean effect: over the population of species with pooling, over these species without."""
        return self.tabulate("community")

    def trait_effects(self) -> pd.DataFrame:
        """The fourth corner: how each term's effect changes with each trait. `coefficients` has the total slopes."""
        if self.model.traits is None and not self.model.pooling:
            raise SympatryError("The model has no traits. Give Model a formula for them, such as traits='~ height'.")
        setup, own = self.setup, () if self.model.pooling else self.setup.columns.intercepts
        free = [term for column, term in enumerate(setup.terms[: setup.specific]) if column not in own]
        table = self.tabulate("gamma")
        return table[table["term"].isin(free)].reset_index(drop=True)

    def latent_positions(self, term: str | None) -> list[int]:
        known = {self.setup.random[position].label: position for position in self.factors}
        if not known:
            raise SympatryError("The model has no latent term. Add one to its formula, such as latent(2).")
        if term is None:
            return list(known.values())
        matches = [position for position in self.factors if self.random[position].is_called(term)]
        if not matches:
            raise SympatryError(f"The model has no latent term {term!r}. {suggestion(str(term), known)}")
        return matches

    @property
    def latent_terms(self) -> list[str]:
        return [self.setup.random[position].label for position in self.factors]

    def latent_variance(self) -> pd.DataFrame:
        """Each species' sum of squared loadings, over all latent terms."""
        self.latent_positions(None)
        return self.tabulate("latent_variance").set_index("response")

    def latent_directions(self, term: str | None) -> Floats:
        """Vectors, one row a species, whose inner products are the residual associations."""
        every = np.arange(len(self.labels["factor"]))
        positions = self.latent_positions(term)
        residual = [position for position in positions if self.setup.random[position].residual] or positions
        return self._directions(np.concatenate([every[self.factors[position]] for position in residual]))

    def principal_axes(self, position: int) -> pd.DataFrame:
        """One latent term's scores and loadings, as `ordination` gives them."""
        scores, loadings = self._configuration(position)
        axes = self.setup.levels[position].axes(loadings)
        table = pd.DataFrame(np.vstack([scores, loadings]) @ axes, columns=[f"axis{h + 1}" for h in range(len(axes))])
        table.insert(0, "name", self.setup.parts[position].labels + self.setup.species)
        table.insert(0, "kind", ["site"] * len(scores) + ["species"] * len(loadings))
        return table

    def description(self) -> list[str]:
        model, setup = self.model, self.setup
        unobserved = int(np.isnan(setup.y).sum())
        lines = [
            f"Model: {model.formula}"
            + "".join(f", {name} {given}" for name in _STATED if (given := getattr(model, name))),
            f"Family: {self.family.describe()}; "
            + (f"species pooled, {setup.prior.name} priors" if model.pooling else "species not pooled"),
            f"Data: {len(self.table)} {'visits' if model.visits else 'sites'}, {len(setup.species)} species"
            + (f", {unobserved} cells unobserved" if unobserved else ""),
            *(f"  {line}" for line in describe_columns(model.parsed, self.table)),
        ]
        if setup.survey.tree is not None:
            lines.append("  Related species' coefficients are alike by rho" if setup.tree else "  The tree is not used")
        if model.traits is not None and setup.survey.traits is not None:
            lines += [f"  Trait {line}" for line in describe_columns(parse_formula(model.traits), setup.survey.traits)]
        lines += [f"  {label}: {self.factors_in_use(label)}" for label in setup.open_terms]
        return lines + self.fit_description()

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        traits = {"Trait effects": self.trait_effects()} if self.model.traits else {}
        traits |= {"Inclusion probabilities": self.inclusion().reset_index()} if self.model.parsed.selected else {}
        return {"Community effects": self.community_effects(), **traits, **super().summary_tables()}

    def store(self, kind: str, facts: dict[str, Any], groups: dict[str, dict[str, Labelled]]) -> Stored:
        survey = self.setup.survey
        tables = {
            "species": survey.species,
            "sites": used_columns(survey.sites, self.setup.site_columns),
        }
        if survey.traits is not None:
            tables["traits"] = used_columns(
                survey.traits, [*self.model.trait_terms.columns, *self.setup.responses.trait_columns]
            )
        if survey.tree is not None:
            groups = groups | {"tree": unlabelled(vars(survey.tree))}
        facts = facts | {"model": self.model.arguments(), "seconds": self.seconds, "ranks": self.setup.ranks}
        return with_neighbours(Stored(kind, facts, tables, groups, self.labels), survey.neighbours)
