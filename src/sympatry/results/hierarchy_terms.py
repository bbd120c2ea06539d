"""What one random term adds to the linear predictor of one response, for draws of the parameters."""

import numpy as np
from scipy import sparse

from sympatry.arrays import Floats
from sympatry.model.rows import Rows
from sympatry.model.structures import Structure
from sympatry.model.structures.groups import Groups
from sympatry.results.community_terms import Effect


def _given_others(structure: Structure, effects: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Each unit's mean and variance (draws, units), given the effects of all the others."""
    first, second, which, multiple = structure.entries
    entries, size, own = (
        structure.coefficients(structure.encode(values))[:, which] * multiple,
        effects.shape[1],
        first == second,
    )
    to_first, to_second = (
        sparse.csr_array((np.ones(len(end)), (np.arange(len(end)), end)), (len(end), size)) for end in (first, second)
    )
    precision, between = (entries * own) @ to_first, entries * ~own
    pull = (between * effects[:, second]) @ to_first + (between * effects[:, first]) @ to_second
    return -pull / precision, 1 / precision


def one_response_effect(structure: Structure, position: int, rows: Rows, effects: Floats, values: Floats) -> Effect:
    """A group's intercept and slopes are its factors, so that rows of one new group are rightly correlated."""
    units, groups, slopes = rows.units[position], rows.groups[position], rows.slopes[position]
    if not isinstance(structure, Groups) and (units < 0).all() and (groups >= 0).all():  # fitted, but forgotten
        mean, variance = (part[:, groups] for part in _given_others(structure, effects[..., 0], values))
    else:
        mean, variance = structure.contribution(units, slopes, effects, values)
    sds = np.sqrt(np.broadcast_to(variance, mean.shape))[:, None]
    if isinstance(structure, Groups) and variance.any():
        sizes, axes = np.linalg.eigh(structure.covariance(values))
        sds = (axes * np.sqrt(np.maximum(sizes, 0))[:, None]).swapaxes(1, 2) @ (slopes.T * (units < 0))
    means = np.concatenate([mean[:, None], np.zeros_like(sds[:, 1:])], axis=1)
    return Effect(structure.label, groups, np.ones((len(mean), 1, sds.shape[1])), means, sds)
