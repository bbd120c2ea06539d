"""Detections on repeat visits (MacKenzie et al. 2002). A row is a visit, and eta is the same for all of a site's.

The site is occupied with chance F(eta), and then each visit detects with a chance whose logit is linear in theta.
The engines see each site's whole likelihood in the row of its first visit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from sympatry.arrays import Floats, Ints
from sympatry.families.base import Responses, Tables
from sympatry.families.binomial import Binomial, logit
from sympatry.families.composite import SparseLookup
from sympatry.families.inflated import with_excess
from sympatry.families.kernel import DENSITY, Cell, Kernel, Triple, Values, evaluate, named
from sympatry.families.law import Law
from sympatry.families.links import LINKS, Link
from sympatry.families.parameters import FamilyParameter
from sympatry.numerics.elementary import like

_REMEMBERED = 10


@cache
def _cell(binary: Cell) -> Cell:
    def cell(detected: float, eta: float, place: float, values: Values) -> Triple:
        """The value is the log odds that an occupied site gives no detection. `normaliser` has the rest."""
        return with_excess(binary(detected, eta, place, values), detected == like(eta, 0), values[0])

    return named(f"occupancy_{binary.__name__}", cell)


class Visits(NamedTuple):
    site: Ints
    """Of each row."""
    design: Floats
    """(rows, terms): of detection, on the user's scale."""
    change: Floats
    """From theta to the user's coefficients."""
    names: Sequence[str]
    detections: Floats
    """Species by rows, with NaN where unobserved."""


class Occupancy(Binomial):
    """The methods on single values are those of being occupied; `OccupancyLaw` has those of a visit."""

    name = "occupancy"
    has_trials = False
    has_parts = True
    log_concave = False
    constant_varies = True

    def __init__(self, link: Link, visits: Visits | None = None) -> None:
        super().__init__(link)
        meaning = "A coefficient of the logit of the chance that a visit to an occupied site detects the species."
        self.parameters = tuple(
            FamilyParameter(f"detection({name})", meaning, -np.inf, sharing="species", width=0.6)
            for name in (visits.names if visits else ["Intercept"])
        )
        if visits:
            self.visits, rows = visits, np.arange(len(visits.site))
            self.design = np.ascontiguousarray((visits.design @ visits.change).T)
            self.members = sparse.csr_array((np.ones(len(rows)), (visits.site, rows)))
            self.first_rows = np.unique(visits.site, return_index=True)[1]
            self.first = np.isin(rows, self.first_rows)
            self.seen, self.found = 1.0 * ~np.isnan(visits.detections), np.nan_to_num(visits.detections)
            self.visited, self.detected = self._by_site(self.seen) > 0, self._by_site(self.found) > 0
            self._recent: list[tuple[bytes, Floats]] = []
            """The kernel and the normaliser ask in turn for the same few thetas."""

    def _by_site(self, by_row: Floats) -> Floats:
        return np.asarray((self.members @ by_row.T).T)

    def log_missed(self, theta: Floats) -> Floats:
        """(species, sites): the log chance that every visit to an occupied site fails."""
        if (missed := dict(self._recent).get(key := theta.tobytes())) is None:
            kernels, nothing = np.full(len(theta), Kernel(logit).address()), np.zeros((1, len(self.first)))
            cells = evaluate(kernels, DENSITY, (nothing, self.seen, nothing), theta @ self.design, theta.copy())
            missed = np.minimum(self._by_site(cells[0]), -1e-12)
            self._recent = [(key, missed), *self._recent[:_REMEMBERED]]
        return missed

    def reported(self, theta: Floats) -> Floats:
        return theta @ self.visits.change.T

    def theta_from(self, values: Floats) -> Floats:
        return np.asarray(values @ np.linalg.inv(self.visits.change).T)

    def kernel(self, data: Responses) -> Kernel:
        return SparseLookup(_cell(super().kernel(data).cell))

    def kernel_tables(self, data: Responses) -> Tables:
        site = self.visits.site
        return 1.0 * self.detected[:, site], 1.0 * self.visited[:, site] * self.first, 1.0 * site[None]

    def kernel_values(self, theta: Floats) -> Floats:
        missed = self.log_missed(theta)
        return np.asarray(missed - np.log(-np.expm1(missed)))

    def normaliser(self, data: Responses) -> Callable[[Floats], Floats]:
        # A detection multiplies the chance that all visits fail by its own odds.
        at_detections, undetected = self.found @ self.design.T, self.visited & ~self.detected

        def total(theta: Floats) -> Floats:
            missed = self.log_missed(theta)
            by_site = missed * self.detected + np.log(-np.expm1(missed)) * undetected
            return np.asarray(by_site.sum(1) + (at_detections * theta).sum(1))

        return total

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        share = (self.detected.sum(1) + 0.5) / (self.visited.sum(1) + 1)
        chance = (self.found.sum(1) + 0.5) / ((self.seen * self.detected[:, self.visits.site]).sum(1) + 1)
        constant = np.linalg.lstsq(self.design.T, np.ones(len(self.first)))[0]
        return self.link.predictor(np.minimum(share * 1.1, (1 + share) / 2)), np.outer(
            special.logit(0.9 * chance), constant
        )

    def residuals(self, data: Responses, eta: Floats, theta: Floats) -> Floats:
        detected = 1.0 * (self._by_site(data.y * data.weight) > 0)[:, self.visits.site]
        return super().residuals(data._replace(y=detected), eta, theta)


@dataclass(frozen=True)
class OccupancyLaw(Law):
    """Densities and cdfs are given the site's earlier rows, so that a site's densities add up to its likelihood."""

    detection: Floats
    """(draws, species, rows): the chance that the visit detects what is there."""
    site: Ints

    @classmethod
    def of(cls, law: Law, design: Floats, site: Ints) -> "OccupancyLaw":
        detection = LINKS["logit"].mean(law.family.reported(law.theta[:, :, 0]) @ design.T)
        return cls(law.family, law.theta, law.trials, np.minimum(detection, 1 - 1e-15), site)

    def take(self, species: slice | Ints) -> "OccupancyLaw":
        return replace(self, theta=self.theta[:, species], detection=self.detection[:, species])

    def _earlier(self, values: Floats) -> Floats:
        """For each row, the sum over the site's rows before it."""
        order = np.argsort(self.site, kind="stable")
        ordered = values[..., order]
        before = ordered.cumsum(-1) - ordered
        return np.asarray(
            (before - before[..., np.searchsorted(self.site[order], self.site[order])])[..., np.argsort(order)]
        )

    def _chance(self, y: Floats, eta: Floats) -> Floats:
        y, occupied = y + np.zeros(len(self.site)), self.family.link.mean(eta)
        unseen = occupied * np.exp(self._earlier(np.log1p(-self.detection) * (y == 0)))
        return self.detection * np.where(
            self._earlier(1.0 * (y == 1)) > 0, 1, unseen / (unseen + (1 - occupied) + 1e-300)
        )

    def log_density(self, y: Floats, eta: Floats) -> Floats:
        chance = np.maximum(self._chance(y, eta), 1e-300)
        return np.asarray(y * np.log(chance) + (1 - y) * np.log1p(-chance))

    def slopes(self, y: Floats, eta: Floats) -> Floats:
        return self._by_differences(y, eta)

    def mean(self, eta: Floats) -> Floats:
        return self.detection * self.family.link.mean(eta)

    def presence(self, eta: Floats) -> Floats:
        return self.mean(eta)

    def expected(self, eta: Floats, variance: Floats) -> Floats:
        return self.detection * self.family.link.expected(eta, variance)

    def variance(self, eta: Floats) -> Floats:
        return self.mean(eta) * (1 - self.mean(eta))

    def cdf(self, y: Floats, eta: Floats) -> Floats:
        return np.where(y >= 1, 1.0, (1 - self._chance(y, eta)) * (y >= 0))

    def below(self, y: Floats, eta: Floats) -> Floats:
        return np.where(y > 1, 1.0, (1 - self._chance(y, eta)) * (y > 0))

    def draw(self, rng: np.random.Generator, eta: Floats) -> Floats:
        occupied, detection = np.broadcast_arrays(self.family.link.mean(eta), self.detection)
        sites, site = np.unique(self.site, return_inverse=True)
        there = rng.random((*occupied.shape[:-1], len(sites)))[..., site] < occupied
        return np.asarray(1.0 * (there & (rng.random(there.shape) < detection)))
