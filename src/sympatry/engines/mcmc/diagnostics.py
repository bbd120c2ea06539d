"""Bulk effective sample size and rank-normalised split R-hat (Vehtari et al. 2021), for thousands of quantities."""

import numpy as np
from scipy.special import ndtri

from sympatry.arrays import Floats, Ints
from sympatry.numerics.compiling import compiled, helper

LEAST_ESS, WORST_RHAT, USUAL_RHAT, USUAL_SHARE = 400, 1.05, 1.01, 0.99


@helper
def _normal_scores(values: Floats, order: Ints, quantiles: Floats, out: Floats) -> None:
    """Tied values take the quantile of their mean rank; `quantiles` has one for each half rank."""
    start = 0
    while start < len(order):
        stop = start + 1
        while stop < len(order) and values[order[stop]] == values[order[start]]:
            stop += 1
        for position in range(start, stop):
            out[order[position]] = quantiles[start + stop - 1]
        start = stop


@helper
def _centre(chains: Floats) -> tuple[float, float]:
    """Centre each chain. Returns the variance within chains, and the estimate of the whole variance."""
    count, length = chains.shape
    within = means = squared_means = 0.0
    for chain in chains:
        mean = 0.0
        for t in range(length):
            mean += chain[t] / length
        for t in range(length):
            chain[t] -= mean
            within += chain[t] ** 2
        means, squared_means = means + mean, squared_means + mean**2
    between = (squared_means - means**2 / count) / (count - 1)
    return within / (count * (length - 1)), within / (count * length) + between


@helper
def _correlation(chains: Floats, lag: int, within: float, whole: float) -> float:
    total = 0.0
    for chain in chains:
        later = chain[lag:]
        for t in range(len(later)):
            total += chain[t] * later[t]
    return 1 - (within - total / chains.size) / whole


@compiled
def _diagnose(values: Floats, orders: Ints, quantiles: Floats, halves: int, out: Floats) -> None:
    size = values.shape[1]
    scores, distances, outward = np.empty(size), np.empty(size), np.empty(size, np.int64)
    chains = scores.reshape(halves, size // halves)
    for q in range(len(values)):
        x, order = values[q], orders[q]
        if x[order[0]] == x[order[-1]]:
            continue
        _normal_scores(x, order, quantiles, scores)
        within, whole = _centre(chains)
        rhat = np.sqrt(whole / within)

        # Geyer's initial monotone sequence, over sums of adjacent autocorrelations.
        even, lag, time = 1.0, 0, -1.0
        pair = ceiling = 1 + _correlation(chains, 1, within, whole)
        while pair > 0 and lag + 4 < chains.shape[1]:
            ceiling = min(pair, ceiling)
            time, lag = time + 2 * ceiling, lag + 2
            even = _correlation(chains, lag, within, whole)
            pair = even + _correlation(chains, lag + 1, within, whole)
        out[0, q] = size / max(time + max(even, 0.0), 1 / np.log10(size))

        # Distances from the median are put in order by merging outward from it.
        low, high = size // 2 - 1, size // 2
        median = (x[order[low]] + x[order[high]]) / 2
        for position in range(size):
            distances[position] = abs(x[position] - median)
        for position in range(size):
            downward = high == size or (low >= 0 and distances[order[low]] <= distances[order[high]])
            outward[position] = order[low if downward else high]
            low, high = low - downward, high + 1 - downward
        _normal_scores(distances, outward, quantiles, scores)
        within, whole = _centre(chains)
        out[1, q] = max(rhat, np.sqrt(whole / within)) if whole > 0 else rhat


def ess_and_rhat(draws: Floats) -> Floats:
    """From (chains, draws, ...) to (2, ...). NaN for a constant, or with fewer than four draws."""
    chains, length = draws.shape[:2]
    flat = draws.reshape(chains, length, draws[0, 0].size)
    result, half = np.full((2, flat.shape[2]), np.nan), length // 2
    size = 2 * half * chains
    quantiles = ndtri((np.arange(2 * size) / 2 + 1 - 3 / 8) / (size + 1 / 4))
    for start in range(0, flat.shape[2] if length >= 4 else 0, 64):
        part = flat[:, :, start : start + 64].transpose(2, 0, 1)
        values = np.concatenate([part[:, :, :half], part[:, :, -half:]], axis=2, dtype=float).reshape(-1, size)
        values, out = np.ascontiguousarray(values), np.full((2, len(values)), np.nan)
        _diagnose(values, values.argsort(), quantiles, 2 * chains, out)
        result[:, start : start + 64] = out
    return result.reshape(2, *draws.shape[2:])


def shortfall(ess: Floats, rhat: Floats) -> float:
    """About how many times longer a run must be to converge. It has converged at one or less."""
    if not np.isfinite(ess).any():
        return np.inf
    usual = np.nanquantile(np.minimum(rhat, 10), USUAL_SHARE, method="inverted_cdf")
    return float(
        max(LEAST_ESS / np.nanmin(ess), (np.nanmax(rhat) - 1) / (WORST_RHAT - 1), (usual - 1) / (USUAL_RHAT - 1))
    )
