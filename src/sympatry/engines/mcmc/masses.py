"""Mass matrices for species and units, from each cell's curvature under a variational fit.

The curvatures stay frozen, so a block's mass depends only on the other blocks, as an exact sampler needs.
"""

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.variational.ascent import Optimum
from sympatry.engines.variational.expectation import Predictor
from sympatry.model.community import Community
from sympatry.numerics.batched import triangle


class Masses:
    def __init__(self, community: Community, fit: Optimum) -> None:
        self.community, self.theta = community, fit.state.theta
        self.curvature = np.empty(community.observations.y.shape, np.float32)
        self.power = np.zeros(self.theta.shape)
        """How fast the log of a species' curvature changes with its theta."""
        for tile, mean, variance in fit.integrator.tiles(Predictor(community, fit.state)):
            curvature = fit.integrator.cells(mean, variance, self.theta, tile).curvature
            self.curvature[tile] = np.where(curvature > 1e-20, curvature, 0)
            for slot, step in enumerate(0.1 * np.eye(self.theta.shape[1])):
                wider = fit.integrator.cells(mean, variance, self.theta + step, tile).curvature
                before, after = (np.maximum(part, 0).sum(1) + 1e-300 for part in (curvature, wider))
                self.power[tile, slot] = np.clip(np.log(after / before) / 0.1, -2, 2)
        self.pairs = pairs = triangle(community.width)
        self.changing = pairs.second >= len(community.covariates)
        self.packed = np.zeros((community.species, len(pairs.first)))
        first, second = (community.covariates[side[~self.changing]] for side in (pairs.first, pairs.second))
        for tile in community.observations.tiles():
            self.packed[tile, ~self.changing] = self.curvature[tile] @ (first * second).T
        self.by_unit = [np.ascontiguousarray(level.total(self.curvature.T), np.float32) for level in community.levels]

    def _multiples(self, theta: Floats) -> Floats:
        return np.asarray(np.exp((self.power * (theta - self.theta)).sum(1, keepdims=True)))

    def of_species(self, design: Floats, theta: Floats) -> Floats:
        products = design[self.pairs.first[self.changing]] * design[self.pairs.second[self.changing]]
        packed = self.packed.copy()
        packed[:, self.changing] = self.curvature @ products.T.astype(np.float32, copy=False)
        return self.pairs.unpack(packed * self._multiples(theta))

    def of_units(self, position: int, effects: Floats, theta: Floats) -> Floats:
        loadings = effects[:, self.community.levels[position].columns]
        pairs = triangle(loadings.shape[1])
        products = loadings[:, pairs.first] * loadings[:, pairs.second] * self._multiples(theta)
        return pairs.unpack(self.by_unit[position] @ products.astype(np.float32)).astype(float)
