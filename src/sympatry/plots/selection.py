"""Plots of selection functions, and of their comparison."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from sympatry.errors import SympatryError
from sympatry.evaluation.selection import SelectionEvaluation
from sympatry.plots import convergence
from sympatry.plots.effects import intervals, of_term, without_intercepts
from sympatry.plots.style import BLUE, GREY, VERMILION, axes, legend, plain, series, showing
from sympatry.results.shares import Groups
from sympatry.selection.mixed import SelectionPosterior
from sympatry.selection.result import SelectionResult

_DOTS = {"s": 7, "linewidths": 0, "rasterized": True}
_MOST_DOTS = 20_000
_MOST_LEVELS = 30


def _curves(table: pd.DataFrame, ax: Axes | None) -> Axes:
    ax, entries = axes(ax, 6.4, 3.0), list[tuple[str, Artist]]()
    levels = table["value"].unique()
    ax.axhline(0, color=GREY, linewidth=0.8)
    models = table.groupby("model", sort=False)
    for number, (model, part) in enumerate(models):
        style, low, high = series(number), part["lower"], part["upper"]
        if len(levels) > _MOST_LEVELS and pd.api.types.is_numeric_dtype(table["value"]):
            ax.fill_between(part["value"], low, high, color=style["color"], alpha=0.15, linewidth=0)
            (line,) = ax.plot(part["value"], part["estimate"], markevery=(3 * number, 12), **style)
        else:
            places = pd.Index(levels).get_indexer(pd.Index(part["value"])) + 0.12 * (number - (len(models) - 1) / 2)
            ax.vlines(places, low, high, style["color"], linewidth=1.3)
            (line,) = ax.plot(places, part["estimate"], linestyle="", **style)
            ax.set_xticks(range(len(levels)), map(plain, levels), rotation=90 * (len(levels) > 6))
            ax.set_xlim(-0.5, len(levels) - 0.5)
        entries.append((str(model), line))
    ax.set(xlabel=plain(table["covariate"].iloc[0]), ylabel="log w, against a typical point")
    if len(entries) > 1:
        legend(ax, entries)
    return showing(ax, table)


def _first(covariate: str | None, covariates: list[str]) -> str:
    if not covariates:
        raise SympatryError("The formula has no covariate to plot against.")
    return covariates[0] if covariate is None else covariate


def curve(subject: SelectionResult | SelectionEvaluation, covariate: str | None = None, ax: Axes | None = None) -> Axes:
    """log w against one covariate, the first unless one is named, with the others at their typical values."""
    if isinstance(subject, SelectionEvaluation):
        return _curves(subject.curves(_first(covariate, subject.covariates)), ax)
    return _curves(subject.curve(_first(covariate, list(subject.typical))).assign(model=""), ax)


def partition(result: SelectionResult, groups: Groups = None, ax: Axes | None = None) -> Axes:
    """`result.partition` with its intervals."""
    return intervals(result.partition(groups), "part", "Share of the variance of log w", ax, False)


def by_animal(result: SelectionResult, term: str | None = None, ax: Axes | None = None) -> Axes:
    """Each animal's own estimate of one term, with the population's as a dashed line."""
    table = result.by_animal()
    term = _first(term, without_intercepts(table)["term"].tolist())
    table = of_term(table, term).sort_values("estimate", ascending=False)
    table["animal"] += np.where(table["reason"] == "", "", " (no estimate)")
    ax = intervals(table, "animal", plain(term), ax)
    entries: list[tuple[str, Artist]] = [
        ("population", ax.axvline(table["population"].iloc[0], color="black", linestyle="--", linewidth=1))
    ]
    if "pooled" in table and table["pooled"].nunique() > 1:
        entries.append(("with random slopes", ax.plot(table["pooled"], range(len(table)), "k|", markersize=7)[0]))
    legend(ax, entries)
    return ax


def rhat(result: SelectionPosterior, ax: Axes | None = None) -> Axes:
    """R-hat for each kind of quantity on which convergence is judged."""
    return convergence.rhat(result.engine, ax)


def log_w(
    evaluation: SelectionEvaluation, model: str | None = None, against: str | None = None, ax: Axes | None = None
) -> Axes:
    """One model's log w against another's: the second against the first, unless they are named."""
    against = evaluation.model_named(against)
    model = evaluation.model_named(model or next((name for name in evaluation.results if name != against), None))
    if model == against:
        raise SympatryError("This needs two models: compare({'logistic': fit1, 'choice': fit2}).")
    table, ax = evaluation.log_w(), axes(ax, 4.8, 4.0)
    table = table.sample(min(len(table), _MOST_DOTS), random_state=0)
    ax.scatter(table[against], table[model], color=BLUE, alpha=0.3, **_DOTS)  # type: ignore[arg-type]
    ax.axline((0, 0), slope=1, color=VERMILION, linewidth=1)
    ax.set(xlabel=f"log w, {plain(against)}", ylabel=f"log w, {plain(model)}")
    return showing(ax, table[[against, model]])


def calibration(evaluation: SelectionEvaluation, ax: Axes | None = None) -> Axes:
    """Use over availability in ten bins of w: a thin line for each fold, and a thick one for their mean."""
    table, ax, entries = evaluation.calibration(), axes(ax, 6.8, 3.6), list[tuple[str, Artist]]()
    ax.axhline(1, color=GREY, linewidth=0.8)
    for number, (name, part) in enumerate(table[table["power"] == evaluation.powers[-1]].groupby("model", sort=False)):
        for _, fold in part.groupby("fold"):
            ax.plot(fold["bin"], fold["use_ratio"], color=series(number)["color"], linewidth=0.6, alpha=0.35)
        entries.append((str(name), ax.plot(part.groupby("bin")["use_ratio"].mean(), **series(number))[0]))
    ax.set(xlabel="Tenths of the available points, from low w to high", ylabel="Share of use / share available")
    ax.set_xticks(range(1, 11))
    legend(ax, entries)
    return showing(ax, table[table["power"] == evaluation.powers[-1]])
