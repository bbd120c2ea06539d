"""Prediction, tables and saved files, by both engines."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from scipy import stats
from scipy.special import ndtr
from simulation import KINDS, grid, simulate

import sympatry as sy
from sympatry.engines.mcmc import team

FORMULA = "~ x + shared(zone) + offset(log(effort)) + shared(1 | group) + latent(2, by=group) + latent(1)"
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not")


@pytest.fixture(scope="module")
def survey():
    return simulate("probit", rows=300, species=20, groups=30, by_group=True, shared_sd=0.5).survey


@pytest.fixture(scope="module")
def model():
    return sy.Model(FORMULA, traits="~ size", **KINDS["probit"])


@pytest.fixture(scope="module")
def post(model, survey):
    return model.sample(survey, chains=2, draws=500, seed=1)


@pytest.fixture(scope="module")
def fit(model, survey):
    return model.fit(survey)


def test_posterior_predictions_integrate_over_what_is_unseen(post, survey):
    draws = post.draws.posterior.to_dataset().stack(sample=["chain", "draw"])
    new = pd.DataFrame({"x": 2.0, "zone": "wet", "effort": 1.5, "group": ["g3", "elsewhere"]})
    fixed = draws.beta.values.transpose(0, 2, 1) @ [1, 2, 1] + np.log(1.5)
    row, group = draws.loadings.values[:, 0], draws.loadings.values[:, 1:]
    sd = draws.parameters.sel(parameter="sd(shared(1 | group))").values
    known = sd * draws.scores_0.sel(unit_0="g3").values[0] + (group * draws.scores_2.sel(unit_2="g3").values).sum(1)
    expected = [
        ndtr((fixed + known) / np.sqrt(1 + row**2)),
        ndtr(fixed / np.sqrt(1 + row**2 + sd**2 + (group**2).sum(1))),
    ]
    np.testing.assert_allclose(post.predict(new), np.mean(expected, axis=2), atol=1e-6)
    np.testing.assert_allclose(post.predict(new.drop(columns="group")).iloc[0], expected[1].mean(1), atol=1e-6)
    np.testing.assert_allclose(post.predict(new, interval=0.9)["upper"], np.sort(expected)[..., -50], atol=1e-6)


def test_the_engines_agree(fit, model, survey):
    post = model.sample(survey, draws=500, seed=1)
    assert list(fit.coefficients()) == ["response", "term", "estimate", "se", "lower", "upper"]
    assert list(post.coefficients()) == [*fit.coefficients(), "ess", "rhat"]
    assert list(fit.parameters().index) == list(post.parameters().index)
    assert ((grid(fit) - grid(post)) / grid(post, "se")).abs().max(axis=None) < 0.6
    assert 0.85 < (grid(fit, "se") / grid(post, "se")).stack().median() < 1.1
    for new in (None, survey.sites, survey.sites.assign(group="new")):
        ours, theirs = (result.predict(new, interval=0.9) for result in (fit, post))
        assert (ours - theirs)["estimate"].abs().mean(axis=None) < 0.02
        widths = [(table["upper"] - table["lower"]).mean(axis=None) for table in (ours, theirs)]
        assert widths[0] == pytest.approx(widths[1], rel=0.25)
    assert np.corrcoef(*(result.associations("group").to_numpy().ravel() for result in (fit, post)))[0, 1] > 0.95


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("engine", ["fit", "sample"])
def test_new_sites_have_the_true_mean_and_spread(kind, engine):
    truth = simulate(kind, rows=2000, species=12)
    train, test = truth.survey.take(np.arange(1200)), truth.survey.take(np.arange(1200, 2000))
    model = sy.Model("~ x + zone + latent(2)", **KINDS[kind])
    result = model.fit(train) if engine == "fit" else model.sample(train, chains=1, draws=300, seed=1)
    predicted = result.predict(test, "observation", interval=0.9)
    error = predicted["estimate"] - test.species
    assert (error.mean().abs() < 5 * error.std() / np.sqrt(400)).all()
    assert abs(error.mean(axis=None)) < 3 * error.mean(axis=1).std() / np.sqrt(400)
    covered = ((predicted["lower"] <= test.species) & (test.species <= predicted["upper"])).mean(axis=None)
    if kind not in ("probit", "logit"):  # whole-number limits cover more than they must
        assert 0.88 < covered < (0.92 if kind == "gaussian" else 0.99)
    true = np.corrcoef(truth.eta.T - truth.fixed.T)
    assert np.corrcoef(result.associations().to_numpy().ravel(), true.ravel())[0, 1] > 0.85


def test_expected_counts_at_new_sites_stay_sane_on_little_data():
    survey = simulate("negative_binomial", rows=12, groups=4).survey
    post = sy.Model("~ x + latent(2)", "negative_binomial").sample(survey, seed=1)
    assert post.predict(survey.sites).mean(axis=None) < 2 * survey.species.mean(axis=None)


@pytest.mark.parametrize("engine", ["fit", "post"])
def test_a_saved_result_opens_whole(engine, request, survey, tmp_path):
    result = request.getfixturevalue(engine)
    result.save(tmp_path / "fit.nc")
    opened = sy.load(tmp_path / "fit.nc")
    assert opened.summary() == result.summary()
    assert opened.model == result.model
    assert getattr(opened, "loglik", None) == pytest.approx(getattr(result, "loglik", None))
    for table in ("coefficients", "parameters", "trait_effects", "associations", "ordination", "predict"):
        pd.testing.assert_frame_equal(getattr(opened, table)(), getattr(result, table)())
    pd.testing.assert_frame_equal(*(each.predict(survey.sites[:9], interval=0.5) for each in (opened, result)))


def test_files_that_are_not_fits_are_refused(fit, tmp_path):
    fit.save(path := tmp_path / "fit.nc")
    whole = path.read_bytes()
    xr.Dataset({"a": 1}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    for content in (whole[: len(whole) // 2], b"site,x\n", (tmp_path / "other.nc").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(sy.SympatryError, match="not a fit saved by sympatry"):
            sy.load(path)
    with pytest.raises(sy.SympatryError, match="Could not write"):
        fit.save(path / "inside.nc")


def test_levels_that_look_like_numbers_keep_their_spelling_in_new_files(survey, tmp_path):
    sites = survey.sites.assign(zone=survey.sites["zone"].map({"dry": "1.1", "wet": "1.10"}))
    sites.to_csv(tmp_path / "sites.csv", index=False)
    read = sy.read_survey(survey.species, tmp_path / "sites.csv", categorical="zone")
    fit = sy.Model("~ zone", "binomial").fit(read)
    np.testing.assert_allclose(fit.predict(tmp_path / "sites.csv"), fit.predict())
    assert fit.predict().iloc[:, 0].round(9).nunique() == 2


def test_a_seed_gives_the_same_draws_for_any_jobs(model, survey, monkeypatch):
    monkeypatch.setitem(team.WORTH_SHARING, False, 0)
    first, second, other = (
        model.sample(survey, chains=3, draws=30, warmup=20, seed=seed, jobs=jobs).draws.posterior["beta"]
        for seed, jobs in [(1, 1), (1, 3), (2, 1)]
    )
    assert first.dims == ("chain", "draw", "response", "term")
    assert first.shape == (3, 30, 20, 3)
    assert first.equals(second)
    assert (first != other).all()


def test_a_short_run_says_what_has_not_converged(model, survey):
    with pytest.warns(sy.SympatryWarning, match=r"not converged: ESS is below 400 for '\w+\["):
        assert not model.sample(survey, draws=40, seed=1).converged


def test_by_default_it_runs_until_arviz_agrees_that_it_has_converged(survey):
    post = sy.Model("~ x + latent(2, by=group)", **KINDS["probit"]).sample(survey, seed=1)
    beta = post.draws.posterior["beta"].values.transpose(2, 3, 0, 1)
    assert post.converged
    np.testing.assert_allclose(grid(post, "ess"), array_stats.ess(beta), rtol=0.01)
    np.testing.assert_allclose(grid(post, "rhat"), array_stats.rhat(beta), atol=1e-6)
    assert post.diagnostics()["ess"].min() >= 400
    assert (post.diagnostics()["rhat"] <= 1.01).mean() >= 0.99


def test_groups_that_are_equal_as_numbers_are_not_merged(survey, tmp_path):
    survey.sites.assign(group=survey.sites["group"].str.replace("g", "1.")).to_csv(tmp_path / "sites.csv", index=False)
    model = sy.Model("~ latent(1, by=group)", "binomial")
    with pytest.raises(sy.SympatryError, match="categorical='group'"):
        model.fit(sy.read_survey(survey.species, tmp_path / "sites.csv"))
    fit = model.fit(sy.read_survey(survey.species, tmp_path / "sites.csv", categorical="group"))
    assert (fit.ordination()["kind"] == "site").sum() == 30


@pytest.mark.parametrize("engine", ["fit", "sample"])
def test_new_counts_stay_near_those_seen_when_loadings_are_huge(engine):
    rng, gradient = np.random.default_rng(0), np.linspace(-1, 1, 150)[:, None]
    counts = pd.DataFrame(rng.poisson(30 * np.exp(-20 * (gradient - np.linspace(-1, 1, 12)) ** 2))).add_prefix("sp")
    survey, model = sy.read_survey(counts.rename_axis("site")), sy.Model("~ latent(2)", "poisson")
    result = model.fit(survey) if engine == "fit" else model.sample(survey, draws=200, seed=1)
    assert result.latent_variance()["estimate"].max() > 20
    assert (result.predict(survey.sites[:1]) / counts.mean()).stack().between(0.5, 2.5).all()


@pytest.mark.parametrize("engine", ["fit", "sample"])
@pytest.mark.parametrize("terms", ["latent(2) + latent(1, by=plot)", "latent(1) + (1 | plot)"])
def test_several_terms_do_not_multiply_new_counts(engine, terms):
    rng, gradient = np.random.default_rng(0), np.linspace(-1, 1, 120)
    counts = pd.DataFrame(rng.poisson(30 * np.exp(-20 * (gradient[:, None] - np.linspace(-1, 1, 10)) ** 2)))
    sites = pd.DataFrame({"x": gradient + rng.normal(0, 0.3, 120), "plot": np.arange(120) // 10}).rename_axis("site")
    survey, model = (
        sy.read_survey(counts.add_prefix("sp").rename_axis("site"), sites),
        sy.Model(f"~ x + {terms}", "poisson"),
    )
    result = model.fit(survey) if engine == "fit" else model.sample(survey, chains=1, draws=150, seed=1)
    predicted = result.predict(sites.assign(plot=-1).reset_index(drop=True))
    assert (predicted.mean() / survey.species.mean()).between(0.5, 2.5).all()


@pytest.mark.parametrize("pooling", [True, False])
@pytest.mark.parametrize("engine", ["fit", "sample"])
def test_gaussian_species_of_very_different_sizes_keep_their_own_estimates(engine, pooling):
    survey = simulate("gaussian", rows=200).survey
    sized = sy.read_survey((survey.species + 5) * np.logspace(-3, 3, 15), survey.sites)
    model = sy.Model("~ x + latent(2)", "gaussian", pooling=pooling)
    result = model.fit(sized) if engine == "fit" else model.sample(sized, seed=1)
    lines = [stats.linregress(survey.sites["x"], y) for _, y in sized.species.items()]
    slopes, errors = np.array([(line.slope, line.stderr) for line in lines]).T
    assert result.converged
    assert (np.abs(grid(result)["x"] - slopes) < 1.2 * errors).all()
    np.testing.assert_allclose(grid(result, "se")["x"], errors, rtol=0.25)
    np.testing.assert_allclose(result.predict(survey.sites).mean(), sized.species.mean(), rtol=0.01)


@pytest.mark.parametrize("formula", ["~ x + latent(2)", "~ 0 + zone + x + latent(2)"])
def test_gaussian_species_with_distant_means_differ_only_in_their_intercepts(formula):
    survey, model = simulate("gaussian").survey, sy.Model(formula, "gaussian")
    near, far = model.fit(survey), model.fit(sy.read_survey(survey.species + 100 * np.arange(15), survey.sites))
    np.testing.assert_allclose(far.associations(), near.associations(), atol=0.05)
    np.testing.assert_allclose(*(fit.community_effects().iloc[-1, 1:3].astype(float) for fit in (far, near)), rtol=0.15)
