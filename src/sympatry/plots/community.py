"""What the latent factors say: which species occur together, and where sites and species lie."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sympatry.arrays import Floats
from sympatry.errors import SympatryError
from sympatry.plots.style import BLUE, GREY, VERMILION, axes, heat_map, plain, room_for
from sympatry.results.community import CommunityResult


def _largest(strength: Floats, most: int) -> list[int]:
    if not isinstance(most, int | np.integer) or most < 1:
        raise SympatryError(f"most is a number of species, 1 or more, not {most!r}.")
    return [int(position) for position in np.argsort(-strength, kind="stable")[:most]]


def associations(result: CommunityResult, term: str | None = None, most: int = 40, ax: Axes | None = None) -> Axes:
    """Residual correlations of the `most` species with the longest loadings, with similar species adjacent."""
    table = result.associations(term)
    # Choosing by the correlations themselves would show only the largest block of like species.
    ordinations = [result.ordination(one) for one in (result.latent_terms if term is None else [term])]
    loadings = np.hstack([one[one["kind"] == "species"].filter(like="axis") for one in ordinations])
    chosen = _largest((loadings**2).sum(1), most)
    shown = table.iloc[chosen, chosen]
    # The angle between the two leading eigenvectors (Friendly 2002) puts correlated species side by side.
    vectors = np.linalg.eigh(shown)[1]
    order = np.argsort(np.arctan2(vectors[:, -min(2, len(shown))], vectors[:, -1]))
    names = shown.index[order].tolist()
    ax = heat_map(ax, shown.to_numpy()[np.ix_(order, order)], names, names, 1, "Residual correlation")
    if len(shown) < len(table):
        ax.set_xlabel(f"The {len(shown)} of {len(table)} species with the longest loadings", fontsize=9)
    return ax


def ordination(result: CommunityResult, term: str | None = None, most: int = 16, ax: Axes | None = None) -> Axes:
    """A biplot of the first two axes, which names the `most` species with the longest loadings."""
    table = result.ordination(term)
    flat = "axis2" not in table
    sites, species = table[table["kind"] == "site"], table[table["kind"] == "species"]
    scores, loadings = _plane(sites), _plane(species)
    lengths = np.linalg.norm(loadings[:, : 1 if flat else 2], axis=1)
    named = _largest(lengths, most)
    reach = 1.05 * np.abs(scores).max() or 1.0
    # Only directions and relative lengths mean anything, so loadings are stretched to the spread of the sites.
    tips = loadings * 0.95 * reach / (lengths.max() or 1.0)
    if flat:
        scores[:, 1], tips[:, 1] = -reach / 2, reach / 2 * np.linspace(-0.5, 1.5, len(tips))
    ax = axes(ax, 5.8 + room_for(species["name"].iloc[named]), 5.4)
    ax.axvline(0, color=GREY, linewidth=0.5)
    dots = ax.scatter(scores[:, 0], scores[:, 1], 12, BLUE, alpha=0.4, linewidths=0, rasterized=len(scores) > 3000)
    marks = ax.scatter(tips[:, 0], tips[:, 1], 16, VERMILION, marker="^", linewidths=0)
    _name_beside(ax, tips[named], species["name"].iloc[named].tolist())
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), xlabel="Axis 1", aspect="equal")
    if flat:
        ax.set_yticks([])
    else:
        ax.axhline(0, color=GREY, linewidth=0.5)
        ax.set_ylabel("Axis 2")
    ax.legend([dots, marks], ["Sites", "Species"], ncols=2, frameon=False, loc="lower left", bbox_to_anchor=(0, 1))
    return ax


def _plane(table: pd.DataFrame) -> Floats:
    return table.reindex(columns=["axis1", "axis2"], fill_value=0.0).to_numpy(float, copy=True)


def _name_beside(ax: Axes, points: Floats, names: list[str]) -> None:
    """Names stand in a column to the right of the plot, in the order of their points, so they never overlap."""
    leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "alpha": 0.7, "relpos": (0, 0.5), "shrinkB": 2}
    heights = np.linspace(0, 1, len(names) + 2)[1:-1]
    for height, position in zip(heights, np.argsort(points[:, 1]), strict=True):
        ax.annotate(
            plain(names[position]),
            tuple(points[position]),
            (1.03, height),
            textcoords="axes fraction",
            fontsize=8,
            va="center",
            arrowprops=leader,
        )
