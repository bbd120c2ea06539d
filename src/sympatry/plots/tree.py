"""The species' tree, drawn to the left of their names."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.transforms import ScaledTranslation, blended_transform_factory
from scipy import sparse
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.sparse.linalg import splu
from scipy.spatial.distance import squareform

from sympatry.arrays import Floats, Ints
from sympatry.data.trees import Relatedness

WIDTH = 1.3
"""Inches."""


def merges(tree: Relatedness) -> tuple[Floats, Ints]:
    """The joins, as SciPy lists them, and the order of the tips. They recover a tree whose tips are equally deep."""
    upper = sparse.csc_array((tree.precision, (tree.first, tree.second)))
    precision = upper + sparse.triu(upper, 1).T
    loads = sparse.csc_array((tree.reach, (tree.node, np.arange(len(tree.node)))), (upper.shape[0], len(tree.node)))
    correlation = loads.T @ splu(precision.tocsc()).solve(loads.toarray())
    joins = linkage(np.maximum(squareform(1 - correlation, checks=False), 0), "average")
    return joins, leaves_list(joins)


def draw_tree(ax: Axes, joins: Floats, order: Ints, gap: float) -> None:
    """Tip k of `order` is at row k, and `gap` inches from the axes."""
    rows, ages, lines = list(np.argsort(order).astype(float)), [0.0] * len(order), []
    for first, second, age, _ in joins:
        a, b = int(first), int(second)
        lines.append([(ages[a], rows[a]), (age, rows[a]), (age, rows[b]), (ages[b], rows[b])])
        rows.append((rows[a] + rows[b]) / 2)
        ages.append(age)
    points = np.array(lines) * [-WIDTH / (max(ages) or 1), 1] - [gap, 0]
    inches = ax.figure.dpi_scale_trans + ScaledTranslation(0, 0, ax.transAxes)  # type: ignore[arg-type]
    place = blended_transform_factory(inches, ax.transData)
    ax.add_collection(
        LineCollection(list(points), colors="0.25", linewidths=0.7, transform=place, clip_on=False), False
    )
    # The layout leaves room for text, though not for a collection.
    ax.text(points[..., 0].min() - 0.05, 0, " ", transform=place, clip_on=False)
