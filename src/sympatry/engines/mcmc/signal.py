"""Samples the phylogenetic signal rho on a grid, with V and the tree's inner nodes integrated out."""

import numpy as np

from sympatry.arrays import Floats
from sympatry.model.community import Community
from sympatry.model.kinship import Correlation, Kinship

GRID = np.linspace(0, 1, 101)
_STRIDES = (25, 8, 25)  # the longest move, in steps of the grid, of each proposal after one from the prior


class Signal:
    """Shared by all chains, since it keeps only what follows from the tree."""

    def __init__(self, community: Community, kinship: Kinship) -> None:
        self.community, self.correlations = community, [Correlation(kinship, rho) for rho in GRID]
        at_zero = community.prior.no_signal or 1 / len(GRID)
        self.chances = np.r_[at_zero, np.full(len(GRID) - 1, (1 - at_zero) / (len(GRID) - 1))]
        self.cumulative = self.chances.cumsum()[:-1]

    def move(self, rng: np.random.Generator, now: Correlation, deviations: Floats) -> Correlation:
        """For the coefficients that share one rho."""
        species, size = deviations.shape
        scale, place = self.community.prior.spread_scale * np.eye(size), round(now.rho * (len(GRID) - 1))

        def likelihood(correlation: Correlation) -> float:
            scatter = np.linalg.slogdet(deviations.T @ correlation.solve(deviations) + scale)[1]
            return float(size * correlation.log_determinant + (size + 1 + species) * scatter) / -2

        value = likelihood(now)
        for stride, (u, chance) in zip((0, *_STRIDES), rng.random((1 + len(_STRIDES), 2)), strict=True):
            other = place + round(stride * (2 * u - 1)) if stride else int(self.cumulative.searchsorted(u))
            if other != place and 0 <= other < len(GRID):
                odds = np.log(self.chances[other] / self.chances[place]) if stride else 0
                if np.log(chance) < (trial := likelihood(self.correlations[other])) - value + odds:
                    place, value = other, trial
        return self.correlations[place]
