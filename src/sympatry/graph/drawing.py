"""Draws a graph with matplotlib. Lengths are in inches at full size."""

import re
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrow, Rectangle

from sympatry.arrays import Floats
from sympatry.graph.nodes import EFFECTS, Graph, Node
from sympatry.plots.style import BLUE, axes, plain

_STEP = np.array([1.12, 1.4])
_RADIUS, _HALF_SIDE, _PADDING, _TITLE = 0.48, 0.44, 0.58, 0.14
_LETTERS, _LONGEST, _POINTS = 13, 18, 8.0


def _wrapped(label: str) -> list[str]:
    """Lines break at spaces, and if need be before a bracket."""
    lines = []
    for line in label.split("\n"):
        for part in [line] if len(line) <= _LETTERS + 2 else re.split(r"(?<=\w{5})(?=[(\[])", line, maxsplit=1):
            for piece in textwrap.wrap(part, _LETTERS + 1, break_long_words=False):
                lines += textwrap.wrap(piece, _LONGEST)
    return lines if len(lines) <= 6 else [*lines[:5], "…"]


def _centres(graph: Graph) -> dict[Node, Floats]:
    # The wider the graph, the further the effects stand above their mean, so that arrows clear their neighbours.
    lift = np.array([0, 0.16 * max(graph.width - 2, 0)])
    return {node: _STEP * (node.column, node.level) + lift * (node.level >= EFFECTS) for node in graph.nodes}


def _is_round(node: Node) -> bool:
    return node.kind in ("unknown", "derived")


def _to_rim(node: Node, direction: Floats) -> Floats:
    return direction * (_RADIUS if _is_round(node) else _HALF_SIDE / np.abs(direction).max())


def _node(ax: Axes, node: Node, x: float, y: float, scale: float) -> None:
    side = 2 * _HALF_SIDE
    shape = Circle((x, y), _RADIUS) if _is_round(node) else Rectangle((x - _HALF_SIDE, y - _HALF_SIDE), side, side)
    fill, line = "0.88" if node.kind == "data" else "white", "--" if node.kind == "derived" else "-"
    shape.set(facecolor=fill, edgecolor="0.55" if node.kind == "constant" else "black", linestyle=line, zorder=3)
    ax.add_patch(shape)
    lines = _wrapped(node.label)
    size = _POINTS * scale * min(1, _LETTERS / max(map(len, lines), default=1), 4.5 / max(len(lines), 1))
    ax.text(x, y, "\n".join(map(plain, lines)), ha="center", va="center", fontsize=size, zorder=4)


def draw(graph: Graph, ax: Axes | None = None) -> Axes:
    at = _centres(graph)
    centres = np.array(list(at.values()))
    low, high = centres.min(0) - _PADDING - (0.2, 0.2 + 2 * _TITLE), centres.max(0) + _PADDING + 0.2
    ax = axes(ax, *(high - low))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    # In a user's smaller axes, the text shrinks with the shapes.
    scale = min(1.0, 1.25 * float((np.array(ax.bbox.size) / ax.figure.dpi / (high - low)).min()))
    for plate in graph.plates:
        members = [node for node in graph.nodes if plate in node.plates]
        # A plate that crosses an earlier one reaches beyond it, so that both outlines and titles show.
        crossed = max(node.plates.index(plate) for node in members)
        inside, padding = np.array([at[node] for node in members]), _PADDING + 0.08 * crossed
        corner, far = inside.min(0) - padding - (0, _TITLE * (1 + crossed)), inside.max(0) + padding
        ax.add_patch(Rectangle(tuple(corner), *(far - corner), fill=False, edgecolor=BLUE, linewidth=0.8))
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        title = ax.text(far[0] - 0.05, corner[1] + 0.04, plain(plate.title), ha="right", va="bottom", bbox=backing)
        title.set(color=BLUE, fontsize=_POINTS * scale, zorder=4)
    for node in graph.nodes:
        _node(ax, node, at[node][0], at[node][1], scale)
        for parent in node.parents:
            direction = (way := at[node] - at[parent]) / np.linalg.norm(way)
            start, end = at[parent] + _to_rim(parent, direction), at[node] - _to_rim(node, direction)
            head: dict[str, Any] = {"head_width": 0.06, "head_length": 0.09, "length_includes_head": True}
            ax.add_patch(FancyArrow(*start, *(end - start), color="0.25", linewidth=0.7, zorder=2, **head))
    return ax
