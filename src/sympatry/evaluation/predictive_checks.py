"""Whether data simulated from a fitted model look like the data that were observed."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.errors import SympatryError
from sympatry.results.hierarchy import HierarchyResult

_STATISTICS: dict[str, Callable[..., Floats]] = {"mean": np.mean, "sd": np.std, "smallest": np.min, "largest": np.max}
_MOST_CELLS = 2 * 10**7


def predictive_check(result: HierarchyResult, draws: int | None = None, seed: int = 0) -> pd.DataFrame:
    """Statistics of the observed rows, with the central 95 % of the same in simulated data sets.

    `p` is the share of simulated values above the observed one, counting ties as half. Unless `draws` is given there
    are 500 data sets, or fewer for a very long table.
    """
    if not isinstance(result, HierarchyResult):
        raise SympatryError("A predictive check takes a fitted model of one response.")
    seen = result.setup.seen
    draws = int(np.clip(_MOST_CELLS // len(seen), 40, 500)) if draws is None else draws
    both = np.c_[result.observed(), result.simulate(draws, seed=seed)][seen]
    statistics = {name: statistic(both, axis=0) for name, statistic in _STATISTICS.items()}
    if not result.family.has_units:
        statistics["share of zeros"] = (both == 0).mean(0)
    values = np.array(list(statistics.values()))
    observed, simulated = values[:, :1], values[:, 1:]
    lower, upper = np.quantile(simulated, [0.025, 0.975], axis=1)
    p = np.where(np.isclose(simulated, observed, rtol=1e-10, atol=0), 0.5, simulated > observed).mean(1)
    columns = {"observed": observed[:, 0], "lower": lower, "upper": upper, "p": p}
    return pd.DataFrame({"statistic": list(statistics), **columns})
