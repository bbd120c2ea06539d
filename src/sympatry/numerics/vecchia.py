"""Nearest-neighbour approximation of a Gaussian process (Vecchia 1988): each place is regressed on a few others."""

import numpy as np
from scipy.spatial import KDTree

from sympatry.arrays import Floats, Ints
from sympatry.numerics.compiling import compiled, inlined
from sympatry.numerics.elementary import exp

_LANES = 32  # places whose small systems are solved side by side, so that the loops vectorise
_FAR = 1e100


def coarse_to_fine(points: Floats) -> Ints:
    """An order in which each point is about the furthest from those before it (Guinness 2018)."""
    order = [int(np.argmin(((points - points.mean(0)) ** 2).sum(1)))]
    left = np.delete(np.arange(len(points)), order)
    gaps = np.linalg.norm(points[left] - points[order[0]], axis=1)
    while len(left):
        reach = gaps.max() / 1.3
        far = np.flatnonzero(gaps >= reach)
        far = far[np.argsort(-gaps[far], kind="stable")]
        cells = np.floor((points[left[far]] - points.min(0)) / max(reach / 2, 1e-300))
        far = far[np.sort(np.unique(cells, axis=0, return_index=True)[1])]
        crowded = KDTree(points[left[far]]).query_pairs(0.7 * reach, output_type="ndarray")[:, 1]
        taken = np.delete(far, crowded)
        order += left[taken].tolist()
        chosen, left, gaps = KDTree(points[left[taken]]), np.delete(left, taken), np.delete(gaps, taken)
        gaps = np.minimum(gaps, chosen.query(points[left], distance_upper_bound=1.4 * reach)[0])
    return np.array(order)


def nearest_later(points: Floats, count: int) -> Ints:
    """For each point, the nearest `count` of those after it; -1 where there are fewer."""
    nearest, stop = np.full((len(points), count), -1), len(points) - 1
    while stop > 0:
        start = max(min(2 * stop - len(points), stop - 4 * count), 0)
        tree, waiting, asked = KDTree(points[start:]), np.arange(start, stop), 3 * count
        while len(waiting):
            asked = min(asked, tree.n)
            found = start + tree.query(points[waiting], range(1, asked + 1))[1]
            later = found > waiting[:, None]
            first = np.argsort(~later, axis=1, kind="stable")[:, :count]
            nearest[waiting, : first.shape[1]] = np.take_along_axis(np.where(later, found, -1), first, 1)
            waiting, asked = waiting[(later.sum(1) < count) & (asked < tree.n)], 4 * asked
        stop = start
    return nearest


@inlined
def _correlation(distance: float, smoothness: int) -> float:
    scaled = min(distance * np.sqrt(2.0 * smoothness + 1), 80.0)
    return (1 + (smoothness > 0) * scaled + (smoothness > 1) * scaled * scaled / 3) * exp(-scaled)


@compiled
def _correlate(distances: Floats, smoothness: int) -> None:
    for i in range(len(distances)):
        distances[i] = _correlation(distances[i], smoothness)


def correlations(distances: Floats, smoothness: int) -> Floats:
    """Matern's, with nu = smoothness + 1/2, at distances counted in ranges."""
    result = np.array(distances, float, order="C")
    _correlate(result.ravel(), smoothness)
    return result


@compiled
def _regress(distances: Floats, rate: float, smoothness: int, nugget: float, out: Floats) -> None:
    size = out.shape[1]
    lower, scale = np.empty((size, size, _LANES)), np.empty((size, _LANES))
    for block in range(len(distances)):
        pair, result = 0, out[block]
        for a in range(size):
            for b in range(a + 1):
                entry = lower[a, b]
                if b < a:
                    for i in range(_LANES):
                        entry[i] = _correlation(distances[block, pair, i] * rate, smoothness)
                    pair += 1
                else:
                    for i in range(_LANES):
                        entry[i] = 1 + nugget
                for c in range(b):
                    for i in range(_LANES):
                        entry[i] -= lower[a, c, i] * lower[b, c, i]
                if b < a:
                    for i in range(_LANES):
                        entry[i] *= scale[b, i]
                else:
                    for i in range(_LANES):
                        scale[a, i] = 1 / np.sqrt(entry[i])
        for a in range(size - 1, -1, -1):
            for i in range(_LANES):
                result[a, i] = a == size - 1
            for b in range(a + 1, size):
                for i in range(_LANES):
                    result[a, i] -= lower[b, a, i] * result[b, i]
            for i in range(_LANES):
                result[a, i] *= scale[a, i]


@compiled
def _add_squares(whiteners: Floats, slots: Ints, entries: Floats) -> None:
    for i in range(len(slots)):
        pair, weights = 0, whiteners[i]
        for a in range(len(weights)):
            for b in range(a, len(weights)):
                entries[slots[i, pair]] += weights[a] * weights[b]
                pair += 1


class Regressions:
    """Of each of some targets on its own `nearest` points."""

    def __init__(self, targets: Floats, points: Floats, nearest: Ints, smoothness: int, nugget: float) -> None:
        self.count, self.size, self.smoothness, self.nugget = len(targets), nearest.shape[1] + 1, smoothness, nugget
        together = np.concatenate([points[nearest], targets[:, None]], axis=1)
        absent = np.c_[nearest < 0, np.zeros(self.count, bool)]
        pairs = np.transpose(np.tril_indices(self.size, -1))
        distances = np.full((len(pairs), -(-self.count // _LANES) * _LANES), _FAR)
        for row, (a, b) in zip(distances, pairs, strict=True):
            apart = np.linalg.norm(together[:, a] - together[:, b], axis=1)
            row[: self.count] = np.where(absent[:, a] | absent[:, b], _FAR, apart)
        self.distances = np.ascontiguousarray(distances.reshape(len(pairs), -1, _LANES).swapaxes(0, 1))

    def whiteners(self, reach: float) -> Floats:
        """(targets, nearest + 1): the combination of its points, then of itself, that is a target's own noise."""
        out = np.empty((len(self.distances), self.size, _LANES))
        _regress(self.distances, 1 / reach, self.smoothness, self.nugget, out)
        return out.swapaxes(1, 2).reshape(-1, self.size)[: self.count]

    def precision(self, reach: float, slots: Ints, count: int) -> tuple[Floats, float]:
        """The entries and the log determinant of W'W. `slots` places the upper triangle of each target's square."""
        whiteners, entries = self.whiteners(reach), np.zeros(count)
        _add_squares(whiteners, slots, entries)
        return entries, 2 * float(np.log(whiteners[:, -1]).sum())
