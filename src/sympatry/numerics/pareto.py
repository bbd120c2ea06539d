"""Pareto-smoothed importance weights (Vehtari, Simpson, Gelman, Yao and Gabry 2024), for many targets at once."""

import numpy as np
from scipy.special import logsumexp, softmax

from sympatry.arrays import Floats


def _generalised_pareto(excess: Floats) -> tuple[Floats, Floats]:
    """Shape and scale of each row of sorted excesses (Zhang and Stephens 2009), the shape shrunk towards a half."""
    count = excess.shape[1]
    points = 30 + int(np.sqrt(count))
    steps = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    grid = 1 / excess[:, -1:] + steps / (3 * excess[:, int(count / 4 + 0.5) - 1, None])
    shapes = np.stack([np.log1p(-point[:, None] * excess).mean(1) for point in grid.T], axis=1)
    best = (softmax(count * (np.log(-grid / shapes) - shapes - 1), axis=1) * grid).sum(1)
    shape = np.log1p(-best[:, None] * excess).mean(1)
    return (count * shape + 5) / (count + 10), -shape / best


def smoothed_log_weights(log_ratios: Floats) -> tuple[Floats, Floats]:
    """From (targets, draws): log weights that sum to one, and each target's tail shape k. Above 0.7 they fail."""
    draws = log_ratios.shape[1]
    tail = int(min(draws / 5, 3 * np.sqrt(draws)))
    logs = log_ratios - log_ratios.max(1, keepdims=True)
    shape = np.full(len(logs), np.inf)
    if tail >= 5:
        order = np.argsort(logs, axis=1)[:, -tail - 1 :]
        largest = np.exp(np.take_along_axis(logs, order, 1))
        with np.errstate(all="ignore"):  # a tail of equal values, or of one value and zeros, has no such law
            k, scale = _generalised_pareto(largest[:, 1:] - largest[:, :1])
            quantiles = np.expm1(-k[:, None] * np.log1p(-(np.arange(tail) + 0.5) / tail)) * (scale / k)[:, None]
            smooth = np.minimum(np.log(largest[:, :1] + quantiles), 0)
        fitted = np.isfinite(smooth).all(1)
        logs[np.flatnonzero(fitted)[:, None], order[fitted, 1:]] = smooth[fitted]
        shape = np.where(fitted, k, np.where(largest[:, 0] > 0.5, 0, np.inf))
    return logs - logsumexp(logs, axis=1, keepdims=True), shape
