"""One chain of a one-response model: proposes hyperparameters in batches, and tunes itself in warm-up."""

import math
from functools import cached_property

import numpy as np

from sympatry.arrays import Floats, Mask
from sympatry.engines.laplace.conditional import room_for
from sympatry.engines.mcmc.one_block import Candidates, Target, Walker, iterate
from sympatry.engines.mcmc.runner import Draws
from sympatry.engines.mcmc.surrogate import surrogate
from sympatry.errors import SympatryError
from sympatry.model.hierarchy import Hierarchy

_DEGREES = 5.0  # of the Student t from which hyperparameters are proposed
_MOST_LEAPS = 12
_WORK_A_BATCH = 3e6  # entries of the factor and rows of data


class Proposal:
    def __init__(self, mean: Floats, covariance: Floats) -> None:
        self.mean, self.covariance, self.root = mean, covariance, np.linalg.cholesky(covariance)
        self.inverse = np.linalg.inv(self.root)

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        spread = np.sqrt(_DEGREES / rng.chisquare(_DEGREES, (count, 1)))
        return np.asarray(self.mean + spread * rng.standard_normal((count, len(self.mean))) @ self.root.T)

    def log_density(self, free: Floats) -> Floats:
        distances = (((free - self.mean) @ self.inverse.T) ** 2).sum(-1)
        return np.asarray(-(_DEGREES + len(self.mean)) / 2 * np.log1p(distances / _DEGREES))

    def learn(self, draws: Floats) -> "Proposal":
        """Move towards these draws, as far as the number of distinct ones warrants."""
        moves = np.count_nonzero(np.diff(draws[:, 0]))
        trust, deviations = moves / (moves + 6 * len(self.mean)), draws - draws.mean(0)
        covariance = trust * deviations.T @ deviations / len(draws) + (1 - trust) * self.covariance
        return Proposal(self.mean + trust * (draws.mean(0) - self.mean), covariance)


class Groundwork:
    """What all chains share: the normal approximation, and a proposal refined by a short pilot chain."""

    def __init__(self, hierarchy: Hierarchy) -> None:
        self.hierarchy = hierarchy
        self.target, self.mode, covariance = surrogate(hierarchy)
        self.proposal, self.angle = Proposal(self.mode, covariance), np.pi / 2
        self.work = len(hierarchy.field.layout.pattern.row) + len(self.target.data.offset) + 100
        with np.errstate(all="ignore"):
            pilot = HierarchyChain(self, np.random.default_rng(0))
            for length in (30, 50 * len(self.mode), 80 * len(self.mode)) if len(self.mode) else (30,):
                draws = pilot.advance(length, rate=1.0, keep=False)[0]
                self.proposal = pilot.proposal = pilot.proposal.learn(draws) if len(self.mode) else pilot.proposal
        self.angle = pilot.angle


class HierarchyChain:
    compiled = True

    def __init__(self, groundwork: Groundwork, rng: np.random.Generator) -> None:
        hierarchy = self.hierarchy = groundwork.hierarchy
        self.target, self.proposal, self.angle, self.rng = groundwork.target, groundwork.proposal, groundwork.angle, rng
        self.batch = int(np.clip(_WORK_A_BATCH / groundwork.work, 5, 500))
        self.stretch = min(self.batch // 5, 100)
        """How many independent proposals come between two steps of a random walk."""
        self.stride = 2.4 / math.sqrt(max(len(groundwork.mode), 1))
        laws = room_for(hierarchy.field, hierarchy.size), room_for(hierarchy.field, hierarchy.size)
        values = hierarchy.likelihood.kernel_values(np.zeros((1, hierarchy.likelihood.theta_size)))[0].copy()
        self.walker = Walker(laws, np.zeros((2, 3, hierarchy.size + hierarchy.field.size)), np.zeros(4), values)
        for spread in (1.5, 1.0, 0.3, 0.1, 0.0):  # start wide, unless that leaves the priors' limits
            self.walker.vectors[:, 0] = min(spread, 1) * rng.standard_normal(self.walker.vectors.shape[2])
            self.free = groundwork.mode + spread * self.proposal.root @ rng.standard_normal(len(groundwork.mode))
            self.walker.numbers[2:] = -np.inf, 0
            with np.errstate(all="ignore"):
                if self._iterate(self.free[None], np.zeros(1))[2][0, 0]:
                    return
        raise SympatryError("The data lie too far outside the priors' limits to sample. Widen the priors.")

    @cached_property
    def _target_here(self) -> Target:
        """With the kernel's address in this process, which may not be the one that laid the groundwork."""
        return self.target._replace(data=self.target.data._replace(kernel=self.hierarchy.likelihood.kernel()[0]))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_target_here"}

    def _iterate(self, free: Floats, log_proposal: Floats) -> tuple[Floats, Floats, Mask]:
        """Returns the hyperparameters and x after each iteration, and which of its two moves were accepted."""
        hierarchy, rng, count = self.hierarchy, self.rng, len(free)
        values = hierarchy.hyperparameters.raw(free)
        (coefficients, log_determinants), theta = hierarchy.hyperparameters.precision(values), hierarchy.theta(values)
        weight = (
            hierarchy.hyperparameters.log_prior(free) + log_determinants / 2 + hierarchy.likelihood.normaliser(theta)
        )
        scale = np.exp(-2 * theta[:, 0]) if hierarchy.likelihood.exact else np.ones(count)
        weight += scale * self.target.quadratic.value - log_proposal
        leaps = min(math.ceil(np.pi / 2 / self.angle - 1e-9), _MOST_LEAPS)
        angles = min(self.angle, np.pi / 2 / leaps) * rng.uniform(0.9, 1.2, count)
        x, trace = rng.standard_normal((count, self.walker.vectors.shape[2])), -rng.standard_exponential((count, 2))
        candidates = Candidates(coefficients, hierarchy.likelihood.kernel_values(theta), scale, weight)
        iterate(self._target_here, self.walker, candidates, angles, leaps, x, trace)
        accepted = trace > 0
        visited = np.vstack([self.free, free])[np.maximum.accumulate(accepted[:, 0] * np.arange(1, count + 1))]
        self.free = visited[-1]
        return visited, x, accepted

    def _jump(self, count: int, rate: float) -> tuple[Floats, Floats]:
        free = self.proposal.draw(self.rng, count)
        self.walker.numbers[2] -= self.proposal.log_density(self.free)
        visited, x, accepted = self._iterate(free, self.proposal.log_density(free))
        self.walker.numbers[2] += self.proposal.log_density(self.free)
        if rate:
            jumped, moved = accepted.mean(0)
            self.angle = min(self.angle * math.exp(min(rate * count / 3, 2) * (moved - 0.75)), np.pi / 2)
            if count >= 10 and jumped < 0.2:
                self.stretch = max(self.stretch // 3, 1)
        return visited, x

    def _walk(self, rate: float) -> tuple[Floats, Floats]:
        step = self.stride * self.proposal.root @ self.rng.standard_normal(len(self.free))
        visited, x, accepted = self._iterate((self.free + step)[None], np.zeros(1))
        self.stride *= math.exp(rate * (accepted[0, 0] - 0.3) / 2)
        return visited, x

    def advance(self, iterations: int, rate: float, keep: bool = True) -> tuple[Floats, Floats]:
        parts: list[tuple[Floats, Floats]] = []
        while iterations:
            walking = len(parts) % 2 and len(self.free)
            visited, x = self._walk(rate) if walking else self._jump(min(self.stretch, iterations), rate)
            parts.append((visited, x if keep else x[:0].copy()))
            iterations -= len(visited)
        return np.concatenate([visited for visited, _ in parts]), np.concatenate([x for _, x in parts])

    def escalate(self, lag: float) -> bool:
        return False

    def warm(self, rates: Floats) -> None:
        self.advance(len(rates), float(rates.mean()), keep=False)

    def draw(self, count: int, thin: int) -> Draws:
        free, x = (values[thin - 1 :: thin] for values in self.advance(count * thin, 0.0))
        size, field = self.hierarchy.size, self.hierarchy.field
        effects = field.effects(x[:, size:].astype(np.float32 if field.size > 10_000 else float, copy=False))
        draws = {"beta": x[:, :size].copy(), "parameters": self.hierarchy.hyperparameters.values(free)}
        return draws | {f"effects_{position}": values for position, values in enumerate(effects)}
