"""The effects of groups, and how far pooling moves them."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from sympatry.errors import SympatryError, suggestion
from sympatry.evaluation.fields import term_position
from sympatry.evaluation.outcome import sign_of
from sympatry.evaluation.shrinkage import shrinkage as shrinkage_table
from sympatry.plots.effects import intervals
from sympatry.plots.style import BLUE, GREY, SIGN_COLOURS, VERMILION, axes, legend, plain, plain_log_ticks, showing
from sympatry.results.hierarchy import HierarchyResult

MOST_NAMED = 40
_MOST_VECTOR_GROUPS = 500


def _grouping(result: HierarchyResult, position: int) -> str:
    return plain(":".join(result.model.parsed.random[position].grouping))


def group_effects(
    result: HierarchyResult, term: str | None = None, effect: str | None = None, ax: Axes | None = None
) -> Axes:
    """One effect of one term, by default the first, in order of size. Up to 40 groups are named."""
    table = result.group_effects(term)
    effect = table["effect"].iloc[0] if effect is None else effect
    if effect not in set(table["effect"]):
        raise SympatryError(f"There is no group effect {effect!r}. {suggestion(str(effect), table['effect'].unique())}")
    table = table[table["effect"] == effect]
    label = table["term"].iloc[0]
    table = table[table["term"] == label].sort_values("estimate", kind="stable")
    grouping, meaning = _grouping(result, result.random_terms.index(label)), f"Deviation in {plain(effect)}"
    if len(table) <= MOST_NAMED:
        ax = intervals(table[::-1], "unit", meaning, ax)
        ax.set_ylabel(grouping)
        return ax
    ax, many = axes(ax, 7.5, 3.6), len(table) > _MOST_VECTOR_GROUPS
    ranks, colours = np.arange(len(table)) + 1, sign_of(table).map(SIGN_COLOURS).tolist()
    ax.vlines(ranks, table["lower"], table["upper"], colours, linewidth=0.3 if many else 1, rasterized=many)
    ax.plot(ranks, table["estimate"], "k.", markersize=1 if many else 3, rasterized=many)
    ax.axhline(0, color="black", linewidth=0.6)
    ax.set(xlabel=f"{grouping}, in order of estimate", ylabel=f"{meaning},\nwith 95 % interval")
    return showing(ax, table)


def shrinkage(result: HierarchyResult, term: str | None = None, ax: Axes | None = None) -> Axes:
    """Each group's own estimate joined to its pooled one, by its size; by rank if all are as large."""
    table, grouping = shrinkage_table(result, term), _grouping(result, term_position(result, term))
    ax, many = axes(ax, 7.8, 3.8), len(table) > _MOST_VECTOR_GROUPS
    if table["size"].nunique() == 1:
        x, title = table["raw"].rank(method="first").to_numpy(), f"{grouping}, in order of own estimate"
    else:
        noun = "Rows" if (table["size"] == table["rows"]).all() else "Trials" if result.family.has_trials else "Weight"
        x, title = table["size"].to_numpy(), f"{noun} in each {grouping}"
        if x.max() > 20 * x.min():
            ax.set_xscale("log")
            plain_log_ticks(ax.xaxis)
    raw, pooled = table["raw"].to_numpy(), table["pooled"].to_numpy()
    finite = np.isfinite(raw)
    low, high = np.min(raw[finite], initial=pooled.min()), np.max(raw[finite], initial=pooled.max())
    drawn = np.clip(raw, low - (high - low) / 12, high + (high - low) / 12)
    style: dict[str, Any] = {"linestyle": "", "markersize": 1.5 if many else 4, "rasterized": many}
    own: dict[str, Any] = style | {
        "color": VERMILION,
        "markerfacecolor": "white",
        "markeredgewidth": 0.5 if many else 1,
    }
    ax.axhline(0, color="black", linewidth=0.6)
    ax.vlines(x, drawn, pooled, GREY, linewidth=0.15 if many else 0.6, rasterized=many, zorder=1)
    entries: list[tuple[str, Artist]] = [("own rows only", ax.plot(x[finite], raw[finite], marker="o", **own)[0])]
    for limit, marker, name in ((-np.inf, "v", "own: minus infinity"), (np.inf, "^", "own: infinity")):
        if (beyond := raw == limit).any():
            entries.append((name, ax.plot(x[beyond], drawn[beyond], marker=marker, **own)[0]))
    legend(ax, [*entries, ("pooled", ax.plot(x, pooled, marker="o", color=BLUE, markeredgewidth=0, **style)[0])])
    ax.set(xlabel=title, ylabel="Deviation in Intercept")
    return showing(ax, table)
