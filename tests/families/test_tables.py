"""Tables with several families, shared parameters, trials, and values that suit another family."""

import numpy as np
import pandas as pd
import pytest
from every_answer import every_answer
from reference_laws import CLASSES, Case
from scipy import optimize, stats
from simulation import grid, read_shared

import sympatry as sy

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")

MIXTURE = [Case("gaussian", "identity"), Case("binomial", "probit"), Case("ordinal", "probit")]
MIXTURE += [Case("zero_inflated_negative_binomial", "log"), Case("ordered_beta", "probit"), Case("tweedie", "log")]
MIXED = {"family": {f"sp{j}": case.family for j, case in enumerate(MIXTURE)}, "link": "probit", "trials": 6}


def survey_of(cases, rows=150, loading=0.0, seed=0):
    rng = np.random.default_rng(seed)
    sites = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["x", "east", "north"]).rename_axis("site")
    sites = sites.assign(zone=np.where(np.arange(rows) % 2, "wet", "dry"), effort=rng.uniform(1, 2, rows))
    eta = 0.5 + 0.4 * sites["x"].to_numpy() + loading * rng.normal(size=rows)
    species = pd.DataFrame({f"sp{j}": case.table(rng, eta) for j, case in enumerate(cases)}, sites.index)
    traits = pd.DataFrame({"guild": ["herb", "moss"] * (len(cases) // 2)}, species.columns.rename("species"))
    return sy.read_survey(species, sites, traits)


def test_each_species_of_a_mixed_table_gets_its_own_familys_fit():
    survey, formula = survey_of(MIXTURE), "~ x + offset(log(effort))"
    survey = sy.read_survey(survey.species.assign(sp0=1e4 + 50 * survey.species["sp0"]), survey.sites)
    fit = sy.Model(formula, **MIXED, pooling=False).fit(survey)
    alone = [sy.Model(f"sp{j} {formula}", **case.options).fit(survey, "laplace") for j, case in enumerate(MIXTURE)]
    for table in ("coefficients", "parameters"):
        ours, theirs = getattr(fit, table)(), pd.concat([getattr(one, table)() for one in alone])
        np.testing.assert_allclose((ours["estimate"].to_numpy() - theirs["estimate"]) / theirs["se"], 0, atol=0.03)
        np.testing.assert_allclose(ours["se"], theirs["se"], rtol=0.03)
    assert fit.loglik == pytest.approx(sum(one.loglik for one in alone), abs=0.01)
    np.testing.assert_allclose(fit.predict(), pd.concat([one.predict() for one in alone], axis=1), rtol=0.01)


def test_a_mixed_table_by_both_engines_whatever_a_measurements_units(tmp_path):
    survey, model = survey_of(MIXTURE, loading=0.6), sy.Model("~ x + zone + latent(1)", **MIXED)
    fit, post = model.fit(survey), model.sample(survey, 2, 300, seed=1, jobs=1)
    assert (np.abs(grid(fit) - grid(post)) < 0.6 * grid(post, "se")).all(axis=None)
    assert (post.associations() > 0.9).all(axis=None)
    other = model.fit(sy.read_survey(survey.species.assign(sp0=5 + 1e-3 * survey.species["sp0"]), survey.sites))
    np.testing.assert_allclose(grid(other)["x"] * [1e3, 1, 1, 1, 1, 1], grid(fit)["x"], atol=1e-3)
    fit.save(tmp_path / "mixed.nc")
    pd.testing.assert_frame_equal(sy.load(tmp_path / "mixed.nc").predict(), fit.predict())
    every_answer(fit, survey.sites[:5])


@pytest.mark.parametrize("sharing", ["common", "guild", {"sp0": "herb", "sp2": "herb", "*": "moss"}])
def test_a_shared_sigma_is_that_of_the_groups_residuals(sharing, tmp_path):
    survey = survey_of([Case("gaussian", "identity")] * 4)
    survey = sy.read_survey(survey.species * [1, 30, 2, 100], survey.sites, survey.traits)
    fit = sy.Model("~ x", "gaussian", dispersion=sharing, pooling=False).fit(survey)
    squares = np.linalg.lstsq(np.c_[np.ones(150), survey.sites["x"]], survey.species)[1]
    groups = {"sigma": [0, 1, 2, 3]} if sharing == "common" else {"sigma[herb]": [0, 2], "sigma[moss]": [1, 3]}
    fit.save(tmp_path / "shared.nc")
    table = sy.load(tmp_path / "shared.nc").parameters()
    assert (table.index.tolist(), fit.parameter_count) == (list(groups), 8 + len(groups))
    for name, members in groups.items():
        sigma = np.sqrt(squares[members].mean() / 150)
        assert table.loc[name, ["estimate", "se"]].tolist() == pytest.approx(
            [sigma, sigma / np.sqrt(300 * len(members))], rel=2e-3
        )


def test_species_may_lack_classes():
    case = Case("ordinal", "probit")
    survey = survey_of([case] * 4)
    species = survey.species.replace({"sp0": {0.5: 0}, "sp1": {3: 1}})
    survey, x = sy.read_survey(species, survey.sites), survey.sites[["x"]].to_numpy()

    def loss(values):
        return -case.law(values[:4] + x * values[4:8], values[8:]).log_density(species.to_numpy()).sum()

    best = optimize.minimize(
        loss, np.r_[np.zeros(8), 0.5, 2], method="SLSQP", bounds=[(-2, 2)] * 8 + [(0.1, 1), (1.1, 3)], tol=1e-9
    )
    common, own = (sy.Model("~ x", **case.options, cutoffs=way, pooling=False).fit(survey) for way in ("common", None))
    assert common.parameters()["estimate"].to_dict() == pytest.approx(
        {"cutoff(0.5|1)": best.x[8], "cutoff(1|3)": best.x[9]}, abs=2e-3
    )
    alone = [sy.Model(f"{name} ~ x", **case.options).fit(survey).loglik for name in species]
    assert [common.loglik, own.loglik] == pytest.approx([-best.fun, sum(alone)], abs=0.02)
    assert set(np.unique(sy.Model("~ x", "ordinal").fit(survey).simulate(5, seed=1))) == set(CLASSES)


def test_cover_that_never_reaches_one_has_no_upper_cutoff():
    survey = survey_of([Case("ordered_beta", "logit")] * 2)
    fit = sy.Model("~ x", "ordered_beta", cutoffs="common").fit(
        sy.read_survey(survey.species.replace(1, np.nan), survey.sites)
    )
    assert fit.converged
    assert fit.parameters().filter(like="cutoff", axis=0).index.tolist() == ["cutoff(0)"]
    assert fit.simulate(20, seed=1).max(axis=None) < 1


def test_trials_by_site_and_by_species():
    rng = np.random.default_rng(1)
    points = rng.integers(0, 30, 100)
    species = pd.DataFrame({"a": rng.binomial(points, 0.3), "b": rng.binomial(4, 0.6, 100)}).rename_axis("site")
    survey = sy.read_survey(species, pd.DataFrame({"points": points}).rename_axis("site"))
    fit = sy.Model("~ 1", "binomial", trials={"a": "points", "*": 4}, pooling=False).fit(survey)
    shares = species.sum() / [points.sum(), 400]
    np.testing.assert_allclose(fit.predict().iloc[0], shares, atol=1e-4)
    assert fit.loglik == pytest.approx(stats.binom(np.c_[points, [4] * 100], shares).logpmf(species).sum(), abs=1e-3)
    assert fit.observed()["a"].isna().tolist() == (points == 0).tolist()


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (
            [12.5, 0, 80],
            {"family": "beta"},
            "'oak' has other values .12.5, 0, 80. at sites 's0'.*by 100 and use 'ordered_beta'",
        ),
        ([0.2, 0, 0.8], {"family": "beta"}, "at site 's1'.*'ordered_beta', 'hurdle_beta'"),
        ([1, 0, 7], {"family": "binomial"}, "at site 's2'.*trials=.*presence.*'negative_binomial'"),
        ([1.5, 0, 7], {"family": "gamma"}, "above zero.*at site 's1'.*'tweedie', 'hurdle_gamma'"),
        ([1.5, 2, 7], {"family": "poisson"}, "at site 's0'.*'gamma', 'lognormal'"),
        ([1, 0, 7], {"family": "truncated_poisson"}, "one or more.*'hurdle_negative_binomial'"),
        ([1, -2, 7], {"family": {"*": "tweedie"}}, "A tweedie response.*'gaussian' or 'student_t'"),
        ([1, 0, 7], {"family": "binomial", "trials": 5}, "'oak' must count successes.*'s2'"),
        ([1, 0, 1], {"family": "beta_binomial"}, "at least 2 trials"),
        ([1, 1, 1], {"family": "ordinal"}, "needs 2 to 25 classes"),
        ([1, 0, 1], {"family": "poisson", "dispersion": "common"}, "dispersion= does not apply"),
        ([1, 0, 1], {"family": "tweedie", "dispersion": "comon"}, "Did you mean 'common'"),
        ([1, 0, 1], {"family": {"oka": "poisson"}}, "names 'oka'.*Did you mean 'oak'"),
        ([1, 0, 1], {"family": {}}, "names no family"),
    ],
)
def test_mistakes_name_the_cells_and_the_way_on(values, options, message):
    survey = sy.read_survey(pd.DataFrame({"oak": values}, pd.Index(["s0", "s1", "s2"], name="site")))
    with pytest.raises(sy.SympatryError, match=message):
        sy.Model("~ 1", **options).fit(survey)


@pytest.mark.parametrize(
    ("name", "formula", "family"),
    [
        ("kelpforest", "~ log1p(KELP_FRONDS) + PERCENT_ROCKY", "ordered_beta"),
        ("kelpforest", "~ log1p(KELP_FRONDS) + PERCENT_ROCKY", "hurdle_beta"),
        ("skabbholmen", "~ Elevation", "ordinal"),
        ("microbial", "~ pH + offset(log(total_reads))", "negative_binomial"),
        ("finnish_birds", "~ AprMay + JunJul + offset(log(Effort))", "poisson_lognormal"),
    ],
)
def test_real_surveys_converge_and_reproduce_their_prevalence(shared, name, formula, family):
    survey = read_shared(shared, name)
    fit = sy.Model(formula + " + latent(2)", family).fit(survey)
    assert fit.converged
    assert not fit.cautions()
    assert np.abs(fit.predict(of="presence").mean() - survey.presence().species.mean()).mean() < 0.03
