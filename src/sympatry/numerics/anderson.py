"""Anderson's extrapolation of an iteration that climbs, changed so that it leaves a saddle instead of seeking it."""

import numpy as np

from sympatry.arrays import Floats

_MEMORY = 8


def _regression(changes: Floats, targets: Floats) -> Floats:
    gram = changes @ changes.T
    return np.asarray(np.linalg.solve(gram + np.diag(gram.diagonal() * 1e-8 + 1e-300), changes @ targets.T))


class Anderson:
    def __init__(self) -> None:
        self.history: list[tuple[Floats, Floats, Floats]] = []

    def extrapolate(self, before: Floats, after: Floats, result: Floats) -> Floats | None:
        """An iteration went from `before` to `after`, in the values that are heeded. `result` holds all its values."""
        self.history = [*self.history[-_MEMORY:], (before, after - before, result)]
        if len(self.history) < 3:
            return None
        points, moves, results = (np.diff(part, axis=0) for part in zip(*self.history, strict=True))
        weights, shrinking = _regression(moves, after - before), _regression(points, -moves)
        if not np.isfinite(shrinking).all():
            return None
        # Along a direction in which the moves grow, the fixed point lies behind. Go as far the other way.
        rates, directions = np.linalg.eig(shrinking)
        if (rates.real < 0).any():
            weights = (directions @ (np.where(rates.real < 0, -1, 1) * np.linalg.lstsq(directions, weights)[0])).real
        return np.asarray(result - weights @ results)

    def forget(self) -> None:
        self.history = self.history[-1:]
