"""How well held-out scores, log w, put used points above available ones."""

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.selection.points import Matched

BINS = 10
_WINDOWS = 91


def _spearman(values: Floats) -> float:
    """With the values' order."""
    ranks = pd.Series(values).rank().to_numpy()
    return float(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) if len(np.unique(ranks)) > 1 else np.nan


def use_over_availability(used: Floats, available: Floats, lows: Floats, highs: Floats) -> pd.DataFrame:
    """For windows between quantiles of the available scores, the share of used points over the share of available.

    Windows are bounded by scores, so tied points stay together; empty and repeated windows are left out.
    """
    levels = np.stack([lows, highs])
    edges = np.where(levels <= 0, -np.inf, np.quantile(available, levels.clip(0, 1), method="inverted_cdf"))
    edges[edges >= available.max()] = np.inf
    used_share, share = (
        np.diff(np.searchsorted(np.sort(scores), edges, "right"), axis=0)[0] / len(scores)
        for scores in (used, available)
    )
    kept = (share > 0) & np.r_[True, (edges[:, 1:] != edges[:, :-1]).any(0)]
    return pd.DataFrame({"bin": np.flatnonzero(kept) + 1, "use_ratio": used_share[kept] / share[kept]})


def binned(used: Floats, available: Floats) -> pd.DataFrame:
    """Ten bins of equal availability (Boyce et al. 2002)."""
    levels = np.arange(BINS + 1) / BINS
    return use_over_availability(used, available, levels[:-1], levels[1:])


def rank_correlation(used: Floats, available: Floats) -> float:
    return _spearman(binned(used, available)["use_ratio"].to_numpy())


def boyce_index(used: Floats, available: Floats) -> float:
    """The same with a moving window (Hirzel et al. 2006), which holds a tenth of the available points."""
    lows = np.arange(_WINDOWS) / 100
    return _spearman(use_over_availability(used, available, lows, lows + 1 / BINS)["use_ratio"].to_numpy())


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
