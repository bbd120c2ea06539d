"""The worm plot's numbers (van Buuren and Fredriks 2001): a normal Q-Q plot less its diagonal."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from sympatry.arrays import Floats
from sympatry.results.estimated import Z


def worm_table(residuals: Floats) -> pd.DataFrame:
    shares = (np.arange(len(residuals)) + 0.5) / len(residuals)
    normal = ndtri(shares)
    reach = Z * np.sqrt(2 * np.pi * shares * (1 - shares) / len(residuals)) * np.exp(normal**2 / 2)
    return pd.DataFrame({"normal": normal, "deviation": np.sort(residuals) - normal, "lower": -reach, "upper": reach})
