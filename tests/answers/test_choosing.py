import numpy as np
import pandas as pd
import pytest
from null_surveys import FORMULA, quadrats
from scipy import special, stats
from simulation import KINDS, simulate

import sympatry as sy
from sympatry.numerics.pareto import smoothed_log_weights
from sympatry.results.criteria import log_likelihoods

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")


def sample(model, survey, draws):
    return model.sample(survey, chains=2, draws=draws, warmup=80, seed=1, jobs=1)


def marginal(post, kind, survey, units):
    """(units, draws): the log density of each set of rows, which share two factors, by a fine grid."""
    nodes = np.linspace(-5, 5, 41)
    z = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    x = np.c_[np.ones(len(survey.sites)), survey.sites["x"]]
    fixed = x @ post.pooled("beta").swapaxes(1, 2) + np.log(survey.sites[["effort"]].to_numpy())
    shifts, y, prior = post.pooled("loadings") @ z.T, survey.species.to_numpy(), special.log_softmax(-(z**2).sum(1) / 2)

    def density(eta, y):
        return (
            special.log_ndtr((2 * y - 1) * eta) if kind == "probit" else y * eta - np.exp(eta) - special.gammaln(y + 1)
        )

    cells = (density(fixed[:, rows, :, None] + shifts[:, None], y[rows, :, None]).sum((1, 2)) for rows in units)
    return np.array([special.logsumexp(values + prior, axis=1) for values in cells])


@pytest.mark.parametrize("kind", ["probit", "poisson"])
@pytest.mark.parametrize("by", [None, "group"])
def test_a_left_out_unit_s_factors_are_integrated_out(kind, by):
    survey = simulate(kind, rows=60, species=6, by_group=bool(by)).survey
    term = "latent(2, by=group)" if by else "latent(2)"
    post = sample(sy.Model(f"~ x + offset(log(effort)) + {term}", **KINDS[kind]), survey, 8)
    found, integrated = log_likelihoods(post, by, 100)
    labels = survey.sites[by] if by else survey.sites.index
    assert integrated == [term]
    exact = marginal(post, kind, survey, [np.flatnonzero(labels == unit) for unit in found.index])
    assert found.to_numpy() == pytest.approx(exact, abs=0.03)


def test_a_left_out_group_s_factors_and_species_effects_are_integrated_together():
    survey = simulate("gaussian", rows=60, species=4, by_group=True, shared_sd=0.5).survey
    post = sample(sy.Model("~ x + shared(1 | group) + (1 | group) + latent(1)", "gaussian"), survey, 2)
    found, rows = log_likelihoods(post, "group", 4)[0].loc["g0"], (survey.sites["group"] == "g0").to_numpy()
    for draw, values in enumerate(post.pooled("parameters")):
        named, loadings = dict(zip(post.labels["parameter"], values, strict=True)), post.pooled("loadings")[draw]
        own, sigma = (
            np.array([named[f"{name}[sp{j}]"] for j in range(4)]) for name in ("sd(Intercept | group)", "sigma")
        )
        covariance = np.kron(np.eye(3), loadings @ loadings.T + np.diag(sigma**2))
        covariance += np.kron(np.ones((3, 3)), np.diag(own**2) + named["sd(shared(1 | group))"] ** 2)
        errors = survey.species[rows] - np.c_[np.ones(3), survey.sites["x"][rows]] @ post.pooled("beta")[draw].T
        assert found[draw] == pytest.approx(stats.multivariate_normal.logpdf(errors.to_numpy().ravel(), cov=covariance))


def test_loo_agrees_with_refits():
    survey = simulate("poisson", rows=80, species=5).survey
    model = sy.Model("~ x + offset(log(effort)) + latent(2)", "poisson")
    post = sample(model, survey, 500)
    loo, rows = post.loo(), np.arange(10)
    refits = [
        marginal(sample(model, survey.take(np.arange(80) != row), 150), "poisson", survey, [[row]])[0] for row in rows
    ]
    brute = special.logsumexp(refits, axis=1) - np.log(300)
    assert loo.pointwise["elpd"].to_numpy()[rows] == pytest.approx(brute, abs=0.15)
    assert loo.pointwise["elpd"].iloc[rows].sum() == pytest.approx(brute.sum(), abs=0.35)
    assert loo.pointwise["parameters"].iloc[rows].sum() > 1  # so that the fit to all rows would not pass
    assert post.waic().elpd == pytest.approx(loo.elpd, abs=1.5)


def test_loo_of_a_linear_model_has_its_closed_form():
    survey = simulate("gaussian", rows=150).survey
    x, y = np.c_[np.ones(150), survey.sites["x"]], survey.species["sp0"].to_numpy()
    leverage, error = np.einsum("ia,ai->i", x, np.linalg.pinv(x)), y - x @ np.linalg.lstsq(x, y)[0]
    scale = np.sqrt((error @ error - error**2 / (1 - leverage)) / 147 / (1 - leverage))
    exact = stats.t.logpdf(error / (1 - leverage), 147, scale=scale).sum()
    fits = {"x": sy.Model("sp0 ~ x").fit(survey), "none": sy.Model("sp0 ~ 1").fit(survey)}
    table = sy.compare(fits, None).criteria().set_index("model")
    assert table.loc["x", "elpd"] == pytest.approx(exact, abs=0.4)
    assert table["difference"].iloc[1] == pytest.approx(table["elpd"].diff().iloc[1])


@pytest.mark.parametrize("term", ["ar1(time)", "gp(time, north)"])
def test_a_left_out_time_or_place_is_predicted_from_the_others(term):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"time": 2.0 * np.arange(30), "north": rng.random(30)})
    table["y"] = np.sin(table["time"] / 6) + rng.normal(0, 0.3, 30)
    post = sample(sy.Model(f"y ~ {term}"), table, 3)
    (found, integrated), apart = (
        log_likelihoods(post, None, 6),
        np.abs(table["time"].to_numpy()[:, None] - table["time"].to_numpy()),
    )
    assert integrated == [term]
    for draw, (sd, shape, sigma) in enumerate(post.pooled("parameters")):
        distance = np.hypot(apart, table["north"].to_numpy()[:, None] - table["north"].to_numpy())
        precision = np.linalg.inv(sd**2 * (shape**apart if "ar1" in term else np.exp(-distance / shape)))
        u, variance = post.pooled("effects_0")[draw, post.setup.structures[0].index, 0], 1 / precision.diagonal()
        mean = post.pooled("beta")[draw].item() + u - precision @ u * variance
        assert found[draw].to_numpy() == pytest.approx(
            stats.norm.logpdf(table["y"], mean, np.sqrt(variance + sigma**2)), abs=1e-3
        )


def test_smoothed_weights_are_arviz_s():
    from arviz_stats.base import array_stats

    logs = np.random.default_rng(0).standard_t(8, (5, 1000)) * np.array([[0.1], [0.5], [1], [2], [3]])
    (weights, shapes), (theirs, their_shapes) = smoothed_log_weights(logs), array_stats.psislw(-logs, 1.0)
    assert shapes == pytest.approx(their_shapes, abs=0.02)
    assert np.exp(weights) == pytest.approx(np.exp(theirs), rel=0.05)
    assert smoothed_log_weights(np.zeros((1, 100)))[1] == [0]


def test_a_likelihood_ratio_is_that_of_the_residual_sums():
    survey = simulate("gaussian").survey
    small, large, other = (
        sy.Model(f"sp0 ~ {terms}").fit(survey) for terms in ("x", "poly(x, 2) + zone", "zone + effort")
    )
    sums = [((fit.observed() - fit.predict()) ** 2).sum().item() for fit in (small, large)]
    (row,) = sy.likelihood_ratio(large, small).itertuples()
    statistic = 120 * np.log(sums[0] / sums[1])
    assert [row.chi_squared, row.df, row.p_value] == pytest.approx(
        [statistic, 2, stats.chi2.sf(statistic, 2)], rel=1e-4
    )
    assert not row.boundary
    assert sy.likelihood_ratio(small, sy.Model("sp0 ~ x + (1 | group)").fit(survey))["boundary"].item()
    with pytest.raises(sy.SympatryError, match="not nested"):
        sy.likelihood_ratio(small, other)


def test_the_community_test_keeps_its_level_where_a_test_of_rows_does_not():
    formula, p = "~ treatment + period + wet + offset(log(effort))", []
    models = [sy.Model(formula + term, "poisson") for term in (" + shared(1 | site)", "")]
    for seed in range(100):
        survey = quadrats("poisson", seed, species=6)
        p.append([one.fit(survey).test("treatment", resamples=99, seed=seed).p_value for one in models])
    grouped, naive = np.transpose(p)
    assert stats.kstest(grouped - 0.005, "uniform").pvalue > 0.01
    assert (grouped <= 0.05).mean() <= 0.1 < 0.5 < (naive <= 0.05).mean()


def test_the_community_test_finds_the_species_that_respond():
    fit = sy.Model(FORMULA, "poisson").fit(quadrats("poisson", 0, sites=60, effect=1.5))
    test = fit.test("period:treatment")
    assert test.terms == ["treatment:period"]
    assert "60 groups of site" in test.resampling
    assert test.p_value < 0.01
    assert (test.by_species["p_adjusted"] <= 0.05).tolist() == [True] * 3 + [False] * 9
    assert (test.by_species["p_adjusted"] >= test.by_species["p_value"]).all()
    assert fit.test("treatment").terms == ["treatment", "treatment:period"]
    with pytest.raises(sy.SympatryError, match="only in 4 groups of year"):
        fit.test("period")


@pytest.mark.parametrize("kind", ["probit", "negative_binomial", "gaussian"])
def test_residuals_are_normal_under_the_right_model(kind):
    survey = simulate(kind, rows=300).survey
    model = sy.Model("~ x + zone + latent(2)", **KINDS[kind])
    for result in (model.fit(survey), sample(model, survey, 5)):
        assert stats.kstest(result.residuals().to_numpy().ravel(), "norm").pvalue > 0.01


def test_checks_find_overdispersion_and_missing_associations():
    survey = simulate("poisson", rows=300).survey
    plain, joint = (sy.Model(f"~ x + zone{term}", "poisson").fit(survey) for term in ("", " + latent(2)"))
    assert stats.kstest(plain.residuals().to_numpy().ravel(), "norm").pvalue < 1e-3
    p = [sy.predictive_check(fit, 100).set_index("statistic")["p"] for fit in (plain, joint)]
    assert p[0]["residual correlation (rms)"] == 0
    assert p[1].between(0.01, 0.99).all()


def test_moran_s_i_follows_its_definition_and_finds_a_missing_trend():
    rng = np.random.default_rng(0)
    sites = pd.DataFrame(rng.random((150, 2)), columns=["x", "y"]).rename_axis("site")
    y = pd.DataFrame(rng.normal(size=(150, 300))).add_prefix("sp").rename_axis("site")
    y["sp0"] += 2 * np.sin(6 * sites["x"])
    fit = sy.Model("~ 1", "gaussian").fit(sy.read_survey(y, sites))
    table, values = fit.moran(), (fit.residuals() - fit.residuals().mean())["sp0"].to_numpy()
    apart = np.linalg.norm(sites.to_numpy()[:, None] - sites.to_numpy(), axis=2)
    near = np.isin(apart.argsort(1).argsort(1), range(1, 9))
    assert table["moran"][0] == pytest.approx(values @ near @ values / 8 / (values @ values))
    assert table["p_adjusted"][0] < 1e-6
    assert [table["z"][1:].mean(), table["z"][1:].std()] == pytest.approx([0, 1], abs=0.15)


def test_a_sur_has_moran_s_i_and_a_likelihood_ratio():
    rng = np.random.default_rng(0)
    plots = pd.DataFrame(rng.random((150, 3)), columns=["x", "y", "height"])
    plots = plots.assign(a=np.sin(6 * plots["x"]) + rng.normal(0, 0.5, 150), b=plots["height"] + rng.normal(size=150))
    small, large = (sy.SUR({"a": "a ~ height", "b": f"b ~ height{more}"}).fit(plots) for more in ("", " + x"))
    assert (small.moran()["p_adjusted"] < 0.01).tolist() == [True, False]
    assert sy.likelihood_ratio(small, large)["df"].item() == 1


def test_blocks_are_compact_and_conditional_power_is_higher():
    survey = simulate("probit", species=30, rows=240).survey
    rng = np.random.default_rng(0)
    survey = survey.assign(east=rng.random(240) * 2, north=rng.random(240), year=2000 + np.arange(240) % 9)
    fit = sy.Model("~ x + zone + latent(2)", **KINDS["probit"]).fit(survey)
    checked = sy.cross_validate(fit, folds=4, blocks=["east", "north"], conditional=True)
    boxes = survey.sites.groupby(checked.folds)[["east", "north"]].agg(np.ptp)
    assert checked.folds.value_counts().tolist() == [60] * 4
    assert boxes.prod(axis=1).sum() < 2
    deviance = checked.scores().set_index("power")["deviance"]
    assert deviance["explanatory"] < deviance["conditional"] < 0.97 * deviance["predictive"]
    periods = sy.cross_validate(fit, folds=3, blocks="year").folds
    assert (periods.astype(int) == (survey.sites["year"] - 2000) // 3 + 1).all()
