"""One long Hamiltonian trajectory for all species and all scores together.

Where data are strong, an ordination can be bent in many ways at little cost if the species follow. Taking turns,
species and scores would cross those ridges in the square of the steps that one trajectory needs.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.mcmc.hamiltonian import NormalPrior, accept, leap, tuned
from sympatry.engines.mcmc.structured import StructuredLevel
from sympatry.families.kernel import DENSITY, SCORE
from sympatry.model.lattice import along_nodes
from sympatry.numerics.batched import apply, inverse_roots

if TYPE_CHECKING:
    from sympatry.engines.mcmc.community import CommunityChain

_STEPS_AN_ITERATION, _MOST_STEPS, _LONGEST_STEP = 15, 150, 1.5
_OUTER_KICK = 0.2


class Tether:
    """Says, with some noise, how a level's factors lie against those of the fit.

    Factors turn, stretch and shift from draw to draw. The masses must follow, yet may not depend on what moves. So they
    depend on a noisy sighting of the scores along the fit's, which stays put during a trajectory and acts as data.
    """

    def __init__(self, chain: "CommunityChain", position: int) -> None:
        start, lattice = chain.groundwork.start, chain.community.levels[position].lattice
        mimics, self.fitted = chain.groundwork.shifts[position].unit_covariates, start.scores[position]
        mimics = mimics if lattice is None else lattice.to_units @ mimics
        noise = chain.rng.standard_normal(self.fitted.shape)
        variances, axes = np.linalg.eigh(start.score_covariance[position])  # a constrained score may have none
        self.unexplained = apply(axes, np.sqrt(np.maximum(variances, 0)) * noise)
        self.basis = np.linalg.qr(np.c_[self.fitted, mimics])[0]
        self.regression = np.linalg.pinv(np.c_[self.fitted + self.unexplained, mimics])[: noise.shape[1]]
        self.information = chain.groundwork.masses.of_units(position, start.effects, start.theta)
        self.seen = np.zeros(0)

    def sight(self, rng: np.random.Generator, scores: Floats) -> tuple[Floats, Floats]:
        """Stand-ins for the scores, and for the information about them."""
        self.seen = rng.normal(self.basis.T @ scores)
        copy = self.basis @ self.seen
        left, _, right = np.linalg.svd(self.fitted.T @ copy)
        copy += self.unexplained @ left @ right
        back = np.linalg.pinv(self.regression @ copy)
        return copy, back @ self.information @ back.T

    def pull(self, scores: Floats, gradient: Floats) -> float:
        """Adds to the gradient, and returns the log density."""
        gap = self.seen - self.basis.T @ scores
        gradient += self.basis @ gap
        return float(np.vdot(gap, gap)) / -2


class Block(NamedTuple):
    phase: Floats
    """The position and the momentum."""
    leap: Callable[[tuple[float, float], Floats, Floats], Floats]
    """Kicks and drifts by these shares, from the likelihood's gradient. Returns the log prior before the drift."""
    scores: Callable[[], Floats]


def _independent(rng: np.random.Generator, values: Floats, prior: NormalPrior, root: Floats) -> Block:
    phase = np.array([values, rng.standard_normal(values.shape)])
    return Block(phase, partial(leap, prior, root, np.ones(len(root))), lambda: phase[0])


def _on_lattice(rng: np.random.Generator, field: StructuredLevel, information: Floats) -> Block:
    lattice, shape = field.lattice, field.nodes.shape
    system = lattice.system(shape[1])
    factor = system.factor(system.of_sites(information[None]), field.priors.T[None])

    def field_leap(shares: tuple[float, float], phase: Floats, gradient: Floats) -> Floats:
        pull = lattice.multiply(field.priors, phase[0].T).T
        log_prior = np.vdot(pull, phase[0]) / -2
        force = along_nodes(lattice.to_nodes, gradient[None])[0] - pull
        phase[1] += shares[0] * factor.whiten(force.ravel()).reshape(shape)
        phase[0] += shares[1] * factor.colour(phase[1].flatten()).reshape(shape)
        return np.array([log_prior])

    momentum = factor.project(rng.standard_normal(field.nodes.size)).reshape(shape)
    state = np.array([field.nodes, momentum])
    return Block(state, field_leap, lambda: along_nodes(lattice.to_units, state[:1])[0])


class Together:
    """Takes a trajectory of about this `duration`, in radians of one block's own swing, as often as it can afford."""

    def __init__(self, chain: "CommunityChain", duration: float) -> None:
        self.duration, self.step, self.credit, self.tunings = duration, np.full(1, 0.5), 0.0, 0
        self.tethers = [Tether(chain, position) for position in range(len(chain.scores))]

    def move(self, chain: "CommunityChain", prior: NormalPrior, rate: float) -> None:
        steps = float(np.clip(self.duration / self.step[0], 2, _MOST_STEPS))
        self.credit += _STEPS_AN_ITERATION
        if self.credit < steps:
            return
        self.credit, rng = min(self.credit - steps, steps), chain.rng
        blocks = self._blocks(chain, prior)
        gain = self._travel(chain, blocks, round(steps * rng.uniform(0.5, 1.5)), self.step[0] * rng.uniform(0.7, 1.2))
        if rate:
            self.tunings += 1
            self.step = np.minimum(tuned(self.step, gain, 0.8, (self.tunings + 2) ** -0.6), _LONGEST_STEP)
        moved = accept(gain, rng.random(1))[0]
        if moved:
            chain.effects = blocks[0].phase[0].copy()
        for position, block in enumerate(blocks[1:]):
            if moved and position in chain.fields:
                chain.fields[position].nodes = block.phase[0].copy()
            chain.set_scores(position, block.scores().copy() if moved else chain.scores[position])

    def _blocks(self, chain: "CommunityChain", prior: NormalPrior) -> list[Block]:
        """The species, and then each level."""
        rng, copies, blocks = chain.rng, [], []
        for position, (tether, scores) in enumerate(zip(self.tethers, chain.scores, strict=True)):
            copy, information = tether.sight(rng, scores)
            copies.append(copy)
            if position in chain.fields:
                blocks.append(_on_lattice(rng, chain.fields[position], information))
            else:
                standard = NormalPrior.standard(*scores.shape)
                blocks.append(_independent(rng, scores, standard, inverse_roots(information + standard.common)))
        information = chain.groundwork.masses.of_species(chain.community.design(copies), chain.dispersion.theta)
        return [_independent(rng, chain.effects, prior, chain.species_root(information, prior)), *blocks]

    def _travel(self, chain: "CommunityChain", blocks: list[Block], steps: int, step: float) -> Floats:
        """Returns the gain. Each step has two stages (Blanes, Casas and Sanz-Serna 2014)."""
        levels, theta = chain.community.levels, chain.dispersion.theta

        def advance(shares: tuple[float, float], wanted: int) -> float:
            """Returns the log density of where it starts."""
            effects, scores = blocks[0].phase[0], [block.scores() for block in blocks[1:]]
            density, by_species, by_units = chain.likelihood.by_all(levels, scores, effects, theta, wanted)
            total = chain.with_bends(effects, density, by_species)[0].sum()
            total += sum(map(Tether.pull, self.tethers, scores, by_units))
            pairs = zip(blocks, [by_species, *by_units], strict=True)
            return float(total + sum(block.leap(shares, block.phase, gradient).sum() for block, gradient in pairs))

        def kinetic() -> float:
            return float(sum(np.vdot(block.phase[1], block.phase[1]) for block in blocks) / 2)

        gain = kinetic() - advance((_OUTER_KICK * step, step / 2), DENSITY)
        for stage in range(2 * steps - 1):
            kick = 2 * _OUTER_KICK if stage % 2 else 1 - 2 * _OUTER_KICK
            if not np.isfinite(advance((kick * step, step / 2), SCORE)):
                return np.full(1, -np.inf)
        return np.full(1, gain + advance((_OUTER_KICK * step, 0.0), DENSITY) - kinetic())
