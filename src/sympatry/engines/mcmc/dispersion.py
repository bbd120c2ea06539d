"""Metropolis steps for the family's parameters, of all species at once, and the draws of their common laws.

A proposal takes the species' coefficients along, by a fixed rule, as far as they trade against those parameters.
"""

from dataclasses import dataclass

import numpy as np

from sympatry.arrays import Floats, Ints, Mask
from sympatry.engines.mcmc.hamiltonian import NormalPrior, accept, tuned
from sympatry.engines.mcmc.passes import Likelihood
from sympatry.engines.variational.ascent import Optimum
from sympatry.engines.variational.expectation import Expectation
from sympatry.engines.variational.population import Population
from sympatry.engines.variational.theta import slopes
from sympatry.engines.variational.theta_law import ThetaLaw
from sympatry.families.kernel import DENSITY
from sympatry.model.community import Community
from sympatry.numerics.batched import apply, inverse_roots, inverses, semidefinite

_MOST_DRIFTS = 3
_LEAST_PRECISION = 1.0  # stands for the prior of what is not pooled, where the data say little
_LITTLE_KNOWN = 0.55  # the share of the species' values that their law decides, beyond which it needs a drift


def bactrian(rng: np.random.Generator, size: int | tuple[int, ...]) -> Floats:
    """Two-humped proposals of unit variance (Yang and Rodriguez 2013), which waste no tries on tiny moves."""
    return np.copysign(0.95, rng.random(size) - 0.5) + 0.312 * rng.standard_normal(size)


@dataclass(frozen=True)
class Proposal:
    """For blocks of species that move together, and are accepted or refused together."""

    block: Ints
    directions: Floats
    """(species, coefficients + slots, slots): the move for each of its block's standard variates."""
    step: Floats
    tries: int


@dataclass(frozen=True)
class Drift:
    """Moves a kind's common law, and with it each species' value as far as the species' own data do not hold it.

    Where most species say little, as of a rare class, their values and their law otherwise only creep along together.
    """

    kind: int
    slot: int
    share: Floats
    """How much of the law's move each species follows."""
    directions: Floats
    """(species, coefficients + slots): what goes with a unit move of the slot."""
    steps: Floats
    """Of the mean, and of the log sd."""


def _among(matrices: Floats, chosen: Mask) -> Floats:
    return np.where(chosen[:, None] & chosen[:, :, None], matrices, np.eye(chosen.shape[1]))


def _proposal(information: Floats, moved: Mask, dragged: Mask, keys: Ints) -> Proposal:
    size, block = moved.shape[1], np.unique(keys, return_inverse=True)[1]
    within = inverses(_among(information, dragged)) * dragged[:, None]
    follow = (np.eye(dragged.shape[1]) - within @ information)[:, :, -size:]
    total, counts = np.zeros((block.max() + 1, size, size)), np.ones(block.max() + 1)
    np.add.at(total, block, _among((information @ follow)[:, -size:], moved))
    counts[block] = np.maximum(moved.sum(1), 1)
    roots = inverse_roots(total).swapaxes(1, 2)[block] * moved[:, :, None]
    return Proposal(block, follow @ roots, 2.3 / np.sqrt(counts), 2)


def _drifts(community: Community, information: Floats, law: ThetaLaw) -> list[Drift]:
    layout, size, found = law.layout, community.specific, []
    movable = np.c_[np.tile(community.own[:size], (len(information), 1)), layout.own]
    covariance = inverses(_among(information, movable))
    for kind in np.unique(layout.kind[layout.own]) if law.pooled else ():
        slot = int(np.argmax((layout.own & (layout.kind == kind)).any(0)))
        members, column = layout.own[:, slot] & (layout.kind[:, slot] == kind), covariance[:, size + slot]
        share = np.minimum(law.precision[:, slot] * column[:, size + slot], 1) * members
        if share.sum() > _LITTLE_KNOWN * members.sum():
            held, shape = (members - share).sum(), community.prior.theta_spread[0]
            vague = (community.prior.theta_sd * layout.kinds[kind].width) ** -2
            steps = 1.7 / np.sqrt([held * law.precision[members, slot][0] + vague, 2 * held + 4 * shape])
            found.append(Drift(kind, slot, share, column / column[:, size + slot, None], steps))
    return found


def proposals(community: Community, fit: Optimum) -> list[Proposal | Drift]:
    """One for what species have of their own, and one for each way in which they share."""
    layout, state, size = community.observations.layout, fit.state, community.specific
    if not layout.names:
        return []
    here = Expectation(fit.integrator, state, species=True)
    mine, population = slopes(fit.integrator, here), Population(community, state)
    among, across = here.for_species().curvature[:, :size, :size], mine.across[:, :size]
    information = semidefinite(np.block([[among, across], [across.swapaxes(1, 2), mine.information]]))
    information[:, :size, :size] += population.precision[:size, :size]
    ridge = np.c_[
        np.full((len(among), size), 0.1),
        np.where(population.theta.precision, population.theta.precision, _LEAST_PRECISION),
    ]
    information += ridge[:, None] * np.eye(ridge.shape[1])
    coefficients = np.tile(community.own[:size], (len(among), 1))
    found: list[Proposal | Drift] = [*_drifts(community, information, population.theta)]
    if layout.own.any():
        found.append(_proposal(information, layout.own, np.c_[coefficients, layout.own & False], np.arange(len(among))))
    sharing = np.array([kind.sharing for kind in layout.kinds])[layout.kind]
    for way in np.unique(sharing[layout.shared]):
        moved = layout.shared & (sharing == way)
        found.append(
            _proposal(information, moved, np.c_[coefficients, layout.own], np.where(moved, layout.place, -1).max(1))
        )
    return found


class Dispersion:
    def __init__(self, community: Community, theta: Floats, ways: list[Proposal | Drift]) -> None:
        self.community, self.theta = community, theta.copy()
        self.ways = [way for way in ways if isinstance(way, Proposal)]
        self.layout = layout = community.observations.layout
        self.steps = [way.step for way in self.ways]
        self.centre, self.width = np.array([(kind.centre, kind.width) for kind in layout.kinds]).reshape(-1, 2).T
        self.under_gamma = (layout.of_kinds("has_units") > 0) & (community.prior.residual_precision is not None)
        self.counts = layout.by_kind(1.0 * ~self.under_gamma) * community.pooled
        """How many species each kind is pooled over."""
        self.drifts = [way for way in ways if isinstance(way, Drift) and self.counts[way.kind]]
        self.strides = np.ones(len(self.drifts))
        self.mean = np.where(self.counts, layout.by_kind(theta) / np.maximum(self.counts, 1), self.centre)
        self.precision = (community.prior.theta_sd * self.width) ** -2.0
        copies = np.bincount(layout.place[layout.used])
        self.part = layout.used / copies[layout.place]
        """How much of a parameter's prior each copy of it bears."""

    def rest(self, theta: Floats) -> Floats:
        """The prior and the likelihood's normaliser."""
        observations, kind = self.community.observations, self.layout.kind
        prior = -self.precision[kind] * (theta - self.mean[kind]) ** 2 / 2
        if gamma := self.community.prior.residual_precision:
            prior = np.where(self.under_gamma, -2 * gamma[0] * theta - gamma[1] * np.exp(-2 * theta), prior)
        return np.asarray((prior * self.part).sum(1) + observations.normaliser(theta))

    def move(
        self,
        rng: np.random.Generator,
        likelihood: Likelihood,
        effects: Floats,
        density: Floats,
        prior: NormalPrior,
        rate: float,
    ) -> Floats:
        """Returns the effects. `density` is the likelihood's value at the present state, and `prior` the effects'."""
        size, (low, high) = self.community.specific, self.community.observations.theta_range
        now = density + self.rest(self.theta) + prior.log_density(effects)
        for number, way in enumerate(self.ways):
            for _ in range(way.tries):
                step = self.steps[number]
                change = apply(way.directions, (step[:, None] * bactrian(rng, (len(step), low.shape[1])))[way.block])
                wanted, moved = self.theta + change[:, size:], effects.copy()
                moved[:, :size] += change[:, :size]
                theta = np.clip(wanted, low, high)
                then = likelihood.by_species(moved, theta, DENSITY)[0] + self.rest(theta) + prior.log_density(moved)
                gain = np.bincount(way.block, np.where((theta == wanted).all(1), then - now, -np.inf)).astype(float)
                if rate:
                    self.steps[number] = tuned(step, gain, 0.3, rate)
                accepted = accept(gain, rng.random(len(gain)))[way.block]
                self.theta, now = np.where(accepted[:, None], theta, self.theta), np.where(accepted, then, now)
                effects = np.where(accepted[:, None], moved, effects)
        for number in rng.permutation(len(self.drifts))[:_MOST_DRIFTS]:
            before = self.theta, self.mean, self.precision
            moved, gain = self._drift(self.drifts[number], effects, self.strides[number] * bactrian(rng, 2))
            if ((low <= self.theta) & (self.theta <= high)).all():
                then = (
                    likelihood.by_species(moved, self.theta, DENSITY)[0]
                    + self.rest(self.theta)
                    + prior.log_density(moved)
                )
                gain = gain + (then - now).sum()
            else:
                gain = gain - np.inf
            if rate:
                self.strides[number] = tuned(self.strides[number], gain, 0.3, rate)[0]
            if accept(gain, rng.random(1))[0]:
                effects, now = moved, then
            else:
                self.theta, self.mean, self.precision = before
        if self.counts.any():
            self._draw_laws(rng)
        return effects

    def _drift(self, drift: Drift, effects: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """Moves theta and its law. Returns the effects, and the gain in what `rest` lacks: priors and the Jacobian.

        Half the shift comes before the stretch and half after, so that the opposite noise undoes the move.
        """
        kind, (shift, stretch), (shape, rate) = drift.kind, drift.steps * noise, self.community.prior.theta_spread
        old, mean, precision = self.theta[:, drift.slot], self.mean[kind], self.precision[kind]
        middle, half = mean + shift / 2, drift.share * shift / 2
        change = (middle + (old + half - middle) * np.exp(drift.share * stretch) + half - old)[
            :, None
        ] * drift.directions
        size, moved, chosen = self.community.specific, effects.copy(), np.arange(len(self.mean)) == kind
        moved[:, :size] += change[:, :size]
        self.theta, self.mean = self.theta + change[:, size:], self.mean + shift * chosen
        self.precision = self.precision * np.exp(-2 * stretch * chosen)
        gain = stretch * (drift.share.sum() - self.counts[kind] - 2 * shape)
        gain -= rate * self.width[kind] ** 2 * (self.precision[kind] - precision)
        gain -= shift * (middle - self.centre[kind]) / (self.community.prior.theta_sd * self.width[kind]) ** 2
        return moved, np.array([gain])

    def _draw_laws(self, rng: np.random.Generator) -> None:
        layout, (shape, rate), pooled = self.layout, self.community.prior.theta_spread, self.counts > 0
        squares, vague = (
            layout.by_kind((self.theta - self.mean[layout.kind]) ** 2),
            (self.community.prior.theta_sd * self.width) ** -2.0,
        )
        precision = rng.standard_gamma(shape + self.counts / 2) / (rate * self.width**2 + squares / 2)
        certainty = self.counts * precision + vague
        mean = (precision * layout.by_kind(self.theta) + vague * self.centre) / certainty
        mean += rng.standard_normal(len(mean)) / np.sqrt(certainty)
        self.mean, self.precision = np.where(pooled, mean, self.mean), np.where(pooled, precision, self.precision)
