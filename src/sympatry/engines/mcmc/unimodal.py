"""The moves of a quadratic level that leave the likelihood unchanged, and the prior of its bends.

A bend D is positive with density tau D exp(-tau D**2 / 2), where each factor has its own tau.
"""

from typing import TYPE_CHECKING

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.mcmc.hamiltonian import NormalPrior, Target, accept
from sympatry.families.kernel import DENSITY
from sympatry.model.community_priors import CommunityPrior
from sympatry.model.level import Level, bend_mixtures

if TYPE_CHECKING:
    from sympatry.engines.mcmc.community import CommunityChain

_TRIES, _JUMP_SD, _JUMPING_CELLS = 3, 1.4, 10_000


def bend_precisions(rng: np.random.Generator, bends: Floats, prior: CommunityPrior) -> Floats:
    shape, rate = prior.bend_precision
    return np.asarray(rng.gamma(shape + len(bends), 1 / (rate + (bends**2).sum(0) / 2)))


def rescale(chain: "CommunityChain", level: Level, factor: int, scatter: float, units: int) -> float:
    """Stretch one axis, whose scores have this scatter under their prior. Returns what they must be multiplied by."""
    resistance, log_size, value = chain.resistance(level), 0.0, -scatter / 2
    for normal, bar in zip(chain.rng.standard_normal(_TRIES), -chain.rng.standard_exponential(_TRIES), strict=True):
        trial = log_size + 1.6 * normal / np.sqrt(units + 2)
        gained = resistance.of_scale(factor, trial) - units * trial - scatter * np.exp(-2 * trial) / 2
        if gained - value > bar:
            log_size, value = trial, gained
    chain.grow_factor(level, factor, log_size)
    return float(np.exp(-log_size))


def jumped(rng: np.random.Generator, scores: Floats, density: Floats, target: Target, cells: int) -> Floats:
    """Offer each unit a new place, on one axis or all. A poor site may fit on either side of its species' optima."""
    for _ in range(int(np.clip(_JUMPING_CELLS // cells, 1, 8))):
        chosen = np.eye(scores.shape[1] + 1, dtype=bool)[rng.integers(scores.shape[1] + 1, size=len(scores))]
        trial = np.where(chosen[:, :-1] | chosen[:, -1:], _JUMP_SD * rng.standard_normal(scores.shape), scores)
        value = target(trial, DENSITY)[0]
        gain = value - density + (scores**2 - trial**2).sum(1) * (1 - _JUMP_SD**-2) / 2
        accepted = accept(gain, rng.random(len(gain)))
        scores, density = np.where(accepted[:, None], trial, scores), np.where(accepted, value, density)
    return scores


def recentre(
    rng: np.random.Generator, level: Level, effects: Floats, prior: NormalPrior, constant: Floats, forces: Floats
) -> Floats:
    """The amounts to add to all scores of each factor. The effects change in place, so that the optima follow.

    `constant` has the mixtures of columns that are one, and one in a hurdle's presences alone. `forces` are the scores'
    prior precision and pull along the first.
    """
    amounts, log_prior = np.zeros(level.rank), prior.log_density(effects).sum()
    for factor in np.tile(np.arange(level.rank), _TRIES):
        (precision, pull), own = forces[:, factor], slice(factor, None, level.rank)
        step, trial = rng.normal(0, 1.5 / np.sqrt(precision + len(effects))), effects.copy()
        bends = effects[:, level.bends][:, own] @ bend_mixtures(level.varying)
        trial -= (step * effects[:, level.linear][:, own] + step**2 * bends) @ constant
        trial[:, level.linear][:, own] += 2 * step * bends
        value = prior.log_density(trial).sum()
        if value - log_prior - step * (pull + precision * (amounts[factor] + step / 2)) > -rng.standard_exponential():
            effects[:], log_prior = trial, value
            amounts[factor] += step
    return amounts
