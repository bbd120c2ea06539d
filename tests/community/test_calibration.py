"""The sampler leaves the joint law of parameters and data unchanged, and a broken one does not.

Parameters are drawn from the prior, written out again here, and data from them. If the chain is started at those
parameters and is right, its later state has the same joint law with the data, so the change in any statistic has
mean zero. Replicates are independent, so this is a plain z test.
"""

import copy
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from simulation import KINDS, law, log_density, random_tree, simulate

import sympatry as sy
from sympatry.engines import invariance
from sympatry.engines.mcmc import community as sampler
from sympatry.engines.mcmc import dispersion, factors, hamiltonian
from sympatry.engines.mcmc.passes import Table
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.observations import Observations

LIMIT = 4.2


TREE, RELATED = random_tree(np.random.default_rng(0), 4)


def draw_prior(community, rng, rho):
    prior, species, width = community.prior, community.species, community.width
    gamma = rng.normal(size=community.free.shape) * community.free / np.sqrt(community.gamma_precision)
    deviations, precision, log_tau = np.zeros((species, width)), np.zeros((width, width)), np.zeros(width)
    if community.pooled:
        columns = community.pooled_columns
        scales = np.where(columns < community.specific, prior.spread_scale, prior.loading_scale)
        covariance = np.atleast_2d(stats.invwishart.rvs(len(columns) + 1, np.diag(scales), random_state=rng))
        deviations[:, columns] = rng.multivariate_normal(np.zeros(len(columns)), covariance, species)
        deviations = np.linalg.cholesky(rho * RELATED + (1 - rho) * np.eye(species)) @ deviations
        precision[np.ix_(columns, columns)] = np.linalg.inv(covariance)
    else:
        columns = np.flatnonzero(community.own[: community.specific])
        deviations[:, columns] = rng.normal(0, 2 * prior.mean_sd, (species, len(columns)))
        precision[columns, columns] = (2 * prior.mean_sd) ** -2
    for level in community.latent_levels if community.shrinkage else ():
        degrees, first, later, learnt = community.shrinkage
        log_tau[level.columns] = np.log(rng.gamma([first] + [later] * (level.rank - 1))).cumsum() * learnt
        deviations[:, level.columns] = rng.standard_t(degrees, (species, level.rank)) / np.exp(
            log_tau[level.columns] / 2
        )

    size = community.observations.family.size
    theta_mean, theta_precision = 0.0, prior.theta_sd**-2
    if community.pooled:
        theta_mean, theta_precision = (
            rng.normal(0, prior.theta_sd),
            rng.gamma(prior.theta_spread[0]) / prior.theta_spread[1],
        )
    theta = rng.normal(theta_mean, theta_precision**-0.5, species)
    if prior.residual_precision and community.observations.family.has_units:
        theta = -np.log(rng.gamma(prior.residual_precision[0], 1 / prior.residual_precision[1], species)) / 2
    scores = [rng.normal(size=(level.size, level.rank)) for level in community.levels]
    return (
        community.traits @ gamma + deviations,
        gamma,
        precision,
        log_tau,
        scores,
        (theta[:, None][:, :size], np.full(size, theta_mean), np.full(size, theta_precision)),
    )


def statistics(chain, kind, y):
    community, laws, theta = chain.community, chain.laws, chain.dispersion.theta.sum(1)
    eta = chain.effects @ community.design(chain.scores) + community.offset
    deviations = chain.effects - community.traits @ laws.gamma
    values = [np.nansum(log_density(kind, y, eta, np.exp(theta)[:, None])), theta[0], theta.var(), eta.var()]
    values += [*chain.dispersion.mean**2, *chain.dispersion.precision, np.sum(deviations @ laws.precision * deviations)]
    values += [
        *chain.effects[0, : len(community.covariates)],
        *(laws.gamma[:, : len(community.covariates)] ** 2).sum(0),
    ]
    values += [*(deviations[:, : community.specific] ** 2).sum(0), *laws.precision.diagonal()[: community.specific]]
    rho = laws.correlation.rho if laws.correlation else 0
    values += [rho, rho * deviations[:, 0] @ (RELATED - np.eye(4)) @ deviations[:, 0] * laws.precision[0, 0]]
    for level, scores in zip(community.levels, chain.scores, strict=True):
        loadings = chain.effects[:, level.columns]
        values += [(scores**2).sum(), (scores.mean(0) ** 2).sum(), (loadings**2).sum(), loadings[0] @ loadings[1]]
        values += [laws.precision[level.columns, level.columns].trace(), (laws.gamma[:, level.columns] ** 2).sum()]
        values += [*chain.log_tau[level.columns], np.linalg.det(loadings.T @ loadings)]
    return values


def largest_z(kind, formula, replicates=700, **options):
    survey = simulate(kind, rows=12, species=4, groups=4).survey
    if options.get("phylogeny"):
        survey = sy.read_survey(survey.species, survey.sites, survey.traits, TREE)
    community = CommunitySetup(sy.Model(formula, **KINDS[kind], **options), survey).community
    # Narrower than the default, so that most simulated tables are neither all zero nor astronomical.
    prior = replace(community.prior, mean_sd=0.4, theta_sd=0.5, loading_sd=0.6, theta_spread=(4.0, 1.0))
    if prior.shrinkage:
        prior = replace(
            prior, shrinkage=prior.shrinkage._replace(first_shape=3.0, later_shape=2.0), residual_precision=(3, 2)
        )
    groundwork, rng, pairs = sampler.Groundwork(replace(community, prior=prior)), np.random.default_rng(1), []
    community = groundwork.community
    while len(pairs) < replicates:
        place = 0
        if groundwork.signal:
            place = rng.integers(1, 101) * (rng.random() > (0.5 if prior.name == "hmsc" else 1 / 101))
        effects, gamma, precision, log_tau, scores, theta = draw_prior(community, rng, place / 100)
        eta = effects @ community.design(scores) + community.offset
        y = law(kind, np.clip(eta, -30, 30), np.exp(theta[0].sum(1))[:, None]).rvs(random_state=rng).astype(float)
        if np.abs(y).max() > 300:  # choosing on the data alone leaves the test exact
            continue
        y[0, 0] = np.nan
        if kind == "negative_binomial" and not np.nansum(y, 1).all():  # a species never seen has another prior
            continue
        ground = copy.copy(groundwork)
        ground.community = replace(community, observations=Observations(community.observations.family, y))
        ground.table = Table(ground.community)
        chain = sampler.CommunityChain(ground, rng)
        chain.effects, chain.laws.gamma, chain.laws.precision, chain.log_tau = effects, gamma, precision, log_tau
        chain.dispersion.theta, chain.dispersion.mean, chain.dispersion.precision = theta
        chain.laws.correlation = groundwork.signal and groundwork.signal.correlations[place]
        for position, values in enumerate(scores):
            chain._set_scores(position, values)
        with np.errstate(all="ignore"):
            before = statistics(chain, kind, y)
            chain.warm(np.zeros(6))
            pairs.append([before, statistics(chain, kind, y)])
    ranks = stats.rankdata(np.round(np.reshape(pairs, (2 * replicates, -1)), 9), axis=0).reshape(replicates, 2, -1)
    changes = ranks[:, 1] - ranks[:, 0]
    moved = changes.std(0) > 0
    assert moved.sum() >= 10
    return np.abs(changes.mean(0)[moved] / changes.std(0)[moved]).max() * np.sqrt(replicates)


FULL = "~ x + shared(zone) + offset(log(effort)) + shared(1 | group) + latent(2)"


@pytest.mark.parametrize("kind", KINDS)
def test_each_family_is_calibrated(kind):
    assert largest_z(kind, FULL, traits="~ size") < LIMIT


@pytest.mark.parametrize(
    ("kind", "formula", "options"),
    [
        ("probit", "~ x + zone + latent(2, by=group) + latent(1)", {}),
        ("probit", "~ x + zone + latent(2, by=group) + latent(1)", {"priors": "hmsc", "traits": "~ size"}),
        ("gaussian", FULL, {"priors": "hmsc"}),
        ("probit", FULL, {"priors": "hmsc", "traits": "~ size", "phylogeny": True}),
        ("poisson", FULL, {"phylogeny": True}),
        ("negative_binomial", FULL, {"pooling": False}),
        ("logit", "~ x + zone + shared(1 | group) + latent(2)", {"pooling": False, "traits": "~ size"}),
    ],
)
def test_each_prior_is_calibrated(kind, formula, options):
    assert largest_z(kind, formula, **options) < LIMIT


def wrong_degrees(rng, scatter, degrees, right=factors.wishart):
    return right(rng, scatter, degrees + 2)


@pytest.mark.parametrize(
    ("kind", "module", "name", "broken"),
    [
        ("poisson", hamiltonian, "accept", lambda gain, chance: gain > -20),
        ("negative_binomial", dispersion, "accept", lambda gain, chance: gain > 0),
        ("probit", sampler, "wishart", wrong_degrees),
        ("logit", factors, "wishart", wrong_degrees),
        ("gaussian", invariance, "_mode_or_draw", lambda system, target, rng: np.linalg.solve(system, target)),
    ],
)
def test_a_broken_sampler_is_rejected(monkeypatch, kind, module, name, broken):
    monkeypatch.setattr(module, name, broken)
    assert largest_z(kind, FULL, replicates=400, traits="~ size") > LIMIT
