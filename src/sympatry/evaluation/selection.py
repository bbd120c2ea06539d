"""Selection functions side by side, and validated on animals that they were not fitted to."""

import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints, Mask
from sympatry.errors import SympatryError, listing
from sympatry.evaluation import habitat_measures as measures
from sympatry.evaluation.folds import FoldChoice, Folds, make_folds
from sympatry.evaluation.outcome import Entry, Evaluation
from sympatry.evaluation.refitting import Refit, explaining_fold
from sympatry.results.base import Result
from sympatry.selection.fit import SelectionFit
from sympatry.selection.points import NO_ANIMAL, Matched
from sympatry.selection.result import SelectionResult

SHARED = -1
"""The fold of available points that belong to no animal. They are in every fit and every test."""


def _split(judge: SelectionResult, table: pd.DataFrame, folds: FoldChoice, by: str | None, seed: int) -> Folds | None:
    """Random folds keep animals whole; with one animal or none, choice sets."""
    if isinstance(folds, int | np.integer):
        by = by or (judge.model.animal if len(judge.locations.animals) > 1 else judge.model.choice_set)
    owned = judge.locations.animal != NO_ANIMAL
    if not owned.all() and isinstance(folds, list | tuple | np.ndarray) and len(folds) == len(owned):
        folds = np.asarray(folds)[owned]
    split = make_folds(table[owned], folds, by, seed)
    if split is None:
        return None
    index = np.full(len(table), SHARED)
    index[owned] = split.index
    if isinstance(judge.points, Matched) and judge.points.varies(index):
        raise SympatryError("These folds divide a choice set. Make folds of whole animals or sets, as folds=5 does.")
    for number in np.setdiff1d(range(len(split.names)), index[judge.locations.used == 1]):
        raise SympatryError(f"The fold {split.names[number]!r} has no used point. Use fewer folds.")
    return Folds(index, split.names, split.description)


def _scores(result: SelectionResult, table: pd.DataFrame) -> Floats:
    """The population's log w, and each animal's own. Own ones differ by constants, so they compare only within sets."""
    return np.array([result.log_w(table, population=True), result.log_w(table)])


class SelectionEvaluation(Evaluation):
    """Logistic and discrete-choice likelihoods are of different responses, so their deviances and AICs do not compare.

    Both kinds are scored by the chance that their w gives the used points within the choice sets.
    """

    def __init__(
        self, results: Mapping[str, Result], places: Mapping[str, Ints], folds: FoldChoice, by: str | None, seed: int
    ) -> None:
        self.selections = {name: result for name, result in results.items() if isinstance(result, SelectionResult)}
        if others := [name for name in results if name not in self.selections]:
            raise SympatryError(
                f"Selection functions compare only with one another. Fit {listing(others)} by Selection."
            )
        # All rows are laid out as in the result that knows most of their sets and animals.
        knows = {name: (bool(r.model.choice_set), bool(r.model.animal)) for name, r in self.selections.items()}
        first = max(knows, key=knows.__getitem__)
        self._judge = self.selections[first]
        self._places = {name: rows[np.argsort(places[first])] for name, rows in places.items()}
        self._sets = self._judge.points if isinstance(self._judge.points, Matched) else None
        column = folds if isinstance(folds, str) else by
        owner = next((name for name in results if isinstance(column, str) and column in results[name].table), first)
        split = _split(self._judge, results[owner].table.iloc[self._places[owner]], folds, by, seed)
        self._tests: list[tuple[dict[str, str], Mask, Floats]] = []
        """Each test's model, power and fold, its rows, and the `_scores` of every row that is in it."""
        entries = {name: self._entry(name, result, split) for name, result in self.selections.items()}
        super().__init__(entries, split)
        self._observed = self._judge.observed()

    def _entry(self, name: str, result: SelectionResult, split: Folds | None) -> Entry:
        places, layout = self._places[name], self._judge.observed()
        fitted, held_out, refits = _scores(result, result.table)[:, places], np.full(len(places), np.nan), []
        self._tests.append(({"model": name, "power": "explanatory", "fold": "all"}, np.ones(len(places), bool), fitted))
        for number, fold in enumerate(split.names if split else []):
            assert split is not None
            own, scores, started = split.index == number, np.full(fitted.shape, np.nan), time.perf_counter()
            tested = own | (split.index == SHARED)
            with explaining_fold(name, fold):
                trained = result.refit(np.sort(places[~own]))
                assert isinstance(trained, SelectionResult)
                scores[:, tested] = _scores(trained, result.table.iloc[places[tested]])
            refits.append(Refit(fold, pd.DataFrame(), trained.converged, time.perf_counter() - started, None))
            self._tests.append(({"model": name, "power": "predictive", "fold": fold}, tested, scores))
            held_out[own] = scores[1, own]
        logs = {"explanatory": fitted[1], "predictive": held_out}
        return Entry(result, {key: pd.DataFrame(v, layout.index, layout.columns) for key, v in logs.items()}, refits)

    @property
    def folds(self) -> "pd.Series[str] | None":
        folds = super().folds
        return None if folds is None or self._split is None else folds.where(self._split.index != SHARED)

    def predictions(self, model: str | None = None, power: str = "predictive") -> pd.DataFrame:
        """Each row's log w from the fit that did not see it. Shared available points have none."""
        return super().predictions(model, power)

    def _samples(self, rows: Mask, scores: Floats) -> tuple[Floats, Floats]:
        used = self._judge.locations.used == 1
        if not (rows & ~used).any():
            raise SympatryError("One of the folds has no available point. Use fewer folds.")
        return scores[0, rows & used], scores[0, rows & ~used]

    @cached_property
    def _by_fold(self) -> pd.DataFrame:
        table = []
        for keys, rows, scores in self._tests:
            samples = self._samples(rows, scores)
            row: dict[str, Any] = {**keys, "used": len(samples[0])}
            row |= {"rank_correlation": measures.rank_correlation(*samples), "boyce": measures.boyce_index(*samples)}
            if self._sets and len(chosen := np.flatnonzero(rows[self._sets.rows[self._sets.starts[:-1]]])):
                sets = self._sets.of_sets(chosen)
                row |= {"used": int(sets.used.sum()), **measures.set_measures(sets, scores[1, sets.rows])}
            table.append(row)
        return pd.DataFrame(table)

    def by_fold(self) -> pd.DataFrame:
        """Each measure in each held-out fold, and on all the fitted rows."""
        return self._by_fold.copy()

    def scores(self) -> pd.DataFrame:
        """The correlations' means over folds; with choice sets, the rank and log chance of the mean used point."""
        table, keys = self._by_fold, ["model", "power"]
        scores = table.groupby(keys, sort=False)[["rank_correlation", "boyce"]].mean()
        if self._sets:
            table = table.dropna(subset="rank").set_index(keys)
            totals = table.loc[:, "rank":].mul(table["used"], axis=0).groupby(keys).sum()
            scores = scores.join(totals.div(table["used"].groupby(keys).sum(), axis=0))
        return scores.reset_index()

    def by_species(self) -> pd.DataFrame:
        return self.scores()

    def calibration(self) -> pd.DataFrame:
        """Use over availability in ten bins of w that hold equal shares of the available points."""
        tables = [measures.binned(*self._samples(rows, scores)).assign(**keys) for keys, rows, scores in self._tests]
        return pd.concat(tables, ignore_index=True)[["model", "power", "fold", "bin", "use_ratio"]]

    def ranking(self) -> pd.DataFrame:
        """Best first, by the chance of the used point within its set: held out, if there are folds.

        `chance` is its geometric mean, and `se` the standard error over folds of the difference from the best.
        """
        if self._sets is None:
            raise SympatryError("Ranking needs choice sets. Add a model with choice_set=, or see fits() and scores().")
        scores = self.scores()
        table = scores[scores["power"] == self.powers[-1]].sort_values("log_chance", ascending=False, kind="stable")
        folds = self._by_fold[self._by_fold["power"] == self.powers[-1]].dropna(subset="rank")
        logs, used = (folds.pivot(index="fold", columns="model", values=name) for name in ("log_chance", "used"))
        gaps, shares = logs.sub(logs[table["model"].iloc[0]], axis=0), used / used.sum()
        se = (shares * (gaps - (shares * gaps).sum())).sem() * len(gaps)
        table = table.assign(chance=np.exp(table["log_chance"]), chance_by_luck=np.exp(table["log_chance_by_luck"]))
        table = table.assign(difference=table["log_chance"] - table["log_chance"].max(), se=table["model"].map(se))
        return table[["model", "chance", "chance_by_luck", "log_chance", "difference", "se"]].reset_index(drop=True)

    def fits(self) -> pd.DataFrame:
        """With deviance and AIC, which compare only between models of the same `likelihood`."""
        fitted = {name: r.goodness().iloc[0] for name, r in self.selections.items() if isinstance(r, SelectionFit)}
        table = super().fits()
        table.insert(1, "likelihood", [result.likelihood for result in self.selections.values()])
        for name in ["parameters", "deviance", "null_deviance", "aic"] if fitted else []:
            table[name] = table["model"].map({model: row[name] for model, row in fitted.items()})
        return table.astype({"parameters": int}) if len(fitted) == len(table) else table

    def side_by_side(self) -> pd.DataFrame:
        """A row for each term, with each model's estimate and standard error."""
        table = self._coefficients.pivot(index="term", columns="model", values=["estimate", "se"])
        columns = {f"{kind} {name}": table[kind, name] for name in self.results for kind in ("estimate", "se")}
        return pd.DataFrame(columns).reindex(self._coefficients["term"].unique()).reset_index()

    def log_w(self) -> pd.DataFrame:
        """Rows by models: the population's log w from all the data, less its mean over the available points."""
        table = pd.DataFrame(
            {keys["model"]: scores[0] for keys, _, scores in self._tests if keys["power"] == "explanatory"},
            self._observed.index,
        )
        return table.sub(table.loc[self._judge.locations.used == 0].mean())

    @property
    def covariates(self) -> list[str]:
        return list(dict.fromkeys(name for result in self.selections.values() for name in result.typical))

    def curves(self, covariate: str | None = None) -> pd.DataFrame:
        """Each model's log w against each covariate, or against one."""
        first = next(iter(self.selections.values()))
        tables = [
            result.curve(one).assign(model=name)
            for one in (self.covariates if covariate is None else [covariate])
            for name, result in self.selections.items()
            if one in result.typical
        ]
        table = pd.concat(tables or [first.curve(str(covariate))], ignore_index=True)
        return table[["model", *table.columns[:-1]]]

    def verdict(self) -> str:
        (_, best), *others = self.ranking().iterrows()
        text = (
            f"{best['model']} gives the {'fitted' if self.folds is None else 'held-out'} used points the highest "
            f"chance within their sets: {best['chance']:.3f}, against {best['chance_by_luck']:.3f} by luck."
        )
        for _, other in others:
            how = "clearly less" if -other["difference"] > 2 * other["se"] else "which is within two standard errors"
            text += f" {other['model']} gives {other['chance']:.3f}{f', {how}' * (self.folds is not None)}."
        return text + " Fitted rows favour discrete choice and larger models, so give folds." * (self.folds is None)

    def description(self) -> list[str]:
        lines = super().description()
        if len({result.likelihood for result in self.selections.values()}) > 1:
            lines.append("The models have different kinds of likelihood: never compare deviance or AIC between kinds.")
        return lines + ([self.verdict()] if self._sets and len(self.results) > 1 else [])

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"scores": self.scores(), "by_fold": self.by_fold(), "coefficients": self.side_by_side()}
        return tables | ({"ranking": self.ranking()} if self._sets else {})

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        sides = {"Coefficients": self.side_by_side()} if len(self.results) > 1 else {}
        fits = self.fits().drop(columns=["method", "seconds_per_fold"], errors="ignore")
        exact = {name: fits[name].map("{:.2f}".format) for name in ("deviance", "null_deviance", "aic") if name in fits}
        return sides | {"Scores": self.scores(), "Fits": fits.assign(**exact)}
