"""Randomised quantile residuals (Dunn and Smyth 1996), and whether they are alike at neighbouring places."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import sparse, special

from sympatry.arrays import Floats, Ints
from sympatry.data.coordinates import positions
from sympatry.data.neighbours import Neighbours
from sympatry.data.tables import as_names
from sympatry.engines.mcmc.runner import whole_number
from sympatry.errors import SympatryError
from sympatry.families import Law
from sympatry.formula import Units
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.additive import Additive
from sympatry.results.estimated import Estimated
from sympatry.results.worm import worm_table


def one_predictor(result: Additive, rng: np.random.Generator) -> tuple[Floats, Law]:
    """eta for the fitted rows, and the law that goes with it.

    It is one draw, which is as far from the data as the truth is. Its mean is nearer, and would shrink the residuals.
    """
    rows = result.setup.training
    if isinstance(result, Estimated) and not (result.random and result.model.parsed.response):
        eta, variance, law = next(result.central_predictors(rows))
        return eta + np.sqrt(variance) * rng.standard_normal(eta.shape), law
    draws = result.parameter_draws()
    chosen = rng.integers(len(draws["beta"]), size=1)
    draw = {name: values[chosen] for name, values in draws.items()}
    return result.linear_predictor(rows, draw)[0], result.law(rows, draw)


def residuals_and_predictor(result: Additive, seed: int) -> tuple[Floats, Floats]:
    """Both (responses, rows)."""
    rng = np.random.default_rng([whole_number("seed", seed, 0), 4])
    with one_blas_thread():
        eta, law = one_predictor(result, rng)
    y = result.observed().to_numpy(float).T
    examples = np.array([[family.example] for family in result.family.each(len(y))])
    filled = np.where(np.isnan(y), examples, y)
    below, through = law.below(filled, eta)[0], law.cdf(filled, eta)[0]
    uniform = np.clip(below + (through - below) * rng.random(y.shape), 1e-16, 1 - 1e-16)
    return np.where(np.isnan(y), np.nan, special.ndtri(uniform)), eta[0]


def residuals(result: Additive, seed: int = 0) -> pd.DataFrame:
    """Randomised quantile residuals, rows by responses. They are standard normal if the model is right."""
    return pd.DataFrame(residuals_and_predictor(result, seed)[0].T, result.table.index, result.responses)


def worm(result: Additive, seed: int = 0) -> pd.DataFrame:
    """The sorted residuals' deviations from their normal quantiles, with a pointwise 95 % band."""
    values = residuals_and_predictor(result, seed)[0]
    return worm_table(values[~np.isnan(values)])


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


def _places(result: Additive, names: list[str], count: int) -> tuple[Ints, sparse.csr_array]:
    """Each row's place, and which places are neighbours."""
    parts = [part for term in result.random for part in term.parts if part.structure != "independent"]
    areal = [list(part.grouping) for part in parts if not part.measured]
    if not names:
        names = list(parts[0].grouping if parts else result.coordinates(result.table) or ())
    if not names:
        raise SympatryError("Name the columns that place the rows, as in moran(['east', 'north']) or moran('year').")
    graph = getattr(getattr(result.setup, "survey", result.setup), "neighbours", None)
    if graph is not None:
        units = Units.learn(names, result.table)
        if names in areal or set(units.labels) <= set(graph.areas):
            return units.index, _adjacent(graph, units.labels)
    points, index = np.unique(positions(result.table, names), axis=0, return_inverse=True)
    if len(points) < 5:
        raise SympatryError(f"There are only {len(points)} distinct places, too few for Moran's I.")
    return index.ravel(), _nearest(points, count if len(names) > 1 else min(count, 2))


def moran(result: Additive, places: str | Iterable[str] = (), neighbours: int = 8, seed: int = 0) -> pd.DataFrame:
    """Moran's I of each response's residuals, with a one-sided p-value for likeness between neighbours.

    places: columns of coordinates, one of times, or one of the survey's areas. By default, those of a term in space or
        time, or columns named as coordinates usually are. Rows at one place are pooled.
    neighbours: how many of the nearest places count on a map. In time it is the two nearest.
    """
    index, weights = _places(result, as_names(places), whole_number("neighbours", neighbours, 1))
    values = residuals_and_predictor(result, seed)[0]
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
    columns = {"moran": statistic, "expected": expected, "z": z, "p_value": p, "p_adjusted": holm(p)}
    return pd.DataFrame({"response": result.responses, **columns})


def holm(p: Floats) -> Floats:
    order = np.argsort(p)
    return np.minimum(np.maximum.accumulate(p[order] * (np.isfinite(p).sum() - np.arange(len(p)))), 1)[
        np.argsort(order)
    ]
