"""One sparse matrix over the parameters of all units, assembled from what each row knows about its own."""

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.model.community import Community
from sympatry.numerics.batched import triangle
from sympatry.numerics.sparse import Factor, analyse


class UnitSystem:
    """Levels with more units are eliminated first, so nested levels cause no fill and a unit depends only on those
    that contain it. `widths` is the number of parameters of a unit of each level.
    """

    def __init__(self, community: Community, widths: list[int]) -> None:
        levels = community.levels
        self.finest_first = sorted(range(len(levels)), key=lambda position: -levels[position].size)
        self.places: list[Ints] = [np.empty(0, int)] * len(levels)
        """For each level, (units, width) positions in the system."""
        self.size = 0
        for position in self.finest_first:
            count = levels[position].size * widths[position]
            self.places[position] = self.size + np.arange(count).reshape(-1, widths[position])
            self.size += count
        by_row = [places[level.index] for places, level in zip(self.places, levels, strict=True)]
        self.of_rows = np.concatenate([np.empty((community.rows, 0), int), *by_row], axis=1)
        blocks = [self.of_rows, *self.places]
        first = np.concatenate([block[:, triangle(block.shape[1]).first].ravel() for block in blocks])
        second = np.concatenate([block[:, triangle(block.shape[1]).second].ravel() for block in blocks])
        self.pattern, self.entries = analyse(first, second, self.size)

    def factor(self, by_row: Floats, by_unit: list[Floats]) -> Factor:
        """Factor the sum of a symmetric block for each row and for each unit."""
        parts = [triangle(blocks.shape[1]).pack(blocks).ravel() for blocks in (by_row, *by_unit)]
        values = np.bincount(self.entries, np.concatenate(parts), len(self.pattern.row)).astype(float)
        return Factor(self.pattern, values)
