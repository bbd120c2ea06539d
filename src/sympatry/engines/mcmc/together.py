"""One long Hamiltonian trajectory for all species and a quadratic level's scores together.

Such an ordination can be bent in many ways at little cost if the species follow. Taking turns, species and scores
would cross those ridges in the square of the steps that one trajectory needs. The masses are those of the fit.
"""

from typing import TYPE_CHECKING

import numpy as np

from sympatry.engines.mcmc.hamiltonian import NormalPrior, accept, leap, tuned
from sympatry.families.kernel import DENSITY, SCORE
from sympatry.numerics.batched import inverse_roots

if TYPE_CHECKING:
    from sympatry.engines.mcmc.community import CommunityChain

_CELL_LEAPS = 50_000  # cells times leaps, between the limits below


class Together:
    def __init__(self, chain: "CommunityChain", position: int) -> None:
        community, masses, start = chain.community, chain.groundwork.masses, chain.groundwork.start
        self.position, self.step = position, np.full(1, 0.15)
        self.leaps = int(np.clip(_CELL_LEAPS // community.observations.y.size, 12, 50))
        self.information = masses.of_species(community.design(start.scores), start.theta)
        rank = community.levels[position].rank
        self.unit_root = inverse_roots(masses.of_units(position, start.effects, start.theta) + np.eye(rank))

    def move(self, chain: "CommunityChain", prior: NormalPrior, rate: float) -> None:
        rng, level, scores = chain.rng, chain.community.levels[self.position], chain.scores[self.position]
        priors = prior, NormalPrior(0 * scores, np.eye(level.rank), 0 * scores, np.ones(level.size))
        roots, step = (chain.species_root(self.information, prior), self.unit_root), self.step * rng.uniform(0.5, 1.3)
        phases = [np.array([values, rng.standard_normal(values.shape)]) for values in (chain.effects, scores)]
        steps = [step.repeat(len(root)) for root in roots]

        def advance(shares: tuple[float, float], wanted: int) -> float:
            """Returns the log density of where it starts."""
            by_unit = chain.likelihood.by_unit(level, phases[1][0], phases[0][0], chain.dispersion.theta, SCORE)[1]
            density, by_species = chain.species_target(phases[0][0], wanted)
            blocks = zip(priors, roots, steps, phases, (by_species, by_unit), strict=True)
            return float(density.sum() + sum(leap(*block[:3], shares, *block[3:]).sum() for block in blocks))

        def kinetic() -> float:
            return float(sum((phase[1] ** 2).sum() for phase in phases) / 2)

        gain = kinetic() - advance((0.5, 1.0), DENSITY)
        for _ in range(self.leaps - 1):
            if not np.isfinite(advance((1.0, 1.0), SCORE)):
                gain = -np.inf
                break
        gain += advance((0.5, 0.0), DENSITY) - kinetic()
        if rate:
            self.step = tuned(self.step, np.array([gain]), 0.7, rate)
        if accept(np.array([gain]), rng.random(1))[0]:
            chain.effects, scores = phases[0][0].copy(), phases[1][0].copy()
        chain.set_scores(self.position, scores)
