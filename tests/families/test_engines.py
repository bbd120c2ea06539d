"""Every family in the registry, through both engines, against its SciPy law and a known truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from reference_laws import Case
from scipy import stats
from simulation import grid

import sympatry as sy
from sympatry.engines.mcmc import dispersion
from sympatry.engines.mcmc.community import CommunityChain, Groundwork
from sympatry.engines.variational import theta
from sympatry.engines.variational.expectation import Expectation
from sympatry.families import FAMILIES
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.observations import Observations

CASES = [Case(name, kind.links[0]) for name, kind in FAMILIES.items() if not kind.has_parts]
each_family = pytest.mark.parametrize("case", CASES, ids=str)


def survey_of(y, x):
    index = pd.RangeIndex(len(y), name="site")
    return sy.read_survey(pd.DataFrame(y, index).add_prefix("sp"), sites=pd.DataFrame({"x": x}, index))


def own_parameters(result, column="estimate"):
    """(species, parameters), with those that are common repeated."""
    layout = result.setup.responses.layout
    return result.parameters()[column].loc[layout.names].to_numpy()[layout.place]


@each_family
def test_a_fit_is_the_maximum_of_the_likelihood_and_its_errors_are_the_curvature(case):
    rng = np.random.default_rng(3)
    x = rng.normal(size=300)
    y = case.table(rng, 0.6 + 0.6 * x)
    table = sy.Model("~ x", **case.options, pooling=False).fit(survey_of(y[:, None], x))
    alone = sy.Model("y ~ x", **case.options).fit(pd.DataFrame({"x": x, "y": y}), "laplace")

    def loglik(values):
        return case.law(values[0] + values[1] * x, values[2:]).log_density(y / case.trials).sum()

    def column(fit, name):
        return np.r_[fit.coefficients()[name], fit.parameters()[name]]

    best, se = column(alone, "estimate"), column(alone, "se")
    steps = 0.01 * np.diag(se)
    slope = [(loglik(best + a) - loglik(best - a)) / 0.02 for a in steps]
    bend = [[sum(s * t * loglik(best + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in steps] for b in steps]
    assert np.abs(slope).max() < 0.01
    np.testing.assert_allclose(np.linalg.inv(np.array(bend) / -4e-4).diagonal(), 1, rtol=0.03)
    assert [table.loglik, alone.loglik] == pytest.approx([loglik(best)] * 2, abs=2e-3)
    np.testing.assert_allclose((column(table, "estimate") - best) / se, 0, atol=0.03)
    np.testing.assert_allclose(column(table, "se"), se, rtol=0.03)


@each_family
def test_a_community_is_recovered(case):
    rng = np.random.default_rng(4)
    x, beta, loadings = rng.normal(size=300), rng.normal([0.5, 0], 0.4, (20, 2)), rng.normal(0, 0.5, 20)
    y = case.table(rng, np.c_[np.ones(300), x] @ beta.T + np.outer(rng.normal(size=300), loadings))
    y[rng.random(y.shape) < 0.05] = np.nan
    fit = sy.Model("~ x + latent(1)", **case.options).fit(survey_of(y, x))
    assert fit.converged
    assert 0.5 < np.sqrt(np.mean(((grid(fit) - beta) / grid(fit, "se")).to_numpy() ** 2)) < 1.45
    assert abs(np.corrcoef(fit.ordination().query("kind == 'species'")["axis1"], loadings)[0, 1]) > 0.9
    np.testing.assert_allclose(np.median(own_parameters(fit), axis=0), case.values, rtol=0.2)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_many_cutoffs_at_once_give_the_same_derivatives_as_one_by_one(monkeypatch, link):
    rng = np.random.default_rng(7)
    x = rng.normal(size=80)
    y = np.digitize(
        np.outer(x, rng.normal(size=6)) + rng.normal(size=(80, 1)) + rng.normal(size=(80, 6)), np.arange(-2, 3)
    )
    y[:, 0], y[:, 1] = np.where(y[:, 0] == 2, 3, y[:, 0]), np.minimum(y[:, 1], 3)
    fit = sy.Model("~ x + latent(1)", "ordinal", link).fit(survey_of(y, x))
    integrator, state = fit.optimum.integrator, fit.optimum.state
    state.theta[0, 1] = -11
    here, found = Expectation(integrator, state), []
    for many in (True, False):
        monkeypatch.setattr(theta, "_has_many_cutoffs", lambda integrator, many=many: many)
        cells = theta.cell_slopes(integrator, *here.predictor.moments(slice(None)), state.theta, slice(None))
        found.append([*vars(theta.slopes(integrator, here)).values(), cells])
    for quick, plain in zip(*found, strict=True):
        np.testing.assert_allclose(quick, plain, atol=0.01 * np.abs(plain).max())


def calibration(case, species=300, **options):
    """Species that are not pooled are independent replicates. Returns the truth's ranks, as normal scores."""
    rng = np.random.default_rng(5)
    x = rng.normal(size=30)
    placeholder = survey_of(case.table(rng, np.zeros((30, species))), x)
    community = CommunitySetup(sy.Model("~ x", **case.options, pooling=False, **options), placeholder).community
    prior, old = replace(community.prior, mean_sd=0.25, theta_sd=0.5), community.observations
    layout, effects = old.layout, rng.normal(0, 2 * prior.mean_sd, (species, 2))
    noise = rng.normal(0, prior.theta_sd, len(layout.names))[layout.place]
    values = layout.of_kinds("centre") + layout.of_kinds("width") * noise
    eta = effects @ community.covariates + community.offset
    y = case.table(rng, eta, old.family.reported(values)[:, None]) / case.trials
    observations = Observations(old.family, y, trials=np.full(30, case.trials), layout=layout)
    chain = CommunityChain(Groundwork(replace(community, prior=prior, observations=observations)), rng)
    with np.errstate(all="ignore"):
        chain.warm(np.linspace(0.5, 0.05, 40))
        draws = chain.draw(39, 3)
    truth, drawn = np.c_[effects, values], np.concatenate([draws["effects"], draws["theta"]], axis=2)
    scores = stats.norm.ppf(((drawn < truth).sum(0) + rng.random(truth.shape)) / 40)
    distinct = [np.unique(places, return_index=True)[1] for places in layout.place.T]
    return [*scores.T[:2], *(column[first] for column, first in zip(scores.T[2:], distinct, strict=True))]


def largest_z(scores):
    return max(max(abs(s.sum()), abs((s**2 - 1).sum()) / np.sqrt(2)) / np.sqrt(len(s)) for s in scores)


@each_family
def test_the_sampler_is_calibrated(case):
    assert largest_z(calibration(case)) < 4.5


GROUPS = {f"sp{j}": str(j // 2) for j in range(300)}


@pytest.mark.parametrize("options", [{"dispersion": GROUPS}, {"cutoffs": GROUPS}], ids=["dispersion", "cutoffs"])
def test_parameters_that_groups_share_are_calibrated(options):
    assert largest_z(calibration(Case("ordered_beta", "logit"), **options)) < 4.5


def test_a_law_that_the_data_say_nothing_of_keeps_its_prior():
    """With no cell observed, the mean and precision of the species' zero inflations follow known laws."""
    y = np.full((4, 60), np.nan)
    y[:, 0] = [1, 0, 3, 2]
    community = CommunitySetup(sy.Model("~ 1", "zero_inflated_poisson"), survey_of(y, np.zeros(4))).community
    nothing = Observations(community.observations.family, np.full((60, 4), np.nan))
    prior = replace(community.prior, theta_sd=1.0)
    chain = CommunityChain(Groundwork(replace(community, observations=nothing, prior=prior)), np.random.default_rng(8))
    chain.warm(np.full(50, 0.1))
    laws = np.array([chain.step(0.0) or [*chain.dispersion.mean, *chain.dispersion.precision] for _ in range(2500)])
    assert np.corrcoef(laws[5:, 0], laws[:-5, 0])[0, 1] < 0.5
    assert stats.kstest(laws[::10, 0], stats.norm(-1.5, 0.7).cdf).pvalue > 1e-3
    assert stats.kstest(laws[::10, 1], stats.gamma(4, 0, 1 / (3 * 0.7**2)).cdf).pvalue > 1e-3


def test_a_sampler_that_only_climbs_is_rejected(monkeypatch):
    monkeypatch.setattr(dispersion, "accept", lambda gain, chance: gain > 0)
    assert largest_z(calibration(Case("ordinal", "logit"))) > 4.5


@each_family
def test_one_response_in_groups_by_both_engines(case):
    rng = np.random.default_rng(6)
    x, group = rng.normal(size=600), np.arange(600) % 30
    table = pd.DataFrame({"x": x, "g": group, "y": case.table(rng, 0.8 + 0.5 * x + rng.normal(0, 0.4, 30)[group])})
    model = sy.Model("y ~ x + (1 | g)", **case.options)
    fit, post = model.fit(table), model.sample(table, seed=1, jobs=1)
    assert fit.converged
    assert post.converged
    ours, theirs = (pd.concat([result.coefficients(), result.parameters()]) for result in (fit, post))
    assert (np.abs(ours["estimate"] - [0.8, 0.5, 0.4, *case.values]) < 3.5 * ours["se"]).all()
    assert (np.abs(ours["estimate"] - theirs["estimate"]) < 0.7 * theirs["se"]).all()
    np.testing.assert_allclose(fit.predict(), post.predict(), rtol=0.1, atol=0.05)
