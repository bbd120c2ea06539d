"""Whether residuals are alike at neighbouring places or times."""

import numpy as np
import pandas as pd
from scipy import sparse, special

from sympatry.arguments import whole_number
from sympatry.arrays import Floats, Ints
from sympatry.data.coordinates import positions
from sympatry.data.neighbours import Neighbours
from sympatry.errors import SympatryError
from sympatry.formula import Units


def _nearest(points: Floats, count: int) -> sparse.csr_array:
    from scipy.spatial import KDTree

    count = min(count, (len(points) - 1) // 2)
    nearest = KDTree(points).query(points, range(2, count + 2))[1]
    return sparse.csr_array(
        (np.ones(nearest.size), nearest.ravel(), np.arange(len(points) + 1) * count), (len(points),) * 2
    )


def _adjacent(graph: Neighbours, areas: list[str]) -> sparse.csr_array:
    ends = pd.Index(areas).get_indexer(pd.Index(graph.areas))[graph.edges]
    first, second = ends[(ends >= 0).all(1)].T
    return sparse.csr_array((np.ones(2 * len(first)), (np.r_[first, second], np.r_[second, first])), (len(areas),) * 2)


def _places(
    table: pd.DataFrame, names: list[str], count: int, graph: Neighbours | None
) -> tuple[Ints, sparse.csr_array]:
    """Each row's place, and which places are neighbours."""
    if not names:
        raise SympatryError("Name the columns that place the rows, as in moran(['east', 'north']) or moran('year').")
    if graph is not None:
        units = Units.learn(names, table)
        if set(units.labels) <= set(graph.areas):
            return units.index, _adjacent(graph, units.labels)
    points, index = np.unique(positions(table, names), axis=0, return_inverse=True)
    if len(points) < 5:
        raise SympatryError(f"There are only {len(points)} distinct places, too few for Moran's I.")
    return index.ravel(), _nearest(points, count if len(names) > 1 else min(count, 2))


def moran_table(
    residuals: pd.DataFrame, table: pd.DataFrame, names: list[str], neighbours: int, graph: Neighbours | None = None
) -> pd.DataFrame:
    index, weights = _places(table, names, whole_number("neighbours", neighbours, 1), graph)
    values = residuals.to_numpy(float).T
    members = sparse.csr_array((np.ones(len(index)), (index, np.arange(len(index)))))
    counts = members @ (1.0 * ~np.isnan(values.T))
    seen, size = 1.0 * (counts > 0), (counts > 0).sum(0)
    weights = (weights + weights.T) / 2
    with np.errstate(all="ignore"):  # a response with too few places has no value
        pooled = members @ np.nan_to_num(values.T) / np.sqrt(np.maximum(counts, 1))
        pooled = (pooled - pooled.sum(0) / size) * seen
        sums = (weights @ seen) * seen
        s0, s1, s2 = sums.sum(0), 2 * (((weights * weights) @ seen) * seen).sum(0), 4 * (sums**2).sum(0)
        statistic = size / s0 * (pooled * (weights @ pooled)).sum(0) / (pooled**2).sum(0)
        # Its moments for normal values, which these are (Cliff and Ord 1981).
        expected = -1 / (size - 1)
        z = (statistic - expected) / np.sqrt(
            (size**2 * s1 - size * s2 + 3 * s0**2) / ((size**2 - 1) * s0**2) - expected**2
        )
    p = special.ndtr(-z)
    columns = {"moran": statistic, "expected": expected, "z": z, "p_value": p, "p_adjusted": _holm(p)}
    return pd.DataFrame({"response": residuals.columns, **columns})


def _holm(p: Floats) -> Floats:
    order = np.argsort(p)
    adjusted = np.maximum.accumulate(p[order] * (np.isfinite(p).sum() - np.arange(len(p))))
    return np.asarray(np.minimum(adjusted, 1)[np.argsort(order)])
