"""Predictions on a map."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.patches import Patch

from sympatry.arrays import Floats
from sympatry.data.columns import Columns
from sympatry.errors import SympatryError, check_choice
from sympatry.plots.curves import meaning
from sympatry.plots.fields import colour_scale
from sympatry.plots.style import Fitted, axes, footnote, plain, plain_log_ticks, showing
from sympatry.results.additive import Additive
from sympatry.results.base import rows_of
from sympatry.results.prediction import predict
from sympatry.results.scenarios import At, New, beyond_range, new_table, shown, unfitted_levels
from sympatry.results.targets import find_target

_SHOWN = {
    "estimate": "",
    "lower": "Lower 95 % limit: ",
    "upper": "Upper 95 % limit: ",
    "width": "Width of 95 % interval: ",
}
_EMPTY, _MOST_PIXELS = "#cfd3d6", 4e6


def _lattice(values: Floats) -> tuple[Floats, Floats] | None:
    """Each value's step along a regular axis, and that axis' edges."""
    distinct = np.unique(values)
    if len(distinct) < 2 or np.ptp(distinct) > 5000 * (step := np.diff(distinct).min()):
        return None
    steps = (values - distinct[0]) / step
    edges = distinct[0] + step * (np.arange(round(steps.max()) + 2) - 0.5)
    return (steps.round(), edges) if np.abs(steps - steps.round()).max() < 0.05 else None


def _paint(ax: Axes, x: Floats, y: Floats, values: Floats, colours: ScalarMappable) -> None:
    """A full grid as cells, and anything else as points."""
    across, up, empty = _lattice(x), _lattice(y), np.isnan(values)
    if across and up and (len(across[1]) - 1) * (len(up[1]) - 1) <= min(5 * len(values), _MOST_PIXELS):
        image = np.zeros((len(up[1]) - 1, len(across[1]) - 1, 4), np.uint8)
        image[up[0].astype(int), across[0].astype(int)] = colours.to_rgba(np.ma.masked_invalid(values), bytes=True)
        extent = across[1][0], across[1][-1], up[1][0], up[1][-1]
        ax.imshow(image, origin="lower", extent=extent, interpolation="nearest")
        return
    style: dict[str, Any] = {
        "s": np.clip(6e4 / len(values), 0.5, 50),
        "linewidths": 0,
        "rasterized": len(values) > 1000,
    }
    ax.scatter(x[empty], y[empty], color=_EMPTY, **style)
    ax.scatter(x[~empty], y[~empty], c=colours.to_rgba(values[~empty]), **style)


def map(
    result: Additive,
    new: New = None,
    response: str | None = None,
    *,
    of: str | None = None,
    type: str = "expected",
    show: str = "estimate",
    x: str | None = None,
    y: str | None = None,
    at: At = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """`result.predict` on a map: of richness, unless a `response` is named or `of` says otherwise.

    show: "estimate", or the "lower" limit, "upper" limit or "width" of the 95 % interval.
    x, y: the columns of coordinates, if they are not named as usual.
    """
    check_choice("show=", show, _SHOWN)
    single = response is not None or len(result.responses) == 1 or not result.has_absences
    of = of or ("species" if single else "richness")
    names, places = find_target(result, of, type).names, result.table if new is None else rows_of(new, result.table)
    response = names[0] if response is None else response
    check_choice("response", response, names)
    x, y = _axes_of(result, places, x, y)
    interval = None if show == "estimate" else 0.95
    predicted = predict(result, None if new is None else places, type, interval, of=of, at=at, **options)
    if interval:
        predicted = pd.DataFrame(predicted["upper"] - predicted["lower"] if show == "width" else predicted[show])
    return draw_map(result, places, predicted[response], of=of, type=type, show=show, x=x, y=y, at=at, ax=ax)


def _axes_of(result: Additive, places: pd.DataFrame, x: str | None, y: str | None) -> tuple[str, str]:
    if x is not None and y is not None:
        return x, y
    if (usual := result.coordinates(places)) is None or (x, y) != (None, None):
        raise SympatryError("Name both columns of coordinates, as in x='east', y='north'.")
    return usual


def draw_map(
    result: Additive,
    places: pd.DataFrame,
    predicted: "pd.Series[float]",
    *,
    of: str,
    type: str,
    x: str | None,
    y: str | None,
    at: At,
    show: str = "estimate",
    ax: Axes | None = None,
) -> Axes:
    x, y = _axes_of(result, places, x, y)
    east, north, response = Columns(places).numbers(x), Columns(places).numbers(y), str(predicted.name)
    table = pd.DataFrame({"x": east, "y": north, show: predicted.to_numpy()}, places.index)
    table["extrapolated"] = (beyond_range(result, new_table(result, places, at)).abs() > 0).any(axis=1).to_numpy()
    table = table[np.isfinite(east + north)]
    values = table[show].to_numpy()
    if np.isnan(values).all():
        raise SympatryError(f"No row has both a prediction and values of {x!r} and {y!r}.")

    degrees = y.lower() in ("lat", "latitude") and table["y"].abs().max() < 90
    aspect = 1 / np.cos(np.radians(table["y"].mean())) if degrees else 1
    shape = float(np.clip(aspect * (np.ptp(table["y"]) or 1) / (np.ptp(table["x"]) or 1), 0.3, 1.8))
    ax = axes(ax, 2.2 + 5.4 / max(shape, 1) ** 0.5, 1.5 + 5.4 * shape / max(shape, 1) ** 0.5)
    if isinstance(ax.figure, Fitted):
        ax.figure.set_layout_engine("compressed")
    multiplies = of in ("species", "total") and type != "link" and result.family.link.name == "log"
    colours = colour_scale(values[np.isfinite(values)], False, multiplies)
    colours.set_cmap(colours.cmap.with_extremes(bad=_EMPTY))
    _paint(ax, table["x"].to_numpy(), table["y"].to_numpy(), values, colours)
    ax.set(xlabel=plain(x), ylabel=plain(y), aspect=aspect)
    ax.set_title(_SHOWN[show] + meaning(result, of, type, response), fontsize=10)
    ax.ticklabel_format(style="plain", useOffset=False)
    ax.locator_params(nbins=5)
    ax.tick_params(labelsize=8)
    key = ax.figure.colorbar(colours, ax.inset_axes((1.03, 0.2, 0.035, 0.7)))
    if isinstance(colours.norm, LogNorm):
        plain_log_ticks(key.ax.yaxis)
    if empty := int(np.isnan(values).sum()):
        place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (1, 0), "handlelength": 1}
        ax.legend([Patch(color=_EMPTY)], [f"not predicted\n({empty:,})"], frameon=False, fontsize=8, **place)
    notes = [f"Held fixed: {', '.join(f'{name} = {shown(value)}' for name, value in at.items())}."] if at else []
    if outside := int((table["extrapolated"] & table[show].notna()).sum()):
        notes.append(f"{outside:,} of {len(table):,} places lie outside the fitted range of a covariate.")
    if empty and (unfitted := unfitted_levels(result, new_table(result, places, at))):
        notes.append(f"Not predicted where {' or '.join(unfitted)}, which no fitted row had.")
    footnote(ax, " ".join(notes))
    return showing(ax, table)
