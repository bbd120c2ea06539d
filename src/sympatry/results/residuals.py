"""Randomised quantile residuals (Dunn and Smyth 1996)."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import special

from sympatry.arguments import whole_number
from sympatry.arrays import Floats
from sympatry.data.tables import as_names
from sympatry.families import Law
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.additive import Additive
from sympatry.results.estimated import Estimated
from sympatry.results.moran import moran_table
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


def moran(result: Additive, places: str | Iterable[str] = (), neighbours: int = 8, seed: int = 0) -> pd.DataFrame:
    """Moran's I of each response's residuals, with a one-sided p-value for likeness between neighbours.

    places: columns of coordinates, one of times, or one of the survey's areas. By default, those of a term in space or
        time, or columns named as coordinates usually are. Rows at one place are pooled.
    neighbours: how many of the nearest places count on a map. In time it is the two nearest.
    """
    parts = [part for term in result.random for part in term.parts if part.structure != "independent"]
    names = as_names(places) or list(parts[0].grouping if parts else result.coordinates(result.table) or ())
    graph = getattr(getattr(result.setup, "survey", result.setup), "neighbours", None)
    return moran_table(residuals(result, seed), result.table, names, neighbours, graph)
