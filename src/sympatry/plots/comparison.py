"""Plots of a comparison or a cross-validation. Solid lines are held-out rows, and dotted ones the fitted rows."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sympatry.errors import SympatryError, suggestion
from sympatry.evaluation import Evaluation
from sympatry.evaluation.measures import MEASURES
from sympatry.evaluation.outcome import SIGNS
from sympatry.plots.effects import of_term, without_intercepts
from sympatry.plots.style import GREY, SIGN_COLOURS, axes, legend, name_rows, plain, room_for, series, showing

_LINES: dict[str, Any] = {"explanatory": ":", "predictive": "-", "conditional": "--"}


def _lines(evaluation: Evaluation, table: pd.DataFrame, x: str, y: str, ax: Axes | None) -> Axes:
    ax = axes(ax, 5.4 + room_for([*evaluation.results, *_LINES]), 3.6)
    entries: list[tuple[str, Artist]] = []
    for number, model in enumerate(evaluation.results):
        for power in evaluation.powers:
            part = table[(table["model"] == model) & (table["power"] == power)]
            fill = "white" if power == "explanatory" else "auto"
            ax.plot(part[x], part[y], linestyle=_LINES[power], linewidth=1.3, markerfacecolor=fill, **series(number))
        if len(evaluation.results) > 1:
            entries.append((model, Line2D([], [], linestyle="", **series(number))))
    legend(ax, entries + [(p, Line2D([], [], color="black", linestyle=_LINES[p])) for p in evaluation.powers])
    return showing(ax, table)


def prevalence(evaluation: Evaluation, measure: str | None = None, ax: Axes | None = None) -> Axes:
    """One measure's mean in each group of species, from rare to common."""
    measure = evaluation.measures[0] if measure is None else measure
    if measure not in evaluation.measures:
        raise SympatryError(f"There is no measure {measure!r} here. {suggestion(str(measure), evaluation.measures)}")
    table = evaluation.by_prevalence()
    ax = _lines(evaluation, table, "group", measure, ax)
    groups = table.drop_duplicates("group")
    ax.set_xticks(groups["group"], [f"{float(f'{100 * share:.2g}'):g}" for share in groups["prevalence"]])
    ax.set(xlabel="Groups of species, by mean prevalence (%)", ylabel=MEASURES[measure].title)
    return ax


def calibration(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Observed against predicted. A calibrated model follows the diagonal."""
    table = evaluation.calibration()
    ax = _lines(evaluation, table, "predicted", "observed", ax)
    ends = [(values := table[["predicted", "observed"]].to_numpy()).min(), values.max()]
    ax.plot(ends, ends, color=GREY, linewidth=0.8, zorder=0)
    if evaluation.has_prevalence and ends[0] >= 0:
        # Most species are rare, so most bins crowd near zero. Unlike a logarithm, a root can show a bin of zeros.
        root = (lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: x * np.abs(x))
        ax.set_xscale("function", functions=root)
        ax.set_yscale("function", functions=root)
        ticks = [float(f"{tick:.1g}") for tick in ends[1] * np.linspace(0, 1, 6) ** 2]
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
        ax.set(xlim=(0, None), ylim=(0, None))
    ax.set(xlabel="Mean predicted", ylabel="Mean observed")
    return ax


def coefficients(
    evaluation: Evaluation, term: str | None = None, against: str | None = None, ax: Axes | None = None
) -> Axes:
    """The other models' estimates against the same ones of one model, by default the first."""
    against, table = evaluation.model_named(against), evaluation.coefficients()
    table = without_intercepts(table) if term is None else of_term(table, term)
    pairs = table[table["model"] != against].merge(table[table["model"] == against], on=["response", "term"])
    if pairs.empty:
        raise SympatryError(f"No other model shares these coefficients with {against!r}. Use each result's own plot.")
    ax = axes(ax, 5.4 + room_for(evaluation.results), 4.2)
    entries = []
    for number, model in enumerate(evaluation.results):
        if len(part := pairs[pairs["model_x"] == model]):
            style: dict[str, Any] = series(number) | {
                "markersize": 3.5,
                "alpha": 0.6,
                "markeredgewidth": 0,
                "linestyle": "",
            }
            entries.append((model, ax.plot(part["estimate_y"], part["estimate_x"], **style)[0]))
    ax.axline((0, 0), (1, 1), color=GREY, linewidth=0.8, zorder=0)
    ax.set(xlabel=f"Estimate of {plain(against)}", ylabel="Estimate of the other model")
    legend(ax, entries)
    names = {"model_x": "model", "estimate_x": "estimate", "estimate_y": "against"}
    return showing(ax, pairs.rename(columns=names)[["model", "response", "term", "estimate", "against"]])


def signs(evaluation: Evaluation, term: str | None = None, ax: Axes | None = None) -> Axes:
    """How many species respond negatively or positively: to every term, or to one `term` by prevalence group."""
    table = evaluation.signs()
    table = without_intercepts(table) if term is None else of_term(table, term)
    by_group = term is not None and evaluation.has_prevalence
    ordered = table.sort_values("group", kind="stable") if by_group else table
    counts = ordered.groupby(["group" if by_group else "term", "model"], sort=False)[SIGNS].sum()
    names = [f"{model}: {'group ' * by_group}{key}" for key, model in counts.index]
    ax = axes(ax, 5.6 + room_for(names), 0.8 + 0.2 * max(len(names), 4))
    starts = counts.cumsum(axis=1) - counts
    rows = np.arange(len(names))
    legend(ax, [(s, ax.barh(rows, counts[s], left=starts[s], color=SIGN_COLOURS[s])[0]) for s in SIGNS])
    name_rows(ax, names)
    ax.locator_params(axis="x", integer=True)
    noun = "species" if table[SIGNS].sum(axis=1).max() > 1 or evaluation.has_prevalence else "coefficients"
    ax.set_xlabel(f"Number of {noun}" + ("" if term is None else f", for {plain(term)}"))
    return showing(ax, counts.reset_index())
