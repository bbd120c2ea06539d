"""Plots of seemingly unrelated regressions. Those of residuals show one response, with a colour for each block."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from scipy.special import ndtri

from sympatry.errors import SympatryError, check_choice
from sympatry.evaluation.outcome import with_blocks_in_terms
from sympatry.evaluation.systems import SystemEvaluation
from sympatry.plots.effects import intervals, of_term, without_intercepts
from sympatry.plots.style import (
    BLUE,
    GREY,
    LINE,
    Fitted,
    axes,
    heat_map,
    legend,
    name_rows,
    plain,
    room_for,
    series,
    showing,
)
from sympatry.sur.result import SURResult

_MOST_VECTOR_POINTS = 300


def _points(result: SURResult, response: str | None) -> pd.DataFrame:
    response = result.responses[0] if response is None else response
    check_choice("equation", response, result.responses)
    parts = []
    for name, fit in result.blocks.items():
        i = result.responses.index(response)
        tables = {"observed": fit.observed(), "predicted": fit.predict(), "fitted": fit.predict(type="link")}
        tables |= {"residual": fit.residuals(), "leverage": fit.leverage()}
        part = pd.DataFrame({key: table[response].to_numpy() for key, table in tables.items()})
        spare = (1 - part["leverage"]).where(part["leverage"] < 1 - 1e-9)
        weights = 1 if fit.system.weights is None else fit.system.weights
        part["standardised"] = part["residual"] * np.sqrt(weights / spare / fit.error_covariance[i, i])
        parts.append(part.dropna(subset="observed").assign(block=name, response=response))
    points = pd.concat(parts, ignore_index=True)
    ranks = points["standardised"].rank(method="first")
    return points.assign(normal=ndtri((ranks - 0.5) / ranks.max()), spread=points["standardised"].abs() ** 0.5)


_PANELS = {
    "Observed against predicted": ("predicted", "observed", "Predicted {}", "Observed {}"),
    "Residuals against fitted": ("fitted", "residual", "Fitted, on the equation's scale", "Residual"),
    "Normal Q-Q": ("normal", "standardised", "Normal quantile", "Standardised residual"),
    "Scale-location": ("fitted", "spread", "Fitted, on the equation's scale", "√|standardised residual|"),
    "Residuals against leverage": ("leverage", "standardised", "Leverage", "Standardised residual"),
}


def _scatter(points: pd.DataFrame, title: str, ax: Axes | None, key: Axes | None = None) -> Axes:
    ax, (x, y, across, up) = axes(ax, 5.6, 4.0), _PANELS[title]
    entries: list[tuple[str, Artist]] = []
    style: dict[str, Any] = {
        "markersize": 3,
        "alpha": 0.6,
        "markeredgewidth": 0,
        "rasterized": len(points) > _MOST_VECTOR_POINTS,
    }
    for number, (block, part) in enumerate(points.groupby("block", sort=False)):
        entries.append((str(block), ax.plot(part[x], part[y], linestyle="", **series(number) | style)[0]))
    if x in ("predicted", "normal"):
        ax.axline((points[x].mean(),) * 2, slope=1, color=GREY, linewidth=0.8)
    elif y != "spread":
        ax.axhline(0, color=GREY, linewidth=0.8)
    response = plain(points["response"].iloc[0])
    ax.set(xlabel=across.format(response), ylabel=up.format(response))
    ax.set_title(title, fontsize=10)
    ax.locator_params(axis="x", nbins=5)
    if len(entries) > 1 and key is None:
        legend(ax, entries)
    elif len(entries) > 1 and key is not None:
        labels = [plain(name) for name, _ in entries]
        key.legend([line for _, line in entries], labels, frameon=False, loc="center", markerscale=2.5, title="Block")
    return showing(ax, points[["block", "response", x, y]])


def observed(result: SURResult, response: str | None = None, ax: Axes | None = None) -> Axes:
    """Observed against predicted, on the response's own scale."""
    return _scatter(_points(result, response), "Observed against predicted", ax)


def residuals(result: SURResult, response: str | None = None, ax: Axes | None = None) -> Axes:
    """Residuals against fitted values. A curve means a missing term."""
    return _scatter(_points(result, response), "Residuals against fitted", ax)


def qq(result: SURResult, response: str | None = None, ax: Axes | None = None) -> Axes:
    """Normal residuals follow the line."""
    return _scatter(_points(result, response), "Normal Q-Q", ax)


def scale_location(result: SURResult, response: str | None = None, ax: Axes | None = None) -> Axes:
    """A slope means that the variance changes with the fitted value."""
    return _scatter(_points(result, response), "Scale-location", ax)


def leverage(result: SURResult, response: str | None = None, ax: Axes | None = None) -> Axes:
    """Rows far right and far from zero move the coefficients most."""
    return _scatter(_points(result, response), "Residuals against leverage", ax)


PANELS: list[Callable[..., Axes]] = [observed, residuals, qq, scale_location, leverage]


def diagnostics(result: SURResult, response: str | None = None, ax: Axes | None = None) -> Axes:
    """All five plots of one response, in the place of `ax`. The first is returned."""
    points, ax = _points(result, response), axes(ax, 9, 5.4)
    place, figure = ax.get_subplotspec(), ax.figure
    if place is None:
        raise SympatryError("diagnostics divides a subplot into panels. Pass axes from pyplot.subplots(), or none.")
    ax.remove()
    grid = figure.add_gridspec(2, 3) if isinstance(figure, Fitted) else place.subgridspec(2, 3)
    *panels, key = (figure.add_subplot(grid[i]) for i in range(6))
    key.set_axis_off()
    for title, panel in zip(_PANELS, panels, strict=True):
        _scatter(points, title, panel, key)
    return showing(panels[0], points)


def residual_correlation(result: SURResult, block: str | None = None, ax: Axes | None = None) -> Axes:
    """The correlations of the residuals, in the first block unless one is named."""
    block = next(iter(result.blocks)) if block is None else str(block)
    check_choice("block", block, result.blocks)
    values, names = result.blocks[block].residual_correlation().to_numpy(), result.responses
    ax = heat_map(ax, values, names, names, 1, "Residual correlation")
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value) and len(names) <= 12:
            colour = "white" if abs(value) > 0.6 else "black"
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize=8, color=colour)
    return showing(ax, pd.DataFrame(values, names, names))


def coefficients(result: SURResult, term: str | None = None, ax: Axes | None = None) -> Axes:
    """Every equation's coefficients with their intervals, or those of one term."""
    table = result.coefficients()
    table = with_blocks_in_terms(without_intercepts(table) if term is None else of_term(table, term))
    return intervals(table.assign(name=table["response"] + ", " + table["term"]), "name", "Coefficient", ax)


def rmse(
    evaluation: SystemEvaluation, model: str | None = None, against: str | None = None, ax: Axes | None = None
) -> Axes:
    """The change in RMSE on the original scale, with two standard errors to each side."""
    table = evaluation.rmse(model, against).query("scale == 'original'")
    names = table[evaluation.case].agg(", ".join, axis=1).tolist()
    ax = axes(ax, 5.2 + room_for(names), 1 + LINE * 1.2 * max(len(names), 5))
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.errorbar(table["change_percent"], range(len(names)), xerr=2 * table["change_se"], fmt="o", color=BLUE, ms=4)
    name_rows(ax, names)
    ax.set_xlabel("RMSE of {} against {}, change in %".format(*map(plain, evaluation.pair(model, against))))
    return showing(ax, table)


def standard_errors(
    evaluation: SystemEvaluation, model: str | None = None, against: str | None = None, ax: Axes | None = None
) -> Axes:
    """A point for each coefficient: its standard error in one model over that in the other."""
    table = evaluation.standard_errors(model, against)
    rows, names = pd.factorize(table["response"])
    ax = axes(ax, 5.2 + room_for(names), 1 + 0.3 * max(len(names), 3))
    ax.axvline(1, color=GREY, linewidth=0.8)
    ax.scatter(table["ratio"], rows, 20, BLUE, alpha=0.6, linewidths=0)
    name_rows(ax, list(names))
    ax.set_xlabel("Standard error of {} over that of {}".format(*map(plain, evaluation.pair(model, against))))
    return showing(ax, table)
