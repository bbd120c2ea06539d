"""All latent values of a one-response model as one vector u, in an order that suits a sparse factorisation."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.model.structures import Structure
from sympatry.numerics.batched import triangle
from sympatry.numerics.sparse import Pattern, analyse, sparing_order


class Layout(NamedTuple):
    """The entries that the posterior precision of u can have, and which of them the prior fills."""

    pattern: Pattern
    first: Ints
    second: Ints
    place: Ints
    """Where each entry is among the factor's values."""
    slot: Ints
    """The entry to which each of the prior's terms adds `multiple` times coefficient number `which`."""
    which: Ints
    multiple: Floats
    zero_sum: Ints
    """The set, summing to zero, that each latent value is in; or -1."""


def _pairs(blocks: Ints) -> tuple[Ints, Ints]:
    return blocks[:, triangle(blocks.shape[1]).first].ravel(), blocks[:, triangle(blocks.shape[1]).second].ravel()


class Field:
    """Row i adds `loads[i] @ u[places[i]]` to its eta."""

    def __init__(self, structures: list[Structure], rows: int, exact: bool = True) -> None:
        """Unless it is `exact`, a field with an `incomplete` structure is factorised without fill."""
        self.structures, self.fill = structures, exact or not any(structure.incomplete for structure in structures)
        starts = np.cumsum([0] + [len(structure.units) * structure.width for structure in structures])
        self.size = size = int(starts[-1])
        units = [np.arange(a, b).reshape(-1, s.width) for s, a, b in zip(structures, starts, starts[1:], strict=False)]
        places = np.hstack([np.empty((rows, 0), int), *(u[s.index] for u, s in zip(units, structures, strict=True))])
        loads = (s.slopes[:, : len(s.effects)] @ s.combination.T for s in structures)
        self.loads = np.ascontiguousarray(np.hstack([np.empty((rows, 0)), *loads]))

        priors = [(a + s.entries.first, a + s.entries.second) for s, a in zip(structures, starts, strict=False)]
        parts = [_pairs(places), *map(_pairs, units), *priors]
        slots, keys = pd.factorize(np.concatenate([np.minimum(a, b) * size + np.maximum(a, b) for a, b in parts]))
        by_row, *others = np.split(slots, np.cumsum([len(a) for a, _ in parts])[:-1])
        self.row_slots = by_row.reshape(rows, len(by_row) // rows)
        self.unit_slots = [part.reshape(len(u), -1) for part, u in zip(others, units, strict=False)]
        first, second = keys // max(size, 1), keys % max(size, 1)
        only_blocks = len(keys) == sum(part.size for part in self.unit_slots)
        order = np.arange(size) if only_blocks or not self.fill else sparing_order(first, second, size)
        self.places, self.units = np.ascontiguousarray(order[places]), [order[own] for own in units]

        sets = [start + members for s, start in zip(structures, starts, strict=False) for members in s.zero_sums]
        self.zero_sums, zero_sum = len(sets), np.full(size, -1)
        for number, members in enumerate(sets):
            zero_sum[order[members]] = number
        counts = np.cumsum([0] + [structure.entries.which.max() + 1 for structure in structures])
        nothing = np.empty(0, int)
        which = np.concatenate(
            [nothing, *(s.entries.which + count for s, count in zip(structures, counts, strict=False))]
        )
        multiple = np.concatenate([np.empty(0), *(structure.entries.multiple for structure in structures)])
        pattern, place = analyse(order[first], order[second], size, self.fill)
        slot = np.concatenate([nothing, *others[len(units) :]])
        self.layout = Layout(pattern, order[first], order[second], place, slot, which, multiple, zero_sum)
        self.times = np.where(first == second, 1.0, 2.0)
        """How often each entry stands in the whole matrix."""

    def effects(self, u: Floats) -> list[Floats]:
        """For each structure, (..., units, effects) from u in the last axis."""
        values = [u.take(places, axis=-1) for places in self.units]
        return [
            v if s.width == 1 else v @ s.combination.astype(v.dtype)
            for v, s in zip(values, self.structures, strict=True)
        ]

    def effect_covariances(self, entries: Floats) -> list[Floats]:
        """For each structure, (units, effects, effects) from the covariance of u at the layout's entries."""
        pairs = zip(self.structures, self.unit_slots, strict=True)
        return [s.combination.T @ triangle(s.width).unpack(entries[slots]) @ s.combination for s, slots in pairs]
