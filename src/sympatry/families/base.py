"""What every family declares. Engines and results reach a family only through this interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from sympatry.arrays import Floats, Ints, Mask
from sympatry.families.kernel import CURVATURE, DENSITY, Kernel, evaluate
from sympatry.families.links import Link
from sympatry.families.parameters import FamilyParameter
from sympatry.numerics.quadrature import log_linear_average, normal_average

ONE: Floats = np.ones(1)
_REACH, _HALVINGS = 32.0, 32
Tables: TypeAlias = tuple[Floats, Floats, Floats]
Cells: TypeAlias = Callable[[Floats, int], Floats]
"""From eta, and how much is wanted, to a kernel's three tables."""


class Responses(NamedTuple):
    """Tables of species by rows. `weight` is zero where a cell is unobserved; it and `trials` may be a single row."""

    y: Floats
    """With trials, the share of successes."""
    weight: Floats
    trials: Floats

    @classmethod
    def of(cls, family: "Family", y: Floats, weight: Floats | None, trials: Floats | None) -> "Responses":
        """From a table with NaN where it is unobserved."""
        y, missing, ones = np.require(y, float, ["C", "W"]), np.isnan(y), np.ones(y.shape[1])
        weight, trials = (np.array(ones if part is None else part, float, ndmin=2) for part in (weight, trials))
        if missing.any():
            y = np.where(missing, [[member.example] for member in family.each(len(y))], y)
            weight = weight * ~missing
        return cls(y, weight, trials)

    @property
    def weights(self) -> Floats:
        return np.broadcast_to(self.weight, self.y.shape)

    def take(self, species: slice | Ints) -> "Responses":
        return Responses(self.y[species], *(part[species] if len(part) > 1 else part for part in self[1:]))

    def average(self, values: Floats, prior: float = 0.0, strength: float = 1e-300) -> Floats:
        """Each species' weighted mean, with `strength` further cells at the value `prior`."""
        total = np.einsum("ji,ji->j", np.broadcast_to(values, self.y.shape), self.weights)
        return np.asarray((total + prior * strength) / (self.weights.sum(1) + strength))

    def tally(self) -> tuple[Ints, Floats, Floats, Floats]:
        """Each species' distinct pairs of y and trials, as (species, y, trials, total weight)."""
        species, rows = np.nonzero(self.weights)
        y, trials = self.y[species, rows], np.broadcast_to(self.trials, self.y.shape)[species, rows]
        code = np.unique(y, return_inverse=True)[1]
        if self.trials.min() < self.trials.max():
            code = np.unique(code * (trials.max() + 1) + trials, return_inverse=True)[1]
        _, first, position = np.unique(code * len(self.y) + species, return_index=True, return_inverse=True)
        times = np.bincount(position, self.weights[species, rows], len(first)).astype(float)
        return species[first], y[first], trials[first], times


def _root(falling: Callable[[Floats], Floats]) -> Floats:
    """By bisection, for each cell at once; the limit, where there is none."""
    eta, step = np.zeros(1), _REACH
    for _ in range(_HALVINGS):
        step /= 2
        eta = eta + step * np.sign(falling(eta))
    return eta


class Family(ABC):
    """The law of a response y given its linear predictor eta and theta, which holds the family's `parameters`.

    Theta has them in its last axis: (species, parameters) for a table. Methods on single values broadcast y, eta,
    `trials` and the other axes of theta. With trials y is the share of successes; for a Gaussian response `trials`
    divides the variance.
    """

    name: str
    links: ClassVar[tuple[str, ...]]
    """The links that the family takes, the default first."""
    values: str
    """The valid responses, in words."""
    example: float = 0.0
    """A valid response, which stands in the unobserved cells."""
    parameters: tuple[FamilyParameter, ...] = ()
    has_units = False
    """Whether eta is in the response's own units, and so follows a change of them."""
    has_trials = False
    least_trials = 1
    """How many trials some cell needs for the parameters to be identified."""
    is_normal = False
    has_parts = False
    """Whether a second formula, for presence or detection, stands beside that of eta."""
    log_concave = True
    """Whether the curvature is never negative."""
    constant_varies = False
    """Whether `constant` depends on theta."""

    def __init__(self, link: Link) -> None:
        self.link = link

    @property
    def dispersion(self) -> str | None:
        """The name of the first parameter."""
        return self.parameters[0].name if self.parameters else None

    @property
    def size(self) -> int:
        """The length of theta's last axis."""
        return len(self.parameters)

    def describe(self) -> str:
        return f"{self.name} with {self.link.name} link"

    def each(self, species: int) -> Sequence["Family"]:
        """The family of each species."""
        return [self] * species

    def take(self, species: slice | Ints) -> "Family":
        """The family of some of the species."""
        return self

    def adapted(self, y: Floats) -> "Family":
        """For a family whose parameters depend on what the table holds: species by rows, with NaN if unobserved."""
        return self

    def reported(self, theta: Floats) -> Floats:
        """The values of the parameters."""
        values = theta.copy()
        for slot, parameter in enumerate(self.parameters):
            values[..., slot] = parameter.value(theta[..., slot])
        return values

    def theta_from(self, values: Floats) -> Floats:
        """The inverse of `reported`."""
        theta = values.copy()
        for slot, parameter in enumerate(self.parameters):
            theta[..., slot] = parameter.theta(values[..., slot])
        return theta

    # What the engines use, on whole tables.

    @abstractmethod
    def valid(self, y: Floats) -> Mask:
        """Which finite values the family can produce; with trials, which numbers of successes out of one."""

    @abstractmethod
    def kernel(self, data: Responses) -> Kernel:
        """The compiled formula for this table."""

    def kernels(self, data: Responses) -> list[Kernel]:
        return [self.kernel(data)] * len(data.y)

    def kernel_tables(self, data: Responses) -> Tables:
        """The y, weight and extra that the kernel reads."""
        return data

    def kernel_values(self, theta: Floats) -> Floats:
        """What the kernel needs of theta, for each species."""
        return theta if self.size else np.zeros((len(theta), 1))

    def constant(self, y: Floats, theta: Floats, trials: Floats) -> Floats:
        """The part of the log density that the kernel leaves out, which must be free of eta."""
        return np.zeros(1)

    def normaliser(self, data: Responses) -> Callable[[Floats], Floats]:
        """A function from theta to each species' sum of `constant`."""
        if type(self).constant is Family.constant:
            return lambda theta: np.zeros(len(theta))
        species, y, trials, times = data.tally()

        def total(theta: Floats) -> Floats:
            return np.bincount(species, times * self.constant(y, theta[species], trials), len(theta)).astype(float)

        if self.constant_varies:
            return total
        fixed = total(np.zeros((len(data.y), self.size)))
        return lambda theta: fixed

    @abstractmethod
    def start(self, data: Responses) -> tuple[Floats, Floats]:
        """A rough, finite eta and theta for each species."""

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        """Limits for each species, beyond which the likelihood is flat or, at a perfect fit, infinite."""
        limit = np.full((len(data.y), self.size), 12.0)
        return -limit, limit

    def coupled(self) -> list[tuple[int, int]]:
        """The pairs of slots in which the log density may have a mixed derivative."""
        return list(combinations(range(self.size), 2))

    def residuals(self, data: Responses, eta: Floats, theta: Floats) -> Floats:
        """Of about unit variance, for starting values."""
        given = theta[:, None], data.trials
        return np.asarray((data.y - self.mean(eta, *given)) / np.sqrt(self.variance(eta, *given) + 1e-12))

    def ends(self, y: Floats) -> tuple[Mask, Mask]:
        """The cells whose likelihood keeps rising as eta falls, and those where it does as eta rises."""
        return np.zeros(y.shape, bool), np.zeros(y.shape, bool)

    def suits_single_precision(self, data: Responses) -> bool:
        """Whether the kernel in single precision is right to about 0.001 on this table."""
        return False

    def smoothness(self, theta: Floats) -> Floats:
        """For each species, how many times the probit's variance of eta a quadrature rule can span."""
        return np.full(len(theta), self.link.smoothness)

    def exact_expectation(self, y: Floats, mean: Floats, variance: Floats, theta: Floats) -> list[Floats] | None:
        """For a normal eta, if a closed form exists: E of the cell and of the curvature's first two derivatives."""
        return None

    # The law of single values.

    def _cells(self, y: Floats, theta: Floats, trials: Floats, shape: tuple[int, ...]) -> Cells:
        shape = np.broadcast_shapes(y.shape, shape, theta.shape[:-1], trials.shape, (1,))
        if not np.prod(shape):
            return lambda eta, wanted: np.zeros((3, *shape))
        # One run of the kernel is the last axis, unless theta changes along it.
        runs = shape if theta.ndim < 2 or theta.shape[-2] == 1 else (*shape, 1)
        theta = theta if runs is shape else theta[..., None, :]
        thetas = np.broadcast_to(theta, (*runs[:-1], 1, theta.shape[-1])).reshape(int(np.prod(runs[:-1])), -1)

        def table(values: Floats) -> Floats:
            repeats = values.ndim <= 2 and runs is shape  # the same for every draw
            return np.broadcast_to(values, shape[-2:] if repeats else shape).reshape(-1, runs[-1])

        y, trials = np.broadcast_arrays(np.where(np.isnan(y), self.example, y), trials)
        data = Responses(table(y), np.ones((1, runs[-1])), table(trials))
        first, second, third = (np.array(part, float, order="C") for part in self.kernel_tables(data))
        kernels = np.full(len(thetas), self.kernel(data).address())
        values = np.array(self.kernel_values(thetas), float, order="C")

        def cells(eta: Floats, wanted: int) -> Floats:
            etas = np.require(eta if eta.shape == shape else np.broadcast_to(eta, shape), float, ["C", "W"])
            return evaluate(kernels, wanted, (first, second, third), etas.reshape(len(values), -1), values).reshape(
                3, *shape
            )

        return cells

    def _constant(self, y: Floats, theta: Floats, trials: Floats) -> Floats:
        missing = np.isnan(y)
        return np.where(missing, np.nan, self.constant(np.where(missing, self.example, y), theta, trials))

    def cells(self, y: Floats, theta: Floats, trials: Floats, shape: tuple[int, ...]) -> tuple[Cells, Floats] | None:
        """For many etas of this shape: a quick way to `slopes`, and what it leaves out of the log density."""
        return self._cells(y, theta, trials, shape), self._constant(y, theta, trials)

    def log_density(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        """NaN where y is."""
        return np.asarray(self._cells(y, theta, trials, eta.shape)(eta, DENSITY)[0] + self._constant(y, theta, trials))

    def slopes(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        """The log density, its derivative in eta and minus its second derivative, along a new first axis."""
        cells = self._cells(y, theta, trials, eta.shape)(eta, CURVATURE)
        cells[0] += self._constant(y, theta, trials)
        return np.where(np.isnan(y), np.nan, cells)

    def mean(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.link.mean(eta)

    def expected(self, eta: Floats, variance: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        """The mean, averaged over a normal linear predictor."""
        if type(self).mean is Family.mean:
            return self.link.expected(eta, variance)
        if self.link.name != "log":
            return normal_average(lambda at: self.mean(at, theta, trials), eta, variance, self.link.smoothness)
        return log_linear_average(lambda at: self.mean(at, theta, trials), eta, variance)

    @abstractmethod
    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats: ...

    @abstractmethod
    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats: ...

    def below(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        """P(Y < y)"""
        return self.cdf(y, eta, theta, trials)

    def presence(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        """P(Y > 0)"""
        return 1 - self.cdf(np.zeros(1), eta, theta, trials)

    @abstractmethod
    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats: ...

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        """Twice the log-likelihood that one trial loses against the best mean for y."""
        y = np.where(self.valid(y), y, self.example)
        eta = _root(lambda at: mean - self.mean(at, theta))
        best = _root(lambda at: self.slopes(y, at, theta)[1])
        return np.maximum(2 * (self.log_density(y, best, theta) - self.log_density(y, eta, theta)), 0)

    def link_variance(self, eta: Floats, theta: Floats) -> Floats:
        """The variance of an observation on the scale of eta (Nakagawa et al. 2017), to set beside that of terms."""
        if self.link.name == "log":
            return np.asarray(np.log1p(self.variance(eta, theta) / np.maximum(self.mean(eta, theta), 1e-100) ** 2))
        return self.variance(eta, theta) if self.link.name == "identity" else np.full(eta.shape, self.link.variance)
