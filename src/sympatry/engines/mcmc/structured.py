"""A chain's state and moves for one level on a lattice: each factor's parameters, and then its field."""

from typing import TYPE_CHECKING

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.mcmc.fields import Frame, Point, Surrogate, Trajectories, Walk, carried
from sympatry.engines.variational.fields import FieldLaw
from sympatry.families.kernel import DENSITY

if TYPE_CHECKING:
    from sympatry.engines.mcmc.community import CommunityChain


class StructuredLevel:
    def __init__(self, position: int, start: FieldLaw, rng: np.random.Generator, overdispersion: float) -> None:
        self.position, self.lattice, spread = position, start.spread.lattice, start.spread
        noise = spread.factor.colour(rng.standard_normal(start.nodes.shape))
        self.nodes = (start.nodes + overdispersion * noise)[0]
        """(nodes, factors)"""
        self.free = self.lattice.sampled_shapes.freed(self.lattice.shapes.raw(spread.free[0]))
        self.free += 0.3 * rng.standard_normal(self.free.shape) * (self.lattice.sampled_shapes is self.lattice.shapes)
        self.trajectories = [Trajectories(1) for _ in self.free]
        jumps = 0.1 if self.lattice.sampled_shapes is self.lattice.shapes else 0.5
        self.walks = [Walk(1 + len(free), steps=1 + 2 * len(free), jumps=jumps * bool(len(free))) for free in self.free]
        self.priors = self.lattice.precision(self.lattice.sampled_shapes.raw(self.free))[0]
        """The entries of each factor's precision."""

    @property
    def scores(self) -> Floats:
        return np.asarray(self.lattice.to_units @ self.nodes)

    def _move_factor(self, chain: "CommunityChain", factor: int, rate: float) -> None:
        level, lattice, rng = chain.community.levels[self.position], self.lattice, chain.rng
        scores, effects, theta, free = self.scores, chain.effects, chain.dispersion.theta, self.free[factor, None]

        def target(values: Floats, wanted: int) -> tuple[Floats, Floats]:
            scores[:, factor] = values[0]
            density, gradient = chain.likelihood.by_unit(level, scores, effects, theta, wanted)
            return density.sum(keepdims=True), gradient.T[factor, None]

        def log_prior(offset: Floats) -> float:
            return float(
                resistance.of_scale(factor, offset[0]) + lattice.sampled_shapes.log_prior(free + offset[1:])[0]
            )

        curvatures, slopes = chain.groundwork.masses.of_factor(
            self.position, factor, scores, chain.likelihood, effects, theta
        )
        surrogate, resistance = Surrogate(lattice, curvatures[None], slopes[None]), chain.resistance(level)
        frame, point = (
            Frame(surrogate, free),
            Point(self.nodes.T[factor, None], *target(scores.T[factor, None], DENSITY)),
        )
        walk = self.walks[factor]
        trial, _ = walk.move(
            rng, frame, lambda offset: Frame(surrogate, free + offset[1:], offset[0]), log_prior, rate, free[0]
        )
        if trial is not frame:
            accepted, point = carried(rng, frame, trial, point, target, together=True)
            frame = trial if accepted[0] else frame
        point = self.trajectories[factor].move(rng, frame, point, target, rate)

        size = np.exp(frame.log_size)
        self.nodes[:, factor], self.free[factor], self.priors[factor] = (
            point.nodes[0] / size,
            frame.free[0],
            frame.prior[0] * size**2,
        )
        if frame.log_size:
            chain.grow_factor(level, factor, frame.log_size)
        chain.set_scores(self.position, self.scores)
        if rate:
            walk.learn(np.r_[np.log(np.linalg.norm(chain.effects[:, level.start + factor])), self.free[factor]], rate)

    def move(self, chain: "CommunityChain", rate: float) -> None:
        level, rank = chain.community.levels[self.position], len(self.free)
        for factor in range(rank):
            self._move_factor(chain, factor, rate)
        chain.groundwork.shifts[self.position].draw(chain.effects, self.nodes, chain.laws, chain.rng, self.priors)
        pulls = self.lattice.multiply(np.repeat(self.priors, rank, 0), np.tile(self.nodes.T, (rank, 1)))
        self.nodes = self.nodes @ chain.mix(level, pulls.reshape(rank, rank, -1) @ self.nodes, self.lattice.rank).T
        chain.set_scores(self.position, self.scores)
