"""The moves of a quadratic level that leave the likelihood unchanged, and the prior of its bends.

A bend D is positive with density tau D exp(-tau D**2 / 2), where each factor has its own tau.
"""

from typing import TYPE_CHECKING

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.mcmc.hamiltonian import NormalPrior
from sympatry.model.community_priors import CommunityPrior
from sympatry.model.level import Level

if TYPE_CHECKING:
    from sympatry.engines.mcmc.community import CommunityChain

_TRIES = 3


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


def recentre(
    rng: np.random.Generator, level: Level, effects: Floats, prior: NormalPrior, constant: Floats, forces: Floats
) -> Floats:
    """The amounts to add to all scores of each factor. The effects change in place, so that the optima follow.

    `constant` is the mixture of columns that is one. `forces` are the scores' prior precision and pull along it.
    """
    amounts, log_prior = np.zeros(level.rank), prior.log_density(effects).sum()
    for factor in np.tile(np.arange(level.rank), _TRIES):
        (precision, pull), first, second = forces[:, factor], level.start + factor, level.bends.start + factor
        step, trial = rng.normal(0, 1.5 / np.sqrt(precision + len(effects))), effects.copy()
        trial -= np.outer(step * effects[:, first] + step**2 * effects[:, second], constant)
        trial[:, first] += 2 * step * effects[:, second]
        value = prior.log_density(trial).sum()
        if value - log_prior - step * (pull + precision * (amounts[factor] + step / 2)) > -rng.standard_exponential():
            effects[:], log_prior = trial, value
            amounts[factor] += step
    return amounts
