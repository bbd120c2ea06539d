"""Finds coefficients that the data cannot keep finite."""

import numpy as np

from sympatry.arrays import Floats, Mask


def separating_direction(covariates: Floats, falls: Mask, rises: Mask) -> Floats | None:
    """Coefficients along which the likelihood never falls and somewhere rises, if there are any.

    `falls` and `rises` mark the rows whose likelihood keeps rising as their eta does so; others pin eta.
    """
    from scipy.optimize import linprog

    signed = np.vstack([-covariates[falls], covariates[rises]])
    if not signed.size:
        return None
    pinned = np.linalg.qr(covariates[~(falls | rises)], mode="r")
    equalities = {"A_eq": pinned, "b_eq": np.zeros(len(pinned))} if len(pinned) else {}
    best = linprog(-signed.sum(0), -signed, np.zeros(len(signed)), bounds=(-1, 1), **equalities)
    return np.asarray(best.x) if best.success and -best.fun > 1e-6 else None
