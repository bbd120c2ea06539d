"""What all plots share: their axes, colours and labels."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from sympatry.arrays import Floats
from sympatry.errors import SympatryError
from sympatry.families import Family

# Okabe and Ito's colours, which stay distinct with every common kind of colour blindness.
BLUE, VERMILION, GREY = "#0072B2", "#D55E00", "#8a8f94"
_COLOURS = [BLUE, VERMILION, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_MARKERS = "os^DvP"
SIGN_COLOURS = {"negative": BLUE, "covers zero": GREY, "positive": VERMILION}
LINE = 0.17
"""Inches for one row of labels."""
_LONGEST = 48
# Paul Tol's muted colours, which are as safe and more.
_FILLS = ["#332288", "#88CCEE", "#117733", "#DDCC77", "#CC6677", "#44AA99", "#882255", "#999933", "#AA4499"]
_HATCHES = ["", "////", "....", "xxxx"]
_TABLES: "WeakKeyDictionary[Axes, pd.DataFrame]" = WeakKeyDictionary()


class Fitted(Figure):
    """A figure made for one plot, which the plot may therefore resize."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.set_layout_engine("constrained")


def axes(ax: Axes | None, width: float = 6.4, height: float = 4.2) -> Axes:
    """The given axes, or new ones. A user's figure keeps its size."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(FigureClass=Fitted).add_subplot()
    if isinstance(ax.figure, Fitted) and len(ax.figure.axes) == 1:
        ax.figure.set_size_inches(width, height)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def showing(ax: Axes, table: pd.DataFrame) -> Axes:
    """Note the numbers that a plot drew."""
    _TABLES[ax] = table
    return ax


def plotted(ax: Axes) -> pd.DataFrame:
    """Exactly the numbers that the last of sympatry's plots drew on these axes."""
    if not isinstance(ax, Axes) or ax not in _TABLES:
        raise SympatryError("plotted takes the axes that a plot returned, as in plotted(fit.plot.coefficients()).")
    return _TABLES[ax].copy()


def plain(text: object, longest: int = _LONGEST) -> str:
    """A user's text as a label: never mathematics, and cut in the middle if it is very long."""
    label = str(text)
    if len(label) > longest:
        label = f"{label[: longest // 2]}…{label[1 - longest // 2 :]}"
    return label.replace("$", r"\$")


def on_scale(family: Family) -> str:
    return "in the response's own units" if family.link.name == "identity" else f"on the {family.link.name} scale"


def room_for(labels: Iterable[object]) -> float:
    """Inches that the longest of these tick labels takes."""
    return 0.07 * max((len(plain(label)) for label in labels), default=0)


def series(number: int) -> dict[str, Any]:
    """A colour and a marker, so that series also differ in grey."""
    return {"color": _COLOURS[number % len(_COLOURS)], "marker": _MARKERS[number % len(_MARKERS)], "markersize": 5}


def fill(number: int) -> dict[str, Any]:
    hatch = _HATCHES[number // len(_FILLS) % len(_HATCHES)]
    return {"facecolor": _FILLS[number % len(_FILLS)], "hatch": hatch, "edgecolor": "white"}


def legend(ax: Axes, entries: Sequence[tuple[str, Artist]], title: str | None = None, escaped: bool = False) -> None:
    labels, handles = [label if escaped else plain(label) for label, _ in entries], [handle for _, handle in entries]
    style: dict[str, Any] = {"title": title and plain(title), "title_fontsize": 9, "alignment": "left"}
    ax.legend(handles, labels, frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1), **style)


def footnote(ax: Axes, text: str) -> None:
    """Small print below the label of the x axis."""
    if text:
        lines = textwrap.fill(text.replace(" = ", "\xa0=\xa0"), 75).replace("$", r"\$")
        style: dict[str, Any] = {"ha": "center", "va": "top", "fontsize": 7.5, "color": "0.3"}
        ax.annotate(lines, (0.5, 0), (0, -4), xycoords=ax.xaxis.label, textcoords="offset points", **style)


def plain_log_ticks(axis: Axis) -> None:
    """1, 2, 5, 10 in place of powers of ten."""
    axis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter())


def name_rows(ax: Axes, names: Sequence[object]) -> None:
    """Label rows 0, 1, ... from the top."""
    ax.set_yticks(range(len(names)), map(plain, names), fontsize=8)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def heat_map(
    ax: Axes | None,
    values: Floats,
    rows: Sequence[object],
    columns: Sequence[object],
    limit: float,
    meaning: str,
    beside: float = 0.0,
) -> Axes:
    """Signed values, blue below zero and red above. Column names and the key are at the top, where reading starts."""
    width, height = max(LINE * len(columns), min(0.6 * len(columns), 5), 2), max(LINE * len(rows), 1.8)
    ax = axes(ax, width + room_for(rows) + 1.5 + beside, height + room_for(columns) + 0.7)
    image = ax.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="none")
    name_rows(ax, rows)
    ax.xaxis.tick_top()
    ax.set_xticks(range(len(columns)), map(plain, columns), fontsize=8, rotation=90)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    key = ax.inset_axes((1 + 0.2 / width, 1 - 1.8 / height, 0.14 / width, 1.8 / height))
    ax.figure.colorbar(image, cax=key).set_label(meaning, fontsize=8)
    key.tick_params(labelsize=8)
    return ax
