"""Solves with an information matrix that is block diagonal over species but for a few common parameters."""

import numpy as np

from sympatry.arrays import Floats, Mask
from sympatry.engines.variational.fields import RIDGE
from sympatry.engines.variational.population import Population
from sympatry.model.community import Community, common_information
from sympatry.numerics.batched import inverses


def own_inverse(information: Floats, own: Mask) -> Floats:
    """The inverse of each species' block among its own columns, and zero in the others."""
    if own.all():
        return inverses(information)
    among = np.outer(own, own)
    return np.asarray(inverses(np.where(among, information, np.eye(len(own)))) * among)


class Elimination:
    """The Schur complement for gamma, after eliminating each species' deviations.

    `information` is the likelihood's, about each species' effects; any columns beyond the model's are its theta.
    `patterns` (species, count) are further traits, on which every own column regresses with a flat prior.
    """

    def __init__(
        self, community: Community, information: Floats, population: Population, patterns: Floats | None = None
    ) -> None:
        width, size = community.width, information.shape[1]
        own = np.ones(size, bool)
        self.precision = np.zeros(information.shape)
        if size > width:
            np.einsum("jaa->ja", self.precision)[:, width:] = population.theta.in_information() + RIDGE
        own[:width], self.precision[:, :width, :width] = community.own, population.by_species
        self.within = own_inverse(information + self.precision, own)
        """The covariance of each species' effects, given their prior mean."""
        self.follow = np.eye(size) - self.within @ information
        self.reduced = information @ self.follow
        """Each species' information about its prior mean."""

        traits = community.traits if patterns is None else np.c_[community.traits, patterns]
        extra = traits.shape[1] - len(community.free)
        trait, self.column = np.nonzero(np.r_[community.free, np.tile(community.own, (extra, 1))])
        self.multiples = traits[:, trait]
        prior = np.where(trait < len(community.free), population.gamma_precision[self.column], RIDGE)
        if size > width:  # the family's parameters that species share are common too
            members, slots = community.observations.layout.common()
            self.multiples, self.column = np.c_[self.multiples, members], np.r_[self.column, width + slots]
            prior = np.r_[prior, np.full(len(slots), RIDGE)]
        self.schur = common_information(self.reduced, self.multiples, self.column) + np.diag(prior)
        self.response = self.follow[:, :, self.column] * self.multiples[:, None]
        """(species, columns, entries of gamma): how effects follow gamma, once the deviations have adjusted."""
