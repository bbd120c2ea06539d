"""Priors, predictive draws, saved files and messages of one-response models."""

import re

import dense
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from simulation import KINDS, law

import sympatry as sy
from sympatry.engines.mcmc import team

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not")


@pytest.fixture
def rows():
    rng = np.random.default_rng(1)
    rows = dense.table(rng, 6)
    return rows.assign(y=rng.poisson(np.exp(1 + rows["x"] / 3 + rng.normal(0, 0.5, 10)[rows["unit"]])))


@pytest.mark.parametrize(
    ("text", "density"),
    [
        ("normal(2, 0.1)", stats.norm(2, 0.1).logpdf),
        ("student_t(3, 2, 0.02)", stats.t(3, 2, 0.02).logpdf),
        ("cauchy(1, 0.05)", stats.cauchy(1, 0.05).logpdf),
        ("uniform(2, 3)", stats.uniform(2, 1).logpdf),
        ("half-normal(0.2)", stats.halfnorm(0, 0.2).logpdf),
        ("half_cauchy(0.1)", stats.halfcauchy(0, 0.1).logpdf),
        ("exponential(40)", stats.expon(0, 1 / 40).logpdf),
        ("flat", np.zeros_like),
    ],
)
def test_a_coefficients_posterior_is_prior_times_likelihood(rows, text, density):
    counts, grid = rows.head(12), np.linspace(-2, 4, 60_001)
    weights = special.softmax(density(grid) + counts["y"].sum() * grid - 12 * np.exp(grid))
    mean = weights @ grid
    post = sy.Model("y ~ 1", "poisson", priors={"Intercept": text}).sample(counts, draws=5000, seed=1)
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    assert post.converged
    assert post.coefficients()["estimate"].item() == pytest.approx(mean, abs=0.1 * sd)
    assert post.coefficients()["se"].item() == pytest.approx(sd, rel=0.1)


def test_default_priors_follow_the_data_and_are_all_printed(rows):
    model = sy.Model("y ~ x + (1 + x | unit)")
    first = model.sample(rows, draws=4000, seed=1)
    second = model.sample(rows.assign(y=1e4 * rows["y"] + 1e7, x=rows["x"] / 100), draws=4000, seed=2)
    ours, theirs = (pd.concat([post.coefficients(), post.parameters()]) for post in (first, second))
    back = (theirs["estimate"].to_numpy() - [1e7, 0, 0, 0, 0, 0]) / [1e4, 1e6, 1e4, 1e6, 1, 1e4]
    assert (np.abs(back - ours["estimate"]) < 0.1 * ours["se"]).all()
    for name in ["Intercept, at the covariates' means", "x", *first.parameters().index]:
        assert re.search(rf"\n  {re.escape(name)}(, at the covariates' means)? ~ ", first.summary())


def test_default_priors_leave_a_raw_polynomial_of_years_alone(rows):
    rows = rows.assign(year=2000 + rows["x"], y=rows["z"] + 3 * rows["x"] ** 2)
    model = sy.Model("y ~ year + I(year^2)")
    fit, post = model.fit(rows).coefficients(), model.sample(rows, seed=1).coefficients()
    assert fit["estimate"][2] == pytest.approx(np.polyfit(rows["x"], rows["y"], 2)[0], rel=1e-6)
    assert (np.abs(post["estimate"] - fit["estimate"]) < 0.25 * fit["se"]).all()


@pytest.mark.parametrize("term", ["car(unit)", "bym2(unit)", "ar1(time)", "(1 + x | unit)"])
def test_prior_predictive_draws_have_the_models_covariance(rows, term):
    names = sy.Model(f"y ~ {term}").fit(survey := dense.on_graph(rows)).parameters().index
    values = [0.9, 0.6, -0.4][: len(names) - 1]
    priors = {name: f"fixed({value})" for name, value in zip(names, [*values, 0.5], strict=True)}
    draws = sy.Model(f"y ~ {term}", priors=priors | {"Intercept": "normal(7, 0.3)"}).prior_predictive(survey, 20_000, 1)
    exact = dense.STRUCTURES[term](rows, *values) + 0.09 + 0.25 * np.eye(60)
    assert draws.mean(axis=None) == pytest.approx(7, abs=0.03)
    assert (np.abs(np.cov(draws) - exact) < 0.04 * np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))).all()


def test_the_field_given_its_sd_and_the_intercept_is_the_exact_normal(rows):
    rows = rows[rows["unit"] != 2]  # an area with no rows
    post = sy.Model("y ~ car(unit)").sample(dense.on_graph(rows), draws=2000, seed=1)
    effects = post.given({"sd(car(unit))": 0.8, "Intercept": 3, "sigma": 2}).group_effects()
    prior, loads = 0.64 * dense.intrinsic(), np.eye(10)[rows["unit"]]
    gain = prior @ loads.T @ np.linalg.inv(loads @ prior @ loads.T + 4 * np.eye(len(rows)))
    np.testing.assert_allclose(effects["estimate"], gain @ (rows["y"] - 3), atol=0.03)
    np.testing.assert_allclose(effects["se"], np.sqrt((prior - gain @ loads @ prior).diagonal()), rtol=0.04)
    assert effects["rows"].tolist() == [6, 6, 0, *[6] * 7]


def test_new_and_unobserved_groups_are_integrated_over(rows):
    rows["y"] = rows["y"].mask(rows["unit"] == 9)
    fit = sy.Model("y ~ 1 + (1 | unit)", "poisson").fit(rows)
    mean, sd = fit.coefficients()["estimate"].item(), fit.parameters()["estimate"].item()
    expected = [np.exp(mean + fit.group_effects()["estimate"][0]), *[np.exp(mean + sd**2 / 2)] * 2]
    np.testing.assert_allclose(fit.predict(pd.DataFrame({"unit": [0, 9, 99]}))["y"], expected)


@pytest.mark.parametrize("engine", ["fit", "sample"])
def test_a_saved_result_opens_whole(rows, engine, tmp_path):
    model = sy.Model(
        "y ~ poly(x, 2) + car(unit) + (1 + z | visit)", "binomial", trials="n", priors={"Intercept": "flat"}
    )
    result = getattr(model, engine)(dense.on_graph(rows[rows["unit"] != 2].assign(n=40)))
    result.save(tmp_path / "fit.nc")
    opened, new = sy.load(tmp_path / "fit.nc"), rows.assign(n=5)
    assert opened.summary() == result.summary()
    for table in ("coefficients", "parameters", "group_effects", "predict"):
        pd.testing.assert_frame_equal(getattr(opened, table)(), getattr(result, table)())
    pd.testing.assert_frame_equal(*(each.predict(new, "observation", 0.8) for each in (opened, result)))


def test_a_seed_gives_the_same_draws_for_any_jobs(rows, monkeypatch):
    monkeypatch.setitem(team.WORTH_SHARING, True, 0)
    model = sy.Model("y ~ x + (1 | unit)", "poisson")
    first, second = (model.sample(rows, draws=77, seed=3, jobs=jobs).draws.posterior for jobs in (1, 2))
    assert first.equals(second)
    assert first["beta"].shape == (4, 77, 1, 2)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (
            "y ~ (1 | unit)",
            {"priors": {"sd(Intercept | unti)": "flat"}},
            r"unti.*Did you mean 'sd\(Intercept \| unit\)'",
        ),
        ("y ~ x", {"priors": {"x": "normal(0, -1)"}}, "sd must be positive"),
        ("y ~ x", {"priors": {"x": "norml(0, 1)"}}, "Did you mean 'normal'"),
        ("y ~ x", {"priors": {"x": "beta(1, 1)"}}, "'x' cannot have the prior beta"),
        ("y ~ x", {"priors": {"sigma": "fixed(-1)"}}, "sigma lies between 0 and inf"),
        ("y ~ (1 + x + z | unit)", {"priors": {"cor(x, z | unit)": "fixed(0)"}}, "form one matrix"),
        ("y ~ C(unit) + (1 | unit)", {}, "already give each group"),
        ("y ~ (1 | unit) + (1 | time)", {}, "in the same way"),
        ("y ~ I(0 < x < 1)", {}, "cannot be chained"),
        ("y ~ car(unit)", {}, "needs to know which areas touch"),
        ("y ~ rw(time, order=2)", {}, "no option 'order'"),
        ("y ~ latent(2)", {}, "is for a species table"),
        ("y ~ (1 | z)", {}, "cannot be told from sigma"),
        ("half ~ (1 | z)", {"family": "binomial"}, "0/1 data say nothing"),
        ("y ~ x", {"family": "binomial"}, "give trials="),
        ("y ~ x", {"family": "binomial", "trials": 2}, "from zero to the number of trials"),
        ("y ~ x", {"weights": "z"}, "A weight must be"),
        ("x ~ I(2 * x)", {}, "fits 'x' exactly"),
        ("I(x > 0) ~ x", {"family": "binomial", "priors": {"x": "flat"}}, "improper: 'x'.*separation"),
        ("I(y * half) ~ 0 + C(half)", {"family": "poisson", "priors": {"C(half)[0]": "flat"}}, "improper"),
        ("y ~ (1 | half)", {"priors": {"Intercept": "flat", "sd(Intercept | half)": "flat"}}, "improper"),
    ],
)
def test_mistakes(rows, formula, options, message):
    with pytest.raises(sy.SympatryError, match=message):
        sy.Model(formula, **options).sample(rows, seed=1)


def test_separation_is_named_by_a_fit_and_harmless_under_default_priors(rows):
    model = sy.Model("I(x > 0) ~ x", "binomial")
    with pytest.warns(sy.SympatryWarning, match="'x' have no finite estimate"):
        model.fit(rows)
    assert model.sample(rows, seed=1).converged
    with pytest.raises(sy.SympatryError, match="no parameter 'y'"):
        model.sample(rows, seed=1).probability("y > 0")


@pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")
@settings(max_examples=200)
@given(
    seed=st.integers(0, 10**6),
    kind=st.sampled_from(list(KINDS)),
    count=st.integers(1, 40),
    terms=st.sets(st.sampled_from(["0", "x", "C(half)", "offset(z)", *dense.STRUCTURES]), max_size=3),
    spread=st.sampled_from([0, 1, 4]),
    missing=st.sampled_from([0, 0.5]),
)
def test_any_small_table_gives_finite_results_or_a_clear_error(seed, kind, count, terms, spread, missing):
    rng = np.random.default_rng(seed)
    rows = dense.table(rng).sample(count, random_state=rng)
    y = law(kind, rng.normal(0, spread, 10)[rows["unit"]]).rvs(count, random_state=rng)
    survey = dense.on_graph(rows.assign(y=np.where(rng.random(count) < missing, np.nan, y)))
    try:
        model = sy.Model(" + ".join(["y ~ 1", *sorted(terms)]), **KINDS[kind])
        results = model.fit(survey), model.sample(survey, chains=1, draws=10, warmup=5, seed=1)
    except sy.SympatryError:
        return
    for result in results:
        assert np.isfinite(result.coefficients()[["estimate", "se"]]).all(axis=None)
        assert np.isfinite(result.parameters()["estimate"]).all()
        assert np.isfinite(result.predict(None, "observation", 0.5)).all(axis=None)
        assert result.summary()
    assert np.isfinite(results[0].loglik)


def test_draws_from_a_laplace_fit_reproduce_the_total_count():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"unit": np.arange(3000), "y": rng.poisson(np.exp(rng.normal(1.5, 0.8, 3000)))})
    totals = sy.Model("y ~ (1 | unit)", "poisson").fit(rows).simulate(200, seed=1).sum()
    assert totals.mean() == pytest.approx(rows["y"].sum(), abs=totals.std())


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_origin_of_a_random_slopes_covariate_changes_only_the_intercept(rows, family):
    rows = rows.assign(y=rows["y"] + (rows["unit"] % 3) * (rows["x"] > 0) * 4)
    model = sy.Model("y ~ x + (1 + x | unit)", family)
    near, far = model.fit(rows), model.fit(moved := rows.assign(x=rows["x"] + 70_000))
    assert far.bound == pytest.approx(near.bound, abs=1e-5)
    np.testing.assert_allclose(*(fit.coefficients().iloc[1, 2:4].astype(float) for fit in (far, near)), rtol=1e-3)
    np.testing.assert_allclose(far.predict(moved.assign(unit=99)), near.predict(rows.assign(unit=99)), rtol=1e-3)
    assert model.sample(moved, seed=1).converged


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_huge_counts_have_the_errors_of_their_logarithms(family):
    rng = np.random.default_rng(5)
    rows = dense.table(rng, 20)
    rows["y"] = rng.poisson(
        np.exp(14 + rng.normal(size=10)[rows["unit"]] + rng.normal(0.5, 0.3, 10)[rows["unit"]] * rows["x"])
    )
    if family == "negative_binomial":
        rows["y"] = np.rint(rows["y"] * rng.gamma(100, 0.01, len(rows)))
    counts = sy.Model("y ~ x + (1 + x | unit)", family).fit(rows)
    logs = sy.Model("log(y) ~ x + (1 + x | unit)").fit(rows, "laplace")
    np.testing.assert_allclose(counts.coefficients()["se"], logs.coefficients()["se"], rtol=0.01)


def test_the_unit_of_time_does_not_change_an_autoregression():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"day": np.repeat(np.arange(120), 2)})
    rows["y"] = dense.draw_normal(rng, dense.autoregression(1, 0.7, np.arange(120)))[rows["day"]] + rng.normal(size=240)
    rows["year"] = 2000 + rows["day"] / 365
    days, years = (sy.Model(f"y ~ ar1({unit})").fit(rows) for unit in ("day", "year"))
    assert years.bound == pytest.approx(days.bound, abs=1e-5)
    assert years.parameters()["estimate"].iloc[1] ** (1 / 365) == pytest.approx(
        days.parameters()["estimate"].iloc[1], rel=1e-3
    )


@pytest.mark.parametrize("type", ["link", "observation"])
def test_a_forecast_has_the_interval_of_an_unobserved_row(rows, type):
    future, model = pd.DataFrame({"time": [60.0] * 3}), sy.Model("y ~ rw(time)")
    inside = model.fit(pd.concat([rows, future], ignore_index=True)).predict(None, type, 0.9).iloc[-3:]
    width = (inside["upper"] - inside["lower"]).to_numpy().mean()
    np.testing.assert_allclose(model.fit(rows).predict(future, type, 0.9), inside, atol=0.12 * width)


def test_a_level_that_a_fold_lacks_is_predicted_as_typical(rows):
    rows = rows.assign(y=rows["y"] + 100, kind=["rare", *np.where(rows["half"][1:], "a", "b")])
    assert sy.Model("y ~ kind").fit(rows).refit(np.arange(1, 60)).predict().iloc[0, 0] == pytest.approx(
        rows["y"][1:].mean()
    )


def test_long_ids_and_dates_keep_their_identity(rows, tmp_path):
    rows = rows.assign(tag=rows["unit"] + 10**17, date=pd.Timestamp("2020-01-01") + pd.to_timedelta(rows["visit"], "D"))
    fit = sy.Model("I(y + 3 * visit) ~ (1 | tag) + (1 | date)").fit(rows)
    fit.save(tmp_path / "fit.nc")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    np.testing.assert_allclose(sy.load(tmp_path / "fit.nc").predict(tmp_path / "rows.csv"), fit.predict())
