"""The variational law of a lattice's nodes: the prior times a normal factor for each unit, and so jointly normal."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sympatry.arrays import Floats
from sympatry.model.lattice import Lattice, along_nodes

RIDGE = 1e-6
"""The precision of an effect that has no prior. It keeps a separated species finite and changes nothing else."""
PINNED = 1e10
"""The precision that holds a parameter at its estimate."""
_DIFFERENCE = 1e-4


class Spread:
    """What follows from the units' precisions `sites` and the structure's `free` parameters (stack, coupled, count).

    With `flat`, nodes that have no prior are parameters: they get no variance, and no part in the divergence.
    """

    def __init__(self, lattice: Lattice, flat: bool, sites: Floats, free: Floats) -> None:
        self.lattice, self.flat, self.sites, self.free = lattice, flat and bool(lattice.flat.any()), sites, free
        self.system = lattice.system(sites.shape[-1])
        self.prior, self.log_determinants = self.prior_at(free)
        self._values = self.system.of_sites(sites)
        self.factor = self.system.factor(self._values, self.prior)
        self.all_flat = self.flat and bool(lattice.flat.all())
        self.rank = 0 if self.all_flat else lattice.rank - self.flat * int(lattice.flat.sum())

    def prior_at(self, free: Floats) -> tuple[Floats, Floats]:
        """The precision (stack, entries, coupled), and its log determinant (stack, coupled) over the random nodes."""
        lattice, shape = self.lattice, free.shape[:2]
        entries, log_determinants = lattice.precision(lattice.shapes.raw(free.reshape(shape[0] * shape[1], -1)))
        if self.flat:
            log_determinants = log_determinants - np.log(entries[:, lattice.diagonal[lattice.flat]]).sum(1)
            entries[:, lattice.diagonal[lattice.flat]] = RIDGE
        return entries.reshape(*shape, -1).swapaxes(1, 2), log_determinants.reshape(shape)

    def times(self, vectors: Floats, prior: Floats | None = None) -> Floats:
        """The prior precision, or another, times (stack, nodes, coupled)."""
        entries, shape = (self.prior if prior is None else prior).swapaxes(1, 2), vectors.swapaxes(1, 2).shape
        product = self.lattice.multiply(
            entries.reshape(-1, entries.shape[2]), vectors.swapaxes(1, 2).reshape(-1, shape[2])
        )
        return np.ascontiguousarray(product.reshape(shape).swapaxes(1, 2))

    @cached_property
    def _inverse(self) -> tuple[Floats, Floats]:
        if self.all_flat:
            return np.zeros((len(self.sites), *self.system.places.shape)), self.log_determinants.sum(1)
        factor, pinned = self.factor, 0.0
        if self.flat:
            values, places = self._values.copy(), self.system.diagonal(self.lattice.flat)
            values[:, places] += PINNED
            factor, pinned = self.system.factor(values, self.prior), len(places) * np.log(PINNED)
        return factor.selected_inverses()[:, self.system.places], factor.log_determinants - pinned

    @property
    def covariance(self) -> Floats:
        """(stack, entries, coupled, coupled)"""
        return self._inverse[0]

    @cached_property
    def unit_covariance(self) -> Floats:
        halves = along_nodes(self.lattice.from_entries, self.covariance * self.lattice.field.times[:, None, None] / 2)
        return np.asarray(halves + halves.swapaxes(2, 3))

    @cached_property
    def terms(self) -> Floats:
        """Minus the divergence from the prior, but for the means' part."""
        trace = np.einsum("behh,beh,e->b", self.covariance, self.prior, self.lattice.field.times)
        twice: Floats = self.rank * self.sites.shape[-1] + self.log_determinants.sum(1) - self._inverse[1] - trace
        return twice / 2


@dataclass(frozen=True)
class FieldLaw:
    nodes: Floats
    """(stack, nodes, coupled): the means."""
    spread: Spread

    @classmethod
    def start(cls, lattice: Lattice, flat: bool, targets: Floats, precision: float) -> "FieldLaw":
        """As if each unit with data had been measured as `targets` (stack, units, coupled)."""
        stack, _, coupled = targets.shape
        weights = precision * (np.bincount(lattice.index, minlength=lattice.units) > 0)[:, None]
        sites = np.tile(weights[:, None] * np.eye(coupled), (stack, 1, 1, 1))
        spread = Spread(lattice, flat, sites, np.tile(lattice.shapes.start, (stack, coupled, 1)))
        return cls(spread.factor.solve(along_nodes(lattice.to_nodes, weights * targets)), spread)

    def changed(self, nodes: Floats, sites: Floats | None = None, free: Floats | None = None) -> "FieldLaw":
        old = self.spread
        if sites is None and free is None:
            return replace(self, nodes=nodes)
        spread = Spread(
            old.lattice, old.flat, old.sites if sites is None else sites, old.free if free is None else free
        )
        return replace(self, nodes=nodes, spread=spread)

    @cached_property
    def means(self) -> Floats:
        """(stack, units, coupled)"""
        return along_nodes(self.spread.lattice.to_units, self.nodes)

    @cached_property
    def pull(self) -> Floats:
        return self.spread.times(self.nodes)

    @cached_property
    def terms(self) -> Floats:
        """Minus each field's divergence from its prior."""
        return np.asarray(self.spread.terms - np.einsum("bnh,bnh->b", self.nodes, self.pull) / 2)

    def parts(self) -> list[Floats]:
        return [self.nodes, self.spread.sites, self.spread.free]

    def slopes(self, moments: Floats | float = 0.0, mixing: bool = False) -> tuple[Floats, Floats, Floats]:
        """The bound's gradient in the free parameters, their average information (Gilmour et al. 1995), and for a lone
        field the likelihood's third derivative in each, taken as a log sd.

        With `mixing`, the entries of a matrix that multiplies the coupled fields come first. `moments` is what
        the nodes' second moments (stack, entries, coupled, coupled) have beyond this law's.
        """
        spread, nodes, lattice = self.spread, self.nodes, self.spread.lattice
        (stack, coupled, count), identity = spread.free.shape, np.eye(nodes.shape[2])
        moments = moments + spread.covariance + nodes[:, lattice.first, :, None] * nodes[:, lattice.second, None]
        moments = (moments + moments.swapaxes(2, 3)) * lattice.field.times[:, None, None] / 2
        gradients, forces, changes = [], [], []
        if mixing:
            mixed = spread.rank * identity - np.einsum("beh,behk->bhk", spread.prior, moments)
            gradients.append(mixed.reshape(stack, -1))
            crossed = np.stack([spread.times(np.repeat(nodes[..., k, None], coupled, 2)) for k in range(coupled)], 3)
            force = np.einsum("bnhk,gh->bnghk", crossed, identity) + np.einsum("bnh,gk->bnghk", self.pull, identity)
            forces.append(force.reshape(*nodes.shape, -1))
        for step in _DIFFERENCE * np.eye(count):
            prior, log_determinants = spread.prior_at(spread.free + step)
            change = (prior - spread.prior) / _DIFFERENCE
            slope = (log_determinants - spread.log_determinants) / _DIFFERENCE
            gradients.append((slope - np.einsum("beh,behh->bh", change, moments)) / 2)
            forces.append(spread.times(nodes, change)[..., None] * identity)
            changes.append(change)
        force, alone = np.concatenate(forces, axis=3), lattice.system(1)
        priors = spread.prior.swapaxes(1, 2).reshape(stack * coupled, -1, 1)
        prior_factor = alone.factor(alone.of_sites(np.zeros((len(priors), lattice.units, 1, 1))), priors)
        before = prior_factor.whiten(force.swapaxes(1, 2).copy()).reshape(stack, -1, force.shape[3])
        after = spread.factor.whiten(force.copy()).reshape(before.shape)
        values, axes = np.linalg.eigh(np.nan_to_num(before.swapaxes(1, 2) @ before - after.swapaxes(1, 2) @ after) / 2)
        information = axes * np.maximum(values, 0)[:, None] @ axes.swapaxes(1, 2)
        third = -6 * np.einsum("baa->ba", information)
        for number, change in enumerate([] if mixing else changes):
            resolved = prior_factor.solve(force[..., number].copy()) - spread.factor.solve(force[..., number].copy())
            third[:, number] -= 2 * np.einsum("bnh,bnh->b", resolved, spread.times(resolved, change))
        return np.concatenate(gradients, axis=1), information, third

    def rebalanced(self, pull: Floats) -> "FieldLaw":
        """With the means at which the data's pull, which was `pull`, is matched again by the prior's."""
        return self.changed(self.nodes + self.spread.factor.solve(pull - self.pull))


def shape_prior(lattice: Lattice, free: Floats) -> tuple[Floats, Floats, Floats]:
    """For each row of free parameters: the log prior, and its slope and minus its bend in each."""
    steps = 0.01 * np.eye(free.shape[1])[:, None]
    points = np.concatenate([free[None], free + steps, free - steps])
    values = lattice.shapes.log_prior(points.reshape(len(points) * len(free), -1)).reshape(len(points), -1)
    here, (above, below) = values[0], values[1:].reshape(2, *free.T.shape)
    return here, (above - below).T / 0.02, np.maximum(2 * here - above - below, 0).T / 1e-4
