"""A structure is a normal law with a sparse precision over some units' effects."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from sympatry.arrays import Floats, Ints
from sympatry.errors import SympatryError, suggestion
from sympatry.formula import RandomTerm
from sympatry.model.distributions import Distribution


@dataclass(frozen=True)
class Parameter:
    name: str
    prior: Distribution
    start: float
    low: float = 0.0
    high: float = np.inf
    extra_shape: float | None = None
    """For a partial correlation: what its place in the matrix adds to the shape of an LKJ prior."""
    note: str = ""
    """Says what the prior is for, where that is not quite the value reported."""

    @property
    def is_sd(self) -> bool:
        return self.name.startswith("sd(")


def sd_parameter(name: str, scale: float) -> Parameter:
    """`scale` is an sd that would explain about all the variation that there is."""
    return Parameter(name, Distribution("half_student_t", (3.0, float(f"{scale:.3g}"))), scale / 2)


def share_parameter(name: str) -> Parameter:
    return Parameter(name, Distribution("beta", (1.0, 1.0)), 0.5, high=1.0)


class Entries(NamedTuple):
    """One triangle of a precision: each entry adds `multiple` times coefficient number `which`."""

    first: Ints
    second: Ints
    which: Ints
    multiple: Floats


def entries(*parts: tuple[Ints, Ints, Ints | int, Floats | float]) -> Entries:
    first, second, which, multiple = map(
        np.concatenate, zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)
    )
    return Entries(first, second, which, multiple.astype(float))


class Kriging(NamedTuple):
    """The law of new units, given the others: normal around a weighted sum of the nearest."""

    nearest: Ints
    """(rows, neighbours)"""
    weights: Sequence[Floats] | Floats
    """Each (rows, neighbours)."""
    which: Ints
    """The weights of each draw."""
    variance: Floats
    """(draws, rows)"""

    def mean(self, effects: Floats) -> Floats:
        if len(self.weights) == len(effects):
            near = effects[..., 0].take(self.nearest, axis=1)
            return np.asarray(np.einsum("sim,sim->si", near, np.asarray(self.weights)[self.which]))
        mean = np.empty(self.variance.shape)
        for number, weights in enumerate(self.weights):
            draws = np.flatnonzero(self.which == number)
            starts = np.arange(len(weights) + 1) * weights.shape[1]
            matrix = sparse.csr_array((weights.ravel(), self.nearest.ravel(), starts), (len(weights), effects.shape[1]))
            mean[draws] = (matrix @ effects[draws, :, 0].T).T
        return mean


def take_options(term: RandomTerm, **choices: tuple[object, ...]) -> dict[str, object]:
    """A term's options, each with its first choice as the default."""
    for key, value in term.options.items():
        if key not in choices:
            raise SympatryError(f"{term.label} has no option {key!r}. {suggestion(key, choices)}")
        if value not in choices[key]:
            raise SympatryError(f"In {term.label}, {key}= cannot be {value!r}. {suggestion(str(value), choices[key])}")
    return {key: term.options.get(key, options[0]) for key, options in choices.items()}


class Structure(ABC):
    """Unit g has the latent values `g * width` onwards. Parameter values are (draws, parameters).

    `coefficients` and `log_determinant` take the raw values, which are free within their limits and carry the priors.
    `contribution` takes the reported values, which `decode` makes of them.
    """

    label: str
    units: list[str]
    effects: list[str]
    """The names of what is reported for each unit."""
    parameters: list[Parameter]
    entries: Entries
    index: Ints
    """The unit of each training row."""
    slopes: Floats
    """(training rows, effects), and any further columns that `contribution` reads."""
    width: int = 1
    zero_sums: tuple[Ints, ...] = ()
    """Sets of latent values that each sum to zero."""
    incomplete = False
    """Whether the values are in an order in which a Cholesky factor may drop its fill and stay all but exact."""
    unit_sd = 1.0
    """The value of the first parameter, an sd, at which the effects have about unit variance."""

    @abstractmethod
    def coefficients(self, values: Floats) -> Floats:
        """From (draws, parameters) to the (draws, coefficients) of `entries`."""

    @abstractmethod
    def log_determinant(self, values: Floats) -> Floats:
        """Of the precision. With zero sums: the log of its nonzero eigenvalues' product times the sets' sizes."""

    @abstractmethod
    def locate(self, table: pd.DataFrame) -> tuple[Ints, Floats]:
        """`index` and `slopes` for other rows. A new unit is -1."""

    def decode(self, values: Floats) -> Floats:
        return values

    def encode(self, values: Floats) -> Floats:
        """The inverse of `decode`, for a structure with one effect a unit."""
        return values

    def adapt(self, named: Collection[str]) -> None:  # noqa: B027
        """Choose raw parameters that suit the data, where the user has `named` no prior for the reported ones."""

    @property
    def combination(self) -> Floats:
        """(width, effects): how latent values make the reported effects."""
        return np.eye(self.width)

    def contribution(self, index: Ints, slopes: Floats, effects: Floats, values: Floats) -> tuple[Floats, Floats]:
        """The mean and variance (draws, rows) that the term adds to eta, given its effects (draws, units, effects)."""
        mean = np.einsum("sie,ie->si", effects[:, index], slopes[:, : len(self.effects)] * (index >= 0)[:, None])
        new = index < 0
        if not new.any():
            return mean, np.zeros((len(effects), 1))
        variance = np.zeros(mean.shape)
        mean[:, new], variance[:, new] = self._new_units(slopes[new], effects, values)
        return mean, variance

    def _new_units(self, slopes: Floats, effects: Floats, values: Floats) -> tuple[Floats, Floats]:
        kriging = self.kriging(slopes, values)
        return kriging.mean(effects), kriging.variance

    def kriging(self, slopes: Floats, values: Floats) -> Kriging:
        """For rows at new units, from the reported values. Unless a structure says otherwise, they are independent."""
        nothing, variance = np.empty((len(slopes), 0), int), self.prior_variance(slopes, values)
        return Kriging(nothing, [nothing * 1.0], np.zeros(len(values), int), variance)

    def prior_variance(self, slopes: Floats, values: Floats) -> Floats:
        """(draws, rows)"""
        return np.outer((values[:, 0] / self.unit_sd) ** 2, np.ones(len(slopes)))
