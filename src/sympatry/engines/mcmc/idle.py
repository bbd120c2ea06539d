"""Draws the law of coefficients that only some species use, with those of the others integrated out.

Idle coefficients are mere draws from that law. Counted as data, they would hold it wherever it last was.
"""

import numpy as np

from sympatry.arrays import Floats, Mask
from sympatry.engines.invariance import Laws
from sympatry.engines.mcmc.factors import wishart
from sympatry.numerics.batched import inverse_roots, normal_draw


def _regression(precision: Floats, chosen: Mask) -> tuple[Floats, Floats, Floats]:
    """The chosen columns' precision and slopes given the rest, and the precision of the rest alone."""
    own, across = precision[np.ix_(chosen, chosen)], precision[np.ix_(chosen, ~chosen)]
    slopes = -np.linalg.solve(own, across)
    return own, slopes, precision[np.ix_(~chosen, ~chosen)] + across.T @ slopes


def redraw(rng: np.random.Generator, laws: Laws, effects: Floats, idle: Mask) -> None:
    """In place. Under an inverse Wishart prior, that regression is independent of the covariance of the rest."""
    community, size = laws.community, idle.shape[1]
    chosen, users = np.asarray(idle.any(0)), ~idle.any(1)
    beta, gamma, precision = effects[:, :size], laws.gamma[:, :size], laws.precision[:size, :size]
    own, slopes, of_rest = _regression(precision, chosen)

    traits, rest = community.traits[users, 1:], (beta - community.traits @ gamma)[:, ~chosen]
    prior = np.diag(laws.gamma_precision[:size][chosen].repeat(traits.shape[1]))
    target = (own @ (beta[:, chosen] - rest @ slopes.T)[users].T @ traits).ravel()
    drawn = normal_draw(np.kron(own, traits.T @ traits) + prior, target, rng.standard_normal(len(target)))
    gamma[1:, chosen] = drawn.reshape(len(own), -1).T

    means = community.traits @ gamma
    deviations = (beta - means)[users]
    scatter = deviations.T @ deviations + np.diag(community.spread_scales[:size])
    precision[:] = wishart(rng, scatter, size + 1 + len(deviations))
    own, slopes, unwanted = _regression(precision, chosen)
    precision[np.ix_(~chosen, ~chosen)] += of_rest - unwanted

    noise = rng.standard_normal((len(beta) - len(deviations), len(own))) @ inverse_roots(own[None])[0]
    beta[np.ix_(~users, chosen)] = (means[:, chosen] + rest @ slopes.T)[~users] + noise
