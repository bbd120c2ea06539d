"""Anderson's extrapolation of an iteration that climbs, changed so that it leaves a saddle instead of seeking it."""

from collections.abc import Sequence

import numpy as np

from sympatry.arrays import Floats

_MEMORY = 8


def _regression(changes: Sequence[Floats], targets: Sequence[Floats]) -> Floats:
    gram, products = (np.array([[a @ b for b in others] for a in changes]) for others in (changes, targets))
    return np.asarray(np.linalg.solve(gram + np.diag(gram.diagonal() * 1e-8 + 1e-300), products))


class Anderson:
    def __init__(self) -> None:
        self.last: tuple[Floats, Floats, Floats] | None = None
        self.changes: list[list[Floats]] = []

    def extrapolate(self, before: Floats, after: Floats, result: Floats) -> Floats | None:
        """An iteration went from `before` to `after`, in the values that are heeded. `result` holds all its values."""
        earlier, self.last = self.last, (before, after - before, result)
        if earlier is not None:
            self.changes = [
                *self.changes[1 - _MEMORY :],
                [new - old for new, old in zip(self.last, earlier, strict=True)],
            ]
        if len(self.changes) < 2:
            return None
        points, moves, results = zip(*self.changes, strict=True)
        weights, shrinking = _regression(moves, self.last[1:2])[:, 0], -_regression(points, moves)
        if not np.isfinite(shrinking).all():
            return None
        # Along a direction in which the moves grow, the fixed point lies behind. Go as far the other way.
        rates, directions = np.linalg.eig(shrinking)
        if (rates.real < 0).any():
            weights = (directions @ (np.where(rates.real < 0, -1, 1) * np.linalg.lstsq(directions, weights)[0])).real
        return np.asarray(result - sum(weight * change for weight, change in zip(weights, results, strict=True)))

    def forget(self) -> None:
        self.changes = []
