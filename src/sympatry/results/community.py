"""What a fitted community answers, whichever engine fitted it."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.engines.mcmc.runner import Draws
from sympatry.errors import SympatryError, suggestion
from sympatry.formula import describe_columns, parse_formula
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.rows import Rows
from sympatry.results.modelled import Modelled
from sympatry.results.storage import Labelled, Stored, unlabelled, used_columns

if TYPE_CHECKING:
    from sympatry.api import Model


_TAIL_ALLOWANCE = 2.0


def supported_variance(loadings: Floats, scores: Floats, covariances: Floats | None = None) -> Floats:
    """The variance (draws, species) that a new unit adds to a log-linear mean, as far as the fitted units bear it out.

    With large loadings, the normal law's mean comes from scores far beyond any that were seen, and can exceed every
    count by many powers of ten. So a new unit's mean is held to a multiple of the fitted units' average.
    """
    variance = (loadings**2).sum(2)
    large = (variance > 2 * np.log(_TAIL_ALLOWANCE)).any(0)
    effects = loadings[:, large] @ scores.swapaxes(1, 2)
    if covariances is not None:
        effects += np.einsum("sja,gab,sjb->sjg", loadings[:, large], covariances, loadings[:, large]) / 2
    average = np.exp(np.minimum(effects, 300)).mean(2)
    variance[:, large] = np.minimum(variance[:, large], 2 * np.log(_TAIL_ALLOWANCE * np.maximum(average, 1)))
    return np.asarray(variance)


class CommunityResult(Modelled):
    setup: CommunitySetup

    def describe(self, model: "Model", setup: CommunitySetup) -> None:
        """Name the quantities that both engines report."""
        self.model, self.setup, self.family = model, setup, model.law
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
        parameters += [f"{self.family.dispersion}[{name}]" for name in setup.species if self.family.dispersion]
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

    def observed(self) -> pd.DataFrame:
        return self.setup.survey.species.copy()

    def refit(self, rows: Ints) -> "CommunityResult":
        survey = self.setup.survey.take(rows)
        try:
            setup = CommunitySetup(self.model, survey)
            setup.rows(self.table)
        except SympatryError:  # these rows lack a level, say: its effect is then left to its prior
            setup = CommunitySetup(self.model, survey, like=self.setup)
        return self._fit_again(setup)

    def mean_predictor(self, rows: Rows, draws: Draws) -> tuple[Floats, Floats]:
        return self.linear_predictor(rows, draws, supported=self.family.link.name == "log")

    def linear_predictor(self, rows: Rows, draws: Draws, supported: bool = False) -> tuple[Floats, Floats]:
        eta = draws["beta"] @ rows.covariates.T
        eta += rows.offset
        variance = np.zeros((len(eta), 1, 1))
        for position, units in enumerate(rows.units):
            # Shared terms come first, among the random terms as among the parameters.
            shared = position not in self.factors
            loadings = (
                draws["parameters"][:, position, None, None]
                if shared
                else draws["loadings"][..., self.factors[position]]
            )
            new = units < 0
            if not new.all():
                eta += loadings @ (draws[f"scores_{position}"][:, units] * ~new[:, None]).swapaxes(1, 2)
            if new.any():
                added = supported_variance(loadings, draws[f"scores_{position}"]) if supported else (loadings**2).sum(2)
                variance = variance + added[..., None] * (1 if new.all() else new)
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

    def _latent_positions(self, term: str | None) -> list[int]:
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
        self._latent_positions(None)
        return self.tabulate("latent_variance").set_index("response")

    def associations(self, term: str | None = None) -> pd.DataFrame:
        """Correlations between species' latent parts of eta: of all latent terms, or of one, by label or group."""
        every = np.arange(len(self.labels["factor"]))
        directions = self._directions(np.concatenate([every[self.factors[p]] for p in self._latent_positions(term)]))
        correlations = np.clip(directions @ directions.T, -1, 1)
        np.fill_diagonal(correlations, 1)
        return pd.DataFrame(correlations, self.setup.species, self.setup.species)

    def ordination(self, term: str | None = None) -> pd.DataFrame:
        """Units' scores and species' loadings on the principal axes of one latent term, by default the finest."""
        position = max(self._latent_positions(term), key=lambda position: self.setup.levels[position].size)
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
            f"Family: {self.family.name} with {self.family.link.name} link; "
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
        tables = {"species": survey.species, "sites": used_columns(survey.sites, self.model.parsed.columns)}
        if survey.traits is not None:
            tables["traits"] = used_columns(survey.traits, self.model.trait_terms.columns)
        if survey.tree is not None:
            groups = groups | {"tree": unlabelled(vars(survey.tree))}
        facts = facts | {"model": self.model.arguments(), "seconds": self.seconds}
        return Stored(kind, facts, tables, groups, self.labels)
