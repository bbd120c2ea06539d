"""Lets species' own nodes give way to the scores of the units that they lie in.

The data tell only the sum of a unit's latent part and a species' own effect there. Independent laws for the two pay a
price that vanishes when either is zero, so factors would shrink, or take over single species. Here a node is normal
around its mean less `share` times the error in its unit's latent part, `loadings @ (scores - their mean)`.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sympatry.arrays import Floats, Ints, Mask
from sympatry.engines.variational.fields import PINNED, FieldLaw
from sympatry.model.community import Community
from sympatry.model.lattice import Lattice, along_nodes
from sympatry.model.level import Level
from sympatry.numerics.factor_stack import FactorStack


@dataclass(frozen=True)
class Nesting:
    """The nodes that can give way to one level."""

    position: int
    level: Level
    unit: Ints
    """Of each node, or -1 if it cannot."""
    within: Mask
    """The lattice's entries that join two nodes of one unit."""
    to_rows: sparse.csr_array
    """(rows, nodes): shares out each node's value evenly among the rows of its unit."""


def _sole_units(lattice: Lattice, level: Level) -> Ints:
    """For each node the one unit that all its rows are in, or -1."""
    nodes, units = lattice.places[lattice.index], level.index[:, None]
    least, most = np.full(lattice.size, level.size), np.full(lattice.size, -1)
    np.minimum.at(least, nodes, units)
    np.maximum.at(most, nodes, units)
    return np.where(least == most, most, -1)


def nestings(community: Community, lattice: Lattice) -> tuple[Nesting, ...]:
    found, in_prior = [], np.isin(np.arange(len(lattice.first)), lattice.field.layout.slot)
    for position, level in enumerate(community.levels):
        unit = _sole_units(lattice, level)
        if level.lattice is not None:  # a prior that joins two units would need the covariance of their scores
            joining = in_prior & (unit[lattice.first] != unit[lattice.second])
            unit[lattice.first[joining]] = unit[lattice.second[joining]] = -1
        if not level.has_features and len(nodes := np.flatnonzero(unit >= 0)):
            weights = 1 / np.bincount(level.index)[unit[nodes]]
            to_units = sparse.csr_array((weights, (unit[nodes], nodes)), (level.size, lattice.size))
            within = (unit[lattice.first] == unit[lattice.second]) & (unit[lattice.first] >= 0)
            found.append(Nesting(position, level, unit, within, to_units[level.index]))
    return tuple(found)


class Yielding:
    """The best shares for one level, given the precisions of the nodes' data and prior."""

    def __init__(self, nesting: Nesting, field: FieldLaw) -> None:
        spread, self._field = field.spread, field
        self.nesting, self.level, self.lattice = nesting, nesting.level, spread.lattice
        lattice, system, fixed = spread.lattice, spread.system, nesting.unit < 0
        prior, values = spread.prior * nesting.within[:, None], system.of_sites(spread.sites)
        values[:, system.diagonal(fixed)] += PINNED
        values[:, system.alike[:, 0]] += prior[..., 0]
        shares = FactorStack(system.pattern, values).solve(along_nodes(lattice.to_nodes, spread.sites[..., 0]))
        self.share: Floats = shares[..., 0] * ~fixed
        """(species, nodes)"""
        self._left = 1 - along_nodes(lattice.to_units, self.share)
        self._price = self.share * spread.times(self.share[..., None], prior)[..., 0]

    def by_cell(self, species: slice) -> tuple[Floats, Floats]:
        """The part of a latent error that is left in eta; and the precision that the nodes' prior gives that error."""
        price = along_nodes(self.nesting.to_rows, self._price[species])
        return self._left[species].take(self.lattice.index, axis=1), np.maximum(price, 0)

    def tilt(self, species: slice) -> Floats:
        """By cell, the slope of the nodes' log prior in a latent error."""
        return along_nodes(self.nesting.to_rows, self.share[species] * self._field.pull[species, :, 0])

    def moments(self, variance: Floats) -> Floats:
        """What latent errors of this variance (species, rows) add to the nodes' second moments (species, entries)."""
        at_nodes = along_nodes(sparse.csr_array(self.nesting.to_rows.T), variance)
        moved = self.share * np.sqrt(np.maximum(at_nodes, 0))
        return np.asarray(moved[:, self.lattice.first] * moved[:, self.lattice.second] * self.nesting.within)

    def moves(self, effects: Floats, errors: Floats) -> Floats:
        """Of the nodes (..., species, nodes), for errors (..., units, factors) in the scores."""
        loadings = effects[..., self.level.columns]
        return np.asarray(-self.share * (loadings @ errors.take(self.nesting.unit, axis=-2).swapaxes(-1, -2)))


class Following:
    """What own nodes add to a tile of species when the design has known `errors` (columns, rows)."""

    def __init__(self, yieldings: list[Yielding], effects: Floats, errors: Floats, species: slice) -> None:
        self.effects, self.levels = effects[species], [each.level for each in yieldings]
        self._cells = [(*each.by_cell(species), each.tilt(species)) for each in yieldings]
        self.shift: Floats | float = 0.0
        """Of eta."""
        self.log_prior: Floats | float = 0.0
        """By row, the change in that of the nodes."""
        self._strain: Floats | float = 0.0
        for level, (left, price, tilt) in zip(self.levels, self._cells, strict=True):
            error = self.effects[:, level.columns] @ errors[level.columns]
            self.shift += (left - 1) * error
            self.log_prior += (tilt * error).sum(0)
            self._strain += np.sqrt(price) * error
        if yieldings:
            self.log_prior -= np.square(self._strain).sum(0) / 2

    def amend(self, gradient: Floats, curvature: Floats, score: Floats, bend: Floats) -> None:
        """Correct the derivatives (rows, factors, ...) that were summed from these cells as if no node followed."""
        if not self.levels:
            return
        fixed = self.effects.shape[1] - gradient.shape[1]
        loadings = self.effects[:, None, fixed:]
        lefts, roots, tilts = (
            np.ones((*score.shape, gradient.shape[1])),
            *np.zeros((2, *score.shape, gradient.shape[1])),
        )
        for level, (left, price, tilt) in zip(self.levels, self._cells, strict=True):
            columns = np.r_[level.columns] - fixed
            lefts[..., columns], roots[..., columns] = left[..., None], np.sqrt(price)[..., None]
            tilts[..., columns] = tilt[..., None]
        slopes = (lefts - 1) * score[..., None] + tilts - roots * np.asarray(self._strain)[..., None]
        gradient += (slopes * loadings).sum(0)
        for weights, multiples in ((bend, lefts), (-bend, np.ones_like(lefts)), (np.ones_like(bend), roots)):
            curvature += np.einsum("ji,jia,jib->iab", weights, multiples * loadings, multiples * loadings)
