"""`Model`: the one entry to every community, hierarchical and spatial model."""

import re
import time
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, TypeVar

import pandas as pd

from sympatry.arguments import checked_jobs, whole_number
from sympatry.data.survey import Survey
from sympatry.data.tables import TableSource, load_table
from sympatry.engines.mcmc.checkpoints import Checkpoint
from sympatry.engines.mcmc.runner import Run, chosen_seed
from sympatry.errors import SympatryError, suggestion
from sympatry.formula import Expr, evaluate
from sympatry.limits import check_memory
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.hierarchy_setup import HierarchySetup
from sympatry.model.specification import Specification
from sympatry.numerics.threads import threads
from sympatry.results.base import Result
from sympatry.results.community_fit import CommunityFit
from sympatry.results.community_posterior import CommunityPosterior
from sympatry.results.factor_count import with_factors_chosen
from sympatry.results.hierarchy_fit import HierarchyFit
from sympatry.results.hierarchy_posterior import HierarchyPosterior
from sympatry.results.prior_predictive import prior_predictive

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Finished = TypeVar("Finished", bound=Result)

WARMUP = {CommunitySetup: 200, HierarchySetup: 100}


def finished(result: Finished, started: float) -> Finished:
    result.seconds = time.perf_counter() - started
    result.warn()
    return result


def _within_memory(setup: CommunitySetup) -> CommunitySetup:
    """Both engines hold a few copies of the table, square blocks for each species, and products of the columns."""
    rows, species = setup.y.shape
    width = max([len(setup.terms), *(level.columns.stop for level in setup.levels)])
    check_memory(
        8.0 * (3 * rows * species + (6 * species + rows) * width**2),
        f"A model with {width:,} coefficients and loadings for each of {species:,} species",
        "Use fewer terms, levels or factors.",
    )
    return setup


def _with_response(survey: Survey, response: Expr) -> pd.DataFrame:
    """The site table, with any species that the response names."""
    species = [name for name in response.columns if name in survey.species and name not in survey.sites]
    return survey.sites.join(survey.species[species]) if species else survey.sites


def _data_of(setup: CommunitySetup | HierarchySetup) -> list[object]:
    if isinstance(setup, CommunitySetup):
        survey = setup.survey
        tables, graph = [survey.species, survey.sites, survey.traits, survey.tree], survey.neighbours
    else:
        tables, graph = [setup.table], setup.neighbours
    return [*tables, None if graph is None else (graph.areas, graph.edges)]


class Model(Specification):
    """A formula with a family, which `fit` estimates by likelihood and `sample` by MCMC. It cannot be changed.

    formula: terms as in R. Each has its own effect for each species, unless it is wrapped in `shared()`.
    family, link: such as "binomial", "negative_binomial", "ordered_beta" or "ordinal"; or a dict of them by species.
    traits: a formula of species' traits, on which the mean of their coefficients depends.
    pooling: whether species' coefficients and loadings come from a common law. False is the classic GLLVM.
    priors: for a community, "hmsc" for those of Hmsc; for one response, text by name, as {"month": "normal(0, 1)"}.
    trials: their number or column, or a dict of those by species. weights: for one response, their column.
    dispersion, cutoffs: "species", "common", or a trait column or dict that says which species share a value.
    presence: a hurdle's formula for presence, if it differs from that of the amount.
    visits, detection: for "occupancy", the column of sites that the rows are visits to, and the formula of detection.
    """

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Model cannot be changed. Make a new one.")

    def _table_of_one(self, response: Expr, data: Survey | TableSource) -> CommunitySetup:
        """One response of a family with two formulas is fitted as a species table of one column."""
        if isinstance(data, Survey):
            table, neighbours = _with_response(data, response), data.neighbours
        else:
            table, neighbours = load_table(data, [*self.parsed.labels, *filter(None, [self.visits])]), None
        species = pd.DataFrame({str(response): evaluate(response, table, allow_missing=True)}, table.index)
        model = replace(self, formula=re.sub(r"^(`[^`]*`|[^~`])*", "", self.formula), pooling=False)
        return CommunitySetup(model, Survey(species, table, neighbours=neighbours))

    def _setup(self, data: Survey | TableSource) -> CommunitySetup | HierarchySetup:
        response = self.parsed.response
        if response is not None and self.law.has_parts:
            return self._table_of_one(response, data)
        if not isinstance(data, Survey):
            if response is None:
                raise SympatryError(
                    f"{self.formula!r} names no response, so it models a species table. Read one with read_survey(), "
                    "or name a column before the ~."
                )
            return HierarchySetup(self, load_table(data, self.parsed.labels), None)
        data.check_labels(self.parsed.labels)
        if response is None:
            return _within_memory(CommunitySetup(self, data))
        return HierarchySetup(self, _with_response(data, response), data.neighbours)

    def fit(
        self, data: Survey | TableSource, method: str = "auto", jobs: int | None = None
    ) -> CommunityFit | HierarchyFit:
        """Estimate by likelihood, with standard errors.

        A community takes "variational" or "classic", the probit bound of Hui et al. (2017). One response takes
        "laplace" or, if Gaussian, "reml". "auto" is the first of each, but REML where that applies. A large
        species table is shared among `jobs` threads, by default one a core, which changes no result.
        """
        started, setup = time.perf_counter(), self._setup(data)
        community = isinstance(setup, CommunitySetup)
        methods = ("variational", "classic") if community else ("reml", "laplace")
        if method == "auto":
            method = methods[not (community or self.law.is_normal)]
        if method not in methods:
            kind = "A species table" if community else "One response"
            raise SympatryError(f"{kind} has no method {method!r}. {suggestion(str(method), methods)}")
        if isinstance(setup, CommunitySetup):
            with threads(checked_jobs(jobs)):
                fit = CommunityFit.of(setup.model, with_factors_chosen(setup, spare=False), method)
            return finished(fit, started)
        return finished(HierarchyFit.of(self, setup, method), started)

    def sample(
        self,
        data: Survey | TableSource,
        chains: int = 4,
        draws: int | None = None,
        warmup: int | None = None,
        seed: int | None = None,
        jobs: int | None = None,
        checkpoint: str | PathLike[str] | None = None,
    ) -> CommunityPosterior | HierarchyPosterior:
        """Sample the posterior: until converged, or for exactly `draws` a chain. `jobs` does not change the draws.

        `checkpoint` is a file that keeps the run's progress. The same call continues an interrupted run, with the
        draws of an unbroken one, and a call for more draws extends a finished one.
        """
        started, setup = time.perf_counter(), self._setup(data)
        kept = None if checkpoint is None else Checkpoint(checkpoint, self.arguments(), _data_of(setup))
        run = Run(chains, draws, WARMUP[type(setup)] if warmup is None else warmup, chosen_seed(seed, kept), jobs, kept)
        if isinstance(setup, CommunitySetup):
            with threads(run.jobs):
                posterior = CommunityPosterior.of(setup.model, with_factors_chosen(setup, spare=True), run)
            return finished(posterior, started)
        return finished(HierarchyPosterior.of(self, setup, run), started)

    def graph(
        self, data: Survey | TableSource | None = None, format: str = "matplotlib", ax: "Axes | None" = None
    ) -> "Axes | str":
        """Draw the model's DAG, or with format="dot" give it as text. Data add sizes and the default priors."""
        from sympatry.graph import show_graph

        setup = None if data is None else self._setup(data)
        return show_graph(self if setup is None else setup.model, setup, format, ax)

    def prior_predictive(self, data: Survey | TableSource, draws: int = 100, seed: int | None = None) -> pd.DataFrame:
        """Responses drawn from the priors for the data's rows: rows by draws. For one response."""
        setup = self._setup(data)
        if isinstance(setup, CommunitySetup):
            raise SympatryError("Prior predictive draws are for a model of one response.")
        return prior_predictive(setup, whole_number("draws", draws, 1), seed)
