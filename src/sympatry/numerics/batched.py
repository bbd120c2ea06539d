"""Linear algebra on stacks of small symmetric matrices, where LAPACK's cost per call would dominate."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sympatry.arrays import Floats, Ints
from sympatry.numerics.compiling import compiled, inlined

_SMALL = 40  # rows, beyond which LAPACK is the faster


@inlined
def inverse_root(matrix: Floats, lower: Floats, root: Floats) -> None:
    """One of `inverse_roots`, for compiled code. `lower` is room to work in."""
    for row in range(len(matrix)):
        for column in range(row + 1):
            rest = matrix[row, column]
            for inner in range(column):
                rest -= lower[row, inner] * lower[column, inner]
            if column < row:
                lower[row, column] = rest * root[column, column]
            else:
                root[row, row] = 1 / np.sqrt(rest)
        for column in range(row):
            total = 0.0
            for inner in range(column, row):
                total -= lower[row, inner] * root[inner, column]
            root[row, column] = total * root[row, row]


@compiled
def _inverse_roots(matrices: Floats, lower: Floats, roots: Floats) -> None:
    for block in range(len(matrices)):
        if len(lower) == 2:  # the usual number of factors
            first = roots[block, 0, 0] = 1 / np.sqrt(matrices[block, 0, 0])
            across = matrices[block, 1, 0] * first
            second = roots[block, 1, 1] = 1 / np.sqrt(matrices[block, 1, 1] - across**2)
            roots[block, 1, 0] = -across * first * second
        else:
            inverse_root(matrices[block], lower, roots[block])


@compiled
def _squares(roots: Floats, squares: Floats) -> None:
    size = roots.shape[1]
    for block in range(len(roots)):
        for row in range(size):
            for column in range(row + 1):
                total = 0.0
                for inner in range(row, size):
                    total += roots[block, inner, row] * roots[block, inner, column]
                squares[block, row, column] = squares[block, column, row] = total


def inverse_roots(matrices: Floats) -> Floats:
    """Lower triangular R with R M R' = I for each M. A matrix that is not positive definite gives NaN."""
    roots = np.zeros(matrices.shape)
    _inverse_roots(np.ascontiguousarray(matrices), np.empty(matrices.shape[1:]), roots)
    return roots


@compiled
def _normal(precision: Floats, target: Floats, noise: Floats) -> Floats:
    root, size = np.zeros(precision.shape), len(target)
    inverse_root(precision, np.empty(precision.shape), root)
    value = np.zeros(size)
    for row in range(size):
        whitened = noise[row]
        for column in range(row + 1):
            whitened += root[row, column] * target[column]
        for column in range(row + 1):
            value[column] += root[row, column] * whitened
    return value


def normal_draw(precision: Floats, target: Floats, noise: Floats) -> Floats:
    """Of the normal law whose mean solves `precision @ mean = target`, from standard normal noise."""
    if len(target) > _SMALL:
        return np.asarray(np.linalg.solve(precision, target + np.linalg.cholesky(precision) @ noise))
    return _normal(np.ascontiguousarray(precision), np.ascontiguousarray(target), noise)


def inverses(matrices: Floats) -> Floats:
    result = np.empty(matrices.shape)
    _squares(inverse_roots(matrices), result)
    return result


def log_determinants(matrices: Floats) -> Floats:
    return np.asarray(-2 * np.log(np.diagonal(inverse_roots(matrices), axis1=1, axis2=2)).sum(1))


def semidefinite(matrices: Floats) -> Floats:
    """With any negative eigenvalues raised to zero."""
    if matrices.shape[1] < 2:
        return np.maximum(matrices, 0)
    failed = ~np.isfinite(inverse_roots(matrices)[:, -1, -1]) & np.isfinite(matrices).all((1, 2))
    if not failed.any():
        return matrices
    values, axes = np.linalg.eigh(matrices[failed])
    repaired = matrices.copy()
    repaired[failed] = (axes * np.maximum(values, 0)[:, None]) @ axes.swapaxes(1, 2)
    return repaired


def apply(matrices: Floats, vectors: Floats) -> Floats:
    """Each matrix times its own vector."""
    return np.asarray(np.einsum("bij,bj->bi", matrices, vectors))


def outers(vectors: Floats) -> Floats:
    return vectors[:, :, None] * vectors[:, None, :]


class Triangle:
    """Packs symmetric matrices into their upper triangles, which halves the matrix products over them."""

    def __init__(self, size: int) -> None:
        self.first, self.second = np.triu_indices(size)
        self.times = np.where(self.first == self.second, 1.0, 2.0)
        self.position: Ints = np.zeros((size, size), int)
        self.position[self.first, self.second] = self.position[self.second, self.first] = np.arange(len(self.first))

    def pack(self, matrices: NDArray[Any]) -> NDArray[Any]:
        return matrices[..., self.first, self.second]

    def unpack(self, packed: Floats) -> Floats:
        return packed.take(self.position, axis=-1)


@cache
def triangle(size: int) -> Triangle:
    return Triangle(size)
