"""Response curves, contrasts and shares of variance."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sympatry.data.tables import as_names
from sympatry.errors import check_choice
from sympatry.plots.effects import intervals
from sympatry.plots.style import GREY, LINE, axes, fill, footnote, legend, name_rows, plain, room_for, series, showing
from sympatry.results.additive import Additive
from sympatry.results.answers import Answers
from sympatry.results.shares import RESIDUAL, SHARED, Groups
from sympatry.selection.result import SelectionResult
from sympatry.sur.result import SURResult

Explained: TypeAlias = Answers | SURResult | SelectionResult

_MOST_NAMED, _MOST_LEVELS = 6, 12
_MEANINGS = {"presence": "Probability of presence", "richness": "Expected richness", "total": "Expected total"}


def meaning(result: Additive | Explained, of: str, type: str, response: str | None = None) -> str:
    """What is predicted, as the label of an axis."""
    if isinstance(result, SelectionResult):
        if result.relative:
            return f"{'log ' * (type == 'link')}w, against a typical point"
        scale = "Log odds of use" if result.model.census else "Log probability of use"
        return scale if type == "link" else "Probability of use"
    if of == "traits":
        return f"Community-weighted {plain(response or 'trait')}"
    binary = (
        isinstance(result, Additive) and result.family.name == "binomial" and (result.setup.training.weight == 1).all()
    )
    own = "Linear predictor" if type == "link" else _MEANINGS["presence"] if binary else "Expected value"
    return _MEANINGS.get(of, own) + (f": {plain(response)}" if response and of in ("species", "presence") else "")


def _chosen(table: pd.DataFrame, responses: str | Iterable[str] | None, most: int) -> list[str]:
    """Those that are named; or those that change most."""
    for name in (names := as_names(responses or ())):
        check_choice("response", name, table["response"].unique().tolist())
    return names or list(table.groupby("response", sort=False)["estimate"].agg(np.ptp).nlargest(most).index)


def _first_affected(table: pd.DataFrame) -> str:
    return str((table.groupby("response", sort=False)["estimate"].nunique() > 1).idxmax())


def _surface(table: pd.DataFrame, x: str, y: str, title: str, ax: Axes | None) -> Axes:
    grid, ax = table.pivot(index=y, columns=x, values="estimate"), axes(ax, 6.6, 4.6)
    filled = ax.contourf(grid.columns, grid.index, grid, levels=12, cmap="viridis")
    ax.figure.colorbar(filled, ax.inset_axes((1.03, 0, 0.04, 1))).set_label(title)
    ax.set(xlabel=plain(x), ylabel=plain(y))
    return ax


def _lines(table: pd.DataFrame, x: str, key: str, named: list[Any], along: bool, ax: Axes | None) -> Axes:
    ax = axes(ax, *((6.3 + room_for(named), 4) if table[key].nunique() > 1 else (4.7, 3.5)))
    entries: list[tuple[str, Artist]] = []
    places = table[x] if along else pd.Series(pd.factorize(table[x])[0], table.index)
    for name, part in table.groupby(key, sort=False, observed=True):
        if name not in named:
            ax.plot(places[part.index], part["estimate"], color=GREY, linewidth=0.5, alpha=0.45, zorder=1)
    for number, name in enumerate(named):
        part, style = table[table[key] == name], series(number)
        at = places[part.index] + (0 if along else 0.5 * (number - (len(named) - 1) / 2) / len(named))
        if along:
            ax.fill_between(at, part["lower"], part["upper"], color=style["color"], alpha=0.17, linewidth=0)
            style["markevery"] = (number, max(len(part) // 4, 1)) if len(named) > 1 else []
        else:
            ax.vlines(at, part["lower"], part["upper"], style["color"], linewidth=1.3)
        entries.append((str(name), ax.plot(at, part["estimate"], linestyle="-" if along else "", **style)[0]))
    if others := table[key].nunique() - len(named):
        entries.append((f"{others} others", Line2D([], [], color=GREY, linewidth=0.5)))
    if len(entries) > 1:
        legend(ax, entries, None if key == "response" else key)
    if not along:
        names = table[x].unique()
        ax.set_xticks(range(len(names)), map(plain, names), rotation=90 * (room_for(names) * len(names) > 4))
        ax.set_xlim(-0.5, len(names) - 0.5)
    ax.set_xlabel(plain(x))
    return ax


def gradient(
    result: Explained,
    covariate: str | None = None,
    second: str | None = None,
    *,
    responses: str | Iterable[str] | None = None,
    type: str = "expected",
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """`result.gradient` with its 95 % bands, for the `responses` named or the six that change most.

    With two covariates, for traits or for a SUR, it shows one response: a line for each level, or a surface.
    """
    table, of = result.gradient(covariate, second, type=type, **options), options.get("of", "species")
    single = second is not None or of == "traits" or isinstance(result, SURResult)
    if isinstance(result, SURResult) and not responses:  # each has its own units, so none changes most
        responses = _first_affected(table)
    named = _chosen(table, responses or (table["response"].iloc[0] if of == "traits" else None), _MOST_NAMED)
    named = named[:1] if single else named
    if single or responses:
        table = table[table["response"].isin(named)].reset_index(drop=True)
    title = meaning(result, of, type, named[0] if table["response"].nunique() == 1 else None)
    focal = list(table.columns[1 : 2 + (second is not None)])
    along = {name: table[name].dtype.kind in "iuf" and table[name].nunique() > 2 for name in focal}
    x, *other = sorted(focal, key=lambda name: not along[name])
    if other and along[other[0]]:
        ax = _surface(table, x, other[0], title, ax)
    else:
        key, shown = (other[0], list(table[other[0]].unique())) if other else ("response", named)
        ax = _lines(table, x, key, shown, along[x], ax)
        ax.set_ylabel(title)
    footnote(ax, table.attrs["held"])
    return showing(ax, table)


def contrast(
    result: Explained,
    factor: str | None = None,
    second: str | None = None,
    *,
    which: str | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """`result.contrast` with its intervals: one contrast for all species, the first unless `which` names another."""
    table, of = result.contrast(factor, second, **options), options.get("of", "species")
    scale, several = table["scale"].iloc[0], table["response"].nunique() > 1
    title = "Difference on the link scale" if scale == "link" else f"Difference in {meaning(result, of, scale).lower()}"
    if several or which is not None:
        which = table["contrast"].iloc[0] if which is None else which
        check_choice("contrast", which, table["contrast"].unique().tolist())
        table = table[table["contrast"] == which].sort_values("estimate", ascending=False)
    ax = intervals(table, "response" if several else "contrast", title, ax)
    if several:
        ax.set_title(plain(which, 90), fontsize=10)
    footnote(ax, table.attrs["held"])
    return ax


def partition(
    result: Answers | SURResult,
    groups: Groups = None,
    residual: bool = True,
    average: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Each species' shares of variance as a stacked bar, the best explained first; or the mean shares."""
    table = result.partition(groups, residual, average)
    key = "part" if average or len(result.responses) == 1 else "response"
    labels = table["block"] + ", " + table[key] if "block" in table else table[key]
    if key == "part":
        title = "Mean share of variance" if average else "Share of variance"
        return intervals(table.assign(part=labels), "part", title, ax, False)
    parts = table["part"].unique().tolist()
    shares = table["estimate"].to_numpy().reshape(-1, len(parts))
    order = np.argsort(shares[:, -1] if residual else -shares[:, 0], kind="stable")
    table = table.iloc[(order[:, None] * len(parts) + np.arange(len(parts))).ravel()]
    shares, names = shares[order], labels.iloc[order * len(parts)].tolist()
    ax = axes(ax, 5.6 + room_for(names) + room_for(parts), 0.9 + max(LINE * len(names), 0.25 * len(parts), 2))
    starts = np.where(shares < 0, 0, np.maximum(shares, 0).cumsum(1) - shares)
    entries: list[tuple[str, Artist]] = []
    for number, part in enumerate(parts):
        style = {RESIDUAL: {"facecolor": "#e3e6e8"}, SHARED: {"facecolor": GREY}}.get(part, fill(number))
        # One collection a part, which draws a thousand species as fast as ten.
        edges = (np.arange(len(names))[:, None] + [-0.42, 0.42, 0.42]).ravel()
        left = np.repeat(starts[:, number], 3)
        right = np.repeat(starts[:, number] + shares[:, number], 3)
        bars = ax.fill_betweenx(edges, left, right, np.arange(len(edges)) % 3 < 2, linewidth=0, **style)
        entries.append((f"{plain(part, 40)} ({shares[:, number].mean():.0%})", bars))
    legend(ax, entries, "Part (mean share)", escaped=True)
    name_rows(ax, names)
    ax.margins(x=0)
    ax.tick_params(labeltop=len(names) > 40)
    ax.set_xlabel("Share of variance, on the link scale")
    return showing(ax, table)
