"""What each group's own rows say, beside what the model concludes by pooling."""

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.evaluation.fields import intercepts, term_position
from sympatry.results.hierarchy import HierarchyResult

_REACH, _HALVINGS = 40.0, 60


def shrinkage(result: HierarchyResult, term: str | None = None) -> pd.DataFrame:
    """Each observed group's `rows`, `size` (rows times weights and trials), and its `raw` and `pooled` intercepts.

    The raw intercept makes the group's expected total equal its observed one, with the rest of the model at its
    estimates. It is infinite for a group of only zeros, or only successes.
    """
    position = term_position(result, term)
    table, seen, family = intercepts(result, position), result.setup.seen, result.family
    index, pooled = result.setup.structures[position].index[seen], table["estimate"].to_numpy()
    y, weights = result.setup.response.y[seen], result.weights()[seen]
    theta, trials = result.theta()[0], result.setup.response.trials[seen]
    rest = result.predict(type="link").to_numpy()[seen, 0] - pooled[index]

    def total(values: Floats) -> Floats:
        return np.asarray(np.bincount(index, weights * values, len(table)), float)

    raw, step = np.zeros(len(table)), np.abs(y - rest).max() if family.has_units else _REACH
    for _ in range(_HALVINGS):
        step /= 2
        raw += step * np.sign(total(y - family.mean(rest + raw[index], theta, trials)))
    for end, limit in zip(family.ends(y), (-np.inf, np.inf), strict=True):
        raw[total(1.0 - end) == 0] = limit
    table = table.assign(size=total(np.ones(len(y))), raw=raw, pooled=pooled)
    return table.loc[table["rows"] > 0, ["unit", "rows", "size", "raw", "pooled", "lower", "upper"]]
