"""What the latent factors say: which species occur together, and where sites and species lie."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection

from sympatry.arrays import Floats
from sympatry.data.columns import Columns, Factor
from sympatry.errors import SympatryError, check_choice
from sympatry.evaluation.outcome import sign_of
from sympatry.plots.style import BLUE, GREY, VERMILION, axes, heat_map, plain, room_for, series, showing
from sympatry.results.community import CommunityResult
from sympatry.results.estimated import Z
from sympatry.results.ordination import finest_position
from sympatry.results.scenarios import At
from sympatry.results.shares import RESIDUAL

_MOST_LEVELS = 6


def _largest(strength: Floats, most: int) -> list[int]:
    if not isinstance(most, int | np.integer) or most < 1:
        raise SympatryError(f"most is a number of species, 1 or more, not {most!r}.")
    return [int(position) for position in np.argsort(-strength, kind="stable")[:most]]


def associations(
    result: CommunityResult,
    term: str | None = None,
    most: int = 40,
    kind: str = "residual",
    at: At = None,
    ax: Axes | None = None,
) -> Axes:
    """Correlations of the `most` species that vary most, similar ones adjacent, with a dot where the sign is clear."""
    matrix = result.associations(term, kind, at)
    # Choosing by the correlations themselves would show only the largest block of like species.
    shares = result.partition().pivot(index="response", columns="part", values="estimate").loc[result.responses]
    latent = [] if kind == "environmental" else [result.random[k].label for k in result.latent_positions(term)]
    others = shares.drop(columns=[RESIDUAL, *(one.label for one in result.random)])
    strength = shares[latent].sum(axis=1) + others.sum(axis=1) * (kind in ("environmental", "total"))
    chosen = _largest(strength.to_numpy(), most)
    shown = matrix.iloc[chosen, chosen]
    # The angle between the two leading eigenvectors (Friendly 2002) puts correlated species side by side.
    vectors = np.linalg.eigh(shown)[1]
    names = shown.index[np.argsort(np.arctan2(vectors[:, -min(2, len(shown))], vectors[:, -1]))].tolist()
    table = result.association_pairs(term, kind, at, names)
    limit = 1 if kind != "partial" else float(table["estimate"].abs().max()) or 1
    title = f"{kind.capitalize()} correlation\n• interval excludes zero"
    ax = heat_map(ax, shown.loc[names, names].to_numpy(), names, names, limit, title)
    clear = table[sign_of(table) != "covers zero"]
    first, second = (pd.Index(names).get_indexer(pd.Index(clear[column])) for column in ("species", "with"))
    ax.scatter(np.r_[first, second], np.r_[second, first], 7, "black", edgecolors="white", linewidths=0.4)
    if len(shown) < len(matrix):
        ax.set_xlabel(f"The {len(shown)} of {len(matrix)} species with the largest share of this variance", fontsize=9)
    return showing(ax, table)


def _ellipses(ax: Axes, table: pd.DataFrame, colour: str, alpha: float) -> None:
    """Each holds 95 % of a normal law."""
    a, b = table["se1"].to_numpy(), table["se2"].to_numpy()
    joint = table["cor1_2"].to_numpy() * a * b
    variances, directions = np.linalg.eigh(np.array([[a**2, joint], [joint, b**2]]).T)
    sizes = 2 * np.sqrt(-2 * np.log(0.05) * np.maximum(variances, 0))
    angles = np.degrees(np.arctan2(directions[:, 1, 1], directions[:, 0, 1]))
    place: dict[str, Any] = {"units": "xy", "offsets": _plane(table), "offset_transform": ax.transData}
    style: dict[str, Any] = {"facecolors": "none", "edgecolors": colour, "linewidths": 0.6, "alpha": alpha}
    ax.add_collection(EllipseCollection(sizes[:, 1], sizes[:, 0], angles, **place, **style), False)


def ordination(
    result: CommunityResult,
    term: str | None = None,
    most: int = 16,
    ellipses: str | None = "species",
    arrows: str | Iterable[str] | None = None,
    colour: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A biplot of the first two axes, which names the `most` species with the longest loadings.

    ellipses: 95 % ellipses for the named "species", the "sites", "both" or None.
    arrows: site columns, drawn by their correlation with the axes. By default, those that the term follows.
    colour: a site column whose levels mark the sites.
    """
    if ellipses is not None:
        check_choice("choice of ellipses", ellipses, ("species", "sites", "both"))
    position = finest_position(result, term)
    table = result.ordination(
        term, ellipses is not None, result.random[position].on.columns if arrows is None else arrows
    )
    flat = "axis2" not in table
    table = table.filter(["kind", "name", "axis1", "axis2", "se1", "se2", "cor1_2"])
    kinds = {kind: (table["kind"] == kind).to_numpy() for kind in ("site", "species", "covariate")}
    lengths = np.linalg.norm(_plane(table), axis=1)
    reach = 1.05 * np.abs(_plane(table[kinds["site"]])).max() or 1.0
    # Only directions and relative lengths mean anything, so loadings are stretched to the spread of the sites.
    table["stretch"] = 1.0
    margins = table.filter(regex=r"^se\d").max(axis=1).fillna(0).to_numpy() * 2.45 * (ellipses in ("species", "both"))
    extents = lengths + np.minimum(margins, lengths / 2) * kinds["species"]
    for kind, share in (("species", 0.98), ("covariate", 0.75)):
        table.loc[kinds[kind], "stretch"] = share * reach / (extents[kinds[kind]].max(initial=0) or 1.0)
    stretched = table.filter(regex=r"^(axis|se)\d").columns
    table[stretched] = table[stretched].mul(table["stretch"], axis=0)
    if flat:
        table["axis2"] = -reach / 2
        for kind, (low, high) in {"species": (-0.25, 0.75), "covariate": (-0.9, -0.6)}.items():
            table.loc[kinds[kind], "axis2"] = reach * np.linspace(low, high, kinds[kind].sum())
    sites, species, covariates = (table[chosen] for chosen in kinds.values())
    named = species.iloc[_largest(lengths[kinds["species"]], most)]

    ax = axes(ax, 5.8 + room_for(named["name"]), 5.6)
    ax.axvline(0, color=GREY, linewidth=0.5)
    entries = _sites(ax, _plane(sites), None if colour is None else _unit_levels(result, position, colour))
    if colour is None and (grouping := result.random[position].unit_columns):
        entries = {f"Units of {':'.join(grouping)}": entries["Sites"]}
    entries["Species"] = ax.scatter(
        species["axis1"], species["axis2"], 16, VERMILION, marker="^", linewidths=0, zorder=3
    )
    for part, kind, shade in ((sites, "sites", BLUE), (named, "species", VERMILION)):
        if ellipses in (kind, "both") and flat:
            ax.errorbar(part["axis1"], part["axis2"], xerr=Z * part["se1"], fmt="none", color=shade, linewidth=0.6)
        elif ellipses in (kind, "both"):
            _ellipses(ax, part, shade, 0.5 if len(part) < 100 else 0.15)
    for name, x, y in covariates[["name", "axis1", "axis2"]].itertuples(index=False):
        ax.annotate("", (x, y), (0, y * flat), arrowprops={"arrowstyle": "-|>", "color": "black", "shrinkA": 0})
        style: dict[str, Any] = {
            "ha": "left" if x > 0 else "right",
            "va": "bottom" if y > 0 else "top",
            "fontsize": 8.5,
        }
        ax.text(x, y, plain(name, 24), bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}, **style)
    _name_beside(ax, _plane(named), named["name"].tolist())
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), xlabel="Axis 1", aspect="equal")
    if flat:
        ax.set_yticks([])
    else:
        ax.axhline(0, color=GREY, linewidth=0.5)
        ax.set_ylabel("Axis 2")
    ax.legend(entries.values(), map(plain, entries), ncols=4, frameon=False, loc="lower left", bbox_to_anchor=(0, 1))
    return showing(ax, table)


def _unit_levels(result: CommunityResult, position: int, column: str) -> Factor:
    factor, units = Columns(result.table, "site").factor(column), result.setup.levels[position].index
    codes = np.full(units.max() + 1, -1)
    codes[units] = factor.codes
    if (codes[units] != factor.codes).any() or len(factor.names) > _MOST_LEVELS:
        raise SympatryError(
            f"colour= needs at most {_MOST_LEVELS} levels, and one for each unit, which {column!r} has not."
        )
    return Factor(codes, factor.labels, factor.names)


def _sites(ax: Axes, points: Floats, levels: Factor | None) -> dict[str, Artist]:
    style: dict[str, Any] = {
        "s": 12 if len(points) > 100 else 26,
        "alpha": 0.5,
        "linewidths": 0,
        "rasterized": len(points) > 3000,
    }
    if levels is None:
        return {"Sites": ax.scatter(points[:, 0], points[:, 1], color=BLUE, **style)}
    entries: dict[str, Artist] = {}
    for code, name in enumerate(levels.names):
        own, mark = (
            points[np.flatnonzero(levels.codes == code)],
            series(code + (code > 0)),
        )  # the second is the species'
        entries[name] = ax.scatter(own[:, 0], own[:, 1], color=mark["color"], marker="osDPX*"[code], **style)
    return entries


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
