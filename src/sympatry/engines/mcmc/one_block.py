"""The compiled iterations of the one-response sampler.

The state is the hyperparameters and standard normals z, with (beta, u) = colour(z) under the normal law that a frozen
quadratic likelihood would give. New hyperparameters are tried at the same z, so that beta and u move with them, as in
the one-block sampler of Knorr-Held and Rue (2002): there is no funnel. Then z moves by Hamiltonian Monte Carlo, with
the normal part solved exactly as a rotation. The `residual` is what the normal law leaves out; for a Gaussian
response it is zero, and the hyperparameters are sampled from their marginal posterior.
"""

from typing import NamedTuple

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.engines.laplace.conditional import Conditional, NormalPrior, add, colour, condition, dot, whiten
from sympatry.families.kernel import DENSITY, run_kernel
from sympatry.model.field import Layout
from sympatry.model.likelihood import Quadratic, add_loads, add_product, add_scores
from sympatry.numerics.compiling import compiled, helper


class Data(NamedTuple):
    """With no rows, the quadratic is the whole likelihood."""

    kernel: int
    y: Floats
    weight: Floats
    extra: Floats
    offset: Floats
    covariates: Floats
    """(coefficients, rows)"""
    places: Ints
    loads: Floats


class Target(NamedTuple):
    layout: Layout
    quadratic: Quadratic
    prior: NormalPrior
    data: Data
    prior_rows: Floats
    """For each coefficient prior that is not normal, the multiples of beta that it is a prior for."""
    prior_terms: Floats
    """And its origin, limits, `Distribution.bell`, and the slope and precision that stand for it in `prior`."""


class Candidates(NamedTuple):
    coefficients: Floats
    values: Floats
    """What the kernel needs of each one's theta."""
    scale: Floats
    log_weight: Floats
    """The terms of the log density that are free of (beta, u), less the log density of the proposal."""


class Walker(NamedTuple):
    laws: tuple[Conditional, Conditional]
    vectors: Floats
    """(2, 3, size): z, x and the residual's gradient in z."""
    numbers: Floats
    """Which law and which vectors are the present ones; the present log weight and residual."""
    values: Floats
    """The present ones."""


@helper
def _residual(target: Target, law: Conditional, values: Floats, vectors: Floats, eta: Floats, out: Floats) -> float:
    layout, quadratic, data, size = target.layout, target.quadratic, target.data, len(law.centre)
    x, gradient = vectors[1], vectors[2]
    colour(layout, law, 1.0, vectors[0], x)
    beta, u, beta_slope, u_slope, total = x[:size], x[size:], gradient[:size], gradient[size:], 0.0
    for i in range(len(gradient)):
        gradient[i] = 0.0
    if len(eta):
        add_product(layout, quadratic.among_u, 1.0, u, u_slope)
        for i in range(len(eta)):
            eta[i] = data.offset[i]
        for c in range(size):
            beta_slope[c] = dot(quadratic.among_beta[c], beta) + dot(quadratic.across[c], u)
            add(beta[c], quadratic.across[c], u_slope)
            add(beta[c], data.covariates[c], eta)
        total = dot(gradient, x) / 2 - dot(quadratic.beta_slope, beta) - dot(quadratic.u_slope, u)
        add(-1.0, quadratic.u_slope, u_slope)
        add_loads(data.places, data.loads, u, eta)
        run_kernel(data.kernel, DENSITY, data.y, data.weight, data.extra, eta, values, out)
        for i in range(len(eta)):
            total += out[0, i]
        for c in range(size):
            beta_slope[c] += dot(data.covariates[c], out[1]) - quadratic.beta_slope[c]
        add_scores(data.places, data.loads, out[1], u_slope)
    for k in range(len(target.prior_rows)):
        terms = target.prior_terms[k]
        value, degrees, sharpness = dot(target.prior_rows[k], beta) + terms[0], terms[3], terms[5]
        distance, shifted = (value - terms[4]) * sharpness, value - terms[0]
        total -= (degrees + 1) / 2 * np.log1p(distance**2 / degrees) + terms[6] * value
        total += shifted * (terms[8] * shifted / 2 - terms[7]) if terms[1] <= value <= terms[2] else -np.inf
        pull = (degrees + 1) * distance * sharpness / (degrees + distance**2) + terms[6]
        add(terms[8] * shifted - terms[7] - pull, target.prior_rows[k], beta_slope)
    if len(eta) or len(target.prior_rows):
        whiten(layout, law, gradient)
    return total


@compiled
def iterate(
    target: Target, walker: Walker, candidates: Candidates, angles: Floats, leaps: int, noise: Floats, trace: Floats
) -> None:
    """One iteration for each candidate, with `leaps` steps of its angle.

    A row of `noise` is a momentum, and is overwritten by x. A row of `trace` is the two bars for Metropolis's rule,
    and is overwritten by the two gains less their bars.
    """
    numbers, rows = walker.numbers, len(target.data.offset)
    law, now = int(numbers[0]), int(numbers[1])
    eta, out = np.empty(rows), np.empty((3, rows))
    for t in range(len(angles)):
        trial, momentum = walker.laws[1 - law], noise[t]
        condition(target.layout, target.quadratic, candidates.scale[t], candidates.coefficients[t], target.prior, trial)
        weight = candidates.log_weight[t] + trial.logs[2] - (trial.logs[0] + trial.logs[1]) / 2
        for i in range(len(momentum)):
            walker.vectors[1 - now, 0, i] = walker.vectors[now, 0, i]
        residual = _residual(target, trial, candidates.values[t], walker.vectors[1 - now], eta, out)
        trace[t, 0] = weight + residual - numbers[2] - numbers[3] - trace[t, 0]
        if trace[t, 0] > 0:
            law, now, numbers[2], numbers[3] = 1 - law, 1 - now, weight, residual
            for i in range(len(walker.values)):
                walker.values[i] = candidates.values[t, i]

        moved, angle = walker.vectors[1 - now], angles[t]
        start, z, gradient, cos, sin = (
            walker.vectors[now, 0],
            moved[0],
            walker.vectors[now, 2],
            np.cos(angle),
            np.sin(angle),
        )
        gain = (dot(start, start) + dot(momentum, momentum)) / 2 - numbers[3]
        for _ in range(leaps):
            for i in range(len(z)):
                kicked = momentum[i] + angle / 2 * gradient[i]
                z[i], momentum[i] = cos * start[i] + sin * kicked, cos * kicked - sin * start[i]
            residual = _residual(target, walker.laws[law], walker.values, moved, eta, out)
            start, gradient = z, moved[2]
            add(angle / 2, gradient, momentum)
        trace[t, 1] = gain + residual - (dot(z, z) + dot(momentum, momentum)) / 2 - trace[t, 1]
        if trace[t, 1] > 0:
            now, numbers[3] = 1 - now, residual
        for i in range(len(momentum)):
            momentum[i] = walker.vectors[now, 1, i]
    numbers[0], numbers[1] = law, now
