"""A family with its parameters and trials filled in, as everything after the fit uses it."""

from dataclasses import dataclass, replace

import numpy as np

from sympatry.arrays import Floats, Ints, Mask
from sympatry.families.base import Cells, Family
from sympatry.families.kernel import CURVATURE
from sympatry.numerics.quadrature import normal_average

_STEP = 1e-3


@dataclass(frozen=True)
class Law:
    """Methods broadcast over (draws, species, rows). With trials, y is the share of successes."""

    family: Family
    theta: Floats
    """(draws or 1, species, rows or 1, parameters)"""
    trials: Floats
    """(rows,) or (species, rows)"""

    @property
    def log_link(self) -> Mask:
        """(species, 1): whose mean grows exponentially with eta."""
        return np.array([[family.link.name == "log"] for family in self.family.each(self.theta.shape[1])])

    def take(self, species: slice | Ints) -> "Law":
        trials = self.trials[species] if self.trials.ndim == 2 else self.trials
        return replace(self, family=self.family.take(species), theta=self.theta[:, species], trials=trials)

    def log_density(self, y: Floats, eta: Floats) -> Floats:
        """NaN where y is."""
        return self.family.log_density(y, eta, self.theta, self.trials)

    def slopes(self, y: Floats, eta: Floats) -> Floats:
        """The log density, its derivative in eta and minus its second derivative, which may be negative."""
        return self.family.slopes(y, eta, self.theta, self.trials)

    def cells(self, y: Floats, shape: tuple[int, ...]) -> tuple[Cells, Floats]:
        """As `Family.cells`. A law that is more than one family has no quick way."""

        def slowly(eta: Floats, wanted: int) -> Floats:
            return self.slopes(y, eta) if wanted == CURVATURE else self.log_density(y, eta)[None]

        return (type(self) is Law and self.family.cells(y, self.theta, self.trials, shape)) or (slowly, np.zeros(1))

    def _by_differences(self, y: Floats, eta: Floats) -> Floats:
        """`slopes`, for a law that is more than its family."""
        below, here, above = (self.log_density(y, eta + step) for step in (-_STEP, 0, _STEP))
        return np.array([here, (above - below) / (2 * _STEP), (2 * here - above - below) / _STEP**2])

    def mean(self, eta: Floats) -> Floats:
        return self.family.mean(eta, self.theta, self.trials)

    def expected(self, eta: Floats, variance: Floats) -> Floats:
        """The mean, averaged over a normal linear predictor."""
        return self.family.expected(eta, variance, self.theta, self.trials)

    def variance(self, eta: Floats) -> Floats:
        return self.family.variance(eta, self.theta, self.trials)

    def link_variance(self, eta: Floats) -> Floats:
        return self.family.link_variance(eta, self.theta)

    def cdf(self, y: Floats, eta: Floats) -> Floats:
        return self.family.cdf(y, eta, self.theta, self.trials)

    def below(self, y: Floats, eta: Floats) -> Floats:
        """P(Y < y)"""
        return self.family.below(y, eta, self.theta, self.trials)

    def presence(self, eta: Floats) -> Floats:
        """P(Y > 0)"""
        return self.family.presence(eta, self.theta, self.trials)

    def expected_presence(self, eta: Floats, variance: Floats) -> Floats:
        return normal_average(self.presence, eta, variance)

    def draw(self, rng: np.random.Generator, eta: Floats) -> Floats:
        return self.family.draw(rng, eta, self.theta, self.trials)
