"""Whether equations fitted together beat the same ones fitted apart."""

import time
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sympatry.errors import SympatryError
from sympatry.evaluation.folds import Folds
from sympatry.evaluation.outcome import Entry, Evaluation
from sympatry.results.base import Result
from sympatry.sur.blocks import BlockedFit
from sympatry.sur.estimation import APART
from sympatry.sur.result import SURResult

SCALES = ("original", "transformed")
_TIE = 1e-9


def beside_ols(result: SURResult) -> dict[str, Result]:
    if result.estimator in APART:
        return {result.estimator.upper(): result}
    started = time.perf_counter()
    apart = result.model.estimated(result.table, "ols")
    apart.seconds = time.perf_counter() - started
    return {"SUR": result, "OLS": apart}


def blocks_of(result: Result) -> "pd.Series[Any] | None":
    """The block of each row, if the result has blocks."""
    if not isinstance(result, BlockedFit):
        return None
    return pd.Series(pd.Categorical.from_codes(result.units.index, pd.Index(result.units.labels)))


class SystemEvaluation(Evaluation):
    """An evaluation of SUR fits. Its measures are of held-out rows, or with no folds of the fitted ones.

    Methods that set two models side by side take the first against the first that was fitted by OLS, or else
    against the last, unless `model` and `against` name others.
    """

    def __init__(self, entries: dict[str, Entry], split: Folds | None, blocks: "pd.Series[Any] | None") -> None:
        super().__init__(entries, split)
        self._blocks = blocks
        self.systems = {name: result for name, result in self.results.items() if isinstance(result, SURResult)}
        self.case = ["response"] if blocks is None else ["block", "response"]
        """The columns that name a case."""

    @cached_property
    def _sums(self) -> pd.DataFrame:
        """For each case, scale, model and fold, sums over the rows that have the response."""
        keys = {"fold": "all" if self.folds is None else pd.Categorical(self.folds, self.folds.sort_values().unique())}
        rows = pd.DataFrame(
            keys if self._blocks is None else {"block": self._blocks.array} | keys, range(len(self._observed))
        )
        parts = []
        for response in self._observed.columns:
            for scale in SCALES:
                for name, entry in self._entries.items():
                    tables = (
                        entry.predicted | {"observed": self._observed} if scale == "original" else entry.transformed
                    )
                    y, predicted = (tables[key][response].to_numpy() for key in ("observed", self.powers[-1]))
                    cells = rows.assign(rows=1, y=y, error=predicted - y, square=(predicted - y) ** 2)[~np.isnan(y)]
                    sums = cells.groupby(list(rows.columns), observed=True).sum().reset_index()
                    parts.append(sums.assign(response=response, scale=scale, model=name))
        table = pd.concat(parts, ignore_index=True)
        table = table if self._blocks is None else table.sort_values("block", kind="stable")
        return table.astype(dict.fromkeys(rows.columns, str)).assign(rmse=np.sqrt(table["square"] / table["rows"]))

    def by_fold(self) -> pd.DataFrame:
        return self._sums[[*self.case, "scale", "model", "fold", "rows", "rmse"]].reset_index(drop=True)

    def accuracy(self) -> pd.DataFrame:
        """RMSE over all rows; the folds' mean RMSE and its standard error; RMSE over the mean, in %; and bias."""
        groups = self._sums.groupby([*self.case, "scale", "model"], sort=False)
        sums = groups[["rows", "y", "error", "square"]].sum()
        rmse = (sums["square"] / sums["rows"]) ** 0.5
        columns = {
            "rows": sums["rows"],
            "rmse": rmse,
            "rmse_mean": groups["rmse"].mean(),
            "rmse_se": groups["rmse"].sem(),
            "rmse_percent": 100 * rmse / (sums["y"] / sums["rows"]).abs(),
            "bias": sums["error"] / sums["rows"],
        }
        return pd.DataFrame(columns).reset_index()

    def pair(self, model: str | None = None, against: str | None = None) -> tuple[str, str]:
        apart = [name for name, result in self.systems.items() if result.estimator in APART and name != model]
        others = [name for name in self.results if name != model]
        against = self.model_named(against or next(iter(apart + others[::-1]), model))
        model = self.model_named(model or next((name for name in self.results if name != against), against))
        if model == against:
            raise SympatryError("This needs two models. Cross-validate a SUR, or compare({'a': fit1, 'b': fit2}).")
        return model, against

    def _paired(self, table: pd.DataFrame, keys: list[str], value: str, pair: tuple[str, str]) -> pd.DataFrame:
        """The columns "first" and "second", without the cases whose two transformed scales differ."""
        first, second = (table.loc[table["model"] == name, [*keys, value]] for name in pair)
        both = first.rename(columns={value: "first"}).merge(second.rename(columns={value: "second"}), on=keys)
        ours, theirs = (self._entries[name].transformed["observed"] for name in pair)
        same = pd.DataFrame(np.isclose(ours, theirs, atol=0, equal_nan=True), columns=ours.columns)
        agree = same.groupby([""] * len(same) if self._blocks is None else self._blocks.to_numpy()).all()
        cases = zip(both.get("block", [""] * len(both)), both["response"], strict=True)
        comparable = np.array([agree.at[case] for case in cases], bool)
        return both.loc[np.asarray(comparable | (both.get("scale", "") == "original"), bool)].reset_index(drop=True)

    def rmse(self, model: str | None = None, against: str | None = None) -> pd.DataFrame:
        """Two models' RMSE, the change from the second to the first in %, and its standard error over the folds."""
        pair, keys = self.pair(model, against), [*self.case, "scale"]
        table = self._paired(self.accuracy(), keys, "rmse", pair).set_index(keys)
        folds = self._paired(self._sums, [*keys, "fold"], "rmse", pair)
        se = folds.assign(change=folds["first"] - folds["second"]).groupby(keys)["change"].sem()
        table["change_percent"] = 100 * (table["first"] / table["second"] - 1)
        table["change_se"] = 100 * se / table["second"]
        return table.rename(columns={"first": f"rmse {pair[0]}", "second": f"rmse {pair[1]}"}).reset_index()

    def standard_errors(self, model: str | None = None, against: str | None = None) -> pd.DataFrame:
        """The errors of the coefficients that two models share, and the first's over the second's."""
        pair, keys = self.pair(model, against), [*self.case, "term"]
        tables = [
            self.results[name].coefficients().assign(model=name).reindex(columns=["model", *keys, "se"])
            for name in pair
        ]
        table = self._paired(pd.concat(tables).dropna(subset=keys), keys, "se", pair)
        table["ratio"] = table["first"] / table["second"]
        return table.rename(columns={"first": f"se {pair[0]}", "second": f"se {pair[1]}"})

    def wins(self, model: str | None = None, against: str | None = None) -> pd.DataFrame:
        """In how many cases the first model has the lower standard error or RMSE: in all, then in each block."""
        errors, rmse = self.standard_errors(model, against), self.rmse(model, against)
        cases = pd.concat(
            [
                errors.assign(measure="standard error of a coefficient", change=errors["ratio"] - 1),
                rmse.assign(measure="RMSE, " + rmse["scale"] + " scale", change=rmse["change_percent"] / 100),
            ]
        ).dropna(subset="change")
        cases = cases.assign(cases=1, wins=cases["change"] < -_TIE, ties=cases["change"].abs() <= _TIE)
        counts = ["cases", "wins", "ties"]
        table = cases.groupby("measure", sort=False)[counts].sum().reset_index()
        if self._blocks is not None:
            each = cases.groupby(["block", "measure"], sort=False)[counts].sum().reset_index()
            each = each.iloc[np.argsort(pd.factorize(each["block"])[0], kind="stable")]
            table = pd.concat([table.assign(block="all blocks")[each.columns], each], ignore_index=True)
        return table.assign(share=table["wins"] / table["cases"])

    def verdict(self) -> str:
        model, against = self.pair()
        rmse, errors = self.rmse(), self.standard_errors()["ratio"].dropna()
        change = rmse.loc[rmse["scale"] == "original", "change_percent"]
        text = (
            f"{model} has a lower {'cross-validated ' * (self.folds is not None)}RMSE than {against} in "
            f"{(change < -100 * _TIE).sum()} of {len(change)} cases, on the original scale. On average its RMSE is "
            f"{abs(change.mean()):.2f} % {'lower' if change.mean() < 0 else 'higher'}."
        )
        if len(errors):
            text += (
                f" It has the lower standard error for {(errors < 1 - _TIE).sum()} of {len(errors)} coefficients; "
                f"the median ratio is {errors.median():.2f}."
            )
        return text

    def tables(self) -> dict[str, pd.DataFrame]:
        paired = {"wins": self.wins, "rmse": self.rmse, "standard_errors": self.standard_errors}
        tables = {"accuracy": self.accuracy()}
        return tables | {name: table() for name, table in paired.items() if len(self.results) > 1}

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        original = self.accuracy().query("scale == 'original'").drop(columns="scale")
        wins = {" against ".join(self.pair()): self.wins()} if len(self.results) > 1 else {}
        return {"Accuracy on the original scale (bias is predicted minus observed)": original} | wins

    def description(self) -> list[str]:
        return super().description() + ([self.verdict()] if len(self.results) > 1 else [])
