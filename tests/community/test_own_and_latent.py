"""Latent factors beside effects that each species has of its own on the same units."""

import numpy as np
import pytest
from landscapes import landscape, survey_of
from scipy import optimize, stats
from simulation import KINDS, grid

import sympatry as sy

PLOTS, YEARS = 60, 5


def with_both(seed, kind, species, rank, plots=PLOTS):
    rng = np.random.default_rng(seed)
    sites, _, touching = landscape(rng, plots, YEARS)
    sds, loadings = 0.6 * np.exp(0.3 * rng.normal(size=species)), rng.normal(0, 0.5, (rank, species))
    added = rng.normal(size=(plots, species)) * sds + rng.normal(size=(plots, rank)) @ loadings
    truth = survey_of(rng, kind, sites, touching, added.repeat(YEARS, 0), species)
    truth.sds, truth.covariance = sds, loadings.T @ loadings
    return truth


def own_sds(fit):
    return fit.parameters().filter(like="plot)[", axis=0)


def test_a_gaussian_fit_is_the_dense_factor_analysis():
    survey = with_both(0, "gaussian", 6, 1, plots=40).survey
    fit = sy.Model("~ 1 + (1 | plot) + latent(1, by=plot)", "gaussian", pooling=False).fit(survey)
    y = survey.species.to_numpy().reshape(40, YEARS * 6)

    def covariance(loadings, sds, sigmas):
        among = np.outer(loadings, loadings) + np.diag(sds**2)
        return np.kron(np.ones((YEARS, YEARS)), among) + np.kron(np.eye(YEARS), np.diag(sigmas**2))

    def loglik(values):
        means, *rest = values.reshape(4, 6)
        return stats.multivariate_normal(np.tile(means, YEARS), covariance(*rest)).logpdf(y).sum()

    sigmas = fit.parameters()["estimate"].filter(like="sigma")
    ours = np.array([grid(fit)["Intercept"], fit._configuration(0)[1][:, 0], own_sds(fit)["estimate"], sigmas])
    assert [fit.bound, fit.loglik] == pytest.approx([loglik(ours)] * 2, abs=0.01)
    assert -optimize.minimize(lambda values: -loglik(values), ours.ravel()).fun < fit.loglik + 0.02
    errors = np.sqrt((ours[1] ** 2 + ours[2] ** 2 + ours[3] ** 2 / YEARS) / 40)
    np.testing.assert_allclose(grid(fit, "se")["Intercept"], errors, rtol=0.01)


@pytest.mark.parametrize("kind", ["poisson", "gaussian"])
def test_factors_neither_shrink_nor_take_over_a_species(kind):
    model, slopes, ratios, errors = sy.Model("~ x + (1 | plot) + latent(2, by=plot)", **KINDS[kind]), [], [], []
    for seed in range(8):
        truth = with_both(seed, kind, 12, 2)
        fit = model.fit(truth.survey)
        loadings, pairs = fit._configuration(0)[1], np.triu_indices(12, 1)
        true = truth.covariance[pairs]
        slopes.append((loadings @ loadings.T)[pairs] @ true / (true @ true))
        ratios.append(own_sds(fit)["estimate"] / truth.sds)
        drawn = fit.linear_predictor(fit.setup.training, fit.parameter_draws())[0]
        mean, variance, _ = next(fit.central_predictors(fit.setup.training))
        errors.append([np.mean((mean[0] - truth.eta.T) ** 2 / each) for each in (variance[0], drawn.var(0))])
    assert 0.8 < np.mean(slopes) < 1.15
    assert np.min(ratios) > 0.4 and np.mean(ratios) == pytest.approx(1, abs=0.06)
    np.testing.assert_allclose(np.mean(errors, 0), 1, atol=0.12)


@pytest.mark.filterwarnings("ignore:The chains have not converged")
def test_sds_near_zero_are_those_of_the_sampler():
    rng = np.random.default_rng(1)
    sites, _, touching = landscape(rng, PLOTS, YEARS)
    added = rng.normal(size=(PLOTS, 12)) * np.tile([0, 0.8], 6) + rng.normal(size=(PLOTS, 1)) * rng.normal(0, 0.5, 12)
    survey = survey_of(rng, "poisson", sites, touching, added.repeat(YEARS, 0), 12).survey
    model = sy.Model("~ x + (1 | plot) + latent(1, by=plot)", "poisson")
    results = model.fit(survey), model.sample(survey, chains=1, draws=1500, seed=1)
    fitted, sampled = (own_sds(result)["estimate"] for result in results)
    np.testing.assert_allclose(fitted, sampled, atol=0.04)
    assert (fitted / sampled)[::2].mean() == pytest.approx(1, abs=0.08)
