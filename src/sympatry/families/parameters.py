"""A family's parameters, such as a dispersion. Engines hold them as theta, on a scale without limits."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from scipy import special

from sympatry.arrays import Floats

Sharing: TypeAlias = Literal["dispersion", "cutoffs", "common", "species"]


@dataclass(frozen=True)
class FamilyParameter:
    """Theta is the value itself if it has no limits, its log if it has a lower one, and its logit between two."""

    name: str
    meaning: str
    low: float = 0.0
    high: float = np.inf
    sharing: Sharing = "dispersion"
    """The argument of `Model` that says which species share it; or that all do, or none."""
    centre: float = 0.0
    """The prior mean of theta."""
    width: float = 1.0
    """Its prior sd, as a multiple of a log dispersion's."""
    has_units: bool = False
    """Whether it is in the response's own units."""
    signed: bool = False
    reach: tuple[float, float] | None = None
    """The values that the family can compute with, where those are not all."""
    stands_for: str = ""
    """Says what `value` gives, where the family goes on to make the reported value from several slots."""

    @property
    def limits(self) -> tuple[float, float]:
        """Of the reported value. A cut-off that follows another may have any sign."""
        return (-np.inf, np.inf) if self.signed else (self.low, self.high)

    def value(self, theta: Floats) -> Floats:
        if self.low == -np.inf:
            return theta
        return np.asarray(
            self.low + (np.exp(theta) if self.high == np.inf else (self.high - self.low) * special.expit(theta))
        )

    def theta(self, value: Floats) -> Floats:
        if self.low == -np.inf:
            return value
        return np.asarray(np.log(value - self.low) - (0 if self.high == np.inf else np.log(self.high - value)))
