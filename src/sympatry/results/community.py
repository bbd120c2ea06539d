"""What a fitted community answers, whichever engine fitted it."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.engines.mcmc.runner import Draws
from sympatry.errors import SympatryError, suggestion
from sympatry.formula import Design, RandomTerm, describe_columns, parse_formula
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.rows import Rows
from sympatry.results.answers import CommunityAnswers
from sympatry.results.community_terms import Effect, supported_variance
from sympatry.results.storage import Labelled, Stored, unlabelled, used_columns

if TYPE_CHECKING:
    from sympatry.api import Model

__all__ = ["CommunityResult", "supported_variance"]


class CommunityResult(CommunityAnswers):
    setup: CommunitySetup

    def describe(self, model: "Model", setup: CommunitySetup) -> None:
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
        }
        for position, (term, level) in enumerate(zip(setup.random, setup.levels, strict=True)):
            names = [f"{term.label}[{number + 1}]" for number in range(level.rank)]
            self.labels |= {f"unit_{position}": setup.units[position].labels, f"factor_{position}": names}
            self.dimensions[f"scores_{position}"] = (f"unit_{position}", f"factor_{position}")
            if level.shared:
                parameters.append(f"sd({term.label})")
            else:
                self.factors[position] = slice(len(factors), len(factors) + level.rank)
                factors += names
        parameters += [f"sd({term} | species)" for term in specific if model.pooling]
        parameters += ["rho"] * (setup.tree is not None)
        parameters += setup.responses.layout.names
        self.labels |= {"factor": factors, "parameter": parameters}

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
        return self.setup.designs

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
        survey = self.setup.survey.take(rows)
        try:
            setup = CommunitySetup(self.model, survey)
            setup.rows(self.table)
        except SympatryError:  # these rows lack a level, say: its effect is then left to its prior
            setup = CommunitySetup(self.model, survey, like=self.setup)
        return self._fit_again(setup)

    def mean_predictor(self, rows: Rows, draws: Draws) -> tuple[Floats, Floats]:
        return self.linear_predictor(rows, draws, supported=bool(self.law(rows).log_link.any()))

    def fixed_effect(self, rows: Rows, draws: Draws, columns: Ints | None = None) -> Floats:
        """The part of eta (draws, species, rows) from the covariates, or from some columns of their design."""
        chosen = slice(None) if columns is None else columns
        return np.asarray(draws["beta"][..., chosen] @ rows.covariates[:, chosen].T)

    def term_effects(self, rows: Rows, draws: Draws) -> list[Effect]:
        """One for each of `setup.random`."""
        effects = []
        for position, (term, units) in enumerate(zip(self.setup.random, rows.units, strict=True)):
            # Shared terms come first, among the random terms as among the parameters.
            if position in self.factors:
                loadings = draws["loadings"][..., self.factors[position]]
            else:
                loadings = draws["parameters"][:, position, None, None]
            new = units < 0
            values = (draws[f"scores_{position}"][:, units] * ~new[:, None]).swapaxes(1, 2)
            sds = np.broadcast_to(new.astype(float), (1, *values.shape[1:]))
            effects.append(Effect(term.label, rows.groups[position], loadings, values, sds))
        return effects

    def linear_predictor(self, rows: Rows, draws: Draws, supported: bool = False) -> tuple[Floats, Floats]:
        eta = self.fixed_effect(rows, draws)
        eta += rows.offset
        variance = np.zeros((len(eta), 1, 1))
        for position, effect in enumerate(self.term_effects(rows, draws)):
            eta += effect.mean()
            added = effect.variance()
            if supported and effect.sds.any():
                limit = supported_variance(effect.loadings[..., : effect.factors], draws[f"scores_{position}"])
                added = np.where(self.law(rows).log_link, np.minimum(added, limit[..., None]), added)
            variance = variance + added
        return eta, variance

    def community_effects(self) -> pd.DataFrame:
        """Each term's mean effect: over the population of species with pooling, over these species without."""
        return self.tabulate("community")

    def trait_effects(self) -> pd.DataFrame:
        """The fourth corner: how each term's effect changes with each trait. `coefficients` has the total slopes."""
        if self.model.traits is None and not self.model.pooling:
            raise SympatryError("The model has no traits. Give Model a formula for them, such as traits='~ height'.")
        free = self.setup.terms[int(self.model.parsed.fixed.intercept and not self.model.pooling) : self.setup.specific]
        table = self.tabulate("gamma")
        return table[table["term"].isin(free)].reset_index(drop=True)

    def latent_positions(self, term: str | None) -> list[int]:
        known = {self.setup.random[position].label: position for position in self.factors}
        if not known:
            raise SympatryError("The model has no latent term. Add one to its formula, such as latent(2).")
        if term is None:
            return list(known.values())
        matches = [
            position for label, position in known.items() if "".join(label.split()) == "".join(str(term).split())
        ]
        matches = matches or [p for p in known.values() if ":".join(self.setup.random[p].grouping) == term]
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
        return self._directions(np.concatenate([every[self.factors[p]] for p in self.latent_positions(term)]))

    def principal_axes(self, position: int) -> pd.DataFrame:
        """One latent term's scores and loadings, as `ordination` gives them."""
        scores, loadings = self._configuration(position)
        axes = np.linalg.eigh(loadings.T @ loadings)[1][:, ::-1]
        axes = axes * np.where(((loadings @ axes) ** 3).sum(0) < 0, -1, 1)
        table = pd.DataFrame(np.vstack([scores, loadings]) @ axes, columns=[f"axis{h + 1}" for h in range(len(axes))])
        table.insert(0, "name", self.setup.units[position].labels + self.setup.species)
        table.insert(0, "kind", ["site"] * len(scores) + ["species"] * len(loadings))
        return table

    def description(self) -> list[str]:
        model, setup = self.model, self.setup
        unobserved = int(np.isnan(setup.y).sum())
        lines = [
            f"Model: {model.formula}" + (f", traits {model.traits}" if model.traits else ""),
            f"Family: {self.family.describe()}; "
            + (f"species pooled, {setup.prior.name} priors" if model.pooling else "species not pooled"),
            f"Data: {len(self.table)} sites, {len(setup.species)} species"
            + (f", {unobserved} cells unobserved" if unobserved else ""),
            *(f"  {line}" for line in describe_columns(model.parsed, self.table)),
        ]
        if setup.survey.tree is not None:
            lines.append("  Related species' coefficients are alike by rho" if setup.tree else "  The tree is not used")
        if model.traits is not None and setup.survey.traits is not None:
            lines += [f"  Trait {line}" for line in describe_columns(parse_formula(model.traits), setup.survey.traits)]
        return lines + self.fit_description()

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        traits = {"Trait effects": self.trait_effects()} if self.model.traits else {}
        return {"Community effects": self.community_effects(), **traits, **super().summary_tables()}

    def store(self, kind: str, facts: dict[str, Any], groups: dict[str, dict[str, Labelled]]) -> Stored:
        survey = self.setup.survey
        tables = {
            "species": survey.species,
            "sites": used_columns(survey.sites, [*self.model.parsed.columns, *self.setup.responses.site_columns]),
        }
        if survey.traits is not None:
            tables["traits"] = used_columns(
                survey.traits, [*self.model.trait_terms.columns, *self.setup.responses.trait_columns]
            )
        if survey.tree is not None:
            groups = groups | {"tree": unlabelled(vars(survey.tree))}
        facts = facts | {"model": self.model.arguments(), "seconds": self.seconds}
        return Stored(kind, facts, tables, groups, self.labels)
