"""Which of the selected terms each species has (Kuo and Mallick 1998).

An excluded coefficient is drawn from its prior by the species' own move, which makes it a proposal for inclusion.
"""

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.mcmc.hamiltonian import accept
from sympatry.engines.mcmc.passes import Likelihood
from sympatry.families.kernel import DENSITY
from sympatry.model.community import Community


class Selection:
    """A term's chance of inclusion is a half; or with pooling it is uniform, and learnt from the species."""

    def __init__(self, community: Community, likelihood: Likelihood) -> None:
        self.terms, self.pooled = community.selected, community.pooled
        likelihood.included = np.ones((community.species, community.width), bool)

    def included(self, likelihood: Likelihood) -> Floats:
        """(species, terms)"""
        assert likelihood.included is not None
        return likelihood.included[:, [columns.start for columns in self.terms]].astype(float)

    def move(
        self, rng: np.random.Generator, likelihood: Likelihood, effects: Floats, theta: Floats, density: Floats
    ) -> Floats:
        """`density` is each species' log-likelihood. Returns what it becomes."""
        for columns in self.terms:
            before = likelihood.included
            assert before is not None
            present, after = before[:, columns.start], before.copy()
            chance = rng.beta(1 + present.sum(), 1 + (~present).sum()) if self.pooled else 0.5
            after[:, columns] = ~before[:, columns]
            likelihood.included = after
            trial = likelihood.by_species(effects, theta, DENSITY)[0]
            gain = trial - density + np.where(present, -1, 1) * np.log(chance / (1 - chance))
            # Barker's rule, since Metropolis's would flip at every turn where the data say nothing.
            accepted = accept(-np.logaddexp(0, -gain), rng.random(len(gain)))
            likelihood.included, density = (
                np.where(accepted[:, None], after, before),
                np.where(accepted, trial, density),
            )
        return density
