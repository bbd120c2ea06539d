"""How well held-out scores, log w, put used points above available ones."""

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.selection.points import Matched

_WINDOW = 10  # per cent of the available points


def _spearman(values: Floats) -> float:
    """With the values' order."""
    ranks = pd.Series(values).rank().to_numpy()
    return float(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) if len(np.unique(ranks)) > 1 else np.nan


def use_over_availability(used: Floats, available: Floats, stride: int) -> pd.DataFrame:
    """The share of used points over the share of available ones, in a window that moves by `stride` percentiles.

    Windows are bounded by scores, so tied points stay together; empty and repeated windows are left out.
    """
    percents = np.arange(0, 100 - _WINDOW + 1, stride) + np.array([[0], [_WINDOW]])
    edges = np.r_[-np.inf, np.sort(available)][-(-percents * len(available) // 100)]
    edges[edges >= available.max()] = np.inf
    used_share, share = (
        np.diff(np.searchsorted(np.sort(scores), edges, "right"), axis=0)[0] / len(scores)
        for scores in (used, available)
    )
    kept = (share > 0) & np.r_[True, (edges[:, 1:] != edges[:, :-1]).any(0)]
    return pd.DataFrame({"bin": np.flatnonzero(kept) + 1, "use_ratio": used_share[kept] / share[kept]})


def binned(used: Floats, available: Floats) -> pd.DataFrame:
    """Ten bins of equal availability (Boyce et al. 2002)."""
    return use_over_availability(used, available, _WINDOW)


def rank_correlation(used: Floats, available: Floats) -> float:
    return _spearman(binned(used, available)["use_ratio"].to_numpy())


def boyce_index(used: Floats, available: Floats) -> float:
    """The same with a moving window (Hirzel et al. 2006), which holds a tenth of the available points."""
    return _spearman(use_over_availability(used, available, 1)["use_ratio"].to_numpy())


def set_measures(sets: Matched, scores: Floats) -> dict[str, float]:
    """Means over the used points. Rank 1 is above all the set's available points, and ties count as half."""
    table = pd.DataFrame({"set": sets.set_index, "score": scores})
    used = sets.used == 1
    among_all = table.groupby("set")["score"].rank(ascending=False)[used]
    above = among_all - table[used].groupby("set")["score"].rank(ascending=False)
    alternatives = np.bincount(sets.set_index, 1 - sets.used)[sets.set_index[used]]
    return {
        "rank": 1 + float(above.mean()),
        "rank_by_luck": 1 + float(alternatives.mean()) / 2,
        "log_chance": sets.loglik(np.array(scores)) / used.sum(),
        "log_chance_by_luck": sets.loglik(np.zeros(len(scores))) / used.sum(),
    }
