"""The parameters of a one-response model's structures, and of its family, as one unconstrained vector."""

from itertools import pairwise

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.families import Family
from sympatry.model.distributions import Distribution
from sympatry.model.structures import Parameter, Structure
from sympatry.numerics.compiling import compiled


def _in_its_place(parameter: Parameter) -> Distribution:
    if parameter.prior.name != "lkj":
        return parameter.prior
    return Distribution("lkj", (parameter.prior.arguments[0] + (parameter.extra_shape or 0),))


@compiled
def _within_limits(free: Floats, fixed: Floats, places: Ints, limits: Floats, values: Floats) -> None:
    """Stopping short of the limits keeps every precision finite."""
    for draw in range(len(free)):
        for k in range(len(fixed)):
            values[draw, k] = fixed[k]
        for k in range(len(places)):
            x, low, span = free[draw, k], limits[0, k], limits[1, k]
            share = 1 / (1 + np.exp(-min(max(x, -600), 25))) if limits[2, k] else np.exp(min(max(x, -100), 100))
            values[draw, places[k]] = low + span * (max(share, 1e-11) if low < 0 else share)


class Hyperparameters:
    """A free value is the log of the distance from the lower limit, or the logit between two limits.

    With `bayesian` false, priors only fix values. Methods take and return draws along a first axis.
    """

    def __init__(
        self, structures: list[Structure], parameters: list[Parameter], bayesian: bool, family: Family | None = None
    ) -> None:
        self.family = family if family and any(p.stands_for for p in family.parameters) else None
        self.structures, self.parameters, self.bayesian = structures, parameters, bayesian
        ends = np.cumsum([0] + [len(structure.parameters) for structure in structures])
        self.parts = [slice(start, stop) for start, stop in pairwise(ends)]
        self.free = np.flatnonzero([parameter.prior.fixed is None for parameter in parameters])
        self.fixed = np.array([parameter.prior.fixed or 0.0 for parameter in parameters])
        self.priors = [_in_its_place(parameters[position]) for position in self.free]
        self.low, self.high, start = (
            np.array([(p.low, p.high, p.start) for p in parameters]).reshape(-1, 3)[self.free].T
        )
        if bayesian:
            low, high = np.array([prior.support for prior in self.priors]).reshape(-1, 2).T
            self.low, self.high = np.maximum(self.low, low), np.minimum(self.high, high)
        self.bounded = np.isfinite(self.high)
        self.span = np.where(self.bounded, self.high - self.low, 1)
        self._limits = np.array([self.low, self.span, self.bounded], float)
        share = (start - self.low) / self.span
        share = np.where((share > 0) & (~self.bounded | (share < 1)), share, 0.5)
        self.start: Floats = np.log(share / (1 - share * self.bounded))

    def _combined(self, plain: Floats) -> Floats:
        """Gaps become cut-offs, for a family whose reported values depend on each other."""
        if self.family:
            own = plain[:, -self.family.size :]
            own[:] = self.family.reported(Family.theta_from(self.family, own))
        return plain

    def raw(self, free: Floats) -> Floats:
        """All parameters, as the structures and the likelihood take them."""
        return self._combined(self.plain(free))

    def plain(self, free: Floats) -> Floats:
        """All parameters, as their priors take them."""
        values = np.empty((len(free), len(self.fixed)))
        _within_limits(np.ascontiguousarray(free, float), self.fixed, self.free, self._limits, values)
        return values

    def freed(self, raw: Floats) -> Floats:
        """The inverse of `plain`."""
        share = np.clip((raw[:, self.free] - self.low) / self.span, 1e-12, np.where(self.bounded, 1 - 1e-9, np.inf))
        return np.asarray(np.log(share / (1 - share * self.bounded)))

    def decoded(self, raw: Floats) -> Floats:
        values = raw.copy()
        for structure, part in zip(self.structures, self.parts, strict=True):
            values[:, part] = structure.decode(values[:, part])
        return values

    def values(self, free: Floats) -> Floats:
        """All parameters, as they are reported."""
        return self.decoded(self.raw(free))

    def log_prior(self, free: Floats) -> Floats:
        """The density of the free values."""
        if not self.bayesian:
            return np.zeros(len(free))
        total = (free - 2 * np.logaddexp(0, free) * self.bounded).sum(1)
        for prior, values in zip(self.priors, self.plain(free).T[self.free], strict=True):
            total += prior.log_density(values)
        return np.asarray(total)

    def precision(self, values: Floats) -> tuple[Floats, Floats]:
        """All structures' coefficients side by side, from raw values, and the log determinant of their precision."""
        if len(self.structures) == 1:
            return self.structures[0].coefficients(own := values[:, self.parts[0]]), self.structures[0].log_determinant(
                own
            )
        pairs = [(structure, values[:, part]) for structure, part in zip(self.structures, self.parts, strict=True)]
        coefficients = np.hstack([np.empty((len(values), 0)), *(s.coefficients(own) for s, own in pairs)])
        return coefficients, sum((s.log_determinant(own) for s, own in pairs), np.zeros(len(values)))

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """Raw values from the priors."""
        values = np.tile(self.fixed, (count, 1))
        for position, prior, low, high in zip(self.free, self.priors, self.low, self.high, strict=True):
            values[:, position] = prior.draw(rng, count, low, high)
        return self._combined(values)
