"""The unknown values of new units as one sparse normal system, solved for a stack of draws."""

from itertools import combinations_with_replacement

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.numerics.compiling import compiled
from sympatry.numerics.factor_stack import FactorStack
from sympatry.numerics.sparse import analyse, sparing_order
from sympatry.results.community_terms import Effect

TINY = 1e-150


@compiled
def _add_product(total: Floats, first: Floats, second: Floats, third: Floats) -> None:
    """Of tables (draws or 1, species or 1, rows). A total with one species gets the sum over them."""
    for s in range(len(total)):
        for j in range(max(total.shape[1], first.shape[1], second.shape[1], third.shape[1])):
            sums, a = total[s, j % total.shape[1]], first[s % len(first), j % first.shape[1]]
            b, c = second[s % len(second), j % second.shape[1]], third[s % len(third), j % third.shape[1]]
            for i in range(len(sums)):
                sums[i] += a[i] * b[i] * c[i]


def _counted(places: Ints, values: Floats, size: int) -> Floats:
    """`bincount` for each row of values."""
    shifted = places + size * np.arange(len(values))[:, None]
    return np.bincount(shifted.ravel(), values.ravel(), size * len(values)).astype(float, copy=False).reshape(-1, size)


class Unknowns:
    """All standard normal. A cell has one in each slot: a term's factor, or its species' own effect."""

    def __init__(self, effects: list[Effect], new: list[bool], species: int) -> None:
        self.common = [k for k, effect in enumerate(effects) if new[k] and effect.factors]
        self.own = [k for k, effect in enumerate(effects) if new[k] and not effect.factors]
        self.slots: list[Ints] = []
        """The unknown (1 or species, rows) of each cell."""
        homes: list[Ints] = []
        for k in self.common + self.own:
            _, first, units = np.unique(effects[k].units, return_index=True, return_inverse=True)
            for copies in [1] * effects[k].factors or [species]:
                self.slots.append(sum(map(len, homes)) + units + len(first) * np.arange(copies)[:, None])
                homes.append(np.tile(first, copies))
        self.size, self.pairs = sum(map(len, homes)), list(combinations_with_replacement(range(len(self.slots)), 2))
        ends = [np.broadcast_arrays(self.slots[a], self.slots[b]) for a, b in self.pairs]
        first, second = (np.concatenate([pair[end].ravel() for pair in ends]) for end in (0, 1))
        order = sparing_order(first, second, self.size)
        self.pattern, self.places = analyse(order[first], order[second], self.size)
        self.slots, self.shapes = [order[slot] for slot in self.slots], [pair[0].shape for pair in ends]
        self.unknowns = np.concatenate([slot.ravel() for slot in self.slots])
        self.home = np.concatenate(homes)[np.argsort(order)]
        """A row of each unknown's unit."""
        self.diagonal = self.pattern.column_start[:-1]
        self.species, self.ones = species, np.ones((1, 1, len(effects[0].units)))

    def solve(self, slopes: list[Floats], precision: Floats, pull: Floats) -> None:
        def gathered(shape: tuple[int, ...], *tables: Floats) -> Floats:
            _add_product(total := np.zeros((len(pull), *shape)), *tables)
            return total.reshape(len(pull), -1)

        pairs = zip(self.pairs, self.shapes, strict=True)
        entries = np.hstack([gathered(shape, precision, slopes[a], slopes[b]) for (a, b), shape in pairs])
        forces = [gathered(slot.shape, pull, slope, self.ones) for slope, slot in zip(slopes, self.slots, strict=True)]
        values = _counted(self.places, entries, len(self.pattern.row))
        values[:, self.diagonal] += 1
        self.factor = FactorStack(self.pattern, values)
        whitened = self.factor.whiten(_counted(self.unknowns, np.hstack(forces), self.size))
        self.volumes = _counted(self.home, whitened**2 / 2 - np.log(values[:, self.diagonal]), pull.shape[2])
        self.means, self.covariances = self.factor.colour(whitened), self.factor.selected_inverses()

    def moved(self, slopes: list[Floats], values: Floats) -> Floats:
        total = np.zeros((len(values), self.species, self.ones.size))
        for slope, slot in zip(slopes, self.slots, strict=True):
            _add_product(total, slope, values.take(slot, axis=1), self.ones)
        return total

    def variance(self, slopes: list[Floats]) -> Floats:
        total, start = np.zeros((len(self.means), self.species, self.ones.size)), 0
        for (a, b), shape in zip(self.pairs, self.shapes, strict=True):
            places = self.places[start : (start := start + shape[0] * shape[1])].reshape(shape)
            _add_product(total, slopes[a], slopes[b], self.covariances.take(places, axis=1) * (1 + (a != b)))
        return np.maximum(total, TINY, out=total)

    def factors_of(self, effects: list[Effect]) -> dict[int, Floats]:
        """The means of each common term's z, as last solved: (draws, factors, rows)."""
        ends = np.cumsum([effects[k].factors for k in self.common])
        terms = zip(self.common, ends, strict=True)
        return {k: self.means[:, np.concatenate(self.slots[end - effects[k].factors : end])] for k, end in terms}

    def linearised(self, effects: list[Effect], fixed: Floats, z: dict[int, Floats]) -> tuple[Floats, list[Floats]]:
        """eta at zero and its slope in each slot, along the tangent at z. Only a quadratic term needs a z."""
        base, slopes = fixed + sum(one.mean() for k, one in enumerate(effects) if k not in self.common), []
        for k in self.common:
            slopes += list(np.moveaxis(slope := effects[k].slopes(z.get(k, np.zeros(1))), 2, 0))
            base = base + effects[k].at(z.get(k, np.zeros(1))) - ((slope * z[k][:, None]).sum(2) if k in z else 0)
        slopes += [np.sqrt(effects[k].own_variance) for k in self.own]
        return base, [np.multiply(slope, self.ones, order="C") for slope in slopes]
