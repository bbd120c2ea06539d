"""Cholesky factors of several sparse matrices with one pattern, restricted to vectors that meet some constraints."""

import numpy as np
from scipy.sparse import csc_array

from sympatry.arrays import Floats
from sympatry.numerics import sparse
from sympatry.numerics.batched import inverse_roots
from sympatry.numerics.compiling import compiled
from sympatry.numerics.sparse import Pattern, backward, backward_many, factorise, forward, forward_many


@compiled
def _factorise(pattern: Pattern, values: Floats, work: Floats, log_determinants: Floats) -> None:
    for b in range(len(values)):
        log_determinants[b] = factorise(pattern, values[b], work)


@compiled
def _half_solve(pattern: Pattern, values: Floats, right: Floats, transposed: bool) -> None:
    for b in range(len(values)):
        if right.shape[2] > 1:
            if transposed:
                backward_many(pattern, values[b], right[b])
            else:
                forward_many(pattern, values[b], right[b])
        elif transposed:
            backward(pattern, values[b], right[b].reshape(right.shape[1]))
        else:
            forward(pattern, values[b], right[b].reshape(right.shape[1]))


@compiled
def _times_transpose(pattern: Pattern, values: Floats, vectors: Floats) -> None:
    for b in range(len(values)):
        for j in range(vectors.shape[1]):
            total = 0.0
            for position in range(np.uint64(pattern.column_start[j]), np.uint64(pattern.column_start[j + 1])):
                total += values[b, position] * vectors[b, pattern.row[position]]
            vectors[b, j] = total


class FactorStack:
    """L L' is each row of `values`. Right-hand sides are (matrices, size, ...), or with one matrix (size, ...).

    With `constraints` (size, count), a matrix acts only on vectors orthogonal to them. `whiten` and `colour` then
    project out the constraints' own directions, which conditions a normal law on meeting them.
    """

    def __init__(self, pattern: Pattern, values: Floats, constraints: Floats | None = None) -> None:
        self.pattern, self.values, self.size = pattern, values, len(pattern.column_start) - 1
        self.log_determinants = np.empty(len(values))
        _factorise(pattern, values, np.zeros(self.size), self.log_determinants)
        self.barred: Floats | None = None
        """(matrices, size, count): orthonormal directions of the standard normals that are projected out."""
        if constraints is not None and constraints.size:
            barred = self.whiten(np.tile(constraints, (len(values), 1, 1)))
            roots = inverse_roots(barred.swapaxes(1, 2) @ barred)
            self.log_determinants -= 2 * np.log(np.einsum("bkk->bk", roots)).sum(1)
            self.barred = barred @ roots.swapaxes(1, 2)

    def _stacked(self, right: Floats) -> Floats:
        return right.reshape(
            len(self.values), self.size, right.size // max(len(self.values) * self.size, 1), copy=False
        )

    def project(self, right: Floats) -> Floats:
        if self.barred is not None:
            stacked = self._stacked(right)
            stacked -= self.barred @ (self.barred.swapaxes(1, 2) @ stacked)
        return right

    def whiten(self, right: Floats) -> Floats:
        """L^-1 right. Like the other methods, it overwrites a contiguous argument."""
        right = np.ascontiguousarray(right)
        if right.size:
            _half_solve(self.pattern, self.values, self._stacked(right), False)
        return self.project(right)

    def colour(self, right: Floats) -> Floats:
        """L'^-1 right, which turns standard normals into draws with this matrix as their precision."""
        right = np.ascontiguousarray(right)
        if right.size:
            _half_solve(self.pattern, self.values, self._stacked(self.project(right)), True)
        return right

    def uncolour(self, vectors: Floats) -> Floats:
        """L' times one vector for each matrix."""
        _times_transpose(self.pattern, self.values, self._stacked(vectors)[..., 0].reshape(len(self.values), -1))
        return vectors

    def solve(self, right: Floats) -> Floats:
        return self.colour(self.whiten(right))

    def selected_inverses(self) -> Floats:
        """Each inverse's entries on the pattern."""
        inverses = sparse.selected_inverse(self.pattern, self.values)
        if self.barred is not None:
            lost = self.barred.copy()
            _half_solve(self.pattern, self.values, lost, True)
            columns = np.repeat(np.arange(self.size), np.diff(self.pattern.column_start))
            for vectors in lost.transpose(2, 0, 1):
                inverses -= vectors[:, columns] * vectors[:, self.pattern.row]
        return inverses


class Refined(FactorStack):
    """One incomplete factor, with a Newton step towards the matrix's true root added to each half solve.

    The error left is of second order, and always understates the inverse, so a Schur complement stays definite.
    """

    def __init__(self, pattern: Pattern, values: Floats, constraints: Floats | None = None) -> None:
        size = len(pattern.column_start) - 1
        lower = csc_array((values[0].copy(), pattern.row.astype(np.int64), pattern.column_start), (size, size))
        matrix = (lower + lower.T).tocsr()
        matrix.setdiag(lower.diagonal())
        self.matrix = None
        super().__init__(pattern, values, constraints)
        self.matrix = matrix

    def _refine(self, right: Floats) -> Floats:
        if self.matrix is not None and right.size:
            flat = self._stacked(right)[0]
            flat += (flat - super().whiten(self.matrix @ super().colour(flat.copy()))) / 2
        return right

    def whiten(self, right: Floats) -> Floats:
        return self._refine(super().whiten(right))

    def colour(self, right: Floats) -> Floats:
        return super().colour(self._refine(self.project(right)))
