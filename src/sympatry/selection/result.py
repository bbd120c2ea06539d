"""What every fitted selection function answers, however it was fitted."""

import warnings
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from sympatry.arguments import check_coverage, whole_number
from sympatry.arrays import Floats
from sympatry.data.survey import Survey
from sympatry.data.tables import TableSource
from sympatry.errors import SympatryError, SympatryWarning, check_choice
from sympatry.families import find_family
from sympatry.formula import Design, Formula, describe_columns
from sympatry.model.rows import Rows, total_offset
from sympatry.results.base import rows_of
from sympatry.results.effects import along
from sympatry.results.estimated import NORMAL_DRAWS
from sympatry.results.regression import Regression
from sympatry.results.scenarios import typical
from sympatry.results.storage import Stored, used_columns
from sympatry.results.uncertain import Linearised, Uncertain
from sympatry.results.worm import worm_table
from sympatry.selection import choice, effects
from sympatry.selection.animals import own_estimates
from sympatry.selection.locations import Locations, read_animals, sort_into_sets

Habitat: TypeAlias = Mapping[str, Any] | pd.DataFrame
"""Values of some covariates. The others take their typical values."""

PREDICTIONS = ("expected", "link", "choice")
LIMITS = ["estimate", "lower", "upper"]
_CURVE_POINTS = 60


class SelectionResult(Regression):
    beta: Floats
    covariance: Floats

    def __init__(self, locations: Locations) -> None:
        self.locations, self.model, self.family = locations, locations.model, find_family("binomial")
        self.terms, self.points = locations.design.names, locations.points
        self.degrees: Floats = np.full(len(self.terms), np.inf)
        """Of the t distribution behind each coefficient's interval. A contrast has the fewest among its terms."""
        self.counts = locations.counts
        """Of rows, animals and choice sets, with the sets that lack a used or an available point."""
        self.relative = not (self.model.census or self.model.sampling_fractions)
        """Whether w(x) is known only up to a constant."""

    @abstractmethod
    def fit_description(self) -> list[str]: ...

    @abstractmethod
    def _fitted(self) -> Floats:
        """The linear predictor of the `points`."""

    @property
    def table(self) -> pd.DataFrame:
        return self.locations.table

    @property
    def formulas(self) -> list[Formula]:
        return [self.model.parsed]

    @property
    def designs(self) -> list[Design]:
        return [self.locations.design]

    @property
    def usual_rows(self) -> pd.DataFrame:
        return self.table.iloc[np.flatnonzero(self.locations.used == 0)]

    @property
    def likelihood(self) -> str:
        """Deviance and AIC compare only between fits for which this is the same."""
        weights, repeated = self.model.weights, len(self.points.rows) > len(self.table)
        return self.model.kind + f", weights {weights}" * bool(weights) + ", pool repeated for each animal" * repeated

    def observed(self) -> pd.DataFrame:
        return pd.DataFrame({str(self.model.response): self.locations.used}, self.table.index)

    def rows_in(self, table: pd.DataFrame) -> Rows:
        covariates = self.locations.design.matrix(table)
        if self.relative and self.locations.intercept:
            covariates[:, 0] = 0  # it only reflects how many available points were drawn
        return Rows(covariates, total_offset(self.model.parsed, table), np.ones(len(table)), [])

    def _linearised(self, rows: Rows, reference: Rows | None) -> Linearised:
        x = rows.covariates - (reference.covariates if reference else 0)
        estimate = x @ self.beta + rows.offset - (reference.offset if reference else 0)
        return Linearised(estimate[None], x[None], self.covariance, self.degrees[None, None])

    def uncertain(self, rows: Rows, reference: Rows | None) -> Uncertain:
        """log w, less that of the reference."""
        return self._linearised(rows, reference)

    def _log_w(self, rows: Rows, reference: Rows | None, coverage: float | None) -> Floats:
        """The same as one row of estimates, and with a coverage two of limits."""
        values = self._linearised(rows, reference)
        return values.estimate if coverage is None else np.vstack([values.estimate, *values.limits(coverage)])

    def coefficient_draws(self) -> Floats:
        """(draws, terms), of the population."""
        rng, se = np.random.default_rng(0), np.sqrt(self.covariance.diagonal())
        scale = np.where(se > 0, se, 1)
        sizes, axes = np.linalg.eigh(self.covariance / np.outer(scale, scale))
        normal = rng.standard_normal((NORMAL_DRAWS, len(se))) * np.sqrt(np.maximum(sizes, 0)) @ axes.T
        return np.asarray(self.beta + se * special.stdtrit(self.degrees, special.ndtr(normal)))

    def log_w(self, table: pd.DataFrame, population: bool = False) -> Floats:
        """For a census, the log odds of use. `population` leaves out the animals' own effects."""
        rows = self.rows_in(table)
        return np.asarray(self._log_w(replace(rows, units=[]) if population else rows, None, None)[0])

    def predict(
        self, new: TableSource | Survey | None = None, type: str = "expected", interval: float | None = None
    ) -> pd.DataFrame:
        """The selection function w(x) of each row. A known animal has its own random slopes; others, the population's.

        type: "expected" is the relative w(x), without the intercept; with sampling fractions or for a census it is the
            probability of use. "link" is its log (for a census, its logit). "choice" is each row's chance of being
            the one point chosen from its set.
        """
        check_choice("prediction of type", type, PREDICTIONS)
        check_coverage(interval)
        table = self.table if new is None else rows_of(new, self.table)
        values = self._log_w(self.rows_in(table), None, interval)
        if type == "choice":
            if self.model.choice_set is None or interval is not None:
                raise SympatryError("type='choice' is for a model with choice_set=, and has no interval.")
            values = self._within_sets(table, self.model.choice_set, values[0])[None]
        elif type == "expected":
            values = special.expit(values) if self.model.census else _exponential(values)
        frames = [pd.DataFrame({str(self.model.response): part}, table.index) for part in values]
        return pd.concat(frames, axis=1, keys=LIMITS) if interval else frames[0]

    def _within_sets(self, table: pd.DataFrame, name: str, eta: Floats) -> Floats:
        animal = self.model.animal if self.model.animal in table else None
        rows, starts = sort_into_sets(table, name, read_animals(table, animal, False)[1])
        one_each, chances = np.zeros((2, len(table)))
        one_each[starts[:-1]] = 1
        choice.set_chances(eta[rows], one_each, starts, chances)
        return chances[np.argsort(rows)]

    @cached_property
    def typical(self) -> dict[str, Any]:
        """Each covariate's mean over the available points; its commonest value if it is a factor or only 0 and 1."""
        return typical(self)

    def completed(self, habitat: Habitat | None) -> pd.DataFrame:
        """A table of habitats, in which the covariates that are not given are typical."""
        if not isinstance(habitat, pd.DataFrame):
            if not isinstance(habitat, Mapping | None):
                raise SympatryError("Give a habitat as values by name, such as {'width': 10}, or as a DataFrame.")
            for name in habitat or ():
                check_choice("covariate", name, [*self.typical, *self.model.id_columns])
            try:
                given = dict(habitat or {})
                habitat = pd.DataFrame(given, None if any(map(np.ndim, given.values())) else [0])
            except ValueError as error:
                raise SympatryError("Give each covariate one value, or lists of the same length.") from error
        return habitat.assign(**{name: value for name, value in self.typical.items() if name not in habitat})

    def selection_strength(
        self,
        habitat: Habitat | None = None,
        reference: Habitat | None = None,
        interval: float = 0.95,
        log: bool = False,
    ) -> pd.DataFrame:
        """Relative selection strength, w(habitat) / w(reference), with its interval; or with `log`, its logarithm.

        Covariates that are not given are typical. With no habitat, it is the strength of one unit more of each term.
        For a census it is an odds ratio.
        """
        check_coverage(interval or 0.0)
        if habitat is None:
            if reference is not None:
                raise SympatryError("Give the habitat to set against the reference, such as {'width': 10}.")
            kept = [name != "Intercept" for name in self.terms]
            keys, count = pd.DataFrame({"term": np.array(self.terms)[kept]}), sum(kept)
            values = self._log_w(Rows(np.eye(len(kept))[kept], np.zeros(count), np.ones(count), []), None, interval)
        else:
            keys, against = self.completed(habitat), self.completed(reference)
            if len(against) not in (1, len(keys)):
                raise SympatryError(f"The reference must be one habitat, or one for each of the {len(keys)}.")
            against = against.iloc[np.arange(len(keys)) % len(against)]
            animals = {name: keys[name].array for name in self.model.id_columns if name in keys and name not in against}
            values = self._log_w(self.rows_in(keys), self.rows_in(against.assign(**animals)), interval)
        return keys.assign(**dict(zip(LIMITS, values if log else _exponential(values), strict=True)))

    def curve(self, covariate: str) -> pd.DataFrame:
        """The population's log w along a covariate, less that of the typical available point, with 95 % limits."""
        check_choice("covariate", covariate, self.typical)
        values = along(self, covariate, _CURVE_POINTS)
        table = self.selection_strength({covariate: values}, log=True)
        return table[LIMITS].assign(covariate=covariate, value=values)[["covariate", "value", *LIMITS]]

    gradient = effects.gradient
    contrast = effects.contrast
    partition = effects.partition

    @cached_property
    def _own_estimates(self) -> pd.DataFrame:
        return own_estimates(self.locations)

    def by_animal(self) -> pd.DataFrame:
        """Each animal's estimates from its own points, beside the population's. `reason` says why one is missing."""
        table = self._own_estimates.copy()
        table.insert(len(table.columns) - 1, "population", np.tile(self.beta, len(self.locations.animals)))
        return table

    def residuals(self, seed: int = 0) -> "pd.Series[float]":
        """Randomised quantile residuals, standard normal if the model is right.

        The logistic model has one for each row. Discrete choice has one for each used point, from its place among its
        set's points in order of w.
        """
        rng = np.random.default_rng(whole_number("seed", seed, 0))
        rows, uniform = self.points.uniform_residuals(self._fitted(), rng)
        order = np.argsort(rows, kind="stable")
        normal = special.ndtri(np.clip(uniform[order], 1e-16, 1 - 1e-16))
        return pd.Series(normal, self.table.index[rows[order]], name="residual")

    def worm(self, seed: int = 0) -> pd.DataFrame:
        """The sorted residuals' deviations from their normal quantiles, with a pointwise 95 % band."""
        return worm_table(self.residuals(seed).to_numpy())

    def description(self) -> list[str]:
        model = self.model
        lines = [f"Resource selection, {model.kind}: {model.formula}", *self.locations.description()]
        lines += [f"  {line}" for line in describe_columns(replace(model.parsed, random=()), self.table)]
        if model.weights:
            given = model.weights
            lines.append(f"Weights: {given}" if isinstance(given, str) else f"Weight of an available point: {given:g}")
        if model.sampling_fractions:
            lines.append(
                "Predictions: the probability of use, exp(x' beta). The intercept is corrected for the sampling "
                "fractions P_u = {:g} and P_a = {:g}".format(*model.sampling_fractions)
            )
        elif model.census:
            lines.append("Predictions: the probability of use, from a census of used and unused units")
        else:
            lines.append("Predictions: the relative w(x) = exp(x' beta), with no intercept; not a probability")
        return lines + self.fit_description()

    def cautions(self) -> list[str]:
        cautions = list(self.locations.cautions)
        if self.model.sampling_fractions and (above := int((self.log_w(self.table) > 0).sum())):
            cautions.append(
                f"The probability of use exceeds 1 for {above} rows. Check the sampling fractions, or leave them out "
                "and read w(x) as relative."
            )
        return cautions

    def store(self, stored: Stored) -> Stored:
        facts = stored.facts | {"selection": self.model.arguments(), "seconds": self.seconds}
        tables = {"rows": used_columns(self.table, self.model.columns)}
        return replace(stored, kind="selection function", facts=facts, tables=tables)


def _exponential(logs: Floats) -> Floats:
    if (np.abs(logs[0]) > 700).any():
        message = "Some w(x) are too far from 1 to hold as numbers. Ask for their logs, or centre the covariates."
        warnings.warn(message, SympatryWarning, stacklevel=3)
    with np.errstate(over="ignore"):
        return np.exp(logs)
