"""Small simulated systems, and the textbook estimator with its Kronecker product."""

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

EQUATIONS = {"a": "a ~ x", "b": "b ~ x + z", "c": "c ~ z + u"}
SIGMA = np.array([[1.0, 0.9, -0.2], [0.9, 2.0, 0.3], [-0.2, 0.3, 0.5]])


def plots(seed=0, rows=60, missing=0.0):
    rng = np.random.default_rng(seed)
    x, z, u = rng.uniform(1, 5, (3, rows))
    y = np.column_stack([8 + x, 9 + x - 0.5 * z, 6 + 0.3 * z + u]) + rng.multivariate_normal([0] * 3, SIGMA, rows)
    y[:, 1:][rng.random((rows, 2)) < missing] = np.nan
    table = pd.DataFrame(y, columns=list("abc")).assign(x=x, z=z, u=u, w=rng.uniform(0.5, 2, rows))
    return table.assign(group=np.arange(rows) % 12, block=np.where(np.arange(rows) % 3, "south", "north"))


def stacked(table, covariance, weights=None):
    """The design, the response and the errors' covariance, for the observed cells."""
    x = block_diag(*(table.assign(one=1)[["one", *terms]].to_numpy() for terms in ("x", "xz", "zu")))
    y = table[list("abc")].to_numpy().T.ravel()
    omega = np.kron(covariance, np.diag(np.ones(len(table)) if weights is None else 1 / table[weights]))
    seen = ~np.isnan(y)
    return x[seen], y[seen], omega[np.ix_(seen, seen)]


def gls(x, y, omega):
    covariance = np.linalg.inv(x.T @ np.linalg.solve(omega, x))
    return covariance @ x.T @ np.linalg.solve(omega, y), covariance
