"""The normal law of (beta, u) under a quadratic log-likelihood and fixed hyperparameters.

u's precision is factored sparsely as L L'. The few dense directions, which are the zero sums and the coefficients,
are then handled in the coordinates L' u, where u is standard normal.
"""

from typing import NamedTuple

import numpy as np

from sympatry.arrays import Floats
from sympatry.model.field import Field, Layout
from sympatry.model.likelihood import Quadratic
from sympatry.numerics.batched import inverse_root
from sympatry.numerics.compiling import compiled, helper
from sympatry.numerics.sparse import backward, factorise, forward, selected_inverse

_STIFFENING = 1e-11  # keeps a part of a graph that has no data from being singular along its own zero sum


class Conditional(NamedTuple):
    factor: Floats
    border: Floats
    """Whitened rows: the zero sums (orthonormal); then, projected off those, `across` and `u_slope`."""
    root: Floats
    """The inverse Cholesky factor of beta's precision, with u integrated out."""
    centre: Floats
    """beta's mean is root' centre."""
    logs: Floats
    """The log determinants of u's and of beta's precision, and how far the mean rises above the expansion point."""


class NormalPrior(NamedTuple):
    """slope' beta - beta' precision beta / 2"""

    slope: Floats
    precision: Floats


def room_for(field: Field, size: int) -> Conditional:
    border = np.zeros((field.zero_sums + size + 1, field.size))
    return Conditional(
        np.zeros(len(field.layout.pattern.row)), border, np.zeros((size, size)), np.zeros(size), np.zeros(3)
    )


@helper
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@helper
def add(multiple: float, source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] += multiple * source[i]


@helper
def _project(border: Floats, count: int, vector: Floats) -> None:
    for row in range(count):
        add(-dot(border[row], vector), border[row], vector)


@compiled
def condition(
    layout: Layout, quadratic: Quadratic, scale: float, coefficients: Floats, prior: NormalPrior, out: Conditional
) -> None:
    """`scale` multiplies the quadratic. If the precision is not positive definite, the logs are NaN."""
    factor, border, size = out.factor, out.border, len(out.centre)
    sums = len(border) - size - 1
    for position in range(len(factor)):
        factor[position] = 0.0
    for entry in range(len(layout.place)):
        factor[layout.place[entry]] = scale * quadratic.among_u[entry]
    for term in range(len(layout.slot)):
        factor[layout.place[layout.slot[term]]] += layout.multiple[term] * coefficients[layout.which[term]]
    for i in range(border.shape[1]):
        if layout.zero_sum[i] >= 0:
            factor[layout.pattern.column_start[i]] *= 1 + _STIFFENING
    out.logs[0] = factorise(layout.pattern, factor, border[0])

    for row in range(len(border)):
        vector, source = border[row], quadratic.across[row - sums] if sums <= row < sums + size else quadratic.u_slope
        for i in range(len(vector)):
            vector[i] = 1.0 * (layout.zero_sum[i] == row) if row < sums else scale * source[i]
        forward(layout.pattern, factor, vector)
        _project(border, min(row, sums), vector)
        if row < sums:
            square = dot(vector, vector)
            out.logs[0] += np.log(square)
            add(1 / np.sqrt(square) - 1, vector, vector)

    precision, slope = np.empty((size, size)), np.empty(size)
    for a in range(size):
        slope[a] = scale * quadratic.beta_slope[a] + prior.slope[a] - dot(border[sums + a], border[-1])
        for b in range(a + 1):
            precision[a, b] = scale * quadratic.among_beta[a, b] + prior.precision[a, b]
            precision[a, b] -= dot(border[sums + a], border[sums + b])
    inverse_root(precision, precision, out.root)
    out.logs[1] = 0.0
    for a in range(size):
        out.centre[a] = dot(out.root[a], slope)
        out.logs[1] -= 2 * np.log(out.root[a, a])
    out.logs[2] = (dot(border[-1], border[-1]) + dot(out.centre, out.centre)) / 2


@compiled
def colour(layout: Layout, law: Conditional, centred: float, standard: Floats, x: Floats) -> None:
    """Set x = (beta, u) to `centred` times the mean, plus what these standard normals become."""
    size = len(law.centre)
    sums, beta, u = len(law.border) - size - 1, x[:size], x[size:]
    for i in range(len(u)):
        u[i] = standard[size + i] + centred * law.border[-1, i]
    _project(law.border, sums, u)
    for a in range(size):
        beta[a] = 0.0
        for b in range(a, size):
            beta[a] += law.root[b, a] * (centred * law.centre[b] + standard[b])
        add(-beta[a], law.border[sums + a], u)
    backward(layout.pattern, law.factor, u)


@compiled
def whiten(layout: Layout, law: Conditional, gradient: Floats) -> None:
    """Turn a gradient in (beta, u), in place, into the gradient in the standard normals of `colour`."""
    size = len(law.centre)
    sums, beta, u = len(law.border) - size - 1, gradient[:size], gradient[size:]
    forward(layout.pattern, law.factor, u)
    _project(law.border, sums, u)
    for a in range(size):
        beta[a] -= dot(law.border[sums + a], u)
    for a in range(size - 1, -1, -1):
        beta[a] = dot(law.root[a], beta)


def solve(layout: Layout, law: Conditional, gradient: Floats, hold_beta: bool) -> Floats:
    """The covariance of (beta, u), or of u given beta, times a gradient."""
    standard, result = gradient.copy(), np.empty(len(gradient))
    whiten(layout, law, standard)
    standard[: len(law.centre)] *= not hold_beta
    colour(layout, law, 0.0, standard, result)
    return result


def covariance_entries(layout: Layout, law: Conditional, hold_beta: bool) -> Floats:
    """The covariance of u at the layout's entries."""
    entries, sums = selected_inverse(layout.pattern, law.factor)[layout.place], len(law.border) - len(law.centre) - 1
    directions = [(-1, row.copy()) for row in law.border[:sums]]
    for sign, direction in directions + [(1, row) for row in (() if hold_beta else law.root @ law.border[sums:-1])]:
        backward(layout.pattern, law.factor, direction)
        entries += sign * direction[layout.first] * direction[layout.second]
    return entries
