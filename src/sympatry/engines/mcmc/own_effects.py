"""A chain's state and moves for the group and field effects that each species has of its own."""

from typing import TYPE_CHECKING

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.mcmc.dispersion import bactrian
from sympatry.engines.mcmc.fields import Frame, NodeTarget, Point, Surrogate, Trajectories, Walk, carried
from sympatry.engines.mcmc.hamiltonian import NormalPrior, accept, tuned
from sympatry.engines.variational.own_effects import OwnLaw
from sympatry.families.kernel import DENSITY
from sympatry.model.community import Community
from sympatry.model.lattice import along_nodes
from sympatry.numerics.batched import apply, inverse_roots

if TYPE_CHECKING:
    from sympatry.engines.mcmc.community import CommunityChain


class OwnEffects:
    """Log sds are normal among species, with a learnt `centre` and `precision` if pooled. The shapes are common."""

    def __init__(self, community: Community, start: OwnLaw, rng: np.random.Generator, overdispersion: float) -> None:
        self.community, self.lattice, field = community, start.lattice, start.field
        lattice, sds, species = self.lattice, self.lattice.sds, community.species
        self.nodes = (
            field.nodes + overdispersion * field.spread.factor.colour(rng.standard_normal(field.nodes.shape))
        )[..., 0]
        self.free = lattice.sampled_shapes.freed(lattice.shapes.raw(start.free))
        self.free[:, sds] = np.maximum(self.free[:, sds], lattice.shapes.start[sds] - 3)
        self.centre = self.free[:, sds].mean(0) if community.pooled else lattice.shapes.start[sds]
        self.precision = (
            start.sd_precision.copy() if community.pooled else np.full(sds.sum(), community.prior.log_sd_sd**-2)
        )
        self.walking = ~sds | community.pooled
        """The parameters that move for all species at once."""
        self.trajectories, self.walk = (
            Trajectories(species),
            Walk(max(int(self.walking.sum()), 1), steps=1 + int((~sds).any())),
        )
        self.step = np.full(species, 0.6 / np.sqrt(sds.sum()))
        self.priors = lattice.precision(lattice.sampled_shapes.raw(self.free))[0]

    def cells(self, values: Floats | None = None) -> Floats:
        """(species, rows), from the units' values."""
        values = along_nodes(self.lattice.to_units, self.nodes) if values is None else values
        return values.take(self.lattice.index, axis=1)

    def _each_sd(
        self, rng: np.random.Generator, frame: Frame, point: Point, target: NodeTarget, rate: float
    ) -> tuple[Floats, Point]:
        sds, free = self.lattice.sds, frame.free.copy()
        free[:, sds] += self.step[:, None] * bactrian(rng, len(free) * int(sds.sum())).reshape(len(free), -1)
        trial = Frame(frame.surrogate, free)
        squares = (frame.free[:, sds] - self.centre) ** 2 - (free[:, sds] - self.centre) ** 2
        gain = trial.evidence - frame.evidence + squares @ self.precision / 2
        if rate:
            self.step = tuned(self.step, gain, 0.35, rate)
        accepted, point = carried(
            rng, frame, trial, point, target, together=False, allowed=accept(gain, rng.random(len(gain)))
        )
        return np.where(accepted[:, None], free, frame.free), point

    def _common(
        self, rng: np.random.Generator, frame: Frame, point: Point, target: NodeTarget, rate: float
    ) -> tuple[Frame, Point]:
        lattice, sds, place = self.lattice, self.lattice.sds, np.eye(len(self.walking))[self.walking]
        typical = lattice.shapes.start

        def log_prior(offset: Floats) -> float:
            moves = offset @ place
            shapes = lattice.sampled_shapes.log_prior(np.where(sds, typical, frame.free[:1] + moves))[0]
            return float(
                shapes - ((self.centre + moves[sds] - typical[sds]) ** 2).sum() / 2 / self.community.prior.log_sd_sd**2
            )

        trial, offset = self.walk.move(
            rng, frame, lambda offset: Frame(frame.surrogate, frame.free + offset @ place), log_prior, rate
        )
        if trial is not frame:
            accepted, point = carried(rng, frame, trial, point, target, together=True)
            if accepted[0]:
                frame, self.centre = trial, self.centre + (offset @ place)[sds]
        if rate:
            self.walk.learn(frame.free.mean(0)[self.walking], rate)
        return frame, point

    def _draw_law(self, rng: np.random.Generator) -> None:
        prior, log_sds = self.community.prior, self.free[:, self.lattice.sds]
        shape, rate = prior.sd_spread
        self.precision = rng.gamma(shape + len(log_sds) / 2, 1 / (rate + ((log_sds - self.centre) ** 2).sum(0) / 2))
        certainty = len(log_sds) * self.precision + prior.log_sd_sd**-2
        pull = self.precision * log_sds.sum(0) + self.lattice.shapes.start[self.lattice.sds] * prior.log_sd_sd**-2
        self.centre = rng.normal(pull / certainty, certainty**-0.5)

    def move(self, chain: "CommunityChain", rate: float) -> None:
        rng, effects, theta, lattice = chain.rng, chain.effects, chain.dispersion.theta, self.lattice

        def target(values: Floats, wanted: int) -> tuple[Floats, Floats]:
            chain.likelihood.set_own(self.cells(values))
            density, scores = chain.likelihood.by_cell(effects, theta, wanted)
            return density, lattice.total(scores)

        surrogate = Surrogate(lattice, *chain.groundwork.masses.of_own(chain.likelihood, effects, theta))
        point = Point(self.nodes, *target(along_nodes(lattice.to_units, self.nodes), DENSITY))
        free, point = self._each_sd(rng, Frame(surrogate, self.free), point, target, rate)
        frame = Frame(surrogate, free)
        if self.walking.any():
            frame, point = self._common(rng, frame, point, target, rate)
        self.nodes = self.trajectories.move(rng, frame, point, target, rate).nodes
        self.free, self.priors = frame.free, frame.prior
        chain.likelihood.set_own(self.cells())
        if self.community.pooled:
            self._draw_law(rng)

    def shift(self, chain: "CommunityChain", prior: NormalPrior) -> None:
        """Draw how much of what the covariates can mimic belongs to the coefficients. The likelihood stays as it is."""
        directions, mimics = chain.groundwork.own_mimics
        if not directions.size:
            return
        pulls = np.stack(
            [self.lattice.multiply(self.priors, np.tile(nodes, (len(self.nodes), 1))) for nodes in mimics.T], 1
        )
        resisting = directions.T @ prior.precisions()
        root = inverse_roots(pulls @ mimics + resisting @ directions)
        force = apply(pulls, self.nodes) - apply(resisting, chain.effects - prior.mean)
        amount = apply(root.swapaxes(1, 2), apply(root, force) + chain.rng.standard_normal(force.shape))
        chain.effects += amount @ directions.T
        self.nodes = self.nodes - amount @ mimics.T
        chain.likelihood.set_own(self.cells())
