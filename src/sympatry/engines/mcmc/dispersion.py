"""Metropolis steps for every species' log dispersion at once, and the draws of their common law."""

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.mcmc.hamiltonian import accept, tuned
from sympatry.engines.mcmc.passes import Likelihood
from sympatry.families.kernel import DENSITY
from sympatry.model.community import Community

_PROPOSALS = 2


def bactrian(rng: np.random.Generator, size: int) -> Floats:
    """Two-humped proposals of unit variance (Yang and Rodriguez 2013), which waste no tries on tiny moves."""
    return np.copysign(0.95, rng.random(size) - 0.5) + 0.312 * rng.standard_normal(size)


class Dispersion:
    def __init__(self, community: Community, theta: Floats, information: Floats) -> None:
        self.community, self.theta = community, theta.copy()
        self.gamma_prior = community.prior.residual_precision if community.observations.family.has_units else None
        self.pooled = community.pooled and self.gamma_prior is None
        self.mean, self.precision = float(theta.mean()) * self.pooled, community.prior.theta_sd**-2
        self.step: Floats = 2.3 / np.sqrt(information + 2)

    def _rest(self, theta: Floats) -> Floats:
        """The prior and the likelihood's normaliser."""
        observations = self.community.observations
        if self.gamma_prior:
            prior = -2 * self.gamma_prior[0] * theta - self.gamma_prior[1] * np.exp(-2 * theta)
        else:
            prior = -self.precision * (theta - self.mean) ** 2 / 2
        low, high = observations.theta_range
        return np.where((low <= theta) & (theta <= high), prior + observations.normaliser(theta), -np.inf)

    def move(
        self, rng: np.random.Generator, likelihood: Likelihood, effects: Floats, density: Floats, rate: float
    ) -> None:
        """`density` is the likelihood's value at the present state."""
        species, now = len(density), density + self._rest(self.theta)
        for _ in range(_PROPOSALS):
            proposal = self.theta + self.step * bactrian(rng, species)
            then = likelihood.by_species(effects, proposal, DENSITY)[0] + self._rest(proposal)
            if rate:
                self.step = tuned(self.step, then - now, 0.3, rate)
            accepted = accept(then - now, rng.random(species))
            self.theta, now = np.where(accepted, proposal, self.theta), np.where(accepted, then, now)
        if self.pooled:
            shape, spread = self.community.prior.theta_spread
            self.precision = rng.gamma(shape + species / 2) / (spread + ((self.theta - self.mean) ** 2).sum() / 2)
            certainty = species * self.precision + self.community.prior.theta_sd**-2
            self.mean = rng.normal(self.precision * self.theta.sum() / certainty, certainty**-0.5)
