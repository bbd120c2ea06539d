"""Regressions of each response on some covariates alone, and the scores that they leave for other covariates."""

import numpy as np
from scipy import sparse

from sympatry.arrays import Floats
from sympatry.families import Law

_MOST_STEPS, _STEP = 50, 1e-4
_RIDGE = 1e-3  # keeps a species' regression finite where covariates separate it


def working_fit(law: Law, y: Floats, level: Floats, others: Floats) -> tuple[Floats, Floats]:
    """Each cell's score and weight, by quasi-likelihood with the law's mean and variance. eta starts at `level`.

    The weights must not depend on the cell's own value, as a curvature does: flipped statistics would be too small.
    """
    beta, in_units = np.zeros((len(y), others.shape[1])), np.array([f.has_units for f in law.family.each(len(y))])
    for _ in range(_MOST_STEPS):
        eta = (level + beta @ others.T)[None]
        slope = np.where(in_units[:, None], 1, (law.mean(eta + _STEP) - law.mean(eta - _STEP))[0] / (2 * _STEP))
        variance = np.nan_to_num(law.variance(eta)[0], nan=1, posinf=1)
        gain = np.where(np.isnan(y) | (variance <= 0), 0, slope / variance)
        score, weight = gain * np.nan_to_num(y - law.mean(eta)[0]), gain * slope
        ridge = _RIDGE * np.where(in_units, 1e-9 * weight.mean(1), 1)[:, None] + 1e-300
        information = np.array([(others.T * own) @ others for own in weight]) + ridge[..., None] * np.eye(beta.shape[1])
        gradient = score @ others - ridge * beta
        step = np.linalg.solve(information, gradient[..., None])[..., 0]
        if (step * gradient).sum(1).max() < 1e-4:
            break
        beta += step / np.where(in_units, 1, np.maximum(np.abs(step @ others.T).max(1) / 2, 1))[:, None]
    return score, weight


def flipped_statistics(
    tested: Floats, others: Floats, score: Floats, weight: Floats, sums: sparse.csr_array, signs: Floats
) -> Floats:
    """One response's studentised statistic under each row of signs. Each flip is projected off the others again."""
    information = (others.T * weight) @ others
    inverse = np.linalg.inv(information + (1e-9 * information.diagonal().max() + 1e-300) * np.eye(len(information)))
    tested = tested - others @ (inverse @ ((others.T * weight) @ tested))
    own, shifts = sums @ (tested * score[:, None]), signs @ (sums @ (others * score[:, None])) @ inverse
    flipped = np.empty((len(signs), *own.shape[::-1]))
    for number, column in enumerate(tested.T):
        flipped[:, number] = signs * own[:, number] - shifts @ (sums @ (others * (weight * column)[:, None])).T
    totals, spreads = flipped.sum(2), flipped @ flipped.swapaxes(1, 2)
    spreads += (1e-9 * np.trace(spreads[0]) + 1e-100) * np.eye(tested.shape[1])
    return np.asarray((totals * np.linalg.solve(spreads, totals[..., None])[..., 0]).sum(1))
