"""The exact conditional likelihood of choice sets, compiled.

A set with m used rows has the chance exp(sum of their eta) / B(m), where B(m) sums that over all subsets of m rows.
Rows are sorted by set, `starts` holds each set's first row and then the number of rows.
"""

from functools import cache
from typing import Any

import numba
import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.engines.laplace.conditional import dot
from sympatry.families.kernel import as_kernel
from sympatry.numerics.compiling import compiled, helper, inlined
from sympatry.numerics.elementary import exp, log_logistic
from sympatry.selection.runs import Runs, fill_along, fill_predictor

_STEP = 1e-3


@inlined
def _rows(starts: Ints, s: int) -> range:
    """Counted from the first of these sets. Unsigned, so that indexing need not allow for negative positions."""
    return range(np.uint64(starts[s] - starts[0]), np.uint64(starts[s + 1] - starts[0]))


@helper
def _inclusion(eta: Floats, count: int) -> tuple[float, Floats]:
    """log B(count), and at [i, k] the chance that row i is used, given that k of the rows up to it are."""
    logs, table = np.zeros(count + 1), np.zeros((len(eta), count + 1))
    for i in range(len(eta)):
        for k in range(min(i + 1, count), max(count + i - len(eta), 0), -1):
            taken = logs[k - 1] + eta[i]
            if k > i:
                logs[k], table[i, k] = taken, 1.0
            else:
                log_in, log_out, table[i, k], _ = log_logistic(taken - logs[k])
                logs[k] = max(taken, logs[k]) - max(log_in, log_out)
    return logs[count], table


@helper
def _several_chances(eta: Floats, count: int, out: Floats) -> float:
    log_total, table = _inclusion(eta, count)
    left = np.zeros(count + 1)  # the law of how many used rows are still to be placed
    left[count] = 1.0
    for i in range(len(eta) - 1, -1, -1):
        out[i] = 0.0
        for k in range(1, count + 1):
            placed = left[k] * table[i, k]
            out[i] += placed
            left[k - 1] += placed
            left[k] -= placed
    return log_total


@compiled
def set_chances(eta: Floats, used: Floats, starts: Ints, out: Floats) -> float:
    """Fill `out` with each row's chance of being among its set's used rows, and return the log-likelihood."""
    for s in range(len(starts) - 1):
        top = -np.inf
        for i in _rows(starts, s):
            top = eta[i] if eta[i] > top else top
        for i in _rows(starts, s):
            out[i] = eta[i] - top
    loglik = dot(used, out)
    for i in range(len(out)):
        out[i] = exp(out[i])
    for s in range(len(starts) - 1):
        total = count = 0.0
        for i in _rows(starts, s):
            total += out[i]
            count += used[i]
        if count == 1:
            loglik -= np.log(total)
            for i in _rows(starts, s):
                out[i] /= total
        else:
            own = slice(starts[s] - starts[0], starts[s + 1] - starts[0])
            top = -np.inf
            for i in _rows(starts, s):
                top = max(top, eta[i])
            loglik += count * top - _several_chances(eta[own], int(count), out[own])
    return loglik


@compiled
def set_logliks(eta: Floats, used: Floats, starts: Ints) -> Floats:
    """Each set's own term of the log-likelihood."""
    logliks, chances = np.empty(len(starts) - 1), np.empty(len(eta))
    for s in range(len(logliks)):
        own = slice(starts[s], starts[s + 1])
        logliks[s] = set_chances(eta[own], used[own], starts[s : s + 2], chances[own])
    return logliks


@helper
def _add_several_information(eta: Floats, count: int, values: Floats, first: int, information: Floats) -> None:
    """The covariance of the used rows' sum. Row by row, its law for each count is a mixture of two earlier ones."""
    size, table = len(values), _inclusion(eta, count)[1]
    means, spreads, gap = np.zeros((count + 1, size)), np.zeros((count + 1, size, size)), np.zeros(size)
    for i in range(len(eta)):
        for k in range(min(i + 1, count), max(count + i - len(eta), 0), -1):
            share = table[i, k]
            for c in range(size):
                gap[c] = means[k - 1, c] + values[c, first + i] - means[k, c]
                means[k, c] += share * gap[c]
                for e in range(c + 1):
                    spreads[k, c, e] += share * (
                        spreads[k - 1, c, e] - spreads[k, c, e] + (1 - share) * gap[c] * gap[e]
                    )
    for c in range(size):
        for e in range(c + 1):
            information[c, e] += spreads[count, c, e]


@compiled
def expand(
    runs: Runs, values: Floats, offset: Floats, coefficients: Floats, scores: Floats, informations: Floats
) -> float:
    """Add each group's score and the lower triangle of its information, and return the log-likelihood."""
    loglik, room, means = 0.0, np.empty((3, runs.longest)), np.empty((len(values), runs.longest))
    for run in range(len(runs.groups)):
        group, starts = runs.groups[run], runs.starts[runs.first_sets[run] : runs.first_sets[run + 1] + 1]
        rows, sets, size = slice(starts[0], starts[-1]), len(starts) - 1, starts[-1] - starts[0]
        eta, chances, work, used = room[0, :size], room[1, :size], room[2, :size], runs.used[rows]
        fill_predictor(values, coefficients[group], offset, rows, eta)
        loglik += set_chances(eta, used, starts, chances)
        for i in range(size):
            work[i] = used[i] - chances[i]
        for c in range(len(values)):
            scores[group, c] += dot(work, values[c, rows])
        if dot(used, used) > sets:
            for s in range(sets):
                own = slice(starts[s] - starts[0], starts[s + 1] - starts[0])
                count = int(dot(used[own], used[own]))
                _add_several_information(eta[own], count, values, starts[s], informations[group])
            continue
        for c in range(len(values)):
            column = values[c, rows]
            for i in range(size):
                work[i] = chances[i] * column[i]
            for s in range(sets):
                total = 0.0
                for i in _rows(starts, s):
                    total += work[i]
                means[c, s] = total
            for e in range(c + 1):
                informations[group, c, e] += dot(work, values[e, rows]) - dot(means[c, :sets], means[e, :sets])
    return loglik


@compiled
def add_trace_slopes(
    runs: Runs, values: Floats, offset: Floats, coefficients: Floats, directions: Floats, slopes: Floats
) -> None:
    """For each group, add the gradient of its information along its `directions` (of the last columns of `values`).

    In eta that gradient is the second derivative of the chances along a direction: in closed form where each set has
    one used row, and otherwise by differences.
    """
    room = np.empty((6, runs.longest))
    for run in range(len(runs.groups)):
        group, starts = runs.groups[run], runs.starts[runs.first_sets[run] : runs.first_sets[run + 1] + 1]
        rows, size = slice(starts[0], starts[-1]), starts[-1] - starts[0]
        eta, chances, along, bends = room[0, :size], room[1, :size], room[2, :size], room[3, :size]
        moved, other, used = room[4, :size], room[5, :size], runs.used[rows]
        fill_predictor(values, coefficients[group], offset, rows, eta)
        set_chances(eta, used, starts, chances)
        several = dot(used, used) >= len(starts)
        bends[:] = 0.0
        for direction in directions[group]:
            fill_along(values, direction, rows, along)
            for step in (-_STEP, _STEP):
                if several:
                    for i in range(size):
                        moved[i] = eta[i] + step * along[i]
                    set_chances(moved, used, starts, other)
                    for i in range(size):
                        bends[i] += (other[i] - chances[i]) / _STEP**2
            for s in range(0 if several else len(starts) - 1):
                mean = square = 0.0
                for i in _rows(starts, s):
                    mean += chances[i] * along[i]
                    square += chances[i] * along[i] ** 2
                for i in _rows(starts, s):
                    bends[i] += chances[i] * ((along[i] - mean) ** 2 - square + mean**2)
        for c in range(len(values)):
            slopes[group, c] += dot(bends, values[c, rows])


@compiled
def centre(column: Floats, rows: Ints, starts: Ints, out: Floats) -> None:
    """Take these rows of a column, less their set's mean. A set whose rows are equal gets exact zeros."""
    for s in range(len(starts) - 1):
        first, total = column[rows[starts[s]]], 0.0
        for i in _rows(starts, s):
            out[i] = column[rows[i]] - first
            total += out[i]
        for i in _rows(starts, s):
            out[i] -= total / (starts[s + 1] - starts[s])


@compiled
def fill_cdf_steps(eta: Floats, used: Floats, starts: Ints, below: Floats, at: Floats) -> None:
    """For each used row, the chances of a position below its own and of its own, given the used rows after it."""
    for s in range(len(starts) - 1):
        own = slice(starts[s], starts[s + 1])
        left, lower = int(dot(used[own], used[own])), 1.0
        table = _inclusion(eta[own], left)[1]
        for i in range(own.stop - 1, own.start - 1, -1):
            at[i] = lower * table[i - own.start, left]
            below[i] = lower = lower - at[i]
            if used[i]:
                left, lower = left - 1, 1.0


def _sampler_kernel(
    size: int,
    wanted: int,
    y: Any,
    bounds: Any,
    extra: Any,
    eta: Any,
    values: Any,
    density: Any,
    score: Any,
    curvature: Any,
) -> None:
    sets = 0
    while bounds[sets] < size:
        sets += 1
    starts = np.empty(sets + 1, np.int64)
    for s in range(sets + 1):
        starts[s] = bounds[s]
    loglik = set_chances(numba.carray(eta, size), numba.carray(y, size), starts, numba.carray(score, size))
    for i in range(size):
        density[i], score[i] = 0.0, y[i] - score[i]
    density[0] = loglik


@cache
def sampler_kernel() -> Any:
    """A kernel as in `families.kernel`, for all rows at once and without the curvature. Its weights are `starts`."""
    return as_kernel(_sampler_kernel, "float64")
