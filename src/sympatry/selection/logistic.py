"""The logistic likelihood, compiled, with the same two functions as `choice`."""

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.laplace.conditional import dot
from sympatry.families.binomial import logit
from sympatry.numerics.compiling import compiled
from sympatry.numerics.elementary import log_logistic
from sympatry.selection.runs import Runs, fill_along, fill_predictor


@compiled
def expand(
    runs: Runs, values: Floats, offset: Floats, coefficients: Floats, scores: Floats, informations: Floats
) -> float:
    loglik, room = 0.0, np.empty((3, runs.longest))
    for run in range(len(runs.groups)):
        group, rows = runs.groups[run], slice(runs.first_sets[run], runs.first_sets[run + 1])
        used, weight, size = runs.used[rows], runs.weight[rows], rows.stop - rows.start
        work, residuals, bends = room[0, :size], room[1, :size], room[2, :size]
        fill_predictor(values, coefficients[group], offset, rows, work)
        for i in range(size):
            density, score, bend = logit(used[i], work[i], 0.0, (0.0,))
            work[i], residuals[i], bends[i] = density, weight[i] * score, weight[i] * bend
        loglik += dot(weight, work)
        for c in range(len(values)):
            column = values[c, rows]
            scores[group, c] += dot(residuals, column)
            for i in range(size):
                work[i] = bends[i] * column[i]
            for e in range(c + 1):
                informations[group, c, e] += dot(work, values[e, rows])
    return loglik


@compiled
def add_trace_slopes(
    runs: Runs, values: Floats, offset: Floats, coefficients: Floats, directions: Floats, slopes: Floats
) -> None:
    room = np.empty((3, runs.longest))
    for run in range(len(runs.groups)):
        group, rows = runs.groups[run], slice(runs.first_sets[run], runs.first_sets[run + 1])
        weight, size = runs.weight[rows], rows.stop - rows.start
        eta, along, bends = room[0, :size], room[1, :size], room[2, :size]
        fill_predictor(values, coefficients[group], offset, rows, eta)
        for k in range(directions.shape[1]):
            fill_along(values, directions[group, k], rows, along)
            for i in range(size):
                bends[i] = (bends[i] if k else 0.0) + along[i] ** 2
        for i in range(size):
            _, _, used, unused = log_logistic(eta[i])
            bends[i] *= weight[i] * used * unused * (unused - used)
        for c in range(len(values)):
            slopes[group, c] += dot(bends, values[c, rows])
