"""What every family declares. Engines and results reach a family only through this interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from sympatry.arrays import Floats, Mask
from sympatry.families.kernel import Cell
from sympatry.families.links import Link


class Family(ABC):
    """The law of a response y given its linear predictor eta and theta, the log of its dispersion.

    Methods on single values broadcast their arguments. `y` and `weight` tables are species by rows, with weight
    zero where a cell was not observed. A family without a dispersion ignores theta.
    """

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    """The links that the family takes, the default first."""
    values: ClassVar[str]
    """The valid responses, in words."""
    dispersion: ClassVar[str | None] = None
    """What users call exp(theta)."""
    has_units: ClassVar[bool] = False
    """Whether eta and the dispersion are in the response's own units, and so follow a change of them."""
    has_trials: ClassVar[bool] = False

    def __init__(self, link: Link) -> None:
        self.link = link

    @abstractmethod
    def valid(self, y: Floats) -> Mask:
        """Which finite values the family can produce."""

    @abstractmethod
    def cell(self, y: Floats) -> Cell:
        """The compiled formula for one cell of this table."""

    @abstractmethod
    def normaliser(self, y: Floats, weight: Floats) -> Callable[[Floats], Floats]:
        """A function from each species' theta to the sum of what `cell` leaves out of its log density."""

    @abstractmethod
    def variance(self, mean: Floats, theta: Floats) -> Floats: ...

    @abstractmethod
    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        """Twice the log-likelihood lost against a mean of exactly y."""

    @abstractmethod
    def cdf(self, y: Floats, mean: Floats, theta: Floats) -> Floats: ...

    @abstractmethod
    def draw(self, rng: np.random.Generator, mean: Floats, theta: Floats, weight: Floats) -> Floats: ...

    @abstractmethod
    def start(self, y: Floats, weight: Floats) -> tuple[Floats, Floats]:
        """A rough, finite eta and theta for each species."""

    def theta_range(self, y: Floats, weight: Floats) -> tuple[Floats, Floats]:
        """Limits for each species, beyond which the likelihood is flat or, at a perfect fit, infinite."""
        return np.full(len(y), -np.inf), np.full(len(y), np.inf)

    def ends(self, y: Floats) -> tuple[Mask, Mask]:
        """The cells whose likelihood keeps rising as eta falls, and those where it does as eta rises."""
        return np.zeros(y.shape, bool), np.zeros(y.shape, bool)

    def suits_single_precision(self, y: Floats) -> bool:
        """Whether `cell` in single precision is right to about 0.001 on this table."""
        return False

    def exact_expectation(self, y: Floats, mean: Floats, variance: Floats, theta: Floats) -> list[Floats] | None:
        """For a normal eta, if a closed form exists: E of `cell` and of the curvature's first two derivatives."""
        return None
