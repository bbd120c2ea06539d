"""Moves the dispersion of a species that all but defines a factor, with the scores carried along.

Such a species pins the scores to within its own noise, and those scores then pin its noise. So each unit slides along
the line that matters to the species, and keeps its place in the normal approximation to its law on that line.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.mcmc.dispersion import bactrian
from sympatry.engines.mcmc.hamiltonian import accept, tuned
from sympatry.engines.mcmc.masses import Masses
from sympatry.engines.variational.ascent import Optimum
from sympatry.engines.variational.expectation import Predictor
from sympatry.families.kernel import DENSITY, SCORE
from sympatry.model.level import Level
from sympatry.numerics.batched import apply, inverses

if TYPE_CHECKING:
    from sympatry.engines.mcmc.community import CommunityChain

_CANDIDATES, _LEAST_LAG, _TRIES, _NEWTON_STEPS = 8, 3.0, 2, 3
_PRIOR_INFORMATION = 2.0


class Leader(NamedTuple):
    species: int
    slot: int
    eta: Floats
    curvature: Floats
    weight: Floats
    """Of each of its cells under the fit. The last is how fast the curvature changes with the slot."""
    lag: float
    """How many times more the scores, if known, would tell of the slot than the data do."""


def _row_loadings(level: Level, scores: Floats, effects: Floats) -> Floats:
    """(rows, factors), from one species' effects."""
    return np.asarray((level.multiples(scores) * effects[level.columns].reshape(-1, level.rank)).sum(1))


def leaders(fit: Optimum, masses: Masses, position: int) -> list[Leader]:
    """Those of one level."""
    community, state, found = masses.community, fit.state, []
    level, powers = community.levels[position], np.abs(masses.power) * community.observations.layout.own
    if level.lattice is not None or level.quadratic or not powers.any():
        return []
    predictor, covariance = Predictor(community, state), state.score_covariance[position][level.index]
    strengths = masses.curvature.sum(1) * (state.effects[:, level.columns] ** 2).sum(1) * powers.max(1)
    for species in np.argsort(-strengths)[: min(_CANDIDATES, np.count_nonzero(strengths))].tolist():
        slot, tile, curvature = int(powers[species].argmax()), slice(species, species + 1), masses.curvature[species]
        moments, step = predictor.moments(tile), 0.1 * np.eye(powers.shape[1])[slot]
        before, after = (fit.integrator.cells(*moments, state.theta + by, tile).curvature[0] for by in (0, step))
        power = np.clip(np.log(np.maximum(after, 1e-9) / np.maximum(before, 1e-9)) / 0.1, -2, 2)
        loadings = _row_loadings(level, state.scores[position], state.effects[species])
        leverage = np.minimum(curvature * np.vecdot(loadings, apply(covariance, loadings)), 1)
        given, marginal = (_PRIOR_INFORMATION + part @ part / 2 for part in (power, power * (1 - leverage)))
        found.append(Leader(species, slot, moments[0][0], curvature, curvature * np.abs(power), given / marginal))
    return [leader for leader in found if leader.lag > _LEAST_LAG]


class _Lines:
    """Each unit's line, and the law on it. Nothing here depends on the leader's slot or on the places along them."""

    def __init__(self, chain: "CommunityChain", position: int, leader: Leader, scores: Floats) -> None:
        self.chain, self.leader, self.level = chain, leader, chain.community.levels[position]
        level, likelihood, masses, effects = self.level, chain.likelihood, chain.groundwork.masses, chain.effects
        theta, weight = self.theta_with(masses.theta[leader.species, leader.slot]), leader.weight
        loadings = _row_loadings(level, scores, likelihood.counted(effects)[leader.species])
        precision = masses.of_units(position, effects, theta) + np.eye(level.rank)
        pull = level.total(weight[:, None] * loadings)
        self.heeds = np.vecdot(pull, pull) > 1e-12
        direction = apply(inverses(precision), pull)
        length = np.sqrt(np.where(self.heeds, np.vecdot(direction, pull), np.inf))
        self.direction = direction / length[:, None]
        self.by_row = np.vecdot(loadings, self.direction[level.index])
        likelihood.set_scores(level, scores)
        eta = likelihood.predictor(effects, leader.species)
        self.places = level.total(weight * self.by_row * (eta - leader.eta))
        self.places /= level.total(weight * self.by_row**2) + ~self.heeds
        self.origin = scores - self.places[:, None] * self.direction
        self.eta = eta - self.places[level.index] * self.by_row
        gradient = likelihood.by_unit(level, self.origin, effects, theta, SCORE)[1] - self.origin
        self.slope = np.vecdot(gradient, self.direction) - self._own(theta, np.zeros(level.size))[0]
        own = level.total(leader.curvature * self.by_row**2)  # out of a whole curvature of one
        self.curvature = np.maximum(1 - own, np.vecdot(self.direction, self.direction))

    def theta_with(self, value: float) -> Floats:
        theta = self.chain.dispersion.theta.copy()
        theta[self.leader.species, self.leader.slot] = value
        return theta

    def _own(self, theta: Floats, places: Floats) -> tuple[Floats, Floats]:
        """The slope and curvature of the leader's own cells."""
        level, tile = self.level, slice(self.leader.species, self.leader.species + 1)
        eta = self.eta + places[level.index] * self.by_row
        _, score, curvature = self.chain.community.observations.at(eta[None], theta, tile)[:, 0]
        return level.total(score * self.by_row), level.total(np.maximum(curvature, 0) * self.by_row**2)

    def law(self, theta: Floats) -> tuple[Floats, Floats]:
        """The mode and sd of the places, with all but the leader taken as normal."""
        mode = np.zeros(self.level.size)
        for _ in range(_NEWTON_STEPS):
            slope, curvature = self._own(theta, mode)
            curvature += self.curvature
            mode += np.clip((slope + self.slope - self.curvature * mode) / curvature, -2, 2)
        return mode, curvature**-0.5


def _log_volume(sd: Floats) -> float:
    """The Jacobian of the map from standardised places to scores."""
    return float(np.log(sd).sum())


class Following:
    """One chain's moves for the leaders of a level."""

    def __init__(self, position: int, count: int) -> None:
        self.position, self.steps = position, np.full(count, 0.3)

    def move(self, chain: "CommunityChain", scores: Floats, density: float, rate: float) -> Floats:
        """Returns the scores. `density` is the likelihood's value at those given."""
        rng, dispersion, known = chain.rng, chain.dispersion, chain.groundwork.leaders[self.position]
        lags = np.array([leader.lag for leader in known])
        number = rng.choice(len(known), p=lags / lags.sum())
        lines, entry = _Lines(chain, self.position, known[number], scores), known[number][:2]
        low, high = (limit[entry] for limit in chain.community.observations.theta_range)

        def rest(theta: Floats, scores: Floats, sd: Floats) -> float:
            return float(dispersion.rest(theta)[entry[0]] - np.vdot(scores, scores) / 2 + _log_volume(sd))

        mean, sd = lines.law(dispersion.theta)
        standard, now = (lines.places - mean) / sd, density + rest(dispersion.theta, scores, sd)
        for _ in range(_TRIES):
            value, gain = dispersion.theta[entry] + self.steps[number] * bactrian(rng, 1)[0], np.full(1, -np.inf)
            if low <= value <= high:
                mean, sd = lines.law(theta := lines.theta_with(value))
                trial = lines.origin + (mean + sd * standard)[:, None] * lines.direction
                gain[0] = chain.likelihood.by_unit(lines.level, trial, chain.effects, theta, DENSITY)[0].sum() - now
                gain += rest(theta, trial, sd)
            if rate:
                self.steps[number] = tuned(self.steps[number], gain, 0.3, rate)[0]
            if accept(gain, rng.random(1))[0]:
                dispersion.theta, scores, now = theta, trial, now + gain[0]
        return scores
