"""The interval of the phylogenetic signal, from its profile likelihood, which is far from quadratic near 0 and 1."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import expit, logit

from sympatry.arrays import Floats
from sympatry.engines.variational.ascent import Optimum
from sympatry.engines.variational.expectation import Expectation
from sympatry.engines.variational.population import Population
from sympatry.engines.variational.relatives import LOGIT_LIMIT, Relatives

_GROWTH = 1.3  # of each step along the profile
_FINE_POINTS = 2000


def signal_intervals(optimum: Optimum, drop: float) -> Floats:
    """(2, values of rho): the least and the greatest at which the profile is within `drop` of its top."""
    state, community = optimum.state, optimum.integrator.community
    assert state.cavity is not None and community.kinship is not None
    cavity, relatives = state.cavity, Relatives(community, community.kinship)
    given = state, Expectation(optimum.integrator, state, species=True).for_species(), Population(community, state)
    at_estimate, limits = relatives.profile(*given, cavity.rho, cavity.spread)[0], []
    for column, estimate in enumerate(cavity.rho):
        profile = {float(logit(estimate)): at_estimate}
        for direction in (-1, 1):
            odds, rho, spread, value = logit(estimate), cavity.rho.copy(), cavity.spread, at_estimate
            step = direction * cavity.rho_se[column] / (estimate * (1 - estimate))
            while direction * odds < LOGIT_LIMIT and value > max(profile.values()) - drop:
                odds, step = odds + step, step * _GROWTH
                rho[column] = expit(odds)
                value, spread = relatives.profile(*given, rho, spread)
                profile[odds] = value
        places, values = np.array(sorted(profile.items())).T
        fine = np.linspace(places[0], places[-1], _FINE_POINTS)
        curve = CubicSpline(places, values)(fine)
        inside = np.r_[0, expit(fine[1:-1]), 1][curve > curve.max() - drop]
        limits.append([min(inside[0], estimate), max(inside[-1], estimate)])
    return np.array(limits).T
