"""One structure crossed with another: space by time, or a series of its own in each group."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.errors import SympatryError
from sympatry.model.structures.base import Entries, Structure, entries, sd_parameter
from sympatry.model.structures.times import Temporal

_MOST_ENTRIES, _LAGS = 5e7, 15


def _both_triangles(entries: Entries) -> Entries:
    off = entries.first != entries.second
    mirrored = Entries(entries.second[off], entries.first[off], entries.which[off], entries.multiple[off])
    return Entries._make(map(np.concatenate, zip(entries, mirrored, strict=True)))


def _with_room(inner: Structure) -> Entries:
    """Data tie together times that the prior does not, so a factor with no fill needs zeros kept for those near."""
    if not isinstance(inner, Temporal):
        return inner.entries
    times = np.arange(len(inner.units))
    return entries(
        inner.entries, *((times[:-lag], times[lag:], 0, 0.0) for lag in range(2, min(_LAGS + 1, len(times))))
    )


class Product(Structure):
    """The precision is the Kronecker product of the two's, with one sd. Every pair of their units is a unit."""

    def __init__(self, label: str, outer: Structure, inner: Structure, table: pd.DataFrame) -> None:
        if inner.width > 1 or inner.zero_sums:
            raise SympatryError(f"{label} crosses two terms on areas. Cross one with time, or with a grouping.")
        self.width, self.incomplete = outer.width, outer.incomplete or inner.incomplete
        a, b = outer.entries, _both_triangles(_with_room(inner) if self.incomplete else inner.entries)
        if len(a.which) * len(b.which) > _MOST_ENTRIES:
            raise SympatryError(
                f"{label} would have {len(outer.units):,} by {len(inner.units):,} units, which is too many. "
                "Round the times or the coordinates, so that fewer are different."
            )
        self.label, self.outer, self.inner, self.effects = label, outer, inner, ["Intercept"]
        self.units = [f"{a}:{b}" for a in outer.units for b in inner.units]
        self.unit_sd = outer.unit_sd * inner.unit_sd
        self.parameters = [sd_parameter(f"sd({label})", 2 * outer.parameters[0].start * inner.unit_sd)]
        self._name_parameters()
        self.index, self.slopes = self.locate(table)

        first, second = self._node(a.first[:, None], b.first), self._node(a.second[:, None], b.second)
        kept = (a.first != a.second)[:, None] | (b.first <= b.second)
        which = a.which[:, None] * (b.which.max() + 1) + b.which
        self.entries = Entries(first[kept], second[kept], which[kept], np.outer(a.multiple, b.multiple)[kept])
        self.zero_sums = tuple(self._node(nodes, unit) for nodes in outer.zero_sums for unit in range(len(inner.units)))

    def _node(self, outer: Ints, inner: Ints | int) -> Ints:
        return np.asarray((outer // self.width * len(self.inner.units) + inner) * self.width + outer % self.width)

    def _name_parameters(self) -> None:
        shapes = [*self.outer.parameters[1:], *self.inner.parameters[1:]]
        kinds = [parameter.name.partition("(")[0] for parameter in shapes]
        numbers = range(1, len(kinds) + 1) if len(set(kinds)) < len(kinds) else [""] * len(kinds)
        named = zip(shapes, kinds, numbers, strict=True)
        self.parameters[1:] = [replace(shape, name=f"{kind}{number}({self.label})") for shape, kind, number in named]

    def adapt(self, named: Collection[str]) -> None:
        if not any(parameter.name in named for parameter in self.parameters[1:]):
            self.outer.adapt(())
            self.inner.adapt(())
            self._name_parameters()

    def _split(self, values: Floats) -> tuple[Floats, Floats]:
        count = len(self.outer.parameters)
        return values[:, :count], np.c_[np.ones(len(values)), values[:, count:]]

    def decode(self, values: Floats) -> Floats:
        outer, inner = self._split(values)
        return np.hstack([self.outer.decode(outer), self.inner.decode(inner)[:, 1:]])

    def encode(self, values: Floats) -> Floats:
        outer, inner = self._split(values)
        return np.hstack([self.outer.encode(outer), self.inner.encode(inner)[:, 1:]])

    @property
    def combination(self) -> Floats:
        return self.outer.combination

    def coefficients(self, values: Floats) -> Floats:
        outer, inner = self._split(values)
        pairs = self.outer.coefficients(outer)[:, :, None] * self.inner.coefficients(inner)[:, None]
        return pairs.reshape(len(values), -1)

    def log_determinant(self, values: Floats) -> Floats:
        outer, inner = self._split(values)
        rank = len(self.outer.units) * self.width - len(self.outer.zero_sums)
        return len(self.inner.units) * self.outer.log_determinant(outer) + rank * self.inner.log_determinant(inner)

    def locate(self, table: pd.DataFrame) -> tuple[Ints, Floats]:
        """The slopes go on with the two's units, the width of the outer's slopes, and both their slopes."""
        (a, outer), (b, inner) = self.outer.locate(table), self.inner.locate(table)
        index = np.where((a < 0) | (b < 0), -1, a * len(self.inner.units) + b)
        return index, np.c_[np.ones(len(a)), a, b, np.full(len(a), outer.shape[1]), outer, inner]

    def _new_units(self, slopes: Floats, effects: Floats, values: Floats) -> tuple[Floats, Floats]:
        a, b = slopes[:, 1:3].astype(int).T
        outer_slopes, inner_slopes = np.split(slopes[:, 4:], [int(slopes[0, 3])], axis=1)
        outer, inner = self._split(values)
        grid = effects.reshape(len(effects), len(self.outer.units), len(self.inner.units))
        mean, outer_left, inner_left = np.zeros((3, len(effects), len(a)))
        near, shares = np.maximum(b, 0)[:, None], np.ones((len(effects), len(b), 1))
        if (b < 0).any():
            kriging = self.inner.kriging(inner_slopes[b < 0], inner)
            size = max(kriging.nearest.shape[1], 1)
            near, shares = np.tile(near, size), np.zeros((len(effects), len(b), size))
            shares[:, b >= 0, 0], inner_left[:, b < 0] = 1, kriging.variance
            if kriging.nearest.size:
                near[b < 0], shares[:, b < 0] = kriging.nearest, np.array(kriging.weights)[kriging.which]
        across = self.outer.kriging(outer_slopes[a < 0], outer) if (a < 0).any() else None
        for units, share in zip(near.T, shares.transpose(2, 0, 1), strict=True):
            mean[:, a >= 0] += share[:, a >= 0] * grid[:, a[a >= 0], units[a >= 0]]
            if across:
                moved = across._replace(nearest=across.nearest * grid.shape[2] + units[a < 0, None])
                mean[:, a < 0] += share[:, a < 0] * moved.mean(effects)
                outer_left[:, a < 0] = across.variance
        inner_known = np.maximum(self.inner.prior_variance(inner_slopes, inner) - inner_left, 0)
        return mean, self.outer.prior_variance(outer_slopes, outer) * inner_left + outer_left * inner_known
