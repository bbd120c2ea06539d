"""A fitted field, along a line or on a map. `places.locate` says what x=, y= and places= mean."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm, LogNorm, Normalize

from sympatry.arrays import Floats
from sympatry.data.columns import Columns
from sympatry.errors import SympatryError, suggestion
from sympatry.evaluation import fields as tables
from sympatry.evaluation.one_response import OneResponseEvaluation
from sympatry.plots.places import Line, Points, Polygons, locate
from sympatry.plots.style import (
    BLUE,
    GREY,
    Fitted,
    axes,
    legend,
    on_scale,
    plain,
    plain_log_ticks,
    room_for,
    series,
    showing,
)
from sympatry.results.hierarchy import HierarchyResult

_SHOWN = {"estimate": "", "se": "Standard error: ", "lower": "Lower 95 % limit: ", "upper": "Upper 95 % limit: "}
_MOST_TICKS, _MOST_VECTOR_POINTS = 25, 1000


def _is_whole_mean(result: HierarchyResult) -> bool:
    """Whether the expected field is all that the model predicts, so that observations can stand beside it."""
    parsed = result.model.parsed
    return not (parsed.fixed.terms or parsed.offsets or parsed.random[1:] or parsed.random[0].slopes.terms)


def _meaning(result: HierarchyResult, position: int, type: str) -> str:
    if type == "effect":
        return f"{plain(result.random_terms[position])}, {on_scale(result.family)}"
    notes = ["at mean covariates"] * bool(result.model.parsed.fixed.terms)
    notes += ["without the offset"] * bool(result.model.parsed.offsets)
    return f"Expected {plain(result.setup.response.name)}" + f"\n{', '.join(notes)}" * bool(notes)


def _line_axes(line: Line, meaning: str, ax: Axes | None, key_width: float = 1.3) -> Axes:
    ax = axes(ax, 6.4 + key_width, 3.6)
    ax.set(xlabel=plain(line.title), ylabel=meaning)
    if line.names is not None:
        ticked = np.argsort(line.positions)[:: -(-len(line.names) // _MOST_TICKS)]
        ax.set_xticks(line.positions[ticked], [plain(line.names[i]) for i in ticked], rotation=90, fontsize=8)
    elif (line.positions % 1 == 0).all():
        ax.locator_params(axis="x", integer=True)
    return ax


def _curve(ax: Axes, line: Line, values: Floats, **style: Any) -> Artist:
    order = np.argsort(line.positions)
    return ax.plot(line.positions[order], values[order], **style)[0]


def _band(ax: Axes, line: Line, table: pd.DataFrame, colour: str) -> tuple[Artist, Artist]:
    order = np.argsort(line.positions)
    lower, upper = table[["lower", "upper"]].to_numpy()[order].T
    band = ax.fill_between(line.positions[order], lower, upper, color=colour, alpha=0.22, linewidth=0)
    return _curve(ax, line, table["estimate"].to_numpy(), color=colour), band


def _observations(ax: Axes, x: Floats, y: Floats) -> Artist:
    many = len(x) > _MOST_VECTOR_POINTS
    return ax.plot(x, y, "ko", markersize=1.5 if many else 3.5, markeredgewidth=0, alpha=0.75, rasterized=many)[0]


def _data(ax: Axes, line: Line, result: HierarchyResult, position: int, type: str) -> list[tuple[str, Artist]]:
    """Marks the units that were not observed, and the observations where they are on the field's scale."""
    index, seen = result.setup.structures[position].index, result.setup.seen
    entries: list[tuple[str, Artist]] = []
    if type == "expected" and _is_whole_mean(result):
        entries.append(("observed", _observations(ax, line.positions[index[seen]], result.setup.response.y[seen])))
    if len(unseen := np.delete(line.positions, index[seen])):
        marks = ax.plot(unseen, np.full(len(unseen), 0.02), "x", color=GREY, ms=5, transform=ax.get_xaxis_transform())
        entries.append(("no observation", marks[0]))
    return entries


def _map(where: Points | Polygons, values: Floats, colours: ScalarMappable, meaning: str, ax: Axes | None) -> Axes:
    ax = axes(ax, 7, 5.6)
    style: dict[str, Any] = {
        "cmap": colours.cmap,
        "norm": colours.norm,
        "rasterized": len(values) > _MOST_VECTOR_POINTS,
    }
    if isinstance(ax.figure, Fitted):
        ax.figure.set_layout_engine("compressed")  # the usual layout cuts the key off axes of a fixed shape
    if isinstance(where, Points):
        placed = np.isfinite(where.x + where.y)
        size = float(np.clip(2e4 / len(values), 1, 90))
        ax.scatter(where.x, where.y, size, values, edgecolors=GREY, linewidths=size / 150, **style)
        degrees = where.titles[1].lower() in ("lat", "latitude") and np.nanmax(np.abs(where.y)) < 90
        ax.set_aspect(1 / np.cos(np.radians(np.nanmean(where.y))) if degrees else 1)
        ax.set(xlabel=plain(where.titles[0]), ylabel=plain(where.titles[1]))
        ax.ticklabel_format(style="plain", useOffset=False)
        ax.locator_params(nbins=5)
    else:
        placed = (~where.shapes.isna()).to_numpy()
        frame = where.shapes.to_frame("geometry").assign(value=values)[placed]
        frame.plot("value", ax=ax, edgecolor=GREY, linewidth=0.2, missing_kwds={"color": "0.85"}, **style)
        ax.set(xlabel="", ylabel="")
    absent = f"\n{(~placed).sum()} of {len(placed)} units have no place and are not drawn" * (not placed.all())
    ax.set_title(meaning.replace("\n", " ") + absent, fontsize=10)
    ax.tick_params(labelsize=8)
    clipped = np.nanmin(values) < colours.get_clim()[0] or np.nanmax(values) > colours.get_clim()[1]
    key = ax.figure.colorbar(colours, ax.inset_axes((1.03, 0.15, 0.03, 0.7)), extend="both" if clipped else "neither")
    if isinstance(colours.norm, LogNorm):
        plain_log_ticks(key.ax.yaxis)
    return ax


def colour_scale(values: Floats, signed: bool, multiplies: bool) -> ScalarMappable:
    if signed:
        # A few extreme areas would leave the rest pale.
        return ScalarMappable(CenteredNorm(0, np.quantile(np.abs(values), 0.98, method="higher") or 1), "RdBu_r")
    low, high = values.min(), values.max()
    # On a linear scale a few high rates would leave the rest of the map in one colour.
    return ScalarMappable((LogNorm if multiplies and high > 10 * low > 0 else Normalize)(low, high), "viridis")


def field(
    result: HierarchyResult,
    term: str | None = None,
    type: str = "expected",
    x: str | None = None,
    y: str | None = None,
    places: Any = None,
    show: str = "estimate",
    ax: Axes | None = None,
) -> Axes:
    """The field with its 95 % band along a line; or a map of its estimate, se, lower or upper limit."""
    if show not in _SHOWN:
        raise SympatryError(f"show= cannot be {show!r}. {suggestion(str(show), _SHOWN)}")
    position, table = tables.term_position(result, term), tables.field(result, term, type)
    where, meaning = locate(result, position, x, y, places), _meaning(result, position, type)
    if not isinstance(where, Line):
        values, multiplies = table[show].to_numpy(), type == "expected" and result.family.link.name == "log"
        colours = colour_scale(values, type == "effect" and show != "se", multiplies)
        return showing(_map(where, values, colours, _SHOWN[show] + meaning, ax), table[["unit", show]])
    if show != "estimate":
        raise SympatryError("show= is for a map. Along a line the band shows the limits, so leave it out.")
    ax = _line_axes(where, meaning, ax)
    curve, band = _band(ax, where, table, BLUE)
    legend(ax, [("estimate", curve), ("95 % interval", band), *_data(ax, where, result, position, type)])
    return showing(ax, table)


def field_draws(
    result: HierarchyResult,
    draws: int | None = None,
    term: str | None = None,
    type: str = "expected",
    x: str | None = None,
    y: str | None = None,
    places: Any = None,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Three draws of the field along a line, or one on a map."""
    position = tables.term_position(result, term)
    where = locate(result, position, x, y, places)
    draws = (3 if isinstance(where, Line) else 1) if draws is None else draws
    table = tables.field_draws(result, draws, term, type, seed)
    values, meaning = table.to_numpy(), _meaning(result, position, type)
    if not isinstance(where, Line):
        if draws > 1:
            raise SympatryError("A map shows one draw. Leave draws= out, and change seed= to see another.")
        colours = colour_scale(values[:, 0], type == "effect", result.family.link.name == "log")
        return showing(_map(where, values[:, 0], colours, f"One draw: {meaning}", ax), table)
    ax = _line_axes(where, meaning, ax)
    curves = [_curve(ax, where, draw, color=BLUE, linewidth=1, alpha=max(draws**-0.5, 0.1)) for draw in values.T]
    legend(ax, [("draws", curves[0]), *_data(ax, where, result, position, type)])
    return showing(ax, table)


def fitted(result: HierarchyResult, x: str, ax: Axes | None = None) -> Axes:
    """Each row's observation and expected value against a column. With no other covariate, they make a curve."""
    line, name = Line(x, Columns(result.table).numbers(x)), result.setup.response.name
    table = pd.DataFrame(result.predict(interval=0.95).to_numpy(), columns=["estimate", "lower", "upper"])
    ax, many = _line_axes(line, plain(name), ax), len(table) > _MOST_VECTOR_POINTS
    if result.model.parsed.columns == (x,):
        curve, band = _band(ax, line, table, BLUE)
    else:
        band = ax.vlines(line.positions, table["lower"], table["upper"], BLUE, alpha=0.22, rasterized=many)
        curve = ax.plot(line.positions, table["estimate"], "_", color=BLUE, rasterized=many)[0]
    dots = _observations(ax, line.positions, result.setup.response.y)
    legend(ax, [("expected", curve), ("95 % interval", band), ("observed", dots)])
    return showing(ax, table.assign(x=line.positions, observed=result.setup.response.y))


def exceedance(
    result: HierarchyResult,
    threshold: float,
    term: str | None = None,
    type: str = "expected",
    offset: bool = True,
    x: str | None = None,
    y: str | None = None,
    places: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """`result.exceedance` along a line or on a map. A unit with several rows shows their mean."""
    if not isinstance(threshold, Real) or np.isnan(threshold):
        raise SympatryError(f"The threshold must be a number, not {threshold!r}.")
    position = tables.term_position(result, term)
    where, structure = locate(result, position, x, y, places), result.setup.structures[position]
    by_row = result.exceedance(threshold, type=type, offset=offset)
    chances = by_row.groupby(structure.index).mean().reindex(range(len(structure.units))).to_numpy()
    subject = {"expected": "expected {}", "link": "the linear predictor", "observation": "a new {}"}[type]
    meaning = f"Probability that {subject.format(plain(result.setup.response.name))}\nexceeds {threshold:g}"
    meaning += ", without the offset" * (not offset)
    table = pd.DataFrame({"unit": structure.units, "probability": chances})
    if not isinstance(where, Line):
        return showing(_map(where, chances, ScalarMappable(Normalize(0, 1), "RdBu_r"), meaning, ax), table)
    ax = _line_axes(where, meaning, ax, 0)
    _curve(ax, where, chances, color=BLUE, marker="o", markersize=3)
    ax.set_ylim(-0.03, 1.03)
    return showing(ax, table)


def fields(
    evaluation: OneResponseEvaluation,
    term: str | None = None,
    type: str = "expected",
    x: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Several models' fields with their 95 % bands, along one line."""
    models = evaluation.with_field(term)
    positions = {name: tables.term_position(result, label) for name, (result, label) in models.items()}
    lines = {}
    for name, (result, _) in models.items():
        if not isinstance(line := locate(result, positions[name], x), Line) or line.names is not None:
            raise SympatryError("Fields are compared along a numbered line. Name a column of positions with x=.")
        lines[name] = line
    entries: list[tuple[str, Artist]] = []
    for number, (name, (result, label)) in enumerate(models.items()):
        meaning = _meaning(result, positions[name], type) if type == "expected" else "Effect, on the link scale"
        ax = _line_axes(lines[name], meaning, ax, 0.4 + room_for([*models, "no observation"]))
        entries.append((name, _band(ax, lines[name], tables.field(result, label, type), series(number)["color"])[0]))
    assert ax is not None
    legend(ax, entries + _data(ax, lines[name], result, positions[name], type))
    return showing(ax, evaluation.fields(term, type))
