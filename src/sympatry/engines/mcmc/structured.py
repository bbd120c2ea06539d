"""A chain's state and moves for one level on a lattice: each factor's parameters, and then its field."""

from typing import TYPE_CHECKING

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.mcmc.dispersion import bactrian
from sympatry.engines.mcmc.fields import Frame, Point, Surrogate, Trajectories, Walk, carried
from sympatry.engines.mcmc.hamiltonian import accept, tuned
from sympatry.engines.variational.fields import FieldLaw
from sympatry.families.kernel import DENSITY
from sympatry.model.lattice import FLOOR

if TYPE_CHECKING:
    from sympatry.engines.mcmc.community import CommunityChain

_RESHAPES, _MOST_ROUNDS, _CELLS_AN_ENTRY = 2, 3, 10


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
        self.strides = np.full(len(self.free), 0.5)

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

    def _reshape(self, chain: "CommunityChain", factor: int, rate: float) -> None:
        """Give one factor new shapes, leaving its product with the loadings as it is.

        Strong data fix only a combination of a field's range and size. So the field is rescaled to keep the energy that
        it has under its prior, which follows that ridge exactly.
        """
        lattice, rng, level = self.lattice, chain.rng, chain.community.levels[self.position]
        resistance, shapes, field = chain.resistance(level), lattice.sampled_shapes, self.nodes.T[factor, None].copy()

        def state(free: Floats) -> tuple[float, float, Floats]:
            """The log density but for the rescaling, the log of the field's size under this prior, and the prior."""
            prior, log_determinant = lattice.precision(shapes.raw(free))
            energy = np.vdot(field, lattice.multiply(prior, field))
            return log_determinant[0] / 2 + shapes.log_prior(free)[0], np.log(energy) / 2, prior

        free, log_size = self.free[factor, None].copy(), 0.0
        value, size, prior = state(free)
        for _ in range(_RESHAPES):
            trial = free + self.strides[factor] * bactrian(rng, free.shape)
            density, new_size, new_prior = state(trial)
            grown = new_size - size
            density += resistance.of_scale(factor, grown) - lattice.rank * grown
            gain = np.array([density - value])
            if rate:
                self.strides[factor] = min(tuned(self.strides[factor], gain, 0.3, rate)[0], 3)
            if accept(gain, rng.random(1))[0]:
                free, log_size, value, prior = trial, grown, density, new_prior
        self.nodes[:, factor] /= np.exp(log_size)
        self.free[factor], self.priors[factor] = free[0], prior[0]
        chain.grow_factor(level, factor, log_size)

    def _mix(self, chain: "CommunityChain") -> None:
        level, lattice, rank = chain.community.levels[self.position], self.lattice, len(self.free)
        chain.groundwork.shifts[self.position].draw(chain.effects, self.nodes, chain.laws, chain.rng, self.priors)
        pulls = lattice.multiply(np.repeat(self.priors, rank, 0), np.tile(self.nodes.T, (rank, 1)))
        stiffness = np.exp(np.log(self.priors[:, lattice.diagonal] + FLOOR).mean(1) / 2)
        self.nodes = (
            self.nodes @ chain.mix(level, pulls.reshape(rank, rank, -1) @ self.nodes, lattice.rank, stiffness).T
        )

    def move(self, chain: "CommunityChain", rate: float) -> None:
        level, rank = chain.community.levels[self.position], len(self.free)
        for factor in range(rank):
            self._move_factor(chain, factor, rate)
        # These moves cost no pass over the table, so a large table leaves time for more of them.
        rounds = chain.community.observations.y.size // (_CELLS_AN_ENTRY * len(self.lattice.first))
        for _ in range(min(max(rounds, 1), _MOST_ROUNDS) if level.has_shapes else 1):
            for factor in range(rank * level.has_shapes):
                self._reshape(chain, factor, rate)
            self._mix(chain)
        chain.set_scores(self.position, self.scores)
