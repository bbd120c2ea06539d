"""Hamiltonian Monte Carlo for many independent blocks at once, each with a normal prior and its own mass matrix."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from sympatry.arrays import Floats, Mask
from sympatry.families.kernel import DENSITY, SCORE
from sympatry.numerics.compiling import compiled, inlined

Target: TypeAlias = Callable[[Floats, int], tuple[Floats, Floats]]
"""From positions (blocks, size), and SCORE or DENSITY, to each block's log-likelihood and its gradient."""

ACCEPTANCE = 0.85


class NormalPrior(NamedTuple):
    mean: Floats
    """(blocks, size)"""
    common: Floats
    """(size, size): the part of the precision that all blocks have."""
    diagonal: Floats
    """(blocks, size): the rest of it."""
    weight: Floats
    """(blocks,): each block's multiple of the common part."""

    @staticmethod
    @cache
    def standard(blocks: int, size: int) -> "NormalPrior":
        return NormalPrior(np.zeros((blocks, size)), np.eye(size), np.zeros((blocks, size)), np.ones(blocks))

    def log_density(self, values: Floats) -> Floats:
        """Of each block, less its constant."""
        deviations = values - self.mean
        pulls = self.weight[:, None] * (deviations @ self.common) + self.diagonal * deviations
        return np.asarray(np.einsum("bc,bc->b", pulls, deviations) / -2)

    def precisions(self) -> Floats:
        precisions = self.weight[:, None, None] * self.common
        np.einsum("bcc->bc", precisions)[:] += self.diagonal
        return precisions


@inlined
def _leap_blocks(
    prior: tuple[Floats, ...],
    root: Floats,
    step: Floats,
    shares: tuple[float, float],
    phase: Floats,
    gradient: Floats,
    size: int,
) -> Floats:
    mean, common, diagonal, weight = prior
    log_prior = np.zeros(len(step))
    for b in range(len(step)):
        for c in range(size):
            deviation, pull = phase[0, b, c] - mean[b, c], 0.0
            for other in range(size):
                pull += common[c, other] * (phase[0, b, other] - mean[b, other])
            pull = weight[b] * pull + diagonal[b, c] * deviation
            log_prior[b] -= pull * deviation / 2
            force = (gradient[b, c] - pull) * step[b] * shares[0]
            for later in range(np.uint64(c), np.uint64(size)):
                phase[1, b, later] += root[b, later, c] * force
        for c in range(size):
            speed = 0.0
            for later in range(np.uint64(c), np.uint64(size)):
                speed += root[b, later, c] * phase[1, b, later]
            phase[0, b, c] += speed * step[b] * shares[1]
    return log_prior


@compiled
def _leap(
    prior: tuple[Floats, ...], root: Floats, step: Floats, shares: tuple[float, float], phase: Floats, gradient: Floats
) -> Floats:
    if gradient.shape[1] == 2:  # the usual number of factors, for which the loops then unroll
        return _leap_blocks(prior, root, step, shares, phase, gradient, 2)
    return _leap_blocks(prior, root, step, shares, phase, gradient, gradient.shape[1])


def leap(
    prior: NormalPrior, root: Floats, step: Floats, shares: tuple[float, float], phase: Floats, gradient: Floats
) -> Floats:
    """Kick the momentum `phase[1]`, then drift the position `phase[0]`. Returns the log prior before the drift."""
    return _leap(tuple(prior), root, step, shares, phase, gradient)  # Numba is slow to recognise a named tuple


@compiled
def _kinetic(phase: Floats) -> Floats:
    energy = np.zeros(phase.shape[1])
    for b in range(phase.shape[1]):
        for c in range(phase.shape[2]):
            energy[b] += phase[1, b, c] ** 2 / 2
    return energy


class Hamiltonian:
    """With the curvature as mass, a block is near a unit oscillator, and `angle` is how far a trajectory turns.

    A quarter turn would give an independent draw given the other blocks. Going further over-relaxes, which hastens
    the slow directions that species and units share.
    """

    def __init__(self, blocks: int, leaps: int, angle: float) -> None:
        self.leaps, self.longest = leaps, angle / leaps
        self.step = np.full(blocks, self.longest / 2)

    def move(
        self, rng: np.random.Generator, start: Floats, target: Target, prior: NormalPrior, root: Floats, rate: float
    ) -> tuple[Floats, Floats]:
        """The next positions and their log-likelihood. `root` is the mass's inverse root; `rate` tunes the steps."""
        jitter, chance = rng.random((2, len(start)))
        step = self.step * (0.8 + 0.4 * jitter)
        phase = np.empty((2, *start.shape))
        phase[0] = start
        rng.standard_normal(out=phase[1])
        before, gradient = target(start, DENSITY)
        gain = _kinetic(phase) - before - leap(prior, root, step, (0.5, 1.0), phase, gradient)
        for _ in range(self.leaps - 1):
            leap(prior, root, step, (1.0, 1.0), phase, target(phase[0], SCORE)[1])
        after, gradient = target(phase[0], DENSITY)
        gain += leap(prior, root, step, (0.5, 0.0), phase, gradient)
        gain += after - _kinetic(phase)
        accepted = accept(gain, chance)
        if rate:
            self.step = np.minimum(tuned(self.step, gain, ACCEPTANCE, rate), self.longest)
        refused = np.flatnonzero(~accepted)
        phase[0, refused], after[refused] = start[refused], before[refused]
        return phase[0].copy(), after


def accept(gain: Floats, chance: Floats) -> Mask:
    """Metropolis's rule. A gain that is not a number is refused."""
    return np.asarray(np.log(chance) < gain)


def tuned(step: Floats, gain: Floats, aim: float, rate: float) -> Floats:
    acceptance = np.exp(np.minimum(np.fmax(gain, -50), 0))
    return np.asarray(step * np.exp(rate * (acceptance - aim)))
