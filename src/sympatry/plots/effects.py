"""Estimates with their intervals."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sympatry.errors import SympatryError, suggestion
from sympatry.evaluation.outcome import sign_of
from sympatry.plots.style import (
    BLUE,
    GREY,
    LINE,
    SIGN_COLOURS,
    axes,
    footnote,
    heat_map,
    name_rows,
    plain,
    room_for,
    showing,
)
from sympatry.plots.tree import WIDTH, draw_tree, merges
from sympatry.results.base import Result
from sympatry.results.community import CommunityResult

_STRONG = 5.0  # standard errors; beyond this the colour is full


def without_intercepts(table: pd.DataFrame, column: str = "term") -> pd.DataFrame:
    """Intercepts dwarf the effects and their signs mean little, so they are drawn only if there is nothing else."""
    others = table[table[column] != "Intercept"]
    return others if len(others) else table


def of_term(table: pd.DataFrame, term: str) -> pd.DataFrame:
    if term not in set(table["term"]):
        raise SympatryError(f"There is no term {term!r}. {suggestion(str(term), table['term'].unique())}")
    return table[table["term"] == term]


def intervals(table: pd.DataFrame, names: str, meaning: str, ax: Axes | None, signed: bool = True) -> Axes:
    """A row for each estimate, labelled by the column `names`."""
    ax = axes(ax, 4.8 + room_for(table[names]), 0.9 + max(LINE * len(table), min(0.3 * len(table), 3)))
    rows, colours = np.arange(len(table)), sign_of(table).map(SIGN_COLOURS).tolist() if signed else BLUE
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.hlines(rows, table["lower"], table["upper"], colours, linewidth=1.3)
    ax.scatter(table["estimate"], rows, 16, colours, zorder=3)
    name_rows(ax, table[names].tolist())
    ax.set_xlabel(f"{meaning}, with 95 % interval")
    ax.tick_params(labeltop=len(table) > 40)
    return showing(ax, table)


def _evidence(table: pd.DataFrame, names: str, ax: Axes | None, beside: float = 0.0) -> Axes:
    """Terms have their own units, so they share a colour scale only as estimates over standard errors."""
    (row, rows), (column, columns) = pd.factorize(table[names]), pd.factorize(table["term"])
    values = np.full((len(rows), len(columns)), np.nan)
    table = table.assign(z=table["estimate"] / table["se"], sign=sign_of(table))
    values[row, column] = table["z"]
    ax = heat_map(
        ax, values, list(rows), list(columns), _STRONG, "Estimate / standard error\n• interval excludes zero", beside
    )
    clear = (table["sign"] != "covers zero").to_numpy()
    ax.scatter(column[clear], row[clear], 12, "black", edgecolors="white", linewidths=0.6)
    return showing(ax, table)


def coefficients(result: Result, term: str | None = None, ax: Axes | None = None) -> Axes:
    """All species' effects as a heat map, beside any tree; or intervals, for one term or one response."""
    table = result.coefficients()
    effects = without_intercepts(table)
    if table.empty:
        raise SympatryError("The model has no coefficients to draw. Add an intercept or a covariate.")
    if term is None and table["response"].nunique() == 1:
        return intervals(effects, "term", "Coefficient", ax)
    if term is None and effects["term"].nunique() == 1:
        term = effects["term"].iloc[0]
    if term is not None:
        return intervals(of_term(table, term).sort_values("estimate", ascending=False), "response", plain(term), ax)
    if not isinstance(result, CommunityResult) or result.setup.tree is None:
        return _evidence(effects, "response", ax)
    joins, order = merges(result.setup.tree)
    ranks = dict(zip(result.responses, np.argsort(order), strict=True))
    ax = _evidence(
        effects.sort_values("response", key=lambda names: names.map(ranks), kind="stable"), "response", ax, WIDTH
    )
    draw_tree(ax, joins, order, room_for(result.responses) + 0.1)
    return ax


def community_effects(result: CommunityResult, ax: Axes | None = None) -> Axes:
    """Each term's mean effect over species. A continuous column's is for one sd of it, so all share a scale."""
    table, design = result.community_effects(), result.setup.training.covariates
    table["per"] = [column.std() if len(np.unique(column)) > 2 else 1.0 for column in design.T]
    values = ["estimate", "se", "lower", "upper"]
    table[values] = table[values].mul(table["per"], axis=0)
    ax = intervals(without_intercepts(table), "term", "Mean effect over species", ax)
    footnote(ax, "A continuous column's effect is for one standard deviation of it." * any(table["per"] != 1))
    return ax


def trait_effects(result: CommunityResult, ax: Axes | None = None) -> Axes:
    """The fourth corner: how each trait changes each term's effect."""
    return _evidence(without_intercepts(without_intercepts(result.trait_effects(), "trait")), "trait", ax)
