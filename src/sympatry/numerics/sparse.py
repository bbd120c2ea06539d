"""Cholesky factors of sparse matrices that keep their pattern while their values change.

SciPy has no sparse Cholesky factor, and qdldl's cannot be called from compiled code or asked for half a solve.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sympatry.arrays import Floats, Ints
from sympatry.numerics.compiling import compiled


class Pattern(NamedTuple):
    """Where the lower triangular factor has entries. Each column starts with its diagonal."""

    column_start: Ints
    row: Ints
    row_start: Ints
    """Where each row's entries left of the diagonal start in `column` and `entry`."""
    column: Ints
    entry: Ints


@compiled
def _fill(start: Ints, earlier: Ints, row_start: Ints, column: Ints, parent: Ints, mark: Ints) -> None:
    """Walk the elimination tree from each row's entries. Records the columns met, if there is room for them."""
    count = 0
    for row in range(len(parent)):
        mark[row], parent[row] = row, -1
        for position in range(start[row], start[row + 1]):
            node = earlier[position]
            while mark[node] != row:
                if parent[node] < 0:
                    parent[node] = row
                if len(column):
                    column[count] = node
                mark[node], count, node = row, count + 1, parent[node]
        row_start[row + 1] = count


@compiled
def factorise(pattern: Pattern, values: Floats, work: Floats) -> float:
    """Overwrite a matrix's lower triangle with its factor. Returns its log determinant, or NaN if it has none."""
    start, rows = pattern.column_start, pattern.row
    half_log_determinant, product = 0.0, 1.0
    for j in range(len(start) - 1):
        for position in range(np.uint64(start[j]), np.uint64(start[j + 1])):
            work[rows[position]] = values[position]
        for left in range(pattern.row_start[j], pattern.row_start[j + 1]):
            entry = np.uint64(pattern.entry[left])
            multiple = values[entry]
            for position in range(entry, np.uint64(start[pattern.column[left] + 1])):
                work[rows[position]] -= multiple * values[position]
        if not work[j] > 0:
            return np.nan
        pivot = np.sqrt(work[j])
        for position in range(np.uint64(start[j]), np.uint64(start[j + 1])):
            values[position] = work[rows[position]] / pivot
        product *= pivot
        if not 1e-100 < product < 1e100:
            half_log_determinant, product = half_log_determinant + np.log(product), 1.0
    return float(2 * (half_log_determinant + np.log(product)))


@compiled
def forward_many(pattern: Pattern, values: Floats, right: Floats) -> None:
    start = pattern.column_start
    for j in range(len(right)):
        solved, scale = right[j], 1 / values[start[j]]
        for c in range(len(solved)):
            solved[c] *= scale
        for position in range(start[j] + 1, start[j + 1]):
            later, multiple = right[pattern.row[position]], values[position]
            for c in range(len(solved)):
                later[c] -= multiple * solved[c]


@compiled
def backward_many(pattern: Pattern, values: Floats, right: Floats) -> None:
    start = pattern.column_start
    for j in range(len(right) - 1, -1, -1):
        solved, scale = right[j], 1 / values[start[j]]
        for position in range(start[j] + 1, start[j + 1]):
            later, multiple = right[pattern.row[position]], values[position]
            for c in range(len(solved)):
                solved[c] -= multiple * later[c]
        for c in range(len(solved)):
            solved[c] *= scale


@compiled
def forward(pattern: Pattern, values: Floats, vector: Floats) -> None:
    """`Factor.whiten` for one vector, without the cost of an inner loop."""
    start = pattern.column_start
    for j in range(len(vector)):
        vector[j] = solved = vector[j] / values[start[j]]
        for position in range(np.uint64(start[j] + 1), np.uint64(start[j + 1])):
            vector[pattern.row[position]] -= values[position] * solved


@compiled
def backward(pattern: Pattern, values: Floats, vector: Floats) -> None:
    """`Factor.colour` for one vector."""
    start = pattern.column_start
    for j in range(len(vector) - 1, -1, -1):
        rest = vector[j]
        for position in range(np.uint64(start[j] + 1), np.uint64(start[j + 1])):
            rest -= values[position] * vector[pattern.row[position]]
        vector[j] = rest / values[start[j]]


@compiled
def _takahashi(pattern: Pattern, values: Floats, inverse: Floats, column: Floats, sums: Floats) -> None:
    start, rows = pattern.column_start, pattern.row
    for j in range(len(column) - 1, -1, -1):
        first, stop, pivot = np.uint64(start[j] + 1), np.uint64(start[j + 1]), values[start[j]]
        for position in range(first, stop):
            column[rows[position]], sums[rows[position]] = values[position] / pivot, 0.0
        for position in range(first, stop):
            k = rows[position]
            multiple = column[k]
            total = inverse[start[k]] * multiple
            for other in range(np.uint64(start[k] + 1), np.uint64(start[k + 1])):
                sums[rows[other]] += inverse[other] * multiple
                total += inverse[other] * column[rows[other]]
            sums[k] += total
        diagonal = 1 / pivot**2
        for position in range(first, stop):
            inverse[position] = -sums[rows[position]]
            diagonal += sums[rows[position]] * column[rows[position]]
            column[rows[position]] = 0.0
        inverse[start[j]] = diagonal


@compiled
def _each_takahashi(pattern: Pattern, values: Floats, inverse: Floats, column: Floats, sums: Floats) -> None:
    for b in range(len(values)):
        _takahashi(pattern, values[b], inverse[b], column, sums)


def selected_inverse(pattern: Pattern, factor: Floats) -> Floats:
    """The entries of the matrix's inverse that lie on its factor's pattern (Takahashi's recursion), for each factor."""
    inverse = np.empty_like(factor)
    _each_takahashi(
        pattern, np.atleast_2d(factor), np.atleast_2d(inverse), *np.zeros((2, len(pattern.column_start) - 1))
    )
    return inverse


def sparing_order(first: Ints, second: Ints, size: int) -> Ints:
    """The place of each row in an order of elimination that causes little fill (approximate minimum degree)."""
    import qdldl

    low, high = np.minimum(first, second), np.maximum(first, second)
    # qdldl orders only as part of factorising, so it is given any definite matrix with this pattern.
    upper = sparse.csc_array((np.zeros(len(low)), (low, high)), (size, size))
    upper.setdiag(1.0)
    return np.argsort(qdldl.Solver(sparse.csc_matrix(upper), upper=True).factors()[2])


def analyse(first: Ints, second: Ints, size: int, fill: bool = True) -> tuple[Pattern, Ints]:
    """The factor's pattern, eliminating in the order given, and the place in it of each (first, second) entry.

    Without `fill`, the factor and the selected inverse are the incomplete ones, on the matrix's own pattern.
    """
    low, high = np.minimum(first, second).astype(np.int64), np.maximum(first, second).astype(np.int64)
    off = low != high
    lower = sparse.csr_array((np.ones(off.sum(), bool), (high[off], low[off])), (size, size))
    start, earlier = lower.indptr.astype(np.int64), lower.indices.astype(np.int64)
    row_start, column = start, earlier
    if fill:
        row_start, (parent, mark) = np.zeros(size + 1, np.int64), np.empty((2, size), np.int64)
        _fill(start, earlier, row_start, np.empty(0, np.int64), parent, mark)
        column = np.empty(row_start[-1], np.int64)
        _fill(start, earlier, row_start, column, parent, mark)

    diagonal = np.arange(size)
    below = column * size + np.repeat(diagonal, np.diff(row_start))
    keys = np.sort(np.concatenate([diagonal * (size + 1), below]))
    column_start, entry = np.searchsorted(keys, np.arange(size + 1) * size), np.searchsorted(keys, below)
    pattern = Pattern(column_start, (keys % size).astype(np.uint32), row_start, column, entry)
    return pattern, np.searchsorted(keys, low * size + high)


class Factor:
    """L, where L L' is the matrix whose lower triangle is `values`. Right-hand sides are overwritten."""

    def __init__(self, pattern: Pattern, values: Floats) -> None:
        self.pattern, self.values = pattern, values
        self.size = len(pattern.column_start) - 1
        self.log_determinant = factorise(pattern, values, np.empty(self.size))

    def whiten(self, right: Floats) -> Floats:
        """L^-1 right"""
        forward_many(self.pattern, self.values, right.reshape(self.size, right.size // max(self.size, 1)))
        return right

    def colour(self, right: Floats) -> Floats:
        """L'^-1 right, which turns standard normals into draws with this matrix as their precision."""
        backward_many(self.pattern, self.values, right.reshape(self.size, right.size // max(self.size, 1)))
        return right

    def solve(self, right: Floats) -> Floats:
        return self.colour(self.whiten(right))
