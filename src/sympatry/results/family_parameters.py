"""The family's parameters in a likelihood fit."""

import numpy as np

from sympatry.arrays import Floats
from sympatry.model.community import Community
from sympatry.model.theta_layout import ThetaLayout
from sympatry.results.estimated import limited_wald, wald

_STEP = 1e-5


def with_limits(values: Floats, se: Floats, limits: Floats) -> Floats:
    """Intervals that stay within (parameters, 2) limits, which may be infinite."""
    low, high = limits.reshape(-1, 2).T
    limited = np.isfinite(low)
    return np.where(limited, limited_wald(values, se, np.where(limited, low, values - 1), high), wald(values, se))


def theta_estimates(layout: ThetaLayout, theta: Floats, covariance: Floats, units: Floats) -> Floats:
    """Estimates, standard errors and intervals. `covariance` is (species, slots, slots)."""
    size, values = theta.shape[1], layout.parameters(theta, units)
    if not size:
        return np.empty((4, 0))
    steps = _STEP * np.eye(size)[:, None]
    slopes = (layout.parameters(theta + steps, units) - layout.parameters(theta - steps, units)) / (2 * _STEP)
    se = np.sqrt(np.maximum(np.einsum("ap,pab,bp->p", slopes, covariance[layout.first[0]], slopes), 0))
    return with_limits(values, se, np.array([kind.limits for kind in layout.kinds])[layout.kind[layout.first]])


def theta_draws(community: Community, theta: Floats, errors: Floats) -> Floats:
    return np.clip(theta + errors, *community.observations.theta_range)


def theta_count(community: Community) -> int:
    """The parameters that are not integrated out: a pooled kind has a mean and a variance."""
    layout = community.observations.layout
    if not community.pooled:
        return len(layout.names)
    return len(layout.names) - int(layout.own.sum()) + 2 * len(np.unique(layout.kind[layout.own]))
