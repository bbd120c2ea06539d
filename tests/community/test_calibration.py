"""The sampler leaves the joint law of parameters and data unchanged, and a broken one does not.

Parameters are drawn from the prior, written out again here, and data from them. If the chain is started at those
parameters and is right, its later state has the same joint law with the data, so the change in any statistic has
mean zero. Replicates are independent, so this is a plain z test.
"""

import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from landscapes import structured
from scipy import linalg, stats
from simulation import KINDS, log_density, random_tree, responses, simulate

import sympatry as sy
from sympatry.engines import invariance
from sympatry.engines.mcmc import community as sampler
from sympatry.engines.mcmc import dispersion, factors, fields, hamiltonian, leaders, together
from sympatry.engines.mcmc.passes import Table
from sympatry.families.kernel import DENSITY
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.hyperparameters import Hyperparameters
from sympatry.model.observations import Observations

LIMIT = 4.2


TREE, RELATED = random_tree(np.random.default_rng(0), 4)


def draw_prior(community, rng, rhos):
    prior, species, width = community.prior, community.species, community.width
    gamma = rng.normal(size=community.free.shape) * community.free / np.sqrt(community.gamma_precision)
    deviations, precision, log_tau = np.zeros((species, width)), np.zeros((width, width)), np.zeros(width)
    if community.pooled:
        columns = community.pooled_columns
        scales = np.where(columns < community.specific, prior.spread_scale, prior.loading_scale)
        covariance = np.atleast_2d(stats.invwishart.rvs(len(columns) + 1, np.diag(scales), random_state=rng))
        deviations[:, columns] = rng.multivariate_normal(np.zeros(len(columns)), covariance, species)
        if community.signal_by_column:
            covariance = np.diag(stats.invgamma.rvs(1, scale=scales / 2, random_state=rng))
            deviations[:, columns] = rng.normal(size=(species, len(columns))) @ np.sqrt(covariance)
        for column, rho in zip(columns, np.resize(rhos, len(columns)), strict=True):
            deviations[:, column] = (
                np.linalg.cholesky(rho * RELATED + (1 - rho) * np.eye(species)) @ deviations[:, column]
            )
        precision[np.ix_(columns, columns)] = np.linalg.inv(covariance)
    else:
        columns = np.flatnonzero(community.own[: community.specific])
        deviations[:, columns] = rng.normal(0, 2 * prior.mean_sd, (species, len(columns)))
        precision[columns, columns] = (2 * prior.mean_sd) ** -2
    for level in community.latent_levels if community.shrinkage else ():
        degrees, first, later, learnt, first_rate, later_rate = community.shrinkage
        rates = [first_rate] + [later_rate] * (level.rank - 1)
        logs = np.log(rng.gamma([first] + [later] * (level.rank - 1)) / rates).cumsum() * learnt
        log_tau[level.start : level.start + level.rank], logs = logs, np.tile(logs, level.copies)
        deviations[:, level.linear] = rng.standard_t(degrees, (species, len(logs))) / np.exp(logs / 2)
    for column in community.bends:
        log_tau[column] = np.log(rng.gamma(prior.bend_precision[0]) / prior.bend_precision[1])
        deviations[:, column] = rng.rayleigh(np.exp(-log_tau[column] / 2), species)
    for column in range(community.selected_columns.start, community.selected_columns.stop):
        deviations[:, column], precision[column, column] = rng.normal(size=species), 1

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


def draw_nodes(lattice, raw, rng):
    """From the dense precision, among the vectors that meet the constraints."""
    precision = np.zeros((lattice.size, lattice.size))
    precision[lattice.first, lattice.second] = precision[lattice.second, lattice.first] = lattice.precision(raw[None])[
        0
    ][0]
    basis = linalg.null_space(lattice.constraints.T)
    return basis @ np.linalg.solve(np.linalg.cholesky(basis.T @ precision @ basis).T, rng.normal(size=basis.shape[1]))


def draw_shapes(lattice, rng, count):
    shapes = lattice.sampled_shapes
    return Hyperparameters.freed(shapes, Hyperparameters.draw(shapes, rng, count))


def draw_beyond_the_product(community, rng, scores):
    """Fields, species' own nodes with their law, and which selected terms are in. Changes `scores` in place."""
    fields, own, included, prior = {}, None, np.ones((community.species, community.width), bool), community.prior
    for position, level in enumerate(community.levels):
        if lattice := level.lattice:
            free = draw_shapes(lattice, rng, level.rank)
            fields[position] = (
                free,
                np.transpose([draw_nodes(lattice, raw, rng) for raw in lattice.sampled_shapes.raw(free)]),
            )
            scores[position] = lattice.to_units @ fields[position][1]
    if lattice := community.own_lattice:
        free, sds = draw_shapes(lattice, rng, 1).repeat(community.species, 0), lattice.sds
        centre, precision = lattice.shapes.start[sds], np.full(sds.sum(), prior.log_sd_sd**-2)
        if community.pooled:
            centre, precision = (
                rng.normal(centre, prior.log_sd_sd),
                rng.gamma(prior.sd_spread[0], size=sds.sum()) / prior.sd_spread[1],
            )
        free[:, sds] = rng.normal(centre, precision**-0.5, (community.species, sds.sum()))
        own = (
            free,
            np.array([draw_nodes(lattice, raw, rng) for raw in lattice.sampled_shapes.raw(free)]),
            centre,
            precision,
        )
    for columns in community.selected:
        included[:, columns] = rng.random((community.species, 1)) < (rng.random() if community.pooled else 0.5)
    return fields, own, included


def linear_predictor(community, effects, scores, own_nodes):
    eta = effects @ community.design(scores) + community.offset
    if community.local is not None:
        eta += (effects[:, community.local_columns].T[..., None] * community.local).sum(0)
    lattice = community.own_lattice
    return eta + (own_nodes @ lattice.to_units.T)[:, lattice.index] if lattice else eta


def field_statistics(chain):
    values = [] if chain.likelihood.included is None else [*chain.likelihood.included.sum(0)]
    for field in [*chain.fields.values(), *[chain.own] * bool(chain.own)]:
        nodes = field.nodes if field is chain.own else field.nodes.T
        entries = field.lattice.precision(field.lattice.sampled_shapes.raw(field.free))[0]
        values += [
            *field.free[:2].ravel(),
            *(field.lattice.multiply(entries, nodes) * nodes).sum(1)[:2],
            nodes[0].sum() ** 2,
        ]
    return values + ([*chain.own.centre, *chain.own.precision, *chain.own.free.var(0)] if chain.own else [])


def statistics(chain, kind, y):
    community, laws, theta = chain.community, chain.laws, chain.dispersion.theta.sum(1)
    eta = linear_predictor(
        community, chain.likelihood.counted(chain.effects), chain.scores, chain.own and chain.own.nodes
    )
    deviations = chain.effects - community.traits @ laws.gamma
    values = [np.nansum(log_density(kind, y, eta, np.exp(theta)[:, None])), theta[0], theta.var(), eta.var()]
    values += [*chain.dispersion.mean**2, *chain.dispersion.precision, np.sum(deviations @ laws.precision * deviations)]
    values += [
        *chain.effects[0, : len(community.covariates)],
        *(laws.gamma[:, : len(community.covariates)] ** 2).sum(0),
    ]
    values += [*(deviations[:, : community.specific] ** 2).sum(0), *laws.precision.diagonal()[: community.specific]]
    for rho, deviation, precision in zip(
        [c.rho for c in laws.correlations], deviations.T, laws.precision.diagonal(), strict=False
    ):
        values += [rho, rho * deviation @ (RELATED - np.eye(4)) @ deviation * precision]
    values += [*field_statistics(chain), *chain.effects[:, community.bends].sum(0)]
    for level, scores in zip(community.levels, chain.scores, strict=True):
        loadings = chain.effects[:, level.columns]
        values += [(scores**2).sum(), (scores.mean(0) ** 2).sum(), (loadings**2).sum(), loadings[0] @ loadings[1]]
        values += [laws.precision[level.columns, level.columns].trace(), (laws.gamma[:, level.columns] ** 2).sum()]
        values += [*chain.log_tau[level.columns], np.linalg.det(loadings.T @ loadings)]
    return values


def journey(chain):
    chain.escalate(1)
    chain.together.step[:], chain.together.duration = 0.7, 2.5
    for _ in range(2):
        chain.together.move(chain, chain._species_prior(), 0)


def follow(chain):
    level, following = chain.community.levels[-1], chain.following[len(chain.scores) - 1]
    following.steps[:] = 0.6
    for _ in range(8):
        density = chain.likelihood.by_unit(level, chain.scores[-1], chain.effects, chain.dispersion.theta, DENSITY)[0]
        chain.set_scores(following.position, following.move(chain, chain.scores[-1], density.sum(), 0))


def largest_z(kind, formula, replicates=700, survey=None, alone=None, two_parts=False, **options):
    survey = survey or simulate(kind, rows=12, species=4, groups=4).survey
    if options.get("phylogeny"):
        survey = sy.read_survey(survey.species, survey.sites, survey.traits, TREE)
    community = CommunitySetup(sy.Model(formula, **KINDS[kind], **options), survey).community
    if two_parts:  # a hurdle's columns and doubled rows, but with one family in all of them
        stacked = CommunitySetup(sy.Model(formula, f"hurdle_{kind}", **options), survey).community
        plain = community.observations
        community = replace(stacked, observations=Observations(plain.family, np.tile(plain.y, 2)))
    # Narrower than the default, so that most simulated tables are neither all zero nor astronomical.
    prior = replace(community.prior, mean_sd=0.4, theta_sd=0.5, loading_sd=0.6, theta_spread=(4.0, 1.0))
    prior = replace(prior, log_sd_sd=0.5, bend_precision=(3.0, 0.2))
    if prior.shrinkage:
        prior = replace(
            prior, shrinkage=prior.shrinkage._replace(first_shape=3.0, later_shape=2.0), residual_precision=(3, 2)
        )
    groundwork, rng, pairs = sampler.Groundwork(replace(community, prior=prior)), np.random.default_rng(1), []
    community = groundwork.community
    while len(pairs) < replicates:
        count, at_zero = (
            community.specific if community.signal_by_column else 1,
            0.5 if prior.name == "hmsc" else 1 / 101,
        )
        places = rng.integers(1, 101, count) * (rng.random(count) > at_zero) if groundwork.signal else np.zeros(1, int)
        effects, gamma, precision, log_tau, scores, theta = draw_prior(community, rng, places / 100)
        drawn_fields, own, included = draw_beyond_the_product(community, rng, scores)
        eta = linear_predictor(community, effects * included, scores, own and own[1])
        y = responses(rng, kind, eta if kind == "gaussian" else np.clip(eta, -30, 30), np.exp(theta[0].sum(1))[:, None])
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
        chain.laws.correlations = [groundwork.signal.correlations[place] for place in places if groundwork.signal]
        chain.likelihood.included = included if community.selected else None
        for position, (free, nodes) in drawn_fields.items():
            field = chain.fields[position]
            field.free, field.nodes, field.priors = (
                free,
                nodes,
                field.lattice.precision(field.lattice.sampled_shapes.raw(free))[0],
            )
        if own:
            chain.own.free, chain.own.nodes, chain.own.centre, chain.own.precision = own
            chain.own.priors = chain.own.lattice.precision(chain.own.lattice.sampled_shapes.raw(own[0]))[0]
            chain.likelihood.set_own(chain.own.cells())
        for position, values in enumerate(scores):
            chain.set_scores(position, values)
        with np.errstate(all="ignore"):
            before = statistics(chain, kind, y)
            if alone:  # so that the other moves cannot repair what it gets wrong
                alone(chain)
            else:
                chain.warm(np.zeros(6 if community.plain else 3))
            pairs.append([before, statistics(chain, kind, y)])
    ranks = stats.rankdata(np.round(np.reshape(pairs, (2 * replicates, -1)), 9), axis=0).reshape(replicates, 2, -1)
    changes = ranks[:, 1] - ranks[:, 0]
    moved = changes.std(0) > 0
    assert moved.sum() >= (5 if alone is follow else 10)  # that move leaves all the effects and their laws alone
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


def small_landscape(kind):
    survey = structured(kind, ("plot", ""), "latent", plots=6, years=3, species=4).survey
    hosts = np.random.default_rng(0).normal(size=(4, 18))
    return survey.assign(**{f"host_{name}": values for name, values in zip(survey.species, hosts, strict=True)})


TERMS = [
    ("probit", "latent(2, by=gp(east, north))", {"traits": "~ size"}),
    ("poisson", "latent(2, by=gp(east, north, neighbours=2, kernel='matern32'))", {"priors": "hmsc"}),
    ("poisson", "latent(1, by=car(plot)) + shared(ar1(year))", {"pooling": False}),
    ("gaussian", "latent(1, by=gp(east, north):rw(year)) + shared(bym2(plot))", {}),
    ("poisson", "(1 + a | plot) + rw(year)", {}),
    ("logit", "gp(east, north, neighbours=2) + ar1(year, by=plot)", {"pooling": False}),
    ("probit", "latent(2, on=a + b) + shared(1 + c | plot)", {}),
    ("poisson", "latent(1, on=a + b, residual=FALSE) + per_species(host) + select(c)", {}),
    ("poisson", "latent(2, quadratic=TRUE)", {}),
    ("gaussian", "latent(1, on=a, quadratic=TRUE)", {"pooling": False}),
    ("poisson", "latent(2, by=plot, varying=x) + select(a + b)", {"phylogeny": "per_covariate", "traits": "~ size"}),
]


@pytest.mark.parametrize(("kind", "terms", "options"), TERMS)
def test_each_term_is_calibrated(kind, terms, options):
    assert largest_z(kind, f"~ x + {terms}", 500, small_landscape(kind), **options) < LIMIT


def test_quadratic_factors_with_bends_for_each_part_are_calibrated():
    assert largest_z("poisson", "~ x + latent(2, quadratic=TRUE)", 500, two_parts=True) < LIMIT


JOURNEYS = "~ x + latent(2, by=gp(east, north)) + latent(1, by=car(plot)) + shared(1 | year) + latent(1, varying=x)"


def test_the_joint_trajectory_is_calibrated():
    assert largest_z("probit", JOURNEYS, 400, small_landscape("probit"), alone=journey) < LIMIT


def test_a_joint_trajectory_that_sights_the_scores_wrongly_is_rejected(monkeypatch):
    sight, exact = together.Tether.sight, SimpleNamespace(normal=lambda mean: 0 * mean)
    monkeypatch.setattr(together.Tether, "sight", lambda self, rng, scores: sight(self, exact, scores))
    assert largest_z("probit", JOURNEYS, 200, small_landscape("probit"), alone=journey) > LIMIT


@pytest.mark.parametrize(
    ("kind", "formula", "alone"),
    [
        ("gaussian", FULL, None),
        ("gaussian", "~ x + latent(2)", follow),
        ("negative_binomial", "~ x + latent(2, by=group, varying=x)", follow),
    ],
)
def test_scores_that_follow_a_dispersion_are_calibrated(monkeypatch, kind, formula, alone):
    monkeypatch.setattr(leaders, "_LEAST_LAG", 0)
    assert largest_z(kind, formula, 400, alone=alone) < LIMIT


def test_scores_that_follow_a_dispersion_without_their_jacobian_are_rejected(monkeypatch):
    monkeypatch.setattr(leaders, "_LEAST_LAG", 0)
    monkeypatch.setattr(leaders, "_log_volume", lambda sd: 0.0)
    assert largest_z("gaussian", "~ x + latent(2)", 400, alone=follow) > LIMIT


def test_a_field_that_is_carried_along_unchecked_is_rejected(monkeypatch):
    monkeypatch.setattr(fields, "accept", lambda gain, chance: gain > -50)
    assert largest_z("poisson", "~ x + shared(gp(east, north))", 300, small_landscape("poisson")) > LIMIT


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
@pytest.mark.slow
def test_a_broken_sampler_is_rejected(monkeypatch, kind, module, name, broken):
    monkeypatch.setattr(module, name, broken)
    assert largest_z(kind, FULL, replicates=400, traits="~ size") > LIMIT
