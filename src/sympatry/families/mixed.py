"""A family for each species. Species are the last axis but one of every table, and of theta without its parameters."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sympatry.arrays import Floats, Ints, Mask
from sympatry.families.base import ONE, Family, Responses, Tables
from sympatry.families.kernel import Kernel
from sympatry.families.links import Link


class _VariousLinks(Link):
    name = "link"

    def predictor(self, mean: Floats) -> Floats:
        raise TypeError("Each species has its own link.")

    mean = predictor  # type: ignore[assignment]


def of_species(values: Floats, species: Ints) -> Floats:
    return values.take(species, axis=-2) if values.ndim > 1 and values.shape[-2] > 1 else values


def _side_by_side(parts: Sequence[tuple[Ints, Floats]]) -> Floats:
    """Tables for some species each, as one; narrower ones are padded with zeros."""
    whole = np.zeros((sum(len(species) for species, _ in parts), max(part.shape[1] for _, part in parts)))
    for species, part in parts:
        whole[species, : part.shape[1]] = part
    return whole


class Mixed(Family):
    name = "mixed"
    values = "what each species' family takes"

    def __init__(self, families: Sequence[Family]) -> None:
        links = {family.link for family in families}
        super().__init__(links.pop() if len(links) == 1 else _VariousLinks())
        self.families = list(families)
        self.members = {
            family: np.flatnonzero([other is family for other in families]) for family in dict.fromkeys(families)
        }
        self.parameters = max((family.parameters for family in self.members), key=len)
        self.has_units = all(family.has_units for family in self.members)
        self.has_trials = all(family.has_trials for family in self.members)
        self.log_concave = all(family.log_concave for family in self.members)

    def describe(self) -> str:
        return ", ".join(f"{family.describe()} ({len(species)} species)" for family, species in self.members.items())

    def each(self, species: int) -> Sequence[Family]:
        return self.families

    def take(self, species: slice | Ints) -> Family:
        return type(self)([self.families[j] for j in np.arange(len(self.families))[species]])

    def adapted(self, y: Floats) -> Family:
        adapted = {family: family.adapted(y[species]) for family, species in self.members.items()}
        return type(self)([adapted[family] for family in self.families])

    def _converted(self, method: str, theta: Floats) -> Floats:
        result = np.zeros(theta.shape)
        for family, species in self.members.items():
            result[..., species, : family.size] = getattr(family, method)(theta[..., species, : family.size])
        return result

    def reported(self, theta: Floats) -> Floats:
        return self._converted("reported", theta)

    def theta_from(self, values: Floats) -> Floats:
        return self._converted("theta_from", values)

    def _parts(self, data: Responses) -> Iterator[tuple[Family, Ints, Responses]]:
        return ((family, species, data.take(species)) for family, species in self.members.items())

    def valid(self, y: Floats) -> Mask:
        return _side_by_side([(species, 1.0 * f.valid(y[species])) for f, species in self.members.items()]) > 0

    def kernel(self, data: Responses) -> Kernel:
        raise TypeError("Each species has its own kernel.")

    def kernels(self, data: Responses) -> list[Kernel]:
        kernels = {family: family.kernel(part) for family, _, part in self._parts(data)}
        return [kernels[family] for family in self.families]

    def _tables_of(self, member: Family, data: Responses) -> Tables:
        return member.kernel_tables(data)

    def kernel_tables(self, data: Responses) -> Tables:
        parts = [(species, self._tables_of(family, part)) for family, species, part in self._parts(data)]
        y, weight, extra = (_side_by_side([(species, tables[k]) for species, tables in parts]) for k in range(3))
        return y, weight, extra

    def kernel_values(self, theta: Floats) -> Floats:
        return _side_by_side([(own, f.kernel_values(theta[own, : f.size])) for f, own in self.members.items()])

    def normaliser(self, data: Responses) -> Callable[[Floats], Floats]:
        parts = [(species, family.size, family.normaliser(part)) for family, species, part in self._parts(data)]
        return lambda theta: _side_by_side([(own, total(theta[own, :size])[:, None]) for own, size, total in parts])[
            :, 0
        ]

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        both = _side_by_side([(own, np.column_stack(family.start(part))) for family, own, part in self._parts(data)])
        return both[:, 0], both[:, 1:]

    def theta_range(self, data: Responses) -> tuple[Floats, Floats]:
        parts = [(species, family.theta_range(part)) for family, species, part in self._parts(data)]
        low, high = (_side_by_side([(species, limits[side]) for species, limits in parts]) for side in range(2))
        return low, high

    def residuals(self, data: Responses, eta: Floats, theta: Floats) -> Floats:
        parts = self._parts(data)
        return _side_by_side([(own, f.residuals(part, eta[own], theta[own, : f.size])) for f, own, part in parts])

    def suits_single_precision(self, data: Responses) -> bool:
        return all(family.suits_single_precision(part) for family, _, part in self._parts(data))

    def smoothness(self, theta: Floats) -> Floats:
        parts = [(own, family.smoothness(theta[own, : family.size])[:, None]) for family, own in self.members.items()]
        return _side_by_side(parts)[:, 0]

    def _each(self, method: str, tables: list[Floats], theta: Floats, trials: Floats | None, *first: Any) -> Floats:
        later = [] if trials is None else [trials]
        shape = np.broadcast_shapes(theta.shape[:-1], *(table.shape for table in tables + later))
        result = np.empty((3, *shape) if method == "slopes" else shape)
        for family, species in self.members.items():
            own = theta.take(species, axis=-3)[..., : family.size]
            arguments = (
                *(of_species(table, species) for table in tables),
                own,
                *(of_species(table, species) for table in later),
            )
            result[..., species, :] = getattr(family, method)(*first, *arguments)
        return result

    def cells(self, y: Floats, theta: Floats, trials: Floats, shape: tuple[int, ...]) -> None:
        return None

    def log_density(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self._each("log_density", [y, eta], theta, trials)

    def slopes(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self._each("slopes", [y, eta], theta, trials)

    def mean(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self._each("mean", [eta], theta, trials)

    def expected(self, eta: Floats, variance: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self._each("expected", [eta, variance], theta, trials)

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self._each("variance", [eta], theta, trials)

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self._each("cdf", [y, eta], theta, trials)

    def below(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self._each("below", [y, eta], theta, trials)

    def presence(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self._each("presence", [eta], theta, trials)

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        whole = np.broadcast_to(eta, np.broadcast_shapes(eta.shape, theta.shape[:-1]))
        return self._each("draw", [whole], theta, trials, rng)

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        return self._each("deviance", [y, mean], theta, None)

    def link_variance(self, eta: Floats, theta: Floats) -> Floats:
        return self._each("link_variance", [eta], theta, None)
