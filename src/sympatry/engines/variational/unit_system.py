"""One sparse matrix over the parameters of all units, assembled from what each row knows about its own."""

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.model.community import Community
from sympatry.model.lattice import FLOOR
from sympatry.numerics.batched import triangle
from sympatry.numerics.factor_stack import FactorStack, Refined
from sympatry.numerics.sparse import analyse


class UnitSystem:
    """Levels with more units are eliminated first, so nested levels cause no fill and a unit depends only on those
    that contain it. `widths` is the number of parameters of a unit of each level, or of a node of its lattice.
    """

    def __init__(self, community: Community, widths: list[int], constrained: list[bool] | None = None) -> None:
        self.levels = levels = community.levels
        sizes = [level.size if level.lattice is None else level.lattice.size for level in levels]
        self.finest_first = sorted(range(len(levels)), key=lambda position: -sizes[position])
        self.places: list[Ints] = [np.empty(0, int)] * len(levels)
        """For each level, (units or nodes, width) positions in the system."""
        self.size, self.rows = 0, community.rows
        for position in self.finest_first:
            count = sizes[position] * widths[position]
            self.places[position] = self.size + np.arange(count).reshape(-1, widths[position])
            self.size += count

        by_row, priors, constraints = [np.empty((self.rows, 0), int)], [], [np.empty((self.size, 0))]
        room: list[tuple[Ints, ...]] = []
        self.columns: list[Ints] = []
        """For each level, the column of the design that each of a row's parameters moves, as far as they are means."""
        for position, (places, level) in enumerate(zip(self.places, levels, strict=True)):
            lattice, columns = level.lattice, np.arange(level.start, level.columns.stop).reshape(-1, 1, level.rank)
            own = places[level.index] if lattice is None else places[lattice.places[level.index]].reshape(self.rows, -1)
            by_row.append(np.tile(own, len(columns)))
            self.columns.append(columns.repeat(1 if lattice is None else lattice.places.shape[1], axis=1).ravel())
            priors.append(_pairs(places) if lattice is None else (places[lattice.first], places[lattice.second]))
            if lattice is not None:  # factors meet at each unit, so a factor with no fill needs them at each entry
                blocks = places[lattice.first][:, :, None], places[lattice.second][:, None]
                room.append(tuple(np.broadcast_arrays(*blocks)))
            if lattice is not None and (constrained is None or constrained[position]):
                constraints.append(np.zeros((self.size, lattice.constraints.shape[1] * level.rank)))
                constraints[-1][places.ravel()] = lattice.system(level.rank).constraints
        self.of_rows, self.constraints = np.concatenate(by_row, axis=1), np.hstack(constraints)
        pairs, (first, second) = triangle(self.of_rows.shape[1]), _pairs(self.of_rows)
        self._times = np.where((first == second) & (pairs.first != pairs.second), 2, 1).astype(np.int8)
        first, second = (
            np.concatenate([part.ravel() for part in side])
            for side in zip((first, second), *priors, *room, strict=True)
        )
        self.fill = all(level.lattice is None or level.lattice.field.fill for level in levels)
        self.pattern, self.entries = analyse(first, second, self.size, self.fill)
        self.entries = self.entries[: len(first) - sum(part[0].size for part in room)]

    def loads(self, scores: list[Floats]) -> Floats:
        """(rows, parameters of a row): how fast each moves its column."""
        loads = [np.empty((self.rows, 0))]
        for level, values, places in zip(self.levels, scores, self.places, strict=True):
            if level.plain:
                loads.append(np.ones((self.rows, places.shape[1])))
                continue
            nodes = 1.0 if level.lattice is None else level.lattice.loads[level.index][:, None, :, None]
            loads.append((level.multiples(values)[:, :, None] * nodes).reshape(self.rows, -1))
        return np.concatenate(loads, axis=1)

    def factor(self, by_row: Floats, priors: list[Floats]) -> FactorStack:
        """Factor the sum of a symmetric block for each row, and for each unit; a lattice has (entries, factors)."""
        parts = [triangle(by_row.shape[1]).pack(by_row) * self._times]
        for level, prior in zip(self.levels, priors, strict=True):
            parts.append(triangle(prior.shape[1]).pack(prior) if level.lattice is None else prior)
        summed = np.bincount(self.entries, np.concatenate([part.ravel() for part in parts]), len(self.pattern.row))
        values = summed.astype(float)
        values[self.pattern.column_start[:-1]] += FLOOR * self.constraints.any(1)
        return (FactorStack if self.fill else Refined)(self.pattern, values[None], self.constraints)


def _pairs(blocks: Ints) -> tuple[Ints, Ints]:
    return blocks[:, triangle(blocks.shape[1]).first], blocks[:, triangle(blocks.shape[1]).second]
