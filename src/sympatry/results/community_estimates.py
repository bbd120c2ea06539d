"""From the engines' working scale to the quantities that a community result reports."""

import numpy as np

from sympatry.arrays import Floats, Mask
from sympatry.engines.mcmc.runner import Draws
from sympatry.engines.variational.information import Information
from sympatry.model.community import Community
from sympatry.model.community_setup import CommunitySetup
from sympatry.results.estimated import log_wald, wald
from sympatry.results.family_parameters import theta_count, theta_estimates


def on_users_scale(setup: CommunitySetup, working: Draws) -> Draws:
    """Any leading axes are kept. Scores stay standard normal."""
    community, scale = setup.community, setup.scale
    effects = working["effects"] * scale.multiples[:, None] if (scale.multiples != 1).any() else working["effects"]
    shared = [level.columns.start for level in community.levels if level.shared]
    named = {"beta": scale.species_coefficients(effects)}
    if "gamma" in working and community.free[1:].any():
        named["gamma"] = scale.gamma(working["gamma"])
    if "gamma" in working and community.pooled:
        named["community"] = scale.coefficients(scale.trait_values.mean(0) @ working["gamma"])
    else:
        named["community"] = named["beta"].mean(-2)
    parameters: list[Floats] = [scale.unit * np.abs(effects[..., 0, shared])]
    if community.pooled:
        change = scale.unit * scale.covariates[: setup.specific, : setup.specific]
        spread = change @ np.linalg.inv(working["precision"])[..., : setup.specific, : setup.specific] @ change.T
        named["V"] = np.broadcast_to(spread, (*effects.shape[:-2], *change.shape))
        parameters.append(np.sqrt(np.einsum("...cc->...c", named["V"])))
    if community.kinship:
        parameters.append(np.broadcast_to(working["rho"], (*effects.shape[:-2], 1)))
    parameters.append(community.observations.layout.parameters(working["theta"], scale.units))
    named["parameters"] = np.concatenate(parameters, axis=-1)
    if community.latent_levels:
        named["loadings"] = scale.unit * effects[..., community.latent_levels[0].columns.start :]
        named["latent_variance"] = np.einsum("...h,...h->...", named["loadings"], named["loadings"])
    for position, level in enumerate(community.levels):
        scores = working[f"scores_{position}"]
        flipped = level.shared and effects[..., :1, level.columns] < 0
        named[f"scores_{position}"] = np.where(flipped, -scores, scores) if level.shared else scores
    return named


def fitted_laws(information: Information) -> Draws:
    cavity = information.state.cavity
    return {"precision": information.population.among_pooled()} | ({"rho": np.array([cavity.rho])} if cavity else {})


def _sd(covariance: Floats, change: Floats) -> Floats:
    """The sd of `change @ x` from the covariance of x, or of its leading part."""
    size = change.shape[1]
    return np.asarray(np.sqrt(np.maximum(((change @ covariance[..., :size, :size]) * change).sum(-1), 0)))


def tabulated(setup: CommunitySetup, information: Information, covariance: Floats, finite: Mask) -> dict[str, Floats]:
    """Estimates, standard errors and intervals of a likelihood fit.

    `covariance` is of each species' parameters, and `finite` marks the species whose coefficients have a maximum.
    """
    community, scale, state = setup.community, setup.scale, information.state
    specific, change = setup.specific, scale.unit * scale.covariates
    working = vars(state) | {f"scores_{position}": scores for position, scores in enumerate(state.scores)}
    point = on_users_scale(setup, working | fitted_laws(information))
    estimates = {"beta": wald(point["beta"], scale.multiples[:, None] * _sd(covariance, change))}

    gamma_errors = np.zeros((information.root.shape[1], *state.gamma.shape))
    gamma_errors[:, community.free] = information.root[: community.free.sum()].T
    if "gamma" in point:
        estimates["gamma"] = wald(point["gamma"], np.linalg.norm(scale.slopes(scale.traits @ gamma_errors), axis=0))
    if community.pooled:
        se = np.linalg.norm(scale.slopes(scale.trait_values.mean(0) @ gamma_errors), axis=0)
    else:
        counted = finite if finite.any() else ~finite
        point["community"], shares = point["beta"][counted].mean(0), scale.multiples * counted / counted.sum()
        together = np.tensordot(shares, information.loadings, 1)
        se = _sd(np.tensordot(shares**2, information.within, 1) + together @ together.T, change)
    estimates["community"] = wald(point["community"], se)

    shared = [level.columns.start for level in community.levels if level.shared]
    sds = wald(point["parameters"][: len(shared)], scale.units[0] * np.sqrt(covariance[0, shared, shared]))
    parts = [np.maximum(sds, 0)]
    if community.pooled:
        # Fisher's information for a log sd, which a species supplies as far as its own data outweigh the prior.
        learnt = 1 - _sd(state.covariance, change[:specific, :specific]) ** 2 / point["V"].diagonal()
        parts.append(log_wald(np.sqrt(point["V"].diagonal()), (2 * (learnt**2).sum(0) + 2) ** -0.5))
    if state.cavity:
        parts.append(np.clip(wald(np.array([state.cavity.rho]), np.array([state.cavity.rho_se])), 0, 1))
    among_theta = covariance[:, community.width :, community.width :]
    parts.append(theta_estimates(community.observations.layout, state.theta, among_theta, scale.units))
    estimates["parameters"] = np.hstack(parts)

    if community.latent_levels:
        columns, loadings = slice(community.latent_levels[0].columns.start, community.width), point["loadings"]
        se = 2 * scale.units * np.sqrt(np.einsum("ja,jab,jb->j", loadings, covariance[:, columns, columns], loadings))
        expected = point["latent_variance"] + scale.units**2 * np.einsum(
            "jhh->j", state.covariance[:, columns, columns]
        )
        estimates["latent_variance"] = log_wald(expected, se / np.maximum(expected, 1e-300))
    return estimates


def parameter_count(community: Community) -> int:
    """The parameters that are not integrated out, less the angles of the factors, which are arbitrary."""
    ranks = np.array([level.rank for level in community.latent_levels], int)
    if community.pooled:
        own = sum(size * (size + 1) // 2 for size in (community.specific, *ranks))
        own += community.kinship is not None
    else:
        own = community.species * community.own.sum()
    return int(community.free.sum() + own + theta_count(community) - (ranks * (ranks - 1) // 2).sum())
