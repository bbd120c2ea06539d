"""Data simulated from a model of one response, beside the data that were observed."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sympatry.arguments import whole_number
from sympatry.errors import SympatryError
from sympatry.plots.style import BLUE, axes, legend, plain, showing
from sympatry.results.hierarchy import HierarchyResult
from sympatry.results.prior_predictive import prior_predictive as from_priors

_MOST_STEPS = 150
_WILD = 30
"""How many times wider than the data the simulations may be, on a linear axis."""


def replicates(simulated: pd.DataFrame, observed: "pd.Series[float]", ax: Axes | None = None) -> Axes:
    """The cumulative distribution of each column of `simulated` and of `observed`, over the observed rows."""
    if len(simulated) != len(observed):
        raise SympatryError(f"{len(simulated)} rows were simulated, but {len(observed)} observed. Use the same table.")
    ordered = np.sort(np.c_[observed, simulated][observed.notna().to_numpy()], axis=0)
    ranks = np.unique(np.linspace(0, len(ordered) - 1, _MOST_STEPS).round().astype(int))
    values, shares = ordered[np.r_[0, ranks]], np.r_[0, ranks + 1] / len(ordered)
    ax = axes(ax, 6.8, 3.4)
    ax.step(values[:, 1:], shares, where="post", color=BLUE, linewidth=0.7, alpha=0.25, rasterized=True)
    bold = ax.step(values[:, 0], shares, where="post", color="black", linewidth=1.6)
    spread = float(np.ptp(values[:, 0])) or 1.0
    if np.ptp(values) > _WILD * spread:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(spread)))
        ax.xaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
    legend(ax, [("observed", bold[0]), ("simulated", Line2D([], [], color=BLUE, linewidth=0.7))])
    ax.set(xlabel=plain(observed.name), ylabel="Share of rows at or below")
    table = pd.DataFrame(values, columns=["observed", *(f"simulated {k + 1}" for k in range(simulated.shape[1]))])
    return showing(ax, table.assign(share=shares))


def _observed(result: HierarchyResult) -> "pd.Series[float]":
    response = result.setup.response
    return pd.Series(response.y, name=response.name + ", as a share of trials" * bool((response.trials != 1).any()))


def posterior_predictive(result: HierarchyResult, draws: int = 50, seed: int = 0, ax: Axes | None = None) -> Axes:
    """Data sets from `result.simulate`. If the model suits the data, the black line runs among the blue ones."""
    return replicates(result.simulate(draws, seed=seed), _observed(result), ax)


def prior_predictive(result: HierarchyResult, draws: int = 50, seed: int = 0, ax: Axes | None = None) -> Axes:
    """Data sets from the priors alone. They should cover the observed data, and little that is impossible."""
    return replicates(from_priors(result.setup, whole_number("draws", draws, 1), seed), _observed(result), ax)
