"""Mass matrices for species and units, and quadratic surrogates for fields, from each cell under a variational fit.

The curvatures stay frozen, so a block's mass depends only on the other blocks, as an exact sampler needs.
"""

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.mcmc.passes import Likelihood
from sympatry.engines.variational.ascent import Optimum
from sympatry.engines.variational.expectation import Predictor
from sympatry.model.community import Community
from sympatry.numerics.batched import triangle
from sympatry.numerics.threads import product, side_by_side


class Masses:
    def __init__(self, community: Community, fit: Optimum) -> None:
        self.community, self.theta = community, fit.state.theta
        self.curvature = np.empty(community.observations.y.shape, np.float32)
        self.power = np.zeros(self.theta.shape)
        """How fast the log of a species' curvature changes with its theta."""
        self.scores, self.slope = (
            fit.state.scores,
            np.empty(self.curvature.shape if community.structured else (0, 0), np.float32),
        )
        """A cell's surrogate is `slope` eta - `curvature` eta**2 / 2, with eta less its offset."""
        predictor = Predictor(community, fit.state)

        def fill(tile: slice) -> None:
            mean, variance = predictor.moments(tile)
            cells = fit.integrator.cells(mean, variance, self.theta, tile)
            curvature = cells.curvature
            self.curvature[tile] = np.where(curvature > 1e-20, curvature, 0)
            if community.structured:
                self.slope[tile] = cells.score + self.curvature[tile] * (mean - community.offset)
            for slot, step in enumerate(0.1 * np.eye(self.theta.shape[1])):
                wider = fit.integrator.cells(mean, variance, self.theta + step, tile).curvature
                before, after = (np.maximum(part, 0).sum(1) + 1e-300 for part in (curvature, wider))
                self.power[tile, slot] = np.clip(np.log(after / before) / 0.1, -2, 2)

        side_by_side(fill, community.observations.tiles())
        self.pairs = pairs = triangle(community.width)
        self.changing = pairs.second >= len(community.covariates)
        self.packed = np.zeros((community.species, len(pairs.first)))
        first, second = (community.covariates[side[~self.changing]] for side in (pairs.first, pairs.second))
        for tile in community.observations.tiles():
            self.packed[tile, ~self.changing] = self.curvature[tile] @ (first * second).T
        self.by_unit = {
            position: np.ascontiguousarray(level.total(self.curvature.T), np.float32)
            for position, level in enumerate(community.levels)
            if level.plain
        }

    def _multiples(self, theta: Floats) -> Floats:
        return np.asarray(np.exp((self.power * (theta - self.theta)).sum(1, keepdims=True)))

    def of_species(self, design: Floats, theta: Floats) -> Floats:
        products = design[self.pairs.first[self.changing]] * design[self.pairs.second[self.changing]]
        packed = self.packed.copy()
        packed[:, self.changing] = product(self.curvature, products.T.astype(np.float32, copy=False))
        if self.community.local is not None:
            packed += self.pairs.pack(self.community.local_information(self.curvature, design, slice(None)))
        return self.pairs.unpack(packed * self._multiples(theta))

    def _multiples_of(self, position: int) -> Floats:
        """Of a level's columns. Quadratic ones are taken at the fitted scores, as a mass may not depend on its own."""
        return self.community.levels[position].multiples(self.scores[position])

    def of_units(self, position: int, effects: Floats, theta: Floats) -> Floats:
        level = self.community.levels[position]
        loadings = effects[:, level.columns]
        pairs = triangle(loadings.shape[1])
        products = (loadings[:, pairs.first] * loadings[:, pairs.second] * self._multiples(theta)).astype(np.float32)
        if level.plain:
            return pairs.unpack(product(self.by_unit[position], products)).astype(float)
        multiples = self._multiples_of(position)
        by_row = pairs.unpack(product(self.curvature.T, products)).reshape(*multiples.shape, *multiples.shape[1:])
        return level.total(np.einsum("iahbk,iah,ibk->ihk", by_row, multiples, multiples))

    def _slope_beside(self, effects: Floats, own: Floats) -> Floats:
        """The surrogate's slope where the product of effects and design is zero."""
        beside = own if self.community.local is None else own + self.community.local_effect(effects, slice(None))
        return self.slope - self.curvature * beside.astype(np.float32) if beside.any() else self.slope

    def of_factor(
        self, position: int, factor: int, scores: Floats, likelihood: Likelihood, effects: Floats, theta: Floats
    ) -> tuple[Floats, Floats]:
        """The surrogate's curvature and slope at zero, in one factor's score at each unit."""
        level, effects, design = self.community.levels[position], likelihood.counted(effects), likelihood.design()
        columns, around = slice(level.start + factor, level.columns.stop, level.rank), scores.copy()
        around[:, factor] = self.scores[position][:, factor] * level.quadratic
        design[level.columns] = level.features(around)
        loadings = (effects[:, columns] * self._multiples(theta)).astype(np.float32)
        products = (loadings[:, :, None] * effects[:, None]).reshape(len(effects), -1).astype(np.float32)
        bends = product(self.curvature.T, products).T.reshape(loadings.shape[1], *design.shape)
        slopes = product(self._slope_beside(effects, likelihood.own).T, loadings).T
        slopes -= np.einsum("aci,ci->ai", bends, design)
        multiples = self._multiples_of(position)[..., factor].T
        curvature = level.total(np.einsum("abi,ai,bi->i", bends[:, columns], multiples, multiples))
        return np.maximum(curvature, 0), level.total((slopes * multiples).sum(0)) + curvature * around[:, factor]

    def of_own(self, likelihood: Likelihood, effects: Floats, theta: Floats) -> tuple[Floats, Floats]:
        """The same in each species' own value at each unit."""
        lattice, effects, design = self.community.own_lattice, likelihood.counted(effects), likelihood.design()
        assert lattice is not None
        slope = self._slope_beside(effects, np.zeros(1)) - self.curvature * (effects.astype(design.dtype) @ design)
        return lattice.total(self.curvature) * self._multiples(theta), lattice.total(slope) * self._multiples(theta)
