"""Solves with an information matrix that is block diagonal over species but for a few common parameters."""

import numpy as np

from sympatry.arrays import Floats, Mask
from sympatry.engines.variational.population import RIDGE, Population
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

    `information` is the likelihood's, about each species' effects; any columns beyond the model's are own ones.
    `patterns` (species, count) are further traits, on which every own column regresses with a flat prior.
    """

    def __init__(
        self, community: Community, information: Floats, population: Population, patterns: Floats | None = None
    ) -> None:
        width, size = community.width, information.shape[1]
        own, precision = np.ones(size, bool), np.eye(size) * (population.theta_precision + RIDGE)
        own[:width], precision[:width, :width] = community.own, population.precision
        self.within = own_inverse(information + precision, own)
        """The covariance of each species' effects, given gamma."""
        follow = np.eye(size) - self.within @ information

        traits = community.traits if patterns is None else np.c_[community.traits, patterns]
        extra = traits.shape[1] - len(community.free)
        trait, column = np.nonzero(np.r_[community.free, np.tile(community.own, (extra, 1))])
        self.schur = common_information(information @ follow, traits[:, trait], column)
        self.schur += np.diag(np.where(trait < len(community.free), population.gamma_precision[column], RIDGE))
        self.response = follow[:, :, column] * traits[:, None, trait]
        """(species, columns, entries of gamma): how effects follow gamma, once the deviations have adjusted."""
