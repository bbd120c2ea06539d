"""The tables that a comparison or a cross-validation gives."""

from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.errors import SympatryError, check_choice, listing, suggestion
from sympatry.evaluation.folds import Folds
from sympatry.evaluation.measures import MEASURES, Cells, same_kind
from sympatry.evaluation.refitting import Refit
from sympatry.results.answers import Answers
from sympatry.results.base import Result
from sympatry.results.display import notebook_html, terminal_text

if TYPE_CHECKING:
    from sympatry.plots import Plots

GROUPS = 10
SIGNS = ["negative", "covers zero", "positive"]


@dataclass(frozen=True)
class Entry:
    result: Result
    predicted: dict[str, pd.DataFrame]
    """By power, laid out as the first result's observations."""
    refits: list[Refit]
    transformed: dict[str, pd.DataFrame] = field(default_factory=dict)
    """For SUR, the "observed" values and each power's predictions on the scale of the equations."""


def sign_of(table: pd.DataFrame) -> "pd.Series[str]":
    """Which of SIGNS each row's interval has. One that could not be computed is not evidence of a sign."""
    return pd.Series(np.array(SIGNS)[1 + (table["lower"] > 0).to_numpy(int) - (table["upper"] < 0)], table.index)


def with_blocks_in_terms(table: pd.DataFrame) -> pd.DataFrame:
    """Coefficients that response and term tell apart, even if each block has its own."""
    return table.assign(term=table["block"] + ": " + table["term"]) if "block" in table else table


class Evaluation:
    """One or more results judged on the same data. Power is "explanatory" (all rows fitted) or "predictive"."""

    def __init__(self, entries: dict[str, Entry], split: Folds | None) -> None:
        self._entries, self._split = entries, split
        self.results = {name: entry.result for name, entry in entries.items()}
        first = next(iter(self.results.values()))
        self._observed = first.observed()
        y = np.ascontiguousarray(self._observed.to_numpy(float).T)
        self._y, self._weight = np.nan_to_num(y), ~np.isnan(y) * first.weights()
        self._families = [result.family for result in self.results.values()]
        self.measures = [name for name, measure in MEASURES.items() if measure.suits(self._families)]
        self.powers = ["explanatory", "predictive"] if split else ["explanatory"]
        self.powers += ["conditional"] * ("conditional" in next(iter(entries.values())).predicted)
        self.has_prevalence = len(y) > 1 and not all(family.has_units for family in self._families)

    @property
    def folds(self) -> "pd.Series[str] | None":
        """The fold of each row."""
        if self._split is None:
            return None
        return pd.Series(np.array(self._split.names)[self._split.index], self._observed.index, name="fold")

    def model_named(self, model: str | None) -> str:
        """The name if it is known, and the first model's for None."""
        if model is not None and model not in self.results:
            raise SympatryError(f"There is no model {model!r}. {suggestion(str(model), self.results)}")
        return next(iter(self.results)) if model is None else model

    def predictions(self, model: str | None = None, power: str = "predictive") -> pd.DataFrame:
        """Each row as predicted by the fit that did not see it; for the first model unless one is named."""
        if self._split is None:
            raise SympatryError("No rows were held out. Give folds a number.")
        check_choice("power", power, self.powers)
        return self._entries[self.model_named(model)].predicted[power].copy()

    def criteria(self, by: str | None = None, draws: int = 1000) -> pd.DataFrame:
        """Each model's `loo`, best first, with its difference from the best and the standard error of that."""
        fitted = {name: result for name, result in self.results.items() if isinstance(result, Answers)}
        if len(fitted) < len(self.results):
            raise SympatryError("PSIS-LOO is for results of a Model. Use the folds' scores.")
        if not same_kind(self._families):
            raise SympatryError("The families are for different kinds of response, so their densities do not compare.")
        found = {name: result.loo(by, draws) for name, result in fitted.items()}
        ranked = sorted(found, key=lambda name: -found[name].elpd)
        best, rows = found[ranked[0]].pointwise["elpd"], []
        for name in ranked:
            one, gaps = found[name], found[name].pointwise["elpd"] - best
            row = {
                "model": name,
                "elpd": one.elpd,
                "se": one.se,
                "parameters": one.parameters,
                "difference": gaps.sum(),
            }
            rows.append(row | {"difference_se": gaps.std() * np.sqrt(len(gaps)), "unreliable": len(one.unreliable)})
        return pd.DataFrame(rows)

    def _predicted(self) -> list[tuple[dict[str, str], Floats]]:
        return [
            ({"model": name, "power": power}, np.ascontiguousarray(entry.predicted[power].to_numpy(float).T))
            for power in self.powers
            for name, entry in self._entries.items()
        ]

    @cached_property
    def _responses(self) -> pd.DataFrame:
        table = pd.DataFrame({"response": self._observed.columns})
        if self.has_prevalence:
            table["prevalence"] = ((self._observed > 0).sum() / self._observed.count()).to_numpy()
            ranked = table.sort_values(["prevalence", "response"], na_position="first").index
            table["group"] = pd.Series(np.arange(len(table)) * min(GROUPS, len(table)) // len(table) + 1, ranked)
        return table

    @cached_property
    def _by_species(self) -> pd.DataFrame:
        # A deviance shrinks as its dispersion grows, so all models are scored with the same dispersions.
        results, responses = list(self.results.values()), self._observed.columns
        judges = [result for result in results if result.family.dispersion] or results[:1]
        judges = [judge for judge in judges if judge.family.describe() == judges[0].family.describe()]
        order = judges[0].observed().columns.get_indexer(responses)
        theta = np.mean([judge.theta()[judge.observed().columns.get_indexer(responses)] for judge in judges], axis=0)
        parts = []
        for keys, predicted in self._predicted():
            cells = Cells(self._y, predicted, self._weight, judges[0].family.take(order), theta)
            with np.errstate(all="ignore"):  # 0 / 0 is how an undefined measure comes to be missing
                values = {name: MEASURES[name].compute(cells) for name in self.measures}
            parts.append(pd.DataFrame(keys, self._responses.index).join(self._responses).assign(**values))
        return pd.concat(parts, ignore_index=True)

    def by_species(self) -> pd.DataFrame:
        """Each measure for each model, power and response. One that is undefined is missing."""
        return self._by_species.copy()

    def scores(self) -> pd.DataFrame:
        """Each measure's mean over the responses for which it is defined."""
        return self._by_species.groupby(["model", "power"], sort=False)[self.measures].mean().reset_index()

    def by_prevalence(self) -> pd.DataFrame:
        """Means in ten equal groups of species, from the rarest (group 1) to the most common."""
        if not self.has_prevalence:
            raise SympatryError("Prevalence is for a species table of presences or counts. Use by_species().")
        groups = self._by_species.sort_values("group", kind="stable").groupby(["group", "model", "power"], sort=False)
        table = groups[["prevalence", *self.measures]].mean()
        table.insert(0, "species", groups.size())
        return table.reset_index()

    @cached_property
    def _calibration(self) -> pd.DataFrame:
        seen, parts = self._weight > 0, []
        y, weight = self._y[seen], self._weight[seen]
        for keys, predicted in self._predicted():
            values = predicted[seen]
            # Edges, not ranks, so that equal predictions share a bin whatever the order of the rows.
            bins = np.searchsorted(np.quantile(values, np.arange(1, GROUPS) / GROUPS), values)
            used = np.flatnonzero(cells := np.bincount(bins))
            total = np.bincount(bins, weight)[used]
            means = {"predicted": values, "observed": y}
            means = {name: np.bincount(bins, weight * column)[used] / total for name, column in means.items()}
            parts.append(pd.DataFrame({**keys, "bin": used + 1, "cells": cells[used], **means}))
        return pd.concat(parts, ignore_index=True)

    def calibration(self) -> pd.DataFrame:
        """Mean observed against mean predicted, in ten quantile bins of the predictions for all responses."""
        return self._calibration.copy()

    @cached_property
    def _coefficients(self) -> pd.DataFrame:
        columns = ["response", "term", "estimate", "se", "lower", "upper"]
        tables = {name: with_blocks_in_terms(result.coefficients())[columns] for name, result in self.results.items()}
        table = pd.concat(tables, names=["model"]).reset_index("model").reset_index(drop=True)
        return table.assign(sign=sign_of(table))

    def coefficients(self) -> pd.DataFrame:
        """Every model's coefficients, with `sign`: whether the 95 % interval is positive, negative or covers zero."""
        return self._coefficients.copy()

    def signs(self) -> pd.DataFrame:
        """How many coefficients have each sign, by term, model and (where there is one) prevalence group."""
        table = self._coefficients.merge(self._responses, on="response")
        keys = ["term", "model", *(["group"] if self.has_prevalence else [])]
        table = table.assign(**{sign: table["sign"] == sign for sign in SIGNS})
        for key in ("term", "model"):
            table[key] = pd.Categorical(table[key], table[key].unique())
        return table.groupby(keys)[SIGNS].sum().reset_index().astype({"term": str, "model": str})

    def fits(self) -> pd.DataFrame:
        """How each model was fitted and how long it took by the clock; with folds, also the mean for one fold."""
        rows = []
        for name, entry in self._entries.items():
            result = entry.result
            row = {"model": name, "method": result.method, "seconds": result.seconds, "converged": result.converged}
            if entry.refits:
                row["seconds_per_fold"] = np.mean([refit.seconds for refit in entry.refits])
                row["folds_converged"] = sum(refit.converged for refit in entry.refits)
            rows.append(row)
        return pd.DataFrame(rows)

    def description(self) -> list[str]:
        split, families = self._split, self._families
        lines = [f"Cross-validation: {split.description}" if split else "No folds: explanatory power only"]
        if "deviance" not in self.measures:
            lines.append("The families are for different kinds of response, so their deviances are not compared.")
        elif len(families) > 1 and (dispersed := [f.name for f in families if f.dispersion and not f.has_units]):
            lines.append(f"Every model's deviance is {dispersed[0].replace('_', ' ')}, with the same dispersions.")
        if len({family.link.name for family in families}) > 1:
            lines.append("The links differ, so compare the signs of coefficients and not their sizes.")
        return lines

    def cautions(self) -> list[str]:
        failed = {name: [r.fold for r in entry.refits if not r.converged] for name, entry in self._entries.items()}
        return [
            f"The fit{f' of {name!r}' * (len(failed) > 1)} did not converge when leaving out fold {listing(folds)}, "
            "so its predictive power is uncertain."
            for name, folds in failed.items()
            if folds
        ]

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables that a study writes, by the names of their files."""
        return {"scores": self.scores(), "by_response": self.by_species()}

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        title = f"Mean over {len(self._y)} responses" if len(self._y) > 1 else "Scores"
        return {title: self.scores(), "Fits": self.fits()}

    def _shown(self) -> tuple[list[str], list[str], dict[str, pd.DataFrame]]:
        hidden = ["model"] * (len(self.results) == 1)
        tables = {title: table.drop(columns=hidden) for title, table in self.summary_tables().items()}
        return self.description(), self.cautions(), tables

    def summary(self) -> str:
        return terminal_text(*self._shown(), None)

    def _repr_html_(self) -> str:
        return notebook_html(*self._shown())

    def __repr__(self) -> str:
        return self.summary()

    @property
    def plot(self) -> "Plots":
        from sympatry.plots import Plots

        return Plots(self)

    def report(self, path: str | PathLike[str]) -> Path:
        """Write one self-contained HTML file: these tables, then each model."""
        from sympatry.report import write_report

        return write_report(self, Path(path))
