"""Plots of unimodal responses and of variable selection."""

import numpy as np
from matplotlib.axes import Axes

from sympatry.errors import check_choice
from sympatry.plots.style import BLUE, GREY, LINE, axes, heat_map, legend, name_rows, room_for, showing
from sympatry.results.community import CommunityResult

_REACH = 1.3  # times the farthest site; an optimum beyond this is only a trend over the sites


def optima(
    result: CommunityResult,
    term: str | None = None,
    axis: str = "axis1",
    presence: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Each species' optimum on one axis with its 95 % interval, and a band of one tolerance to each side."""
    table = result.optima(term, presence)
    check_choice("axis", axis, table["axis"].unique().tolist())
    peaks, widths = (table[(table["axis"] == axis) & (table["quantity"] == name)] for name in ("optimum", "tolerance"))
    table = peaks.assign(tolerance=widths["estimate"].to_numpy()).sort_values("estimate")
    ax, rows = axes(ax, 6.6 + room_for(table["response"]), 1 + max(LINE * len(table), 1.5)), np.arange(len(table))
    band = ax.hlines(
        rows, table["estimate"] - table["tolerance"], table["estimate"] + table["tolerance"], GREY, lw=6, alpha=0.35
    )
    interval = ax.hlines(rows, table["lower"], table["upper"], BLUE, linewidth=1.2)
    dots = ax.scatter(table["estimate"], rows, 16, BLUE, zorder=3)
    legend(ax, [("optimum", dots), ("95 % interval", interval), ("± tolerance", band)])
    label = term or next(one.label for one in result.random if one.quadratic)
    reach = _REACH * result.ordination(label).query("kind == 'site'")[axis].abs().max()
    name_rows(ax, table["response"].tolist())
    ax.set(xlim=(-reach, reach), xlabel=f"Axis {axis.removeprefix('axis')} of the ordination")
    return showing(ax, table)


def inclusion(result: CommunityResult, ax: Axes | None = None) -> Axes:
    """The probability that each species has each term of select()."""
    table = result.inclusion()
    ax = heat_map(ax, table.to_numpy(), list(table.index), list(table.columns), 1, "Probability of inclusion")
    ax.images[-1].set(cmap="viridis", clim=(0, 1))
    return showing(ax, table)
