"""Maximises Laplace's objective: first with beta at the joint mode, then, where that is not exact, over beta too."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from sympatry.arrays import Floats
from sympatry.engines.laplace.conditional import NormalPrior
from sympatry.engines.laplace.objective import Objective, Point
from sympatry.errors import SympatryError
from sympatry.model.hierarchy import Hierarchy

TOLERANCE = 1e-9
_MOST_STEPS = 300
# On the log scale a small sd is a plateau, and a long step could land on it past the maximum.
_LONGEST_STEP = 1.5
_DIFFERENCE = 1e-3


@dataclass(frozen=True)
class Estimate:
    point: Point
    covariance: Floats
    """Of the free hyperparameters and then beta."""
    converged: bool


def _inverse_information(function: Callable[[Floats], Point], at: Floats, point: Point) -> Floats:
    """By forward differences of the gradient, made positive definite."""
    rows = [(point.gradient - function(at + move).gradient) / _DIFFERENCE for move in np.eye(len(at)) * _DIFFERENCE]
    information = np.reshape(rows, (len(at), len(at)))
    values, vectors = np.linalg.eigh((information + information.T) / 2)
    return np.asarray(vectors / np.maximum(np.abs(values), 1e-6) @ vectors.T)


def _ascend(
    function: Callable[[Floats], Point], at: Floats, point: Point, inverse: Floats, tolerance: float
) -> tuple[Floats, Point, bool]:
    """BFGS with steps of limited length, which SciPy's does not offer."""
    for _ in range(_MOST_STEPS):
        step, noise = inverse @ point.gradient, 1e-13 * abs(point.value)
        promised = step @ point.gradient
        if promised < tolerance + noise:
            return at, point, True
        step *= min(1, _LONGEST_STEP / np.abs(step[: len(point.free)]).max(initial=1e-300))
        for _ in range(12):
            trial = function(at + step)
            if trial.value > point.value - noise:
                break
            step /= 3
        else:  # rounding hides any further rise
            return at, point, bool(promised < 1e-3)
        change = point.gradient - trial.gradient
        if (curvature := change @ step) > 0:
            keep = np.eye(len(at)) - np.outer(step, change) / curvature
            inverse = keep @ inverse @ keep.T + np.outer(step, step) / curvature
        else:
            inverse = 2 * inverse
        at, stalled, point = at + step, trial.value - point.value < tolerance + noise, trial
        if stalled and promised < 1e-5:
            return at, point, True
    return at, point, False


def profile(objective: Objective, tolerance: float) -> Estimate:
    """The maximum with beta at the joint mode."""
    start = objective.hierarchy.hyperparameters.start
    point = objective(start)
    if not np.isfinite(point.value):
        raise SympatryError("The likelihood cannot be computed. Check the offset, the weights and any fixed values.")
    inverse = _inverse_information(objective, start, point)
    at, point, converged = _ascend(objective, start, point, inverse, tolerance)
    covariance = block_diag(_inverse_information(objective, at, point), point.law.root.T @ point.law.root)
    return Estimate(point, covariance, converged)


def nearly_flat(hierarchy: Hierarchy) -> NormalPrior:
    """So weak that it only keeps a coefficient finite where the data do not."""
    likelihood = hierarchy.likelihood
    unit = hierarchy.hyperparameters.parameters[-1].start if likelihood.exact else 1.0
    return NormalPrior(np.zeros(hierarchy.size), np.eye(hierarchy.size) * 1e-10 / unit**2)


def maximise(hierarchy: Hierarchy, restricted: bool) -> Estimate:
    objective = Objective(hierarchy, nearly_flat(hierarchy), restricted)
    exact = hierarchy.likelihood.exact or not (hierarchy.field.size or hierarchy.likelihood.theta_size)
    with np.errstate(all="ignore"):  # a trial point may overflow; its value is then refused
        first = profile(objective, TOLERANCE if exact else 1e-3)
        if exact:
            return first
        # beta moves in units of its standard errors, so that one difference and one tolerance suit it too.
        count, root, centre = len(first.point.free), first.point.law.root, first.point.x[: hierarchy.size]
        scaling = block_diag(np.eye(count), root / np.maximum(np.linalg.norm(root, axis=1, keepdims=True) / 3, 1))

        def function(at: Floats) -> Point:
            point = objective(at[:count], centre + at[count:] @ scaling[count:, count:])
            return replace(point, gradient=scaling @ point.gradient)

        start, inverse = np.r_[first.point.free, np.zeros(len(centre))], np.linalg.inv(scaling)
        at, point, converged = _ascend(
            function, start, function(start), inverse.T @ first.covariance @ inverse, TOLERANCE
        )
        return Estimate(point, scaling.T @ _inverse_information(function, at, point) @ scaling, converged)
