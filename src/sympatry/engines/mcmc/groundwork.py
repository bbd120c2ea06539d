"""What all chains of one run share: a rough variational fit, and what follows from it and from the data."""

from dataclasses import replace

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.invariance import Shift
from sympatry.engines.mcmc.dispersion import proposals
from sympatry.engines.mcmc.leaders import leaders
from sympatry.engines.mcmc.masses import Masses
from sympatry.engines.mcmc.passes import Table
from sympatry.engines.mcmc.signal import Signal
from sympatry.engines.variational.ascent import maximise
from sympatry.engines.variational.population import Population
from sympatry.model.community import Community
from sympatry.model.scaling import constant_in


def _own_mimics(community: Community) -> tuple[Floats, Floats]:
    """The mixtures of each species' effects that its own nodes can take over, and those nodes."""
    movable = np.flatnonzero(community.own[: community.local_columns.start])
    if community.own_lattice is None or not len(movable):
        return np.empty((0, 0)), np.empty((0, 0))
    directions, nodes = community.own_lattice.mimics(community.covariates[movable].T)
    return np.eye(community.width)[:, movable] @ directions, nodes


def _constants(community: Community) -> dict[int, tuple[Floats, Floats]]:
    """For each quadratic level that can be recentred: the effects, and scores or nodes, that are always one."""
    constant, plain = np.zeros(community.width), community.local_columns.start
    found: dict[int, tuple[Floats, Floats]] = {}
    constant[:plain] = constant_in(community.covariates[:plain].T * community.own[:plain])
    for position, level in enumerate(community.levels):
        if level.quadratic and constant.any():
            direction, ones = level.mimics(np.ones((community.rows, 1)))
            constants = np.tile(constant, (level.copies, 1))
            if level.varying is not None:  # a hurdle's columns of presence are zero in the amounts' rows
                constants[1, :plain] *= ~community.covariates[:plain, level.varying[0] == 0].any(1)
            found |= {position: (constants, ones[:, 0] / direction[0, 0])} if direction.size else {}
    return found


class Groundwork:
    def __init__(self, community: Community) -> None:
        community = replace(community, flat=False)
        fit = maximise(replace(community, kinship=None), rough=True)
        self.start, self.precision = fit.state, Population(community, fit.state).precision
        self.table, self.masses = Table(community), Masses(community, fit)
        self.theta_proposals = proposals(community, fit)
        self.leaders = [leaders(fit, self.masses, position) for position in range(len(community.levels))]
        self.signal = Signal(community, community.kinship) if community.kinship else None
        if community.signal_by_column:
            among = slice(0, community.specific)
            self.precision[among, among] = np.diag(self.precision.diagonal()[among])
        apart = self.signal is not None or any(level.has_features for level in community.levels)
        shrinkage = community.prior.loadings_law(community.pooled, apart, community.spare_factors)
        # Unless coefficients and loadings may be correlated, scores drift along the covariates to make them not so.
        self.community = replace(community, shrinkage=shrinkage, joint=shrinkage is None)
        self.shifts = [Shift(self.community, level) for level in community.levels]
        self.own_mimics, self.constants = _own_mimics(community), _constants(community)
