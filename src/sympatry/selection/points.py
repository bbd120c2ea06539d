"""The rows that enter a likelihood: independent ones for the logistic model, or matched in choice sets."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import ClassVar

import numpy as np
from scipy.special import expit, log_expit

from sympatry.arrays import Floats, Ints
from sympatry.selection import choice, logistic
from sympatry.selection.runs import Runs, make_runs

NO_ANIMAL = -1


@dataclass(frozen=True, eq=False)
class Points(ABC):
    """Sorted by animal. Methods take `values` as columns by points."""

    kernels: ClassVar[ModuleType]
    """Has `expand` and `add_trace_slopes`."""
    rows: Ints
    """Where each point is in the table."""
    used: Floats
    weight: Floats
    offset: Floats
    animal: Ints

    @abstractmethod
    def take(self, matrix: Floats) -> Floats:
        """The values that count, from a matrix of the table's rows by columns."""

    @abstractmethod
    def runs(self, groups: Ints) -> Runs:
        """For a group number of each point."""

    @cached_property
    def _one_group(self) -> Runs:
        return self.runs(np.broadcast_to(0, len(self.rows)))

    def expand(self, values: Floats, beta: Floats) -> tuple[float, Floats, Floats]:
        """The log-likelihood, its gradient and the information."""
        score, lower = np.zeros((1, len(beta))), np.zeros((1, len(beta), len(beta)))
        loglik = self.kernels.expand(self._one_group, values, self.offset, beta[None], score, lower)
        return loglik, score[0], lower[0] + np.tril(lower[0], -1).T

    @abstractmethod
    def chances(self, eta: Floats) -> Floats:
        """Each point's chance of being a used one."""

    @abstractmethod
    def unit_logliks(self, eta: Floats) -> Floats:
        """The unweighted log-likelihood of each row or set."""

    @abstractmethod
    def of_animal(self, animal: int) -> "Points": ...

    @abstractmethod
    def splits(self, column: Floats) -> bool:
        """Whether no available point is above a used one with which it is compared."""

    @abstractmethod
    def independent_sums(self, scores: Floats) -> Floats:
        """Sum the points' scores over the smallest units that the likelihood takes to be independent."""

    @abstractmethod
    def uniform_residuals(self, eta: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Rows of the table, and for each a number that is independent and uniform if the model is right."""

    def _fields(self, chosen: Ints | slice) -> tuple[Ints, Floats, Floats, Floats, Ints]:
        return self.rows[chosen], self.used[chosen], self.weight[chosen], self.offset[chosen], self.animal[chosen]


class Independent(Points):
    kernels: ClassVar[ModuleType] = logistic

    @property
    def log_weight_ratio(self) -> float:
        """How much the weights lower the intercept."""
        return float(np.log(self.weight[self.used == 0].mean() / self.weight[self.used == 1].mean()))

    def take(self, matrix: Floats) -> Floats:
        return matrix.T.take(self.rows, axis=1)

    def runs(self, groups: Ints) -> Runs:
        return make_runs(self.used, self.weight, np.arange(len(self.rows) + 1), groups)

    def chances(self, eta: Floats) -> Floats:
        return np.asarray(expit(eta))

    def unit_logliks(self, eta: Floats) -> Floats:
        return np.asarray(log_expit(np.where(self.used == 1, eta, -eta)))

    def of_animal(self, animal: int) -> "Independent":
        return Independent(*self._fields(self._rows_of(animal)))

    def _rows_of(self, animal: int) -> Ints:
        return np.flatnonzero((self.animal == animal) | (self.animal == NO_ANIMAL))

    def with_own_pools(self) -> "Independent":
        """The available points that belong to no animal, repeated for each."""
        animals = np.unique(self.animal[self.animal != NO_ANIMAL])
        own = [self._rows_of(animal) for animal in animals]
        return Independent(*self._fields(np.concatenate(own))[:-1], animals.repeat(list(map(len, own))))

    def splits(self, column: Floats) -> bool:
        return bool(column[self.used == 1].min() >= column[self.used == 0].max())

    def independent_sums(self, scores: Floats) -> Floats:
        return scores

    def uniform_residuals(self, eta: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
        unused, noise = expit(-eta - self.log_weight_ratio), rng.random(len(eta))
        return self.rows, np.where(self.used == 1, unused + noise * (1 - unused), noise * unused)


@dataclass(frozen=True, eq=False)
class Matched(Points):
    """Sorted by animal and set. Every set has both kinds of point."""

    kernels: ClassVar[ModuleType] = choice
    starts: Ints
    """Each set's first point, and then the number of points."""

    @cached_property
    def set_index(self) -> Ints:
        return np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))

    def take(self, matrix: Floats) -> Floats:
        values = np.empty((matrix.shape[1], len(self.rows)))
        for column, out in zip(matrix.T, values, strict=True):
            choice.centre(np.require(column, float, ["C", "W"]), self.rows, self.starts, out)
        return values

    def runs(self, groups: Ints) -> Runs:
        return make_runs(self.used, np.empty(0), self.starts, groups[self.starts[:-1]])

    def chances(self, eta: Floats) -> Floats:
        choice.set_chances(eta, self.used, self.starts, chances := np.empty(len(eta)))
        return chances

    def loglik(self, eta: Floats) -> float:
        return choice.set_chances(eta, self.used, self.starts, np.empty(len(eta)))

    def unit_logliks(self, eta: Floats) -> Floats:
        return choice.set_logliks(eta, self.used, self.starts)

    def of_sets(self, chosen: Ints) -> "Matched":
        sizes = np.diff(self.starts)[chosen]
        starts = np.r_[0, sizes.cumsum()]
        return Matched(*self._fields((self.starts[chosen] - starts[:-1]).repeat(sizes) + np.arange(starts[-1])), starts)

    def of_animal(self, animal: int) -> "Matched":
        return self.of_sets(np.flatnonzero(self.animal[self.starts[:-1]] == animal))

    def varies(self, column: Ints) -> bool:
        """Whether a column of the table differs within any set."""
        own = column[self.rows]
        return bool((own != own[self.starts[:-1]].repeat(np.diff(self.starts))).any())

    def splits(self, column: Floats) -> bool:
        lowest = np.minimum.reduceat(np.where(self.used == 1, column, np.inf), self.starts[:-1])
        return bool((lowest >= np.maximum.reduceat(np.where(self.used == 0, column, -np.inf), self.starts[:-1])).all())

    def independent_sums(self, scores: Floats) -> Floats:
        return np.add.reduceat(scores, self.starts[:-1], axis=1)

    def uniform_residuals(self, eta: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
        # Ties are broken at random, because tables often put the used row first.
        order = np.lexsort((rng.random(len(eta)), eta, self.set_index))
        used, (below, at) = self.used[order], np.empty((2, len(eta)))
        choice.fill_cdf_steps(eta[order], used, self.starts, below, at)
        return self.rows[order][used == 1], (below + rng.random(len(eta)) * at)[used == 1]
