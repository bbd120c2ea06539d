"""The community model as one matrix product: eta = offset + effects @ design.

`design` (columns, rows) stacks the covariates and each level's scores; `effects` (species, columns) stacks
coefficients and loadings. Every column of effects is `traits @ gamma` plus, if the column is `own`, a deviation for
each species. A shared effect is thus a column with no deviation, and a shared group effect is a level whose one
loading, common to all species, is its standard deviation.

Two things stand outside the product: covariates that differ by species, and species' own group or field effects.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sympatry.arrays import Floats, Ints, Mask
from sympatry.model.community_priors import CommunityPrior, Shrinkage
from sympatry.model.kinship import Kinship
from sympatry.model.lattice import Lattice
from sympatry.model.level import Level
from sympatry.model.observations import Observations


@dataclass(frozen=True)
class Community:
    observations: Observations
    covariates: Floats
    """(columns, rows): first those with an effect for each species, then the selected ones, then the shared ones."""
    specific: int
    """How many covariates have an effect for each species."""
    intercepts: tuple[int, ...]
    """The covariates that are intercepts. A hurdle has two."""
    offset: Floats
    traits: Floats
    """(species, 1 + trait columns). The first column serves the shared effects: it is one, in each species' units."""
    has_traits: bool
    levels: tuple[Level, ...]
    pooled: bool
    prior: CommunityPrior
    kinship: Kinship | None = None
    """Makes the deviations of related species' coefficients alike."""
    flat: bool = True
    """Whether unpooled effects have no prior, as in `fit`."""
    shrinkage: Shrinkage | None = None
    """A prior that gives the loadings a law of their own, around zero."""
    joint: bool = False
    """Whether coefficients and loadings are pooled under one normal law, which lets them be correlated."""
    local: Floats | None = None
    """(covariates, species, rows): the last of the specific covariates, zero there, which differ by species."""
    selected: tuple[slice, ...] = ()
    """The columns of each term that a species may do without. Where it has them, they are standard normal."""
    own_lattice: Lattice | None = None
    """The group and field effects that each species has of its own."""
    signal_by_column: bool = False
    """Whether each coefficient has its own rho. The coefficients are then independent."""
    spare_factors: bool = False
    """Whether there are more factors than needed, for a shrinkage prior to empty."""
    idle: Mask | None = None
    """(species, specific): the coefficients of presence of species without a hurdle, which act on no observation."""

    @property
    def species(self) -> int:
        return len(self.traits)

    @property
    def rows(self) -> int:
        return len(self.offset)

    @cached_property
    def width(self) -> int:
        return len(self.covariates) + sum(level.columns.stop - level.start for level in self.levels)

    @cached_property
    def local_columns(self) -> slice:
        return slice(self.specific - (0 if self.local is None else len(self.local)), self.specific)

    @cached_property
    def selected_columns(self) -> slice:
        return slice(self.specific, self.selected[-1].stop if self.selected else self.specific)

    @cached_property
    def bends(self) -> Ints:
        """The quadratic columns."""
        return np.array([c for level in self.levels for c in range(level.bends.start, level.bends.stop)], int)

    @property
    def barrier(self) -> float:
        """The power of each bend in its prior, which keeps it positive. A fit without priors has only a trace."""
        return 0.01 if self.flat and not self.pooled else 1.0

    @property
    def structured(self) -> bool:
        return self.own_lattice is not None or any(level.lattice is not None for level in self.levels)

    @property
    def plain(self) -> bool:
        """Whether eta is only the product, with independent scores."""
        return self.local is None and self.own_lattice is None and all(level.plain for level in self.levels)

    @cached_property
    def latent_levels(self) -> list[Level]:
        return [level for level in self.levels if not level.shared]

    @property
    def dispersed(self) -> bool:
        return self.observations.family.size > 0

    @cached_property
    def own(self) -> Mask:
        """The columns in which species deviate from `traits @ gamma`."""
        own = np.zeros(self.width, bool)
        own[slice(self.specific) if self.pooled or not self.has_traits else list(self.intercepts)] = True
        own[self.selected_columns] = True
        for level in self.latent_levels:
            own[level.columns] = True
        return own

    @cached_property
    def pooled_columns(self) -> Ints:
        """The columns whose deviations have a covariance that is learnt."""
        pooled = self.own.copy() if self.joint else self.own[: self.specific] & self.pooled
        pooled[self.selected_columns] = False
        return np.flatnonzero(pooled)

    @cached_property
    def free(self) -> Mask:
        """The entries of gamma (traits, columns) that are parameters. The others are zero."""
        free = np.zeros((self.traits.shape[1], self.width), bool)
        free[1:, : self.specific] = ~self.own[: self.specific]
        free[1:, self.pooled_columns] = True
        free[0, self.specific :] = ~self.own[self.specific :]
        return free

    @cached_property
    def gamma_precision(self) -> Floats:
        """The prior precision of each column of gamma, and of effects that are not pooled."""
        sd = np.full(self.width, self.prior.loading_sd)
        sd[: len(self.covariates)] = self.prior.mean_sd * (1 if self.pooled else 2)
        sd[self.selected_columns] = 1
        return np.asarray(sd**-2.0)

    @cached_property
    def spread_scales(self) -> Floats:
        """For each column, the scale of the prior on its deviations' covariance."""
        return np.where(np.arange(self.width) < self.specific, self.prior.spread_scale, self.prior.loading_scale)

    def design(self, scores: list[Floats], covariances: list[Floats] | None = None) -> Floats:
        """With the scores' covariances, its mean."""
        features = [
            level.features(scores[k], covariances[k] if covariances else None) for k, level in enumerate(self.levels)
        ]
        return np.concatenate([self.covariates, *features])

    def in_columns(self, by_species: Floats, species: slice) -> Floats:
        """(species, rows, columns): a design that is `by_species` but for the local covariates, which it gains."""
        if self.local is not None:
            by_species[..., self.local_columns] += self.local[:, species].transpose(1, 2, 0)
        return by_species

    def local_effect(self, effects: Floats, species: slice) -> Floats:
        assert self.local is not None
        return np.asarray(np.einsum("jv,vji->ji", effects[species, self.local_columns], self.local[:, species]))

    def local_information(self, curvature: Floats, design: Floats, species: slice) -> Floats:
        """What local covariates add to the sum over rows of the curvature times the design's square."""
        assert self.local is not None
        local, columns = self.local[:, species].swapaxes(0, 1), self.local_columns
        weighted, added = curvature[:, None] * local, np.zeros((len(local), self.width, self.width))
        added[:, columns] = weighted @ design.T
        added += added.swapaxes(1, 2).copy()
        added[:, columns, columns] += weighted @ local.swapaxes(1, 2)
        return added


def common_information(by_species: Floats, multiples: Floats, columns: Ints) -> Floats:
    """Information about parameters that each add a multiple (species, parameters) of themselves to one column."""
    result = np.empty((len(columns), len(columns)))
    for column in set(columns.tolist()):
        chosen = columns == column
        result[chosen] = multiples[:, chosen].T @ (by_species[:, column].take(columns, axis=1) * multiples)
    return result
