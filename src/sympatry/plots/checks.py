"""Residuals and simulated data, which show what a model cannot reproduce."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sympatry.data.columns import Columns, Factor
from sympatry.errors import check_choice
from sympatry.evaluation.predictive_checks import predictive_check as check_table
from sympatry.plots.style import BLUE, GREY, LINE, VERMILION, axes, legend, name_rows, plain, room_for, showing
from sympatry.results import residuals as tables
from sympatry.results.additive import Additive
from sympatry.results.estimated import Z
from sympatry.selection.result import SelectionResult

_MOST_DOTS, _BINS = 20_000, 20


def _thinned(result: Additive | SelectionResult, seed: int) -> pd.DataFrame:
    """Evenly spaced quantiles keep the tails, where single points matter."""
    table = result.worm(seed) if isinstance(result, SelectionResult) else tables.worm(result, seed)
    grid = np.linspace(table["normal"].min(), table["normal"].max(), 600)
    return table.iloc[np.unique(np.searchsorted(table["normal"], grid).clip(max=len(table) - 1))]


def _in_band(table: pd.DataFrame, column: str, title: str, ax: Axes) -> Axes:
    ax.fill_between(table["normal"], table["lower"], table["upper"], color=GREY, alpha=0.25, linewidth=0)
    ax.plot(table["normal"], (table["lower"] + table["upper"]) / 2, color=GREY, linewidth=0.8)
    ax.scatter(table["normal"], table[column], 7, BLUE, linewidths=0, zorder=3)
    ax.set(xlabel="Normal quantile", ylabel=title)
    return showing(ax, table)


def worm(result: Additive | SelectionResult, seed: int = 0, ax: Axes | None = None) -> Axes:
    """Randomised quantile residuals less their normal quantiles, with a pointwise 95 % band."""
    return _in_band(_thinned(result, seed), "deviation", "Residual minus its quantile", axes(ax, 6.4, 3.2))


def qq(result: Additive | SelectionResult, seed: int = 0, ax: Axes | None = None) -> Axes:
    """Randomised quantile residuals against the normal, with a pointwise 95 % envelope."""
    table = _thinned(result, seed).rename(columns={"deviation": "residual"})
    table = table.assign(**{name: table[name] + table["normal"] for name in ("residual", "lower", "upper")})
    return _in_band(table, "residual", "Quantile residual", axes(ax, 5, 4.2))


def _by_label(cells: pd.DataFrame, title: str, ax: Axes | None) -> Axes:
    """The mean and the spread of each label's residuals."""
    table = cells.groupby("x", sort=False)["residual"].agg(["count", "mean", "std"]).rename_axis("name").reset_index()
    table = table.rename(columns={"std": "sd"}).sort_values("sd", ascending=False, kind="stable")
    ax, rows = axes(ax, 6.2 + room_for(table["name"]), 1 + max(LINE * len(table), 1.6)), np.arange(len(table))
    for x in (-1, 0, 1):
        ax.axvline(x, color=GREY, linewidth=0.8, linestyle="--" if x else "-")
    bars = ax.hlines(rows, table["mean"] - table["sd"], table["mean"] + table["sd"], BLUE, linewidth=1.2)
    legend(ax, [("mean", ax.scatter(table["mean"], rows, 14, BLUE, zorder=3)), ("± sd", bars)])
    name_rows(ax, table["name"].tolist())
    ax.tick_params(labeltop=len(table) > 40)
    ax.set(xlabel="Quantile residuals: the mean should be near 0, and the sd near 1", ylabel=title)
    return showing(ax, table)


def _by_site(values: pd.DataFrame, ax: Axes | None) -> Axes:
    table = pd.DataFrame({"row": np.arange(len(values)) + 1, "name": values.index.to_list()})
    table["residual"] = (values.mean(axis=1) * np.sqrt(values.count(axis=1))).to_numpy()
    ax = axes(ax, 7, 3.4)
    ax.axhspan(-Z, Z, color=GREY, alpha=0.2, linewidth=0)
    ax.scatter(table["row"], table["residual"], 8, BLUE, linewidths=0, rasterized=len(table) > 1000)
    worst = table.loc[table["residual"].abs().nlargest(3).index]
    for row, name, residual in worst[worst["residual"].abs() > 3].itertuples(index=False):
        ax.annotate(plain(name), (row, residual), (4, 0), textcoords="offset points", fontsize=8, va="center")
    pooled = "Mean residual of the site,\nin standard errors" if values.shape[1] > 1 else "Quantile residual"
    ax.set(xlabel="Row of the table", ylabel=pooled)
    return showing(ax, table)


def residuals(
    result: Additive, against: str = "fitted", response: str | None = None, seed: int = 0, ax: Axes | None = None
) -> Axes:
    """Randomised quantile residuals against "fitted" values, by "site", by "species", or against a column.

    Up to 20,000 cells are drawn. The line joins means of all cells, in 20 bins.
    """
    check_choice("choice of against=", against, ["fitted", "site", "species", *map(str, result.table.columns)])
    values, eta = tables.residuals_and_predictor(result, seed)
    names = np.array(result.responses)
    if response is not None:
        check_choice("response", response, result.responses)
        values, eta, names = values[names == response], eta[names == response], names[names == response]
    if against == "site":
        return _by_site(pd.DataFrame(values.T, result.table.index), ax)
    x = eta if against == "fitted" else names[:, None] if against == "species" else Columns(result.table).read(against)
    labelled = against == "species" or isinstance(x, Factor)
    x = np.array([*x.names, None])[x.codes] if isinstance(x, Factor) else x
    cells = pd.DataFrame({"x": np.broadcast_to(x, values.shape).ravel(), "residual": values.ravel()}).dropna()
    if labelled:
        return _by_label(cells, "" if against == "species" else plain(against), ax)
    edges = np.quantile(cells["x"], np.linspace(0, 1, min(_BINS, len(cells) // 10 + 1) + 1)[1:-1])
    means = cells.groupby(np.searchsorted(edges, cells["x"])).mean()
    dots, ax = cells.sample(min(len(cells), _MOST_DOTS), random_state=0), axes(ax, 6.8, 3.6)
    many = len(dots) > 1000
    ax.scatter(
        dots["x"], dots["residual"], 3 if many else 10, BLUE, alpha=0.25 if many else 0.6, linewidths=0, rasterized=many
    )
    ax.axhline(0, color="black", linewidth=0.6)
    legend(ax, [("binned mean", ax.plot(means["x"], means["residual"], color=VERMILION, marker="o", markersize=3)[0])])
    ax.set(xlabel="Linear predictor" if against == "fitted" else plain(against), ylabel="Quantile residual")
    return showing(ax, pd.concat([dots.assign(kind="cell"), means.assign(kind="bin")], ignore_index=True))


def moran(
    result: Additive, places: str | Iterable[str] = (), neighbours: int = 8, seed: int = 0, ax: Axes | None = None
) -> Axes:
    """`result.moran` for each response, the largest first."""
    table = tables.moran(result, places, neighbours, seed).sort_values("moran", ascending=False)
    ax = axes(ax, 6.4 + room_for(table["response"]), 1 + max(LINE * len(table), 1))
    rows, clear = np.arange(len(table)), (table["p_adjusted"] <= 0.05).to_numpy()
    ax.hlines(rows, table["expected"], table["moran"], GREY, linewidth=0.8)
    alike = ax.scatter(table["moran"][clear], rows[clear], 20, VERMILION, marker="D", zorder=3)
    legend(ax, [("adjusted p ≤ 0.05", alike), ("others", ax.scatter(table["moran"][~clear], rows[~clear], 14, GREY))])
    name_rows(ax, table["response"].tolist())
    ax.tick_params(labeltop=len(table) > 40)
    ax.set_xlabel("Moran's I of the residuals, from its value by chance")
    return showing(ax, table)


def predictive_check(
    result: Additive, statistic: str | None = None, draws: int | None = None, seed: int = 0, ax: Axes | None = None
) -> Axes:
    """Each species' observed statistic against the central 95 % of its simulated values."""
    table = check_table(result, draws, seed, by_species=True)
    statistics = table["statistic"].unique().tolist()
    statistic = statistic or ("share of zeros" if "share of zeros" in statistics else "sd")
    check_choice("statistic", statistic, statistics)
    table, ax = table[table["statistic"] == statistic], axes(ax, 6.6, 4.2)
    outside = ~table["observed"].between(table["lower"], table["upper"])
    ax.vlines(
        table["observed"], table["lower"], table["upper"], np.where(outside, VERMILION, BLUE).tolist(), linewidth=1
    )
    ax.scatter(table["observed"], (table["lower"] + table["upper"]) / 2, 12 * outside, VERMILION, marker="D")
    ax.axline((table["observed"].mean(),) * 2, slope=1, color=GREY, linewidth=0.8)
    missed = Line2D([], [], color=VERMILION, marker="D", markersize=3.5)
    legend(ax, [(f"covered ({(~outside).sum()})", Line2D([], [], color=BLUE)), (f"missed ({outside.sum()})", missed)])
    ax.set(xlabel=f"Observed {statistic}, for each species", ylabel="Simulated, central 95 %")
    return showing(ax, table)
