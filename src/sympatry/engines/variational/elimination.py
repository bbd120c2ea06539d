"""Solves with an information matrix that is block diagonal over species but for a few common parameters."""

import numpy as np

from sympatry.arrays import Floats, Mask
from sympatry.model.community import Community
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
    """

    def __init__(self, community: Community, information: Floats, precision: Floats, gamma_precision: Floats) -> None:
        own = np.ones(len(precision), bool)
        own[: community.width] = community.own
        self.within = own_inverse(information + precision, own)
        """The covariance of each species' effects, given gamma."""
        self.follow = np.eye(len(own)) - self.within @ information
        """How a species' effects follow a change in `traits @ gamma`, once its deviations have adjusted."""
        self.trait, self.column = np.nonzero(community.free)
        self.schur = community.gamma_information(information @ self.follow, community.free)
        self.schur += np.diag(gamma_precision[self.column])
        self.response = self.follow[:, :, self.column] * community.traits[:, None, self.trait]
        """(species, columns, free entries of gamma)"""
