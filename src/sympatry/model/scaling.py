"""Standardises the columns of a design."""

import numpy as np

from sympatry.arrays import Floats


def standardiser(values: Floats, intercept: bool, whiten: bool) -> Floats:
    """A such that `values @ A` is the working design, and `A @ coefficients` are the user's coefficients.

    Whitening leaves priors, and so results, the same under any recoding of the columns: another reference level,
    other units, raw or orthogonal polynomials. Without it, columns are scaled one by one, unless they are 0/1.
    """
    rest = values[:, int(intercept) :]
    scaled = np.ones(rest.shape[1], bool) if whiten else ~((rest == 0) | (rest == 1)).all(0)
    centres = rest.mean(0) * scaled * intercept
    centred, rows = rest - centres, max(len(values) - 1, 1)
    spreads = np.where(scaled, np.sqrt(np.einsum("ic,ic->c", centred, centred) / rows), 1)
    inner = np.diag(1 / spreads)
    if whiten and rest.shape[1] > 1:
        _, sizes, axes = np.linalg.svd(np.linalg.qr(centred / spreads, mode="r"))
        inner = inner @ axes.T * (np.sqrt(rows) / sizes) @ axes
    matrix = np.eye(values.shape[1])
    matrix[int(intercept) :, int(intercept) :] = inner
    matrix[: int(intercept), int(intercept) :] = -centres @ inner
    return matrix


def constant_in(values: Floats) -> Floats:
    """The coefficients that make these columns sum to one in every row, or zeros if there are none."""
    if values.shape[1] and (values[:, 0] == 1).all():
        return np.asarray(np.eye(values.shape[1])[0])
    coefficients = np.linalg.lstsq(values, np.ones(len(values)))[0]
    return np.asarray(coefficients * np.allclose(values @ coefficients, 1, atol=1e-9))
