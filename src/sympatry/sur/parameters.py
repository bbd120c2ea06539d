"""The residual standard deviations and correlations, with the intervals of normal theory."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import chdtri

from sympatry.results.estimated import Z
from sympatry.sur.covariance import correlation
from sympatry.sur.estimation import Estimate
from sympatry.sur.system import System


def covariance_parameters(system: System, estimate: Estimate) -> pd.DataFrame:
    rows = {}
    spare = system.observations - estimate.free
    for name, sigma, df in zip(system.names, np.sqrt(np.diag(estimate.covariance)), spare, strict=True):
        rows[f"sigma({name})"] = [sigma, sigma / np.sqrt(2 * df), *(sigma * np.sqrt(df / chdtri(df, [0.025, 0.975])))]
    correlations = correlation(estimate.covariance).clip(-1 + 1e-15, 1 - 1e-15)
    for i, j in combinations(range(len(system.names)), 2):
        r = correlations[i, j] if system.pairs[i, j] else np.nan
        df = system.pairs[i, j] - max(estimate.free[i], estimate.free[j]) - 2
        se = df**-0.5 if df > 0 else np.nan  # of Fisher's z
        limits = np.tanh(np.arctanh(r) + np.array([-Z, Z]) * se)
        rows[f"cor({system.names[i]}, {system.names[j]})"] = [r, (1 - r**2) * se, *limits]
    table = pd.DataFrame.from_dict(rows, "index", columns=["estimate", "se", "lower", "upper"])
    return table.rename_axis("parameter")
