"""How well the chains mixed."""

from collections.abc import Iterable
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sympatry.data.tables import as_names
from sympatry.engines.mcmc.diagnostics import USUAL_RHAT
from sympatry.errors import check_choice
from sympatry.plots.style import BLUE, VERMILION, axes, name_rows, plain, room_for, series, showing
from sympatry.results.sampled import Sampled

_MOST_DRAWN = 400
QUANTITIES = {
    "beta": "coefficients",
    "gamma": "community and\ntrait effects",
    "V": "covariance of\ncoefficients (V)",
    "latent_variance": "latent\nvariances",
    "association": "associations",
}


def rhat(result: Sampled, ax: Axes | None = None) -> Axes:
    """A violin of R-hat for each kind of quantity on which convergence is judged, with a dot at its worst."""
    kinds = result.diagnostics().groupby("quantity", sort=False)["rhat"]
    ax = axes(ax, 7.5, 3.2)
    for position, (_, column) in enumerate(kinds):
        values = column.to_numpy()[np.isfinite(column.to_numpy())]
        if len(np.unique(values)) > 3:
            ax.violinplot([values], [position], widths=0.8, showextrema=False)["bodies"][0].set(color=BLUE, alpha=0.5)  # type: ignore[index]
        if len(values):
            ax.plot(position, values.max(), "o", color=BLUE, markersize=4)
    ax.axhline(USUAL_RHAT, color=VERMILION, linestyle="--", linewidth=1)
    ax.set_xticks(range(len(kinds)), [plain(QUANTITIES.get(str(kind), kind)) for kind, _ in kinds], fontsize=9)
    ax.set_ylabel("R-hat")
    return showing(ax, result.diagnostics())


def trace(result: Sampled, quantities: str | Iterable[str] = (), ax: Axes | None = None) -> Axes:
    """Each chain's draws of some quantities, named as in `diagnostics`. By default, the six with the least ESS."""
    places = {
        (kind, ", ".join(names)): number
        for kind in result.monitored
        for number, names in enumerate(product(*(map(str, result.labels[axis]) for axis in result.dimensions[kind])))
    }
    titles = {name if kind == "parameters" else f"{kind}[{name}]": (kind, name) for kind, name in places}
    ess = {kind: result.mixing(kind)[0].ravel() for kind in result.monitored}
    chosen = (
        as_names(quantities)
        or sorted(titles, key=lambda t: np.nan_to_num(ess[titles[t][0]][places[titles[t]]], nan=np.inf))[:6]
    )
    ax, parts = axes(ax, 6.6 + room_for(chosen), 0.8 + 0.7 * len(chosen)), []
    for row, title in enumerate(chosen):
        check_choice("quantity", title, titles)
        chains = result.chains[titles[title][0]]
        values = chains.reshape(*chains.shape[:2], -1)[..., places[titles[title]]]
        draws = np.arange(0, values.shape[1], -(-values.shape[1] // _MOST_DRAWN))
        values = values[:, draws]
        low, high = values.min(), values.max()
        heights = row + 0.42 - 0.84 * (values - low) / (high - low or 1)
        lines = [
            ax.plot(draws, own, color=series(c)["color"], linewidth=0.5, alpha=0.8)[0] for c, own in enumerate(heights)
        ]
        ax.text(1.01, row, f"{high:.3g}\n\n{low:.3g}", transform=ax.get_yaxis_transform(), va="center", fontsize=7)
        keys = {
            "quantity": title,
            "chain": np.repeat(range(len(values)), len(draws)),
            "draw": np.tile(draws, len(values)),
        }
        parts.append(pd.DataFrame(keys | {"value": values.ravel()}))
    name_rows(ax, chosen)
    ax.margins(x=0)
    ax.set_xlabel(f"Draw, with a colour for each of {len(lines)} chains")
    return showing(ax, pd.concat(parts, ignore_index=True))
