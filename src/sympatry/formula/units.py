"""The units of a random term: which rows share a value."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from sympatry.arrays import Ints
from sympatry.data.cells import sorted_labels
from sympatry.data.columns import Columns


@dataclass(frozen=True, eq=False)
class Units:
    grouping: tuple[str, ...]
    labels: list[str] = field(repr=False)
    """Sorted, numbers numerically, with the parts of a:b joined by a colon. With no grouping, the table's index."""
    index: Ints = field(repr=False)
    """The unit of each training row."""
    _steps: list[tuple[list[str], Ints]] = field(repr=False)
    """For each column, its levels and the sorted keys of the combinations seen up to that column."""

    @classmethod
    def learn(cls, grouping: Sequence[str], table: pd.DataFrame) -> "Units":
        if not grouping:
            return cls((), list(map(str, table.index.tolist())), np.arange(len(table)), [])
        source = Columns(table)
        index: Ints = np.zeros(len(table), dtype=np.intp)
        labels: list[str] = []
        steps: list[tuple[list[str], Ints]] = []
        for name in grouping:
            factor = source.factor(name)
            source.require(name, factor.codes < 0)
            levels = sorted_labels(factor.labels)
            if steps:
                index, keys = pd.factorize(index * len(levels) + factor.codes_among(levels), sort=True)
                labels = [f"{labels[key // len(levels)]}:{levels[key % len(levels)]}" for key in keys.tolist()]
            else:
                index, keys, labels = factor.codes_among(levels), np.arange(len(levels)), levels
            steps.append((levels, keys))
        return cls(tuple(grouping), labels, index, steps)

    def locate(self, table: pd.DataFrame) -> Ints:
        """The unit of each new row, or -1 if its label is unseen or empty. With no grouping, every row is new."""
        index: Ints = np.full(len(table), 0 if self.grouping else -1)
        for name, (levels, keys) in zip(self.grouping, self._steps, strict=True):
            codes = Columns(table).factor(name).codes_among(levels)
            wanted = np.where((index < 0) | (codes < 0), -1, index * len(levels) + codes)
            index = pd.Index(keys).get_indexer(pd.Index(wanted))
        return index
