"""The community model as one matrix product: eta = offset + effects @ design.

`design` (columns, rows) stacks the covariates and each level's scores; `effects` (species, columns) stacks
coefficients and loadings. Every column of effects is `traits @ gamma` plus, if the column is `own`, a deviation for
each species. A shared effect is thus a column with no deviation, and a shared group effect is a level whose one
loading, common to all species, is its standard deviation.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from sympatry.arrays import Floats, Ints, Mask
from sympatry.model.community_priors import CommunityPrior, Shrinkage
from sympatry.model.kinship import Kinship
from sympatry.model.observations import Observations


@dataclass(frozen=True)
class Level:
    """Standard normal scores for units, each unit being a set of rows."""

    index: Ints
    """The unit of each row."""
    size: int
    columns: slice
    shared: bool

    @property
    def rank(self) -> int:
        return int(self.columns.stop - self.columns.start)

    @cached_property
    def _membership(self) -> sparse.csr_array:
        rows = len(self.index)
        return sparse.csr_array((np.ones(rows), (self.index, np.arange(rows))), (self.size, rows))

    @cached_property
    def _row_of_unit(self) -> Ints | None:
        return np.argsort(self.index) if len(self.index) == self.size == len(np.unique(self.index)) else None

    def total(self, by_row: Floats) -> Floats:
        """Sum the first axis from rows to units."""
        if self._row_of_unit is not None:
            return by_row.take(self._row_of_unit, axis=0)
        return np.asarray(self._membership @ by_row.reshape(len(by_row), -1)).reshape(self.size, *by_row.shape[1:])


@dataclass(frozen=True)
class Community:
    observations: Observations
    covariates: Floats
    """(columns, rows): first those with an effect for each species, then the shared ones."""
    specific: int
    """How many covariates have an effect for each species."""
    intercept: bool
    """Whether the first covariate is the intercept."""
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

    @property
    def species(self) -> int:
        return len(self.traits)

    @property
    def rows(self) -> int:
        return len(self.offset)

    @property
    def width(self) -> int:
        return len(self.covariates) + sum(level.rank for level in self.levels)

    @property
    def latent_levels(self) -> list[Level]:
        return [level for level in self.levels if not level.shared]

    @property
    def dispersed(self) -> bool:
        return self.observations.family.size > 0

    @cached_property
    def own(self) -> Mask:
        """The columns in which species deviate from `traits @ gamma`."""
        own = np.zeros(self.width, bool)
        own[: self.specific if self.pooled or not self.has_traits else int(self.intercept)] = True
        for level in self.latent_levels:
            own[level.columns] = True
        return own

    @cached_property
    def pooled_columns(self) -> Ints:
        """The columns whose deviations have a covariance that is learnt."""
        return np.flatnonzero(self.own if self.joint else self.own[: self.specific] & self.pooled)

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
        return np.asarray(sd**-2.0)

    @cached_property
    def spread_scales(self) -> Floats:
        """For each column, the scale of the prior on its deviations' covariance."""
        return np.where(np.arange(self.width) < self.specific, self.prior.spread_scale, self.prior.loading_scale)

    def design(self, scores: list[Floats]) -> Floats:
        by_row = (values.T.take(level.index, axis=1) for level, values in zip(self.levels, scores, strict=True))
        return np.concatenate([self.covariates, *by_row])


def common_information(by_species: Floats, multiples: Floats, columns: Ints) -> Floats:
    """Information about parameters that each add a multiple (species, parameters) of themselves to one column."""
    result = np.empty((len(columns), len(columns)))
    for column in set(columns.tolist()):
        chosen = columns == column
        result[chosen] = multiples[:, chosen].T @ (by_species[:, column].take(columns, axis=1) * multiples)
    return result
