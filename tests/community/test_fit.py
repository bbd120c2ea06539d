"""The likelihood engine against closed forms, brute-force integrals and general-purpose optimisers."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from simulation import KINDS, grid, log_density, simulate

import sympatry as sy
from sympatry.engines.variational import information

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(61)
LOG_WEIGHTS = np.log(WEIGHTS / WEIGHTS.sum())


def design(survey):
    return np.c_[np.ones(len(survey.sites)), survey.sites["x"]]


def loadings(fit, term=None):
    return fit.ordination(term).query("kind == 'species'").filter(like="axis").to_numpy()


def hessian(function, at, step=1e-4):
    moves = step * np.eye(len(at))
    bend = [
        [function(at + a + b) - function(at + a - b) - function(at - a + b) + function(at - a - b) for a in moves]
        for b in moves
    ]
    return np.array(bend) / (4 * step**2)


@pytest.mark.parametrize("kind", KINDS)
def test_without_random_terms_it_is_one_glm_a_species(kind):
    survey = simulate(kind, species=3, rows=200).survey
    survey.species.iloc[:30, 0] = np.nan
    fit = sy.Model("~ x + offset(log(effort))", pooling=False, **KINDS[kind]).fit(survey)
    x, offset, total = design(survey), np.log(survey.sites["effort"].to_numpy()), 0
    for name, y in survey.species.items():
        size = 2 + (kind in ("gaussian", "negative_binomial"))

        def loss(p, y=y):
            return -log_density(kind, y, x @ p[:2] + offset, np.exp(p[-1]))[y.notna()].sum()

        best = optimize.minimize(
            loss, np.zeros(size), method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-10, "maxiter": 5000}
        )
        np.testing.assert_allclose(grid(fit).loc[name], best.x[:2], atol=1e-3)
        np.testing.assert_allclose(
            grid(fit, "se").loc[name], np.sqrt(np.linalg.inv(hessian(loss, best.x)).diagonal()[:2]), rtol=2e-3
        )
        total -= best.fun
    assert fit.loglik == pytest.approx(total, abs=1e-3)
    cells, count = 3 * 200 - 30, 3 * size
    assert fit.aic == pytest.approx(-2 * total + 2 * count, abs=2e-3)
    assert fit.aicc == pytest.approx(-2 * total + 2 * count + 2 * count * (count + 1) / (cells - count - 1), abs=2e-3)
    assert fit.bic == pytest.approx(-2 * total + np.log(cells) * count, abs=2e-3)


def test_gaussian_factors_have_the_normal_likelihood_and_regression_errors():
    survey = simulate("gaussian", species=8, rows=300).survey
    fit = sy.Model("~ x + latent(2)", "gaussian", pooling=False).fit(survey)
    x, covariance = design(survey), loadings(fit) @ loadings(fit).T + np.diag(fit.parameters()["estimate"] ** 2)
    exact = stats.multivariate_normal(cov=covariance).logpdf(survey.species - x @ grid(fit).to_numpy().T).sum()
    assert fit.loglik == pytest.approx(exact, abs=1e-6)
    assert fit.bound == pytest.approx(exact, abs=1e-3)
    np.testing.assert_allclose(grid(fit), np.linalg.lstsq(x, survey.species)[0].T, atol=1e-4)
    errors = np.sqrt(np.outer(covariance.diagonal(), np.linalg.inv(x.T @ x).diagonal()))
    np.testing.assert_allclose(grid(fit, "se"), errors, rtol=1e-3)


@pytest.mark.parametrize("sizes", [[1, 1, 1, 1], [30, 1, 1, 1]])
def test_crossed_levels_have_the_normal_likelihood(sizes):
    survey = simulate("gaussian", species=4, rows=60, groups=10, rank=1, by_group=True, shared_sd=0.6).survey
    year = np.arange(60) // 10
    survey = sy.read_survey(survey.species * sizes + np.sin(year)[:, None], survey.sites.assign(year=year))
    fit = sy.Model("~ x + shared(1 | year) + latent(1, by=group)", "gaussian", pooling=False).fit(survey)
    sd, *sigma = fit.parameters()["estimate"]
    same = [np.equal.outer(*[survey.sites[name].to_numpy()] * 2) for name in ("year", "group")]
    covariance = np.kron(same[0], np.full((4, 4), sd**2)) + np.kron(same[1], loadings(fit) @ loadings(fit).T)
    residuals = (survey.species - design(survey) @ grid(fit).to_numpy().T).to_numpy().ravel()
    exact = stats.multivariate_normal(cov=covariance + np.diag(np.tile(sigma, 60) ** 2)).logpdf(residuals)
    assert fit.loglik == pytest.approx(exact, abs=1e-6)


@pytest.mark.parametrize("kind", ["probit", "logit", "negative_binomial"])
def test_nested_quadrature_agrees_with_a_fine_fixed_grid(kind):
    survey = simulate(kind, 3, species=6, rows=80, rank=1, shared_sd=0.6).survey
    fit = sy.Model("~ x + shared(1 | group) + latent(1)", pooling=False, **KINDS[kind]).fit(survey)
    sd, *dispersions = fit.parameters()["estimate"]
    fixed = design(survey) @ grid(fit).to_numpy().T
    eta = fixed + sd * NODES[:, None, None, None] + NODES[:, None, None] * loadings(fit)[:, 0]
    with np.errstate(divide="ignore"):
        cells = log_density(kind, survey.species.to_numpy(), eta, np.array(dispersions or 1.0))
    by_row = special.logsumexp(cells.sum(3) + LOG_WEIGHTS[:, None], axis=1)
    by_group = pd.DataFrame(by_row.T).groupby(survey.sites["group"].to_numpy()).sum()
    assert "quadrature" in fit.loglik_method
    assert fit.loglik == pytest.approx(special.logsumexp(by_group + LOG_WEIGHTS, axis=1).sum(), abs=0.01)
    assert fit.bound < fit.loglik


def test_the_pooled_likelihood_integrates_the_species_out():
    survey = simulate("poisson", rank=0).survey
    fit = sy.Model("~ 1", "poisson").fit(survey)
    mean, sd = fit.community_effects()["estimate"][0], fit.parameters()["estimate"]["sd(Intercept | species)"]
    points = np.linspace(-6, 6, 6001)
    by_species = [stats.poisson.logpmf(y.to_numpy()[:, None], np.exp(points)).sum(0) for _, y in survey.species.items()]
    exact = special.logsumexp(by_species + stats.norm.logpdf(points, mean, sd), axis=1) + np.log(points[1] - points[0])
    assert fit.loglik == pytest.approx(exact.sum(), abs=0.03)
    assert fit.parameter_count == 2


def test_unpooled_traits_are_a_long_glm_with_interactions():
    survey = simulate("poisson", species=6, rank=0, trait_effect=0.2).survey
    fit = sy.Model("~ x", "poisson", traits="~ size", pooling=False).fit(survey)
    x, size = survey.sites["x"].to_numpy()[:, None], survey.traits["size"].to_numpy()

    def loss(p):
        return -log_density("poisson", survey.species, p[2:] + x * (p[0] + p[1] * size)).sum()

    best = optimize.minimize(loss, np.zeros(8)).x
    np.testing.assert_allclose(fit.trait_effects()["estimate"], best[:2], atol=1e-4)
    np.testing.assert_allclose(
        fit.trait_effects()["se"], np.sqrt(np.linalg.inv(hessian(loss, best)).diagonal()[:2]), rtol=1e-3
    )
    np.testing.assert_allclose(grid(fit)["x"], best[0] + best[1] * size, atol=1e-4)


@pytest.mark.parametrize("pooling", [True, False])
def test_errors_on_a_large_table_are_those_of_the_dense_inverse(monkeypatch, pooling):
    survey = simulate("poisson", species=100, rows=300, shared_sd=0.4).survey
    model, errors = sy.Model("~ x + zone + shared(1 | group) + latent(2)", "poisson", pooling=pooling), []
    for work in (0, np.inf):
        kind = "pooled" if pooling else "unpooled"
        monkeypatch.setitem(information.EFFORT, kind, (work, information.EFFORT[kind][1]))
        errors.append(grid(model.fit(survey), "se"))
    assert not np.allclose(*errors, rtol=1e-9)
    np.testing.assert_allclose(*errors, rtol=0.02)


@pytest.mark.parametrize("pooling", [True, False])
@pytest.mark.parametrize("kind", ["probit", "negative_binomial"])
def test_the_order_of_rows_species_and_terms_changes_nothing(kind, pooling):
    survey, rng = simulate(kind, rows=160, shared_sd=0.5).survey, np.random.default_rng(1)
    shuffled = sy.read_survey(survey.species.iloc[rng.permutation(160), rng.permutation(15)], survey.sites)
    first = sy.Model("~ x + zone + shared(1 | group) + latent(2)", pooling=pooling, **KINDS[kind]).fit(survey)
    second = sy.Model("~ latent(2) + zone + shared(1 | group) + x", pooling=pooling, **KINDS[kind]).fit(shuffled)
    assert second.bound == pytest.approx(first.bound, abs=1e-6)
    for column in ("estimate", "se"):
        np.testing.assert_allclose(grid(second, column).reindex_like(grid(first)), grid(first, column), atol=1e-6)


def test_recoding_covariates_or_changing_units_changes_nothing():
    survey = simulate("gaussian").survey.assign(year=lambda sites: 2000 + sites["x"])
    first = sy.Model("~ poly(x, 2) + zone + latent(2)", "gaussian").fit(survey)
    in_grams = sy.read_survey(1000 * survey.species + 5e4, survey.sites)
    second = sy.Model("~ year + I(year^2) + C(zone, ref='wet') + latent(2)", "gaussian").fit(in_grams)
    np.testing.assert_allclose((second.predict(survey.sites) - 5e4) / 1000, first.predict(survey.sites), atol=1e-4)
    assert second.loglik == pytest.approx(first.loglik - survey.species.size * np.log(1000), abs=1e-2)


def test_species_that_separate_are_named_only_without_pooling():
    survey = simulate("probit").survey
    survey.species["sp0"], survey.species["sp1"] = 0.0, (survey.sites["x"] > 3) * 1.0
    with pytest.warns(sy.SympatryWarning, match="of 'sp0', 'sp1'.* have no finite"):
        fit = sy.Model("~ x", pooling=False, **KINDS["probit"]).fit(survey)
    others = fit.coefficients().query("term == 'x' and response not in @fit.unbounded")
    mean = fit.community_effects().iloc[1]
    assert [mean["estimate"], mean["se"]] == pytest.approx(
        [others["estimate"].mean(), np.linalg.norm(others["se"]) / len(others)]
    )
    pooled = sy.Model("~ x + latent(2)", **KINDS["probit"]).fit(survey)
    assert not pooled.cautions()
    assert grid(pooled, "se").max(axis=None) < 2
