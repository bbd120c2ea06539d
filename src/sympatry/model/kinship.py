"""The correlation K = rho C + (1 - rho) I of species' deviations, in time linear in a tree's size.

Given its node's value, a species' deviation is normal around `reach(rho)` times that, with `spread(rho)` times V.
"""

import numpy as np
from scipy import sparse

from sympatry.arrays import Floats
from sympatry.data.trees import Relatedness
from sympatry.model.lattice import along_nodes
from sympatry.numerics.sparse import Factor, analyse


class Kinship:
    def __init__(self, tree: Relatedness) -> None:
        self.tree, self.nodes = tree, int(tree.second.max()) + 1
        self.pattern, self.places = analyse(tree.first, tree.second, self.nodes)
        species = np.arange(len(tree.node))
        self._membership = sparse.csr_array((np.ones(len(species)), (tree.node, species)), (self.nodes, len(species)))
        self.log_determinant = self.factor(np.zeros(len(species))).log_determinant
        """Of the nodes' precision."""

    def reach(self, rho: Floats | float) -> Floats:
        """(species, values of rho)"""
        return np.asarray(np.sqrt(rho) * self.tree.reach[:, None])

    def spread(self, rho: Floats | float) -> Floats:
        return np.maximum(rho * self.tree.own[:, None] + 1 - rho, 1e-6)

    def total(self, by_species: Floats) -> Floats:
        """Sum the first axis from species to their nodes."""
        return np.asarray(along_nodes(self._membership, by_species[None])[0])

    def factor(self, added: Floats) -> Factor:
        """Of the nodes' precision, once each species has added to its node's."""
        values = np.zeros(len(self.pattern.row))
        values[self.places] = self.tree.precision
        values[self.pattern.column_start[:-1]] += self.total(added)
        return Factor(self.pattern, values)


class Correlation:
    """K at one value of rho."""

    def __init__(self, kinship: Kinship, rho: float) -> None:
        self.kinship, self.rho, self.node = kinship, rho, kinship.tree.node
        self.reach, self.weights = kinship.reach(rho), 1 / kinship.spread(rho)
        self.factor = kinship.factor((self.reach**2 * self.weights)[:, 0])
        self.log_determinant = self.factor.log_determinant - kinship.log_determinant - np.log(self.weights).sum()

    def anchors(self, deviations: Floats, noise: Floats | float = 0.0) -> Floats:
        """What each species' node predicts for it, given all deviations; with (nodes, columns) noise, a draw of it."""
        whitened = self.factor.whiten(self.kinship.total(self.reach * self.weights * deviations))
        return np.asarray(self.reach * self.factor.colour(whitened + noise).take(self.node, axis=0))

    def solve(self, deviations: Floats) -> Floats:
        return np.asarray(self.weights * (deviations - self.anchors(deviations)))
