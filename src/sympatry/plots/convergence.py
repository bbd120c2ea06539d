"""How well the chains mixed."""

import numpy as np
from matplotlib.axes import Axes

from sympatry.engines.mcmc.diagnostics import USUAL_RHAT
from sympatry.plots.style import BLUE, VERMILION, axes, plain
from sympatry.results.sampled import Sampled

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
    return ax
