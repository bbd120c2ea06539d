import numpy as np
import pandas as pd
import pytest
from scipy import special
from simulation import KINDS, simulate

import sympatry as sy

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")


@pytest.fixture(scope="module")
def post():
    survey = simulate("probit", species=8, rows=200, trait_effect=0.3).survey
    survey = survey.assign(w=survey.sites["x"] + survey.sites["effort"] * 4)
    model = sy.Model("~ x + zone + w + latent(2)", **KINDS["probit"], traits="~ size")
    return model.sample(survey, chains=2, draws=50, warmup=60, seed=1, jobs=1)


def design(table):
    return np.c_[np.ones(len(table)), table["x"], table["zone"] == "wet", table["w"]]


def test_a_gradient_says_what_it_holds_and_predicts_just_that(post):
    curve = post.gradient("x", points=5, at={"zone": "wet"}).query("response == 'sp2'")
    assert curve["x"].tolist() == pytest.approx(np.linspace(post.table["x"].min(), post.table["x"].max(), 5))
    assert curve["w"].tolist() == pytest.approx([post.table["w"].mean()] * 5)
    assert "zone = wet" in curve.attrs["held"]
    scale = np.sqrt(1 + (post.pooled("loadings")[:, 2] ** 2).sum(1))
    chances = special.ndtr(design(curve) @ post.pooled("beta")[:, 2].T / scale)
    assert curve["estimate"].to_numpy() == pytest.approx(chances.mean(1), abs=1e-6)
    following = post.gradient("x", points=5, others="follow", of="richness")
    line = np.polyval(np.polyfit(post.table["x"], post.table["w"], 1), following["x"])
    assert following["w"].tolist() == pytest.approx(line)
    assert len(post.gradient("x", "w", of="traits", points=4)) == 16


def test_the_difference_of_differences_is_the_interaction():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"period": rng.choice(["before", "after"], 200), "area": rng.choice(["control", "impact"], 200)}
    )
    table["y"] = rng.normal(size=200) + 0.8 * ((table["period"] == "after") & (table["area"] == "impact"))
    means = table.groupby(["area", "period"])["y"].mean().unstack()
    fit = sy.Model("y ~ area * period").fit(table)
    (row,) = fit.contrast("area", "period", reference={"period": "before"}).itertuples()
    assert row.contrast == "(impact - control) x (after - before)"
    assert row.estimate == pytest.approx((means["after"] - means["before"]).diff()["impact"])
    assert row.se == pytest.approx(fit.coefficients()["se"].iloc[-1], rel=0.05)
    assert fit.contrast("area", at={"period": "after"})["estimate"].item() == pytest.approx(
        means["after"].diff()["impact"]
    )
    additive = sy.Model("y ~ area + period").fit(table).contrast("area", "period")
    assert additive[["estimate", "lower", "upper", "support"]].iloc[0].tolist() == [0, 0, 0, 0.5]


def test_a_contrast_of_richness_is_a_difference_of_predictions(post):
    rows = pd.DataFrame({"x": post.table["x"].mean(), "zone": ["dry", "wet"], "w": post.table["w"].mean()})
    draws = post.predict_draws(rows, of="richness").diff("row").to_numpy().ravel()
    (row,) = post.contrast("zone", of="richness").itertuples()
    assert [row.estimate, row.support] == pytest.approx([draws.mean(), (draws > 0).mean()], abs=1e-5)
    with pytest.raises(sy.SympatryError, match="continuous"):
        post.contrast("x")


def test_shares_are_those_of_regressions_on_the_other_covariates(post):
    x, shares = design(post.table), []
    for beta, loadings, scores in zip(*map(post.pooled, ("beta", "loadings", "scores_0")), strict=True):
        eta, alone = x @ beta.T, []
        for column in (1, 2, 3):
            rest = np.delete(x, column, axis=1)
            alone.append((eta - rest @ np.linalg.lstsq(rest, eta)[0]).var(0))
        parts = np.array([*alone, eta.var(0) - sum(alone), (scores @ loadings.T).var(0), np.ones(8)])
        shares.append((parts / parts.sum(0)).T)
    table = post.partition()
    assert table["part"][:6].tolist() == ["x", "zone", "w", "shared by covariates", "latent(2)", "residual"]
    assert table["estimate"].to_numpy() == pytest.approx(np.mean(shares, 0).ravel(), abs=1e-5)
    assert table["lower"].to_numpy() == pytest.approx(np.sort(shares, 0)[2].ravel(), abs=1e-5)
    grouped = post.partition({"site": ["x", "w", "zone"]}, average=True).set_index("part")["estimate"]
    assert grouped["site"] == pytest.approx(np.mean(shares, (0, 1))[:4].sum(), abs=1e-5)
    assert post.partition(residual=False).groupby("response")["estimate"].sum().to_numpy() == pytest.approx(1)


def test_shares_recover_the_truth_whatever_the_coding():
    truth = simulate("gaussian", rows=1500, species=8, groups=150, shared_sd=0.5)
    survey, formula = truth.survey, "~ {} + shared(1 | group) + latent(2)"
    table = sy.Model(formula.format("x + zone"), "gaussian").fit(survey).partition()
    shares = table.pivot(index="response", columns="part", values="estimate")
    total = truth.eta.var(0) + 0.25
    assert shares["residual"].to_numpy() == pytest.approx(0.25 / total, abs=0.05)
    assert shares["latent(2)"].to_numpy() == pytest.approx((truth.loadings**2).sum(1) / total, abs=0.05)
    assert shares["x"].to_numpy() == pytest.approx(4 * truth.beta[:, 1] ** 2 / total, abs=0.05)
    first, second = (
        sy.Model(f"sp0 ~ {terms}").fit(survey).partition()["estimate"].to_numpy()
        for terms in ("x * zone + I(x**2)", "I(x - 1000) * C(zone, ref='wet') + I(x**2)")
    )
    assert first == pytest.approx(second, abs=0.003)


def test_traits_explain_the_slopes_that_they_made():
    truth = simulate("gaussian", species=150, trait_effect=0.25)
    shares = sy.Model("~ x + zone + latent(2)", "gaussian", traits="~ size").fit(truth.survey).trait_shares()
    explained = np.corrcoef(truth.beta[:, 1], truth.survey.traits["size"])[0, 1] ** 2
    assert shares["estimate"][:3].tolist() == pytest.approx([0, explained, 0], abs=0.06)


@pytest.mark.parametrize("kind", ["residual", "environmental", "total", "partial"])
def test_associations_match_dense_algebra(post, kind):
    beta, loadings = post.pooled("beta"), post.pooled("loadings")
    latent, fixed = (
        loadings @ loadings.swapaxes(1, 2),
        beta @ np.cov(design(post.table).T, ddof=0) @ beta.swapaxes(1, 2),
    )
    matrix = {
        "residual": latent,
        "environmental": fixed,
        "total": latent + fixed,
        "partial": -np.linalg.inv(latent + np.eye(8)),
    }[kind]
    sds = np.sqrt(np.abs(np.einsum("sjj->sj", matrix)))
    draws = (matrix / sds[:, None] / sds[..., None])[:, *np.triu_indices(8, 1)]
    pairs = post.association_pairs(kind=kind)
    assert (
        pytest.approx(np.array([draws.mean(0), np.sort(draws, 0)[-3], (draws > 0).mean(0)]))
        == pairs[["estimate", "upper", "support"]].to_numpy().T
    )
    assert post.associations(kind=kind).loc["sp0", "sp1"] == pytest.approx(draws[:, 0].mean())


def test_ordination_errors_ignore_rotation_and_cover_the_truth():
    errors = {"variational": [], "MCMC": []}
    for seed in range(6):
        truth = simulate("gaussian", seed, species=40, rows=200)
        fit = sy.Model("~ x + zone + latent(2)", "gaussian").fit(truth.survey)
        for result in (fit, fit.model.sample(truth.survey, chains=2, draws=60, warmup=60, seed=1, jobs=1)):
            table = result.ordination(errors=True).query("kind == 'species'")
            estimates = table[["axis1", "axis2"]].to_numpy()
            left, _, right = np.linalg.svd(truth.loadings.T @ estimates)
            errors[result.method].append((truth.loadings @ left @ right - estimates) / table[["se1", "se2"]].to_numpy())
    assert [np.std(values) for values in errors.values()] == pytest.approx([1, 1], abs=0.2)
    assert fit.ordination().columns.tolist() == ["kind", "name", "axis1", "axis2"]
    table = fit.ordination(arrows="effort")
    scores = table.query("kind == 'site'")["axis1"]
    assert table.iloc[-1]["axis1"] == pytest.approx(np.corrcoef(scores, truth.survey.sites["effort"])[0, 1])


def test_associations_change_with_their_covariate():
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, 400)
    y = rng.normal(size=(400, 1)) * np.c_[np.ones((400, 3)), x, x] + rng.normal(0, 0.3, (400, 5))
    survey = sy.read_survey(
        pd.DataFrame(y).add_prefix("sp").rename_axis("site"), pd.DataFrame({"x": x}).rename_axis("site")
    )
    fit = sy.Model("~ 1 + latent(1, varying=x)", "gaussian").fit(survey)
    assert [fit.associations(at={"x": x}).loc["sp0", "sp4"] for x in (-0.8, 0.8)] == pytest.approx([-1, 1], abs=0.01)


def test_a_covariate_that_differs_by_species_has_its_share_and_its_test():
    rng, names = np.random.default_rng(0), ["a", "b", "c", "d"]
    hosts = pd.DataFrame(rng.normal(0, [0.5, 1, 2, 1], (600, 4)), columns=names).rename_axis("site")
    y = hosts * [1, 1, 1, 0] + rng.normal(size=hosts.shape)
    fit = sy.Model("~ per_species(host)", "gaussian").fit(sy.read_survey(y, hosts.add_prefix("host_")))
    assert fit.partition()["estimate"][::2].tolist() == pytest.approx([0.2, 0.5, 0.8, 0], abs=0.05)
    assert (fit.test("host", resamples=199).by_species["p_adjusted"] < 0.05).tolist() == [True, True, True, False]
