"""A one-response model as the engines take it: eta = offset + X beta + Z u, with u normal given the hyperparameters."""

from dataclasses import dataclass
from typing import NamedTuple

from sympatry.arrays import Floats
from sympatry.model.distributions import Distribution
from sympatry.model.field import Field
from sympatry.model.hyperparameters import Hyperparameters
from sympatry.model.likelihood import Likelihood


class CoefficientPriors(NamedTuple):
    """A prior for each of `rows @ beta + origin`."""

    rows: Floats
    origin: Floats
    distributions: list[Distribution]


@dataclass(frozen=True)
class Hierarchy:
    likelihood: Likelihood
    field: Field
    hyperparameters: Hyperparameters
    priors: CoefficientPriors

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return int(self.likelihood.covariates.shape[1])

    def theta(self, values: Floats) -> Floats:
        """From the hyperparameters' values."""
        return self.likelihood.theta(values)
