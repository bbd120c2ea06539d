"""A family for each species, of which some are hurdles. The other species are unobserved in the rows of presence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sympatry.arrays import Floats, Ints, Mask
from sympatry.families.base import ONE, Family, Responses, Tables
from sympatry.families.binomial import Binomial
from sympatry.families.hurdle import Hurdle, HurdleLaw, TwoPartLaw
from sympatry.families.law import Law
from sympatry.families.links import LINKS
from sympatry.families.mixed import Mixed, of_species

_UNUSED = Binomial(LINKS["logit"])


def hurdles_in(family: Family, species: int) -> Mask:
    return np.array([isinstance(member, Hurdle) for member in family.each(species)], bool)


def mixture(families: Sequence[Family]) -> Mixed:
    return MixedHurdles(families) if any(isinstance(family, Hurdle) for family in families) else Mixed(families)


class MixedHurdles(Mixed):
    """`amount`, `binary` and `presence_level` are as a hurdle's. Any other species is all amount."""

    has_parts = True

    @cached_property
    def amount(self) -> Mixed:
        return Mixed([family.amount if isinstance(family, Hurdle) else family for family in self.families])

    @cached_property
    def binary(self) -> Mixed:
        return Mixed([family.binary if isinstance(family, Hurdle) else _UNUSED for family in self.families])

    def presence_level(self, data: Responses) -> Floats:
        levels = np.full(len(self.families), np.nan)
        for family, species, part in self._parts(data):
            if isinstance(family, Hurdle):
                levels[species] = family.presence_level(part)
        return levels

    def _tables_of(self, member: Family, data: Responses) -> Tables:
        y, weight, extra = member.kernel_tables(data)
        if isinstance(member, Hurdle):
            return y, weight, extra
        return np.tile(y, 2), np.hstack([weight, 0 * weight]), np.tile(extra, 2)

    def residuals(self, data: Responses, eta: Floats, theta: Floats) -> Floats:
        rows = data.y.shape[1]
        residuals = super().residuals(data, eta[:, :rows], theta)
        return np.pad(residuals, ((0, 0), (0, 2 * rows - residuals.shape[1])))


@dataclass(frozen=True)
class MixedHurdleLaw(TwoPartLaw):
    """Hands each species to the law of its own family."""

    family: MixedHurdles

    @cached_property
    def _laws(self) -> list[tuple[Ints, Law]]:
        laws: list[tuple[Ints, Law]] = []
        for family, species in self.family.members.items():
            own = self.take(species)
            theta = own.theta[..., : family.size]
            if isinstance(family, Hurdle):
                laws.append((species, HurdleLaw(family, theta, ONE, own.level, own.slope, own.spread)))
            else:
                laws.append((species, Law(family, theta, own.trials)))
        return laws

    def _each(self, method: str, tables: list[Floats], *first: Any) -> Floats:
        parts = [getattr(law, method)(*first, *(of_species(table, own) for table in tables)) for own, law in self._laws]
        *leading, _, rows = np.broadcast_shapes(*(part[..., :1, :].shape for part in parts))
        whole = np.empty((*leading, len(self.family.families), rows))
        for (species, _), part in zip(self._laws, parts, strict=True):
            whole[..., species, :] = part
        return whole

    def log_density(self, y: Floats, eta: Floats) -> Floats:
        return self._each("log_density", [y, eta])

    def slopes(self, y: Floats, eta: Floats) -> Floats:
        return self._by_differences(y, eta)

    def mean(self, eta: Floats) -> Floats:
        return self._each("mean", [eta])

    def expected(self, eta: Floats, variance: Floats) -> Floats:
        return self._each("expected", [eta, variance])

    def variance(self, eta: Floats) -> Floats:
        return self._each("variance", [eta])

    def cdf(self, y: Floats, eta: Floats) -> Floats:
        return self._each("cdf", [y, eta])

    def below(self, y: Floats, eta: Floats) -> Floats:
        return self._each("below", [y, eta])

    def presence(self, eta: Floats) -> Floats:
        return self._each("presence", [eta])

    def expected_presence(self, eta: Floats, variance: Floats) -> Floats:
        return self._each("expected_presence", [eta, variance])

    def draw(self, rng: np.random.Generator, eta: Floats) -> Floats:
        return self._each("draw", [eta], rng)


Hurdles = Hurdle | MixedHurdles
"""The families whose table has each row twice."""
