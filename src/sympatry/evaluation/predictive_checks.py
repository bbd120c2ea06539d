"""Whether data simulated from a fitted model look like the data that were observed."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Mask
from sympatry.errors import SympatryError
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.additive import Additive
from sympatry.results.predictor import Predictor
from sympatry.results.simulation import replicates
from sympatry.results.targets import find_target

_MOST_CELLS = 2 * 10**7


def _of_cells(y: Floats, seen: Mask, amounts: bool) -> dict[str, Floats]:
    """Over the last axis."""
    count = np.maximum(seen.sum(-1), 1)
    mean = y.sum(-1, where=seen) / count
    statistics = {"mean": mean, "sd": np.sqrt(((y - mean[..., None]) ** 2).sum(-1, where=seen) / count)}
    statistics |= {"smallest": y.min(-1, where=seen, initial=np.inf), "largest": y.max(-1, where=seen, initial=-np.inf)}
    return statistics | ({"share of zeros": (seen & (y == 0)).sum(-1) / count} if amounts else {})


def _of_community(y: Floats, seen: Mask, amounts: bool, expected: Floats) -> dict[str, Floats]:
    """From (draws, species, rows) to (draws, 1). Correlations are of what is left of the `expected` presences."""
    statistics = _of_cells(y.reshape(len(y), -1), seen.ravel(), amounts)
    if len(seen) > 1:
        values = (y > 0 if amounts else y) * seen * 1.0
        means = values.sum(2) / np.maximum(seen.sum(1), 1)
        statistics["sd of richness" if amounts else "sd of site totals"] = values.sum(1).std(1)
        statistics["sd of prevalence" if amounts else "sd of species means"] = means.std(1)
        centred = (values - expected) * seen
        centred /= np.maximum(np.linalg.norm(centred, axis=2, keepdims=True), 1e-150)
        gram = centred @ centred.swapaxes(1, 2) if y.shape[1] < y.shape[2] else centred.swapaxes(1, 2) @ centred
        squares = np.maximum((gram**2).sum((1, 2)) - centred.any(2).sum(1), 0)
        statistics["residual correlation (rms)"] = np.sqrt(squares / (len(seen) * (len(seen) - 1)))
    return {name: values[:, None] for name, values in statistics.items()}


def predictive_check(
    result: Additive, draws: int | None = None, seed: int = 0, by_species: bool = False
) -> pd.DataFrame:
    """Statistics of the observed cells, with the central 95 % of the same in simulated data sets.

    `p` is the share of simulated values above the observed one, counting ties as half. Unless `draws` is given there
    are 500 data sets, or fewer for a very large table. Latent factors of single rows are drawn afresh, since the fitted
    ones would hand the simulations the very patterns that are checked.
    """
    if not isinstance(result, Additive):
        raise SympatryError("A predictive check takes a fitted Model.")
    y = result.observed().to_numpy(float).T
    seen, amounts = ~np.isnan(y), result.has_absences
    draws = int(np.clip(_MOST_CELLS // y.size, 40, 500)) if draws is None else draws
    rows = result.setup.training.as_new(*(k for k, term in enumerate(result.random) if not term.unit_columns))
    measure: Callable[[Floats, Mask, bool], dict[str, Floats]] = _of_cells
    if not by_species:
        predictor = Predictor(result, find_target(result, "presence" if amounts else "species", "expected"))
        means = [mean for _, mean, _ in predictor.chunks(rows)] if len(y) > 1 else [y]
        measure = partial(_of_community, expected=np.hstack(means))
    with one_blas_thread():
        found = measure(np.nan_to_num(y)[None], seen, amounts)
        parts = [list(measure(batch, seen, amounts).values()) for batch in replicates(result, rows, draws, seed)]
    kept = seen.any(1) if by_species else slice(None)
    observed, simulated = np.array(list(found.values()))[..., kept], np.concatenate(parts, axis=1)[..., kept]
    lower, upper = np.quantile(simulated, [0.025, 0.975], axis=1)
    p = np.where(np.isclose(simulated, observed, rtol=1e-10, atol=0), 0.5, simulated > observed).mean(1)
    columns = {"observed": observed[:, 0], "lower": lower, "upper": upper, "p": p}
    table = pd.DataFrame({"statistic": np.repeat(list(found), p.shape[1])} | {k: v.ravel() for k, v in columns.items()})
    if by_species:
        table.insert(0, "response", np.tile(np.array(result.responses)[kept], len(found)))
    if len(y) > 1 and np.isin(y[seen], (0, 1)).all() and (simulated[list(found).index("largest")] <= 1).all():
        table = table[~table["statistic"].isin(["mean", "sd", "smallest", "largest"])]  # all follow from the zeros
    return table.reset_index(drop=True)
