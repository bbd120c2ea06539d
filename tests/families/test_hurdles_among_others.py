"""Hurdles beside other families, and predictions given both parts, against the truth and sums written out by hand."""

import numpy as np
import pandas as pd
import pytest
from every_answer import every_answer
from scipy import special, stats
from simulation import grid

import sympatry as sy
from sympatry.engines.invariance import Laws
from sympatry.engines.mcmc.idle import redraw

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")

KINDS = ["hurdle_gamma", "binomial", "hurdle_lognormal", "poisson"]


def points(factors):
    z = np.linspace(-6, 6, 161 if factors == 1 else 49)[np.indices([161 if factors == 1 else 49] * factors)]
    return z.reshape(factors, -1).T, special.softmax(-(z**2).sum(0).ravel() / 2)


def simulated(kinds, rows=200, species=12, loading=0.5, factors=1, seed=0):
    """The survey, each species' family, and its coefficients: two of the amount, and two of any presence."""
    rng, index = np.random.default_rng(seed), pd.RangeIndex(rows, name="site")
    sites = pd.DataFrame(rng.normal(size=(rows, 4)), index, ["x", "w", "east", "north"])
    sites["zone"] = np.where(index % 2, "wet", "dry")
    beta, z = rng.normal([0.4, 0.5, 0.3, -1], 0.3, (species, 4)), rng.normal(size=(factors, rows))
    families, y = {f"sp{j}": kinds[j % len(kinds)] for j in range(species)}, pd.DataFrame(index=index)
    loadings = rng.normal(size=(species, 2, factors)) * loading
    for (name, kind), own, loads in zip(families.items(), beta, loadings, strict=True):
        eta = own[0] + own[1] * sites["x"].to_numpy() + loads[0] @ z
        y[name] = {
            "gamma": rng.gamma(3, np.exp(eta) / 3),
            "lognormal": rng.lognormal(eta, 0.6),
            "binomial": 1.0 * (rng.random(rows) < special.expit(eta)),
            "poisson": rng.poisson(np.exp(eta)),
            "gaussian": 100 + 20 * rng.normal(eta),
        }[kind.removeprefix("hurdle_")]
        if kind.startswith("hurdle"):
            y[name] *= rng.random(rows) < special.expit(own[2] + own[3] * sites["w"] + 3 * loads[1] @ z)
        else:
            own[2:] = np.nan
    y.iloc[0, 0] = y.iloc[1, 1] = np.nan
    traits = pd.DataFrame({"size": np.linspace(-1, 1, species)}, y.columns.rename("species"))
    return sy.read_survey(y, sites, traits), families, beta


def test_without_shared_terms_each_species_is_as_it_is_alone():
    survey, families, _ = simulated([*KINDS, "gaussian"], species=5)
    survey = survey.assign(points=1 + np.arange(200) % 3)
    fit = sy.Model("~ x", families, presence="~ w", trials="points", pooling=False).fit(survey)
    table, alone = survey.sites.join(survey.species), []
    for name, kind in families.items():
        options = {"presence": "~ w"} if "hurdle" in kind else {"trials": "points"} if kind == "binomial" else {}
        model = sy.Model(f"{name} ~ x", kind, **options)
        alone.append(model.fit(table, "laplace" if kind == "gaussian" else "auto"))
        np.testing.assert_allclose(fit.predict()[name], alone[-1].predict()[name], rtol=0.02)
    apart = pd.concat([one.coefficients() for one in alone], ignore_index=True)
    pd.testing.assert_frame_equal(fit.coefficients(), apart, atol=5e-3, rtol=5e-3)
    assert fit.aic == pytest.approx(sum(one.aic for one in alone), abs=0.02)
    assert not fit.cautions()
    means, slopes = fit.community_effects().set_index("term"), apart[apart["term"] == "presence(w)"]
    wanted = [slopes["estimate"].mean(), np.linalg.norm(slopes["se"]) / 2]
    np.testing.assert_allclose(means.loc["presence(w)", ["estimate", "se"]], wanted, atol=5e-3)


def by_hand(fit, survey, families, z):
    """For each value of the factors, row and species: the log density, the mean, and the chance of presence."""
    beta, (own, further) = grid(fit).to_numpy(), np.split(fit.optimum.state.effects[:, 4:].T, 2)
    x, w, y = (table.to_numpy() for table in (survey.sites[["x"]], survey.sites[["w"]], survey.species))
    eta, sizes = beta[:, 0] + x * beta[:, 1] + (z @ own)[:, None], np.exp(fit.theta()[:, 0])
    present = special.expit(beta[:, 2] + w * beta[:, 3] + (z @ (own + further))[:, None])
    cells, means = np.zeros((2, *eta.shape))
    for j, kind in enumerate(families.values()):
        mu = np.exp(eta[..., j])
        if kind.startswith("hurdle"):
            law = stats.gamma(sizes[j], scale=mu / sizes[j]) if "gamma" in kind else stats.lognorm(sizes[j], scale=mu)
            amount = np.log(present[..., j]) + law.logpdf(np.where(y[:, j] > 0, y[:, j], 1))
            cells[..., j] = np.where(y[:, j] > 0, amount, np.log1p(-present[..., j]))
            means[..., j] = present[..., j] * law.mean()
        else:
            law = stats.bernoulli(mu / (1 + mu)) if kind == "binomial" else stats.poisson(mu)
            cells[..., j], means[..., j], present[..., j] = law.logpmf(y[:, j]), law.mean(), law.sf(0)
    return np.where(np.isnan(y), 0, cells), means, present


def test_one_factor_serves_all_families_in_likelihood_and_prediction():
    survey, families, _ = simulated(KINDS, species=8)
    fit = sy.Model("~ x + latent(1)", families, presence="~ w", pooling=False).fit(survey)
    z, shares = points(1)
    cells, means, present = by_hand(fit, survey, families, z)
    assert fit.loglik == pytest.approx(np.log(shares @ np.exp(cells.sum(2))).sum(), abs=0.05)
    assert fit.parameter_count == 4 * 7 + 4 * 3
    np.testing.assert_allclose(fit.predict(survey.sites), np.tensordot(shares, means, 1), rtol=2e-3)
    np.testing.assert_allclose(fit.predict(survey.sites, of="presence"), np.tensordot(shares, present, 1), atol=1e-3)
    pairs, apart = np.einsum("z,zij,zik->jk", shares, present, present) / 200, ~np.eye(8, dtype=bool)
    np.testing.assert_allclose(fit.cooccurrence(survey.sites).to_numpy()[apart], pairs[apart], atol=0.012)
    assert -1.5 < (fit.loo(draws=60).elpd - fit.loglik) / fit.parameter_count < -0.6
    assert stats.kstest(fit.residuals().stack().dropna(), "norm").pvalue > 1e-3


@pytest.mark.parametrize("kinds", [KINDS, ["hurdle_gamma"]])
def test_each_cell_is_predicted_from_both_parts_of_all_the_others(kinds):
    survey, families, _ = simulated(kinds, 1500, 10, loading=0.4, factors=2)
    family = families if len(kinds) > 1 else kinds[0]
    fit = sy.Model("~ x + latent(2)", family, presence="~ w", pooling=False).fit(survey)
    survey = survey.take(slice(40))
    z, shares = points(2)
    cells, means, present = by_hand(fit, survey, families, z)
    weights = special.softmax(np.log(shares)[:, None, None] + cells.sum(2, keepdims=True) - cells, axis=0)
    chances = fit.predict(survey.sites, of="presence", given=survey.species)
    assert np.abs(chances - (weights * present).sum(0)).mean(axis=None) < 0.01
    assert np.abs(chances - np.tensordot(shares, present, 1)).max(axis=None) > 0.2
    errors = np.log(fit.predict(survey.sites, given=survey.species) / (weights * means).sum(0))
    assert np.abs(errors).mean(axis=None) < 0.05  # the factors' law is taken to be normal, and is skewed
    # The first three species, given the rest.
    weights = special.softmax(np.log(shares)[:, None] + cells[..., 3:].sum(2), axis=0)
    chances = fit.predict(survey.sites, of="presence", given=survey.species.iloc[:, 3:]).iloc[:, :3]
    np.testing.assert_allclose(chances, (weights[..., None] * present[..., :3]).sum(0), atol=0.03)
    drawn = fit.predict_draws(survey.sites, "observation", of="richness", given=survey.species.iloc[:, 3:])
    richness = (weights * present[..., :3].sum(2)).sum(0) + (survey.species.iloc[:, 3:] > 0).sum(axis=1)
    np.testing.assert_allclose(drawn.mean("draw")[:, 0], richness, atol=0.2)


def test_both_engines_recover_the_truth(tmp_path):
    survey, families, beta = simulated(KINDS, species=16)
    model = sy.Model("~ x + latent(1)", families, presence="~ w")
    fit, post = model.fit(survey), model.sample(survey, 2, 300, seed=1, jobs=1)
    assert fit.converged
    for result in (fit, post):
        assert (grid(result).isna() == np.isnan(beta)).all(axis=None)
        assert 0.6 < np.sqrt(np.nanmean(((grid(result) - beta) / grid(result, "se")) ** 2)) < 1.4
        np.testing.assert_allclose(result.community_effects()["estimate"], np.nanmean(beta, 0), atol=0.15)
        assert set(result.partition(presence=True)["response"]) == {f"sp{j}" for j in range(0, 16, 2)}
        result.save(tmp_path / "mixed.nc")
        loaded, new = sy.load(tmp_path / "mixed.nc"), survey.sites[:9]
        pd.testing.assert_frame_equal(loaded.predict(new), result.predict(new))
    # Intercepts differ by design: a fit holds the mean of the scores at zero.
    assert (np.abs(grid(fit) - grid(post)) / grid(post, "se"))[["x", "presence(w)"]].max(axis=None) < 0.4


def test_integrating_out_idle_coefficients_keeps_the_prior():
    """The move sees no data, so from a draw of the prior it must give another."""
    survey, families, _ = simulated(["hurdle_gamma", "poisson", "poisson"], 30, 6)
    community = sy.Model("~ x", families, presence="~ w", traits="~ size").fit(survey).setup.community
    rng, law, sd, drawn = np.random.default_rng(0), stats.wishart(5, 2 * np.eye(4)), community.prior.mean_sd, []
    for precision in law.rvs(3000, rng):
        gamma = rng.normal(0, sd, community.free.shape) * community.free
        effects = community.traits @ gamma + rng.multivariate_normal(np.zeros(4), np.linalg.inv(precision), 6)
        laws, before = Laws(community, gamma, precision, community.gamma_precision), effects.copy()
        redraw(rng, laws, effects, community.idle)
        assert ((effects != before) == community.idle).all()
        whitened = (effects - community.traits @ laws.gamma) @ np.linalg.cholesky(laws.precision)
        of_precision = special.ndtri(stats.chi2.cdf(laws.precision.diagonal() / 2, 5))
        drawn.append(np.r_[whitened.ravel(), laws.gamma[community.free] / sd, of_precision])
    assert stats.kstest(drawn, "norm").pvalue.min() > 1e-4
    np.testing.assert_allclose(np.cov(np.transpose(drawn)), np.eye(len(drawn[0])), atol=0.1)


@pytest.mark.parametrize(("kinds", "pooling"), [(KINDS, False), (["hurdle_gamma", "gaussian", "poisson"], True)])
def test_everything_after_the_fit(kinds, pooling, tmp_path):
    survey, families, _ = simulated(kinds, 80, 6)
    model = sy.Model(
        "~ x + zone + latent(1)", families, presence="~ w", pooling=pooling, traits="~ size" if pooling else None
    )
    fit, post = model.fit(survey), model.sample(survey, 2, 20, 40, seed=1, jobs=1)
    for result in (fit, post):
        if "gaussian" in kinds:
            assert not result.has_absences
            assert np.isfinite(result.predict(survey.sites, interval=0.9, given=survey.species)).all(axis=None)
            assert not result.trait_shares()["term"].str.startswith("presence").any()
        else:
            every_answer(result, survey.sites[:5])
    assert (fit.test("w", resamples=19).by_species["statistic"] > 0).tolist() == [
        "hurdle" in k for k in families.values()
    ]
    sy.compare({"fit": fit, "post": post}, 2, conditional=True).report(tmp_path / "both.html")
    fit.report(tmp_path / "fit.html")
