"""Moves for latent fields and their parameters, in the coordinates that make a normal surrogate standard.

The surrogate takes each cell's likelihood as the quadratic that it had under a variational fit. Parameters walk on
the surrogate's marginal likelihood, with the field carried along, and one look at the true likelihood corrects
the whole walk. So a range mixes as if the field were integrated out, whether the data are weak or strong.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from sympatry.arrays import Floats, Mask
from sympatry.engines.mcmc.hamiltonian import accept, tuned
from sympatry.families.kernel import DENSITY, SCORE
from sympatry.model.lattice import Lattice, along_nodes

NodeTarget: TypeAlias = Callable[[Floats, int], tuple[Floats, Floats]]
"""From units' values (stack, units), and SCORE or DENSITY, to each field's log-likelihood and its gradient."""

_ANGLE, _ACCEPTANCE, _MOST_LEAPS = 1.9, 0.8, 16


def _squares(vectors: Floats) -> Floats:
    return np.asarray(np.vecdot(vectors, vectors))


class Surrogate:
    """The log-likelihood `slopes @ values - curvatures @ values**2 / 2` of a stack of fields, by unit."""

    def __init__(self, lattice: Lattice, curvatures: Floats, slopes: Floats) -> None:
        self.lattice, self.system = lattice, lattice.system(1)
        self.values, self.forces = (
            self.system.of_sites(curvatures[..., None, None]),
            along_nodes(lattice.to_nodes, slopes),
        )


class Point(NamedTuple):
    nodes: Floats
    density: Floats
    gradient: Floats
    """Of the log-likelihood, in the units' values."""


class Frame:
    """The surrogate posterior at free parameters (stack, count), with the prior's sd times exp(log_size)."""

    def __init__(self, surrogate: Surrogate, free: Floats, log_size: float = 0.0) -> None:
        self.surrogate, self.lattice, self.free, self.log_size = surrogate, surrogate.lattice, free, log_size
        self.prior, log_determinants = self.lattice.precision(self.lattice.sampled_shapes.raw(free))
        self.prior *= np.exp(-2 * log_size)
        self.factor = surrogate.system.factor(surrogate.values, self.prior)
        self.centre = self.factor.whiten(surrogate.forces.copy())
        determinants = log_determinants - 2 * self.lattice.rank * log_size - self.factor.log_determinants
        self._size = _squares(self.centre)
        self.evidence = (determinants + self._size) / 2

    def standard(self, nodes: Floats) -> Floats:
        return self.factor.uncolour(nodes.copy()) - self.centre

    def point(self, standard: Floats, target: NodeTarget, wanted: int = DENSITY) -> Point:
        nodes = self.factor.colour(self.centre + standard)
        return Point(nodes, *target(along_nodes(self.lattice.to_units, nodes), wanted))

    def excess(self, standard: Floats, point: Point) -> tuple[Floats, Floats]:
        """The log of the true posterior over the surrogate's, and its gradient in the standard values."""
        pull = self.lattice.multiply(self.prior, point.nodes)
        value = point.density + (_squares(standard) - self._size - np.vecdot(pull, point.nodes)) / 2
        return value, self.factor.whiten(along_nodes(self.lattice.to_nodes, point.gradient) - pull) + standard


def _chosen(accepted: Mask, new: Point, old: Point) -> Point:
    if accepted.all() or not accepted.any():
        return new if accepted.all() else old
    return Point(*(np.where(accepted.reshape(-1, *[1] * (a.ndim - 1)), a, b) for a, b in zip(new, old, strict=True)))


def carried(
    rng: np.random.Generator,
    old: Frame,
    new: Frame,
    point: Point,
    target: NodeTarget,
    together: bool,
    allowed: Mask | bool = True,
) -> tuple[Mask, Point]:
    """Take the fields along to other parameters, if the true likelihood agrees: each by itself, or all `together`."""
    before = after = old.standard(point.nodes)
    if old.factor.barred is not None:  # the constraints' directions differ, so they are filled with noise first
        noise = rng.standard_normal((len(before), old.factor.barred.shape[2], 1))
        after = new.factor.project(before + (old.factor.barred @ noise)[..., 0])
    trial = new.point(after, target)
    gain = new.excess(after, trial)[0] - old.excess(before, point)[0]
    gain = gain.sum(keepdims=True) if together else gain
    accepted = np.broadcast_to(accept(gain, rng.random(len(gain))) & allowed, len(before))
    return accepted, _chosen(accepted, trial, point)


class Trajectories:
    """Hamiltonian moves that turn under the surrogate, and are kicked by its error (Shahbaba et al. 2014)."""

    def __init__(self, stack: int) -> None:
        self.step = np.full(stack, _ANGLE / 4)

    def move(self, rng: np.random.Generator, frame: Frame, start: Point, target: NodeTarget, rate: float) -> Point:
        leaps = min(int(np.ceil(_ANGLE / np.sort(self.step)[len(self.step) // 4] - 0.2)), _MOST_LEAPS)
        jitter, chance = rng.random((2, len(self.step)))
        step = (np.minimum(self.step, _ANGLE / leaps) * (0.8 + 0.4 * jitter))[:, None]
        cos, sin, position = np.cos(step), np.sin(step), frame.standard(start.nodes)
        momentum = frame.factor.project(rng.standard_normal(position.shape))
        excess, force = frame.excess(position, start)
        gain = (_squares(position) + _squares(momentum)) / 2 - excess
        for leap in range(leaps):
            momentum += force * step * (1 if leap else 0.5)
            position, momentum = cos * position + sin * momentum, cos * momentum - sin * position
            point = frame.point(position, target, SCORE if leap + 1 < leaps else DENSITY)
            excess, force = frame.excess(position, point)
        gain += excess - (_squares(position) + _squares(momentum + force * step / 2)) / 2
        if rate:
            self.step = np.minimum(tuned(self.step, gain, _ACCEPTANCE, rate), _ANGLE / 2)
        return _chosen(accept(gain, chance), point, start)


class Walk:
    """A random walk on the surrogate's marginal likelihood, whose steps learn their shape during warm-up."""

    def __init__(self, size: int, steps: int, jumps: float = 0.0) -> None:
        self.jumps = jumps
        """The share of steps that draw the shapes afresh, as a range that may be zero needs."""
        self.steps, self.scale = steps, np.full(1, 2 / np.sqrt(size))
        self.mean: Floats | None = None
        self.covariance = 0.05 * np.eye(size)
        self.root = np.sqrt(self.covariance)

    def learn(self, position: Floats, rate: float) -> None:
        self.mean = position.copy() if self.mean is None else self.mean + rate / 2 * (position - self.mean)
        self.covariance += rate / 3 * (np.outer(position - self.mean, position - self.mean) - self.covariance)
        self.root = np.linalg.cholesky(self.covariance + np.diag(0.03 * self.covariance.diagonal() + 1e-5))

    def move(
        self,
        rng: np.random.Generator,
        start: Frame,
        frame_at: Callable[[Floats], Frame],
        log_prior: Callable[[Floats], float],
        rate: float,
        shapes: Floats | None = None,
    ) -> tuple[Frame, Floats]:
        """Both functions take the offset from the start. Gives where the walk ended, and its offset.

        For jumps, `shapes` are where all but the first of the offset start.
        """
        frame, offset = start, np.zeros(len(self.root))
        value = frame.evidence.sum() + log_prior(offset)
        for _ in range(self.steps):
            trial_offset, odds, jumping = offset.copy(), 0.0, shapes is not None and rng.random() < self.jumps
            if shapes is not None and jumping:  # new shapes from the standard logistic law
                old, new = shapes + offset[1:], rng.logistic(size=len(shapes))
                trial_offset[1:], odds = new - shapes, float(2 * np.log(np.cosh(new / 2) / np.cosh(old / 2)).sum())
            else:
                direction = rng.standard_normal(len(offset))
                length = (
                    self.scale * np.exp(0.5 * rng.standard_normal()) * np.sqrt(len(offset) / (direction @ direction))
                )
                trial_offset += length * (self.root @ direction)
            trial = frame_at(trial_offset)
            gain = np.array([trial.evidence.sum() + log_prior(trial_offset) - value])
            if rate and not jumping:
                self.scale = tuned(self.scale, gain, 0.35, rate)
            if accept(gain + odds, rng.random(1))[0]:
                frame, offset, value = trial, trial_offset, value + gain[0]
        return frame, offset
