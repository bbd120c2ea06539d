"""Selection functions from the one-response engines: with random slopes, or sampled."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sympatry.arguments import whole_number
from sympatry.arrays import Floats, Ints
from sympatry.engines.laplace.optimiser import nearly_flat
from sympatry.engines.mcmc.runner import Draws, Run
from sympatry.engines.mcmc.surrogate import surrogate
from sympatry.errors import SympatryError, listing
from sympatry.model.rows import Rows
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.criteria import Criterion, criterion_of
from sympatry.results.hierarchy import HierarchyResult
from sympatry.results.hierarchy_fit import HierarchyFit
from sympatry.results.hierarchy_posterior import HierarchyPosterior
from sympatry.results.storage import Stored
from sympatry.results.uncertain import Drawn, Uncertain
from sympatry.selection.estimation import estimate
from sympatry.selection.fit import SelectionFit
from sympatry.selection.hierarchy import SelectionSetup
from sympatry.selection.locations import Locations
from sympatry.selection.points import Matched
from sympatry.selection.pool import pool_error, with_error
from sympatry.selection.result import SelectionResult

if TYPE_CHECKING:
    import xarray as xr

_ROWS_AT_ONCE = 1000


class Hierarchical(SelectionResult):
    def __init__(self, locations: Locations, setup: SelectionSetup, engine: HierarchyResult) -> None:
        super().__init__(locations)
        self.setup, self.points, self.engine, self.converged = setup, setup.points, engine, engine.converged
        self.beta = engine.statistics("beta")[0, 0]

    @property
    def likelihood(self) -> str:
        return super().likelihood + ", free intercepts" * bool(self.setup.added_priors)

    def parameters(self) -> pd.DataFrame:
        return self.engine.parameters()

    def group_effects(self, term: str | None = None) -> pd.DataFrame:
        """Each animal's deviation from the population's coefficients."""
        return self.engine.group_effects(term)

    def probability(self, hypothesis: str) -> float:
        """The probability of a comparison of coefficients and parameters, such as "width > 0"."""
        return self.engine.probability(hypothesis)

    def by_animal(self) -> pd.DataFrame:
        """With random terms of the animal, `pooled` is its coefficient here, drawn towards the population's."""
        table = super().by_animal()
        own = [groups.label for groups in self.setup.groups if groups.grouping.grouping == (self.model.animal,)]
        if own:
            effects = pd.concat(map(self.group_effects, own)).set_index(["unit", "effect"])["estimate"]
            deviations = effects.reindex(pd.MultiIndex.from_frame(table[["animal", "term"]]), fill_value=0)
            table.insert(len(table.columns) - 2, "pooled", table["population"] + deviations.to_numpy())
        return table

    @property
    def _estimates(self) -> Draws:
        return {name: self.engine.statistics(name)[:1] for name in self.engine.dimensions}

    def rows_in(self, table: pd.DataFrame) -> Rows:
        located = [groups.locate(table) for groups in self.setup.groups]
        for groups, (_, slopes) in zip(self.setup.groups, located, strict=True):
            if self.relative and groups.effects[0] == "Intercept":
                slopes[:, 0] = 0
        return replace(super().rows_in(table), units=[units for units, _ in located], slopes=[s for _, s in located])

    def _drawn(self, rows: Rows, draws: Draws) -> Floats:
        """(draws, rows). Rows that name no units are the population's."""
        if not rows.units:
            return np.asarray(draws["beta"][:, 0] @ rows.covariates.T + rows.offset)
        return self.setup.linear_predictor(rows, draws)[0][:, 0]

    def _needs_draws(self, rows: Rows, reference: Rows | None) -> bool:
        known = any((units >= 0).any() for units in rows.units + (reference.units if reference else []))
        return known or self.engine.bayesian

    def _less(self, rows: Rows, reference: Rows | None, draws: Draws) -> Floats:
        return self._drawn(rows, draws) - (self._drawn(reference, draws) if reference else 0)

    def uncertain(self, rows: Rows, reference: Rows | None) -> Uncertain:
        if not self._needs_draws(rows, reference):
            return super().uncertain(rows, reference)
        draws = self._less(rows, reference, self.engine.parameter_draws())
        return Drawn(self._less(rows, reference, self._estimates), draws[:, None])

    def _log_w(self, rows: Rows, reference: Rows | None, coverage: float | None) -> Floats:
        if not self._needs_draws(rows, reference):
            return super()._log_w(rows, reference, coverage)
        values = self._less(rows, reference, self._estimates)
        if coverage is None:
            return values
        tails, draws = [(1 - coverage) / 2, (1 + coverage) / 2], self.engine.parameter_draws()
        parts = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, max(len(rows.offset), 1), _ROWS_AT_ONCE))
        drawn = (self._less(rows[part], reference and reference[part], draws) for part in parts)
        return np.vstack([values, np.hstack([np.quantile(some, tails, axis=0) for some in drawn])])

    def _fitted(self) -> Floats:
        return np.asarray(self._drawn(self.setup.training, self._estimates)[0])

    def fit_description(self) -> list[str]:
        lines = [f"Added {term}, without which the slopes would be biased" for term in self.setup.added]
        lines += ["The coefficients' errors include the shared pool's sampling error"] * bool(len(self.setup.pool))
        priors = self.setup.priors_in_force(self.engine.bayesian)
        if priors:
            lines += ["Priors:" if self.engine.bayesian else "Fixed:", *(f"  {n} ~ {p}" for n, p in priors.items())]
        if unused := [name for name in self.setup.given if name not in priors]:
            lines.append(f"Only sample() uses the priors of {listing(unused)}.")
        self.engine.seconds = self.seconds
        return lines + self.engine.fit_description()

    def cautions(self) -> list[str]:
        return super().cautions() + self.engine.cautions()

    def stored(self) -> Stored:
        return self.store(self.engine.stored())


class _Laplace(HierarchyFit):
    setup: SelectionSetup

    @cached_property
    def pool_error(self) -> Floats:
        if not len(self.setup.pool):
            return np.zeros((0, len(self.setup.terms)))
        return pool_error(self.setup, self.hierarchy, nearly_flat(self.hierarchy), self.free)

    def parameter_draws(self) -> Draws:
        return with_error(super().parameter_draws(), self.pool_error, 0)


class MixedFit(Hierarchical, SelectionFit):
    method = "maximum likelihood (Laplace)"

    def __init__(self, locations: Locations, setup: SelectionSetup, engine: HierarchyFit) -> None:
        super().__init__(locations, setup, engine)
        assert isinstance(engine, _Laplace)
        self.loglik, self.parameter_count, free = engine.loglik, engine.parameter_count, len(engine.free)
        self.covariance = setup.change @ engine.covariance[free:, free:] @ setup.change.T
        self.covariance += engine.pool_error.T @ engine.pool_error
        self.held = ~setup.free
        # A mean of slopes is known only as well as their spread, however many points each animal has.
        parts = [set(name.split(":")) for name in self.terms]
        for groups in setup.groups:
            for effect, sd in zip(groups.effects, groups.parameters, strict=False):
                if sd.name not in setup.priors_in_force(False):
                    varies = [part >= set(effect.split(":")) for part in parts]
                    self.degrees[varies] = np.minimum(self.degrees[varies], len(groups.units) - 1)

    def fit_description(self) -> list[str]:
        note = "Terms with a random effect have t intervals, on one degree of freedom fewer than their groups"
        return [note] * bool(np.isfinite(self.degrees).any()) + super().fit_description()

    @cached_property
    def null_deviance(self) -> float:
        """Free intercepts are no part of selection, so the null model has them too."""
        if not self.setup.added_priors:
            return super().null_deviance
        parts = [*self.setup.added, *(f"offset({expr.code})" for expr in self.model.parsed.offsets)]
        formula = f"{self.model.response.code} ~ {int(self._constant.any())} + {' + '.join(parts)}"
        return replace(self.model, formula=formula, priors=self.setup.added_priors).estimated(self.table).deviance

    @staticmethod
    def _set_up(locations: Locations) -> SelectionSetup:
        """The fit without random terms finds any separation, and is where the engine starts."""
        with one_blas_thread():
            setup = SelectionSetup(locations)
            values, names = setup.design.values.T[setup.free], np.array(setup.terms)[setup.free].tolist()
            setup.origin[setup.free] = estimate(setup.points, values, names, setup.intercept).beta
        return setup

    @classmethod
    def of(cls, locations: Locations) -> "MixedFit":
        setup = cls._set_up(locations)
        return cls(locations, setup, _Laplace.of(setup.model, setup, "laplace"))

    @classmethod
    def restore(cls, locations: Locations, stored: Stored) -> "MixedFit":
        setup = cls._set_up(locations)
        return cls(locations, setup, _Laplace.restore(setup.model, setup, stored))


class SelectionPosterior(Hierarchical):
    method = "MCMC"
    engine: HierarchyPosterior

    @classmethod
    def of(cls, locations: Locations, run: Run) -> "SelectionPosterior":
        setup = SelectionSetup(locations)
        engine = HierarchyPosterior.of(setup.model, setup, run)
        if len(setup.pool):
            with one_blas_thread():
                target, free, _ = surrogate(engine.hierarchy)
            error = pool_error(setup, engine.hierarchy, target.prior, free)
            engine = HierarchyPosterior(
                setup.model, setup, with_error(engine.chains, error, run.seed), run, engine.thin
            )
        return cls(locations, setup, engine)

    @classmethod
    def restore(cls, locations: Locations, stored: Stored) -> "SelectionPosterior":
        setup = SelectionSetup(locations)
        return cls(locations, setup, HierarchyPosterior.restore(setup.model, setup, stored))

    def refit(self, rows: Ints) -> "SelectionPosterior":
        return self.of(Locations(self.model, self.table.iloc[rows]), self.engine.run)

    def coefficients(self) -> pd.DataFrame:
        return self.engine.coefficients()

    def coefficient_draws(self) -> Floats:
        return self.engine.parameter_draws()["beta"][:, 0]

    @property
    def draws(self) -> "xr.DataTree":
        """The posterior, as ArviZ reads it."""
        return self.engine.draws

    def _criterion(self, name: str, draws: int) -> Criterion:
        if self.model.weights is not None or len(self.setup.pool):
            raise SympatryError(
                "With weights=, or a pool that is repeated for each animal, a row is not one observation to leave "
                "out. Use cross_validate."
            )
        chosen, training = self.engine.some_draws(whole_number("draws", draws, 2)), self.setup.training
        batches = self.engine.batches(training, chosen)
        each = [self.points.unit_logliks(eta) for batch in batches for eta in self._drawn(training, batch)]
        first = self.points.rows[self.points.starts[:-1]] if isinstance(self.points, Matched) else self.points.rows
        table = pd.DataFrame(np.transpose(each), self.table.index[first]).iloc[np.argsort(first)]
        return criterion_of(table, name, "one choice set" if self.model.choice_set else "one row", [])

    def loo(self, draws: int = 1000) -> Criterion:
        """How well each row, or each choice set, is predicted from the rest, which include its animal's other points.

        A set is labelled by its first row. To leave out whole animals, use `cross_validate`.
        """
        return self._criterion("PSIS-LOO", draws)

    def waic(self, draws: int = 1000) -> Criterion:
        """As `loo`, by the widely applicable information criterion."""
        return self._criterion("WAIC", draws)

    def diagnostics(self) -> pd.DataFrame:
        """Bulk ESS and rank R-hat of every quantity on which convergence is judged."""
        return self.engine.diagnostics()
