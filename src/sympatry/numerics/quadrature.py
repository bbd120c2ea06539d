"""Gauss-Hermite rules for expectations under a normal law."""

from collections.abc import Callable
from functools import cache

import numpy as np

from sympatry.arrays import Floats, Ints

SIZES = np.array([1, 3, 5, 7, 11, 17, 31, 63, 127])
# Up to these variances, each rule is within about 1e-5 of a probit cell's expectation.
_VARIANCES = np.array([0, 0.12, 0.4, 0.7, 1.4, 2.6, 6, 15])


@cache
def normal_rule(size: int) -> tuple[Floats, Floats]:
    """Nodes, and weights that sum to one."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    return nodes, weights / weights.sum()


def nodes_needed(variance: Floats | float) -> Ints:
    return np.asarray(SIZES[np.searchsorted(_VARIANCES, variance)])


def normal_average(
    function: Callable[[Floats], Floats], mean: Floats, variance: Floats, smoothness: float = 1.0
) -> Floats:
    """Of a function that bends as the probit would over a variance of `smoothness`."""
    sd = np.sqrt(variance)
    nodes, weights = normal_rule(int(nodes_needed(variance.max(initial=0) / smoothness)))
    return np.asarray(sum(weight * function(mean + node * sd) for node, weight in zip(nodes, weights, strict=True)))


def log_linear_average(
    function: Callable[[Floats], Floats], mean: Floats, variance: Floats, smoothness: float = 1.0
) -> Floats:
    """Of a function that grows as exp, which is averaged exactly; only what is left of it needs the rule."""

    def rest(at: Floats) -> Floats:
        at = np.clip(at, -300, 300)
        return function(at) * np.exp(-at)

    return np.exp(np.minimum(mean + variance / 2, 300)) * normal_average(rest, mean + variance, variance, smoothness)


@cache
def rule_table() -> tuple[Floats, Floats]:
    """Nodes and weights for compiled code: row s holds the rule of size s."""
    nodes, weights = np.zeros((2, SIZES[-1] + 1, SIZES[-1]))
    for size in SIZES:
        nodes[size, :size], weights[size, :size] = normal_rule(int(size))
    return nodes, weights
