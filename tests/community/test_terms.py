"""Each term of a community recovers the truth that it was simulated from, by both engines."""

import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from landscapes import REACH, RHO, covariance_of, field, landscape, structured, survey_of
from scipy.spatial.distance import cdist
from simulation import KINDS, grid, random_tree

import sympatry as sy

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")


@pytest.fixture(params=["fit", "sample"])
def run(request):
    def run(terms, survey, kind="poisson", **options):
        model = sy.Model(f"~ x + {terms}", **KINDS[kind], **options)
        if request.param == "sample":
            return model.sample(survey, chains=1, draws=150, warmup=100, seed=1)
        fit = model.fit(survey)
        assert fit.converged
        return fit

    return run


def agreement(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]


def near(row, truth, errors=3.0):
    """On the log scale, since these are positive and skewed."""
    spread = np.log(row["upper"] / row["lower"]) / 3.92
    return abs(np.log(row["estimate"] / truth)) < errors * spread < 1.8


STRUCTURES = {
    "gp(east, north)": (("gp", ""), {}),
    "car(plot)": (("car", ""), {}),
    "bym2(plot)": (("bym2", ""), {}),
    "ar1(year)": (("", "ar1"), {"plots": 4, "years": 100}),
    "rw(year)": (("", "rw"), {"plots": 4, "years": 100}),
    "ar1(year, by=plot)": (("plot", "ar1"), {"plots": 40, "years": 8}),
    "gp(east, north):ar1(year)": (("gp", "ar1"), {"plots": 49, "years": 6}),
}


@pytest.mark.parametrize("role", ["shared", "own", "latent"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_each_structure_is_recovered_in_each_role(run, structure, role):
    truth = structured("poisson", STRUCTURES[structure][0], role, species=12, **STRUCTURES[structure][1])
    term = {"shared": f"shared({structure})", "own": structure, "latent": f"latent(2, by={structure})"}[role]
    result = run(term, truth.survey)
    table, coefficients = result.parameters(), (grid(result), grid(result, "se"))
    assert (
        agreement(
            result.predict(type="link")
            - coefficients[0]["Intercept"]
            - np.outer(truth.survey.sites["x"], coefficients[0]["x"]),
            truth.added,
        )
        > 0.6
    )
    eta = result.linear_predictor(result.setup.training, result.parameter_draws())[0]
    assert 0.5 < np.mean((eta.mean(0) - truth.eta.T) ** 2 / eta.var(0)) < 1.7
    assert np.abs((coefficients[0] - truth.beta) / coefficients[1]).to_numpy().max() < 4
    for name, row in table.iterrows():
        if name.startswith("range("):
            assert near(row, REACH)
        elif name.startswith("rho(") and "ar1" in name:
            assert abs(row["estimate"] - RHO) < 3 * row["se"] < 0.45
    if role == "latent":
        directions = truth.loadings / np.linalg.norm(truth.loadings, axis=1, keepdims=True)
        assert agreement(result.associations(), directions @ directions.T) > 0.8
    elif structure not in ("car(plot)", "rw(year)"):  # whose sd is that of a step
        assert near(table.loc[f"sd({term})"], 0.7 if role == "shared" else np.exp(np.log(truth.sds).mean()))


def test_each_factor_has_its_own_range(run):
    rng = np.random.default_rng(1)
    sites, places, touching = landscape(rng, 400, 1)
    fields = [field(rng, covariance_of(("gp", ""), places, touching, 1, reach), 1) for reach in (40, 4)]
    truth = survey_of(rng, "poisson", sites, touching, np.hstack(fields) @ rng.normal(0, 0.7, (2, 15)), 15)
    table = run("latent(2, by=gp(east, north))", truth.survey).parameters()
    long, short = (table.loc[f"range(latent(2, by=gp(east, north)))[{h}]"] for h in (1, 2))
    assert near(long, 40) and near(short, 4) and short["upper"] < long["lower"]


@pytest.mark.parametrize("term", ["latent(2, by={})", "{}", "shared({})"])
@pytest.mark.parametrize(
    ("structure", "held_out"), [("gp(east, north)", "plot"), ("gp(east, north):ar1(year)", "year")]
)
def test_new_places_are_kriged_and_later_times_forecast(run, term, structure, held_out):
    role = {"latent(2, by={})": "latent", "{}": "own"}.get(term, "shared")
    truth = structured(
        "poisson", STRUCTURES[structure][0], role, plots=300 if role == "shared" else 100, years=4, species=8
    )
    sites = truth.survey.sites
    new = (sites["year"] == 3 if held_out == "year" else sites["plot"].str[-1] == "3").to_numpy()
    result = run(term.format(structure), truth.survey.take(~new))
    eta, known = truth.eta[new], truth.eta[new] - truth.added[new]
    errors = result.predict(sites[new], type="link").to_numpy() - eta
    assert np.mean(errors**2) < 0.9 * np.mean((eta - known - truth.added.mean(0)) ** 2)
    mean, variance = result.linear_predictor(result.setup.rows(sites[new]), result.parameter_draws())
    assert 0.6 < np.mean(errors.T**2 / (mean.var(0) + variance.mean(0))) < 1.6


def plain_sites(rng, plots=60, years=5):
    sites, _, touching = landscape(rng, plots, years)
    return sites, touching, np.arange(plots).repeat(years)


def test_species_have_their_own_group_effects_and_slopes(run):
    rng = np.random.default_rng(2)
    sites, touching, plot = plain_sites(rng)
    sds, effects = np.exp(rng.normal(-0.5, 0.5, 15)), rng.normal(size=(2, 60, 15))
    added = (effects[0] * sds)[plot] + 0.3 * effects[1][plot] * sites[["a"]].to_numpy()
    result = run("(1 + a || plot)", survey_of(rng, "poisson", sites, touching, added, 15).survey)
    table = result.parameters()
    assert agreement(table.loc[[f"sd(Intercept | plot)[sp{j}]" for j in range(15)], "estimate"], sds) > 0.85
    assert near(table.loc["sd(a | plot)"], 0.3)
    estimated = result.group_effects().query("effect == 'Intercept'")["estimate"]
    assert agreement(estimated, (effects[0] * sds).T) > 0.8


def test_intervals_of_a_covariate_of_the_groups_allow_for_them(run):
    rng = np.random.default_rng(3)
    sites, touching, plot = plain_sites(rng, plots=12, years=20)
    sites["x"] = rng.normal(size=12)[plot]
    truth = survey_of(rng, "poisson", sites, touching, 0.8 * rng.normal(size=(12, 60))[plot], 60)
    result = run("(1 | plot)", truth.survey)
    assert 0.7 < np.mean(((grid(result) - truth.beta) / grid(result, "se")).to_numpy() ** 2) < 1.4


def test_fixed_row_effects(run):
    rng = np.random.default_rng(4)
    sites, touching, _ = plain_sites(rng, 50, 1)
    depth = rng.normal(size=50)
    design = np.c_[np.ones(50), sites["x"]]
    depth -= design @ np.linalg.lstsq(design, depth)[0]
    truth = survey_of(rng, "poisson", sites, touching, depth[:, None], 40)
    effects = run("shared(C(plot))", truth.survey).group_effects()
    assert 0.6 < np.mean(((effects["estimate"] - depth) / effects["se"]) ** 2) < 1.6


def test_unpooled_fixed_row_effects_are_the_two_way_table_model():
    rng = np.random.default_rng(4)
    sites, touching, _ = plain_sites(rng, 30, 1)
    survey = survey_of(rng, "poisson", sites, touching, 1 + rng.normal(size=(30, 1)) / 2, 10).survey
    fit, y = sy.Model("~ shared(C(plot))", "poisson", pooling=False).fit(survey), survey.species.to_numpy()
    np.testing.assert_allclose(fit.predict(), np.outer(y.sum(1), y.sum(0)) / y.sum(), rtol=3e-3)
    assert fit.parameter_count == 30 + 10 - 1


def test_associations_change_with_a_covariate(run):
    rng = np.random.default_rng(5)
    sites, touching, _ = plain_sites(rng, 400, 1)
    base, change = rng.normal(0, 0.5, (2, 12))
    added = rng.normal(size=(400, 1)) * (base + np.outer(sites["x"], change))
    result = run("latent(1, varying=x)", survey_of(rng, "poisson", sites, touching, added, 12).survey)
    for x in (-1.5, 1.5):
        assert agreement(result.associations(at={"x": x}), np.sign(np.outer(*[base + x * change] * 2))) > 0.8


def test_covariates_that_differ_by_species(run):
    rng = np.random.default_rng(6)
    sites, touching, _ = plain_sites(rng)
    hosts, slopes = 50 + 10 * (rng.normal(size=(300, 10)) + sites[["x"]].to_numpy()), rng.normal(0.03, 0.03, 10)
    truth = survey_of(rng, "poisson", sites, touching, (hosts - 50) * slopes, 10)
    survey = truth.survey.assign(**pd.DataFrame(hosts, sites.index, truth.survey.species.columns).add_prefix("host_"))
    result = run("per_species(host) + latent(1)", survey)
    errors = (grid(result) - np.c_[truth.beta[:, 0] - 50 * slopes, truth.beta[:, 1], slopes]) / grid(result, "se")
    assert np.mean(errors.to_numpy() ** 2) < 2 and grid(result, "se")["per_species(host)"].max() < 0.012
    assert agreement(result.predict(survey.sites, type="link"), truth.eta) > 0.98
    with pytest.raises(sy.SympatryError, match="lack 'host_sp3'"):
        result.predict(survey.sites.drop(columns="host_sp3"))


@pytest.mark.parametrize(
    "options", ["", ", residual=FALSE", ", canonical='fixed'", ", residual=FALSE, canonical='fixed'"]
)
def test_ordination_on_covariates(run, options):
    rng = np.random.default_rng(7)
    sites, touching, _ = plain_sites(rng)
    canonical, loadings = np.array([[1.0, 0.0], [0.5, 0.8], [0.0, 0.0]]), rng.normal(0, 0.4, (2, 15))
    scores = (
        sites[["a", "b", "c"]].to_numpy() @ canonical + rng.normal(size=(300, 2)) * ("residual" not in options) * 0.6
    )
    sites["a"] = 100 + 10 * sites["a"]
    result = run(
        f"latent(2, on=a + b + c{options})", survey_of(rng, "poisson", sites, touching, scores @ loadings, 15).survey
    )
    table, axes = result.canonical_coefficients(), result.ordination().query("kind == 'species'")
    implied = table["estimate"].to_numpy().reshape(3, 2) @ axes[["axis1", "axis2"]].to_numpy().T
    assert np.std(implied * [[10], [1], [1]] - canonical @ loadings) < 0.08
    assert (np.abs(table["estimate"] / table["se"])[table["term"] == "c"] < 3).all()
    moved = result.predict(sites.assign(b=sites["b"] + 1), type="link") - result.predict(sites, type="link")
    np.testing.assert_allclose(moved.mean(), implied[1], atol=0.03)


def test_fixed_constrained_ordination_of_measurements_is_redundancy_analysis():
    rng = np.random.default_rng(8)
    sites, touching, _ = plain_sites(rng)
    x = sites[["a", "b", "c"]].to_numpy()
    survey = survey_of(rng, "gaussian", sites, touching, x @ rng.normal(size=(3, 6)), 6).survey
    model = sy.Model("~ latent(2, on=a + b + c, residual=FALSE)", "gaussian", pooling=False, dispersion="common")
    y, x = survey.species.to_numpy(), x - x.mean(0)
    left, sizes, right = np.linalg.svd(x @ np.linalg.lstsq(x, y)[0], full_matrices=False)
    np.testing.assert_allclose(model.fit(survey).predict(), y.mean(0) + left[:, :2] * sizes[:2] @ right[:2], atol=0.01)


def test_optima_and_tolerances(run):
    rng = np.random.default_rng(9)
    sites, touching, _ = plain_sites(rng, 200, 1)
    gradient, optima, tolerances = rng.normal(size=(200, 1)), np.linspace(-1.3, 1.3, 15), rng.uniform(0.6, 1.2, 15)
    truth = survey_of(rng, "poisson", sites, touching, 2 - ((gradient - optima) / tolerances) ** 2 / 2, 15)
    table = run("latent(1, quadratic=TRUE)", truth.survey).optima().set_index("quantity")["estimate"]
    assert np.abs(table["optimum"] * np.sign(table["optimum"].iloc[-1]) - optima).mean() < 0.15
    assert np.abs(table["tolerance"] / tolerances - 1).mean() < 0.15


@pytest.mark.parametrize("rank", [1, 3])
def test_the_number_of_factors_is_found(run, rank):
    rng = np.random.default_rng(10)
    sites, touching, _ = plain_sites(rng)
    added = rng.normal(size=(300, rank)) @ rng.normal(0, 0.6, (rank, 25))
    result = run("latent()", survey_of(rng, "poisson", sites, touching, added, 25).survey)
    shares = result.factor_shares()["estimate"]
    assert (shares > 0.05).sum() == rank and shares.sum() == pytest.approx(1)
    assert f"{rank} of them" in result.summary()


def test_selection_finds_each_species_terms(run):
    rng = np.random.default_rng(11)
    sites, touching, _ = plain_sites(rng)
    present = np.arange(20) % 2 == 0
    truth = survey_of(rng, "poisson", sites, touching, np.outer(sites["a"], 0.5 * present), 20)
    result = run("select(a + poly(b, 2)) + latent(1)", truth.survey)
    chances, slopes = result.inclusion(), grid(result)["a"]
    assert (
        chances["a"][present].min() > 0.9 and chances["a"][~present].mean() < 0.2 and chances["poly(b, 2)"].mean() < 0.1
    )
    assert np.abs(slopes[present] - 0.5).mean() < 0.06 and np.abs(slopes[~present]).mean() < 0.02


def test_each_covariate_has_its_own_phylogenetic_signal(run):
    rng = np.random.default_rng(12)
    (sites, touching, _), (tree, related) = plain_sites(rng, 100, 1), random_tree(rng, 150)
    slopes = 0.5 * np.array(
        [np.linalg.cholesky(0.9 * related + 0.1 * np.eye(150)) @ rng.normal(size=150), rng.normal(size=150)]
    )
    survey = survey_of(rng, "poisson", sites, touching, sites[["a", "b"]].to_numpy() @ slopes, 150, tree).survey
    table = run("a + b", survey, phylogeny="per_covariate").parameters()
    assert table.loc["rho(a)", "lower"] > 0.6 and table.loc["rho(b)", "estimate"] < 0.3


TERMS = [
    "latent(1)",
    "latent(1, by=region, varying=x)",
    "latent(1, by=gp(east, north))",
    "latent(1, by=car(plot):ar1(year))",
    "latent(1, on=a + b, by=plot, quadratic=TRUE)",
    "latent(1, on=c, residual=FALSE)",
    "latent(by=rw(year, by=region))",
    "shared(bym2(plot))",
    "shared(C(plot))",
    "shared(1 + a | region)",
    "(1 + x | region)",
    "gp(east, north, neighbours=4)",
    "rw(year)",
    "select(year) + per_species(host)",
]


def test_every_pair_of_terms_works_with_traits_and_a_tree_by_both_engines(tmp_path):
    rng = np.random.default_rng(13)
    sites, places, touching = landscape(rng, 25, 3)
    added = field(rng, covariance_of(("gp", "ar1"), places, touching, 3), 1) * rng.normal(0, 0.5, 6)
    survey = survey_of(rng, "poisson", sites, touching, added, 6, random_tree(rng, 6)[0]).survey
    survey = survey.assign(**{f"host_{name}": rng.normal(size=75) for name in survey.species})
    new = survey.sites.iloc[:5].assign(east=lambda rows: rows["east"] + 1, year=3, region="elsewhere")
    for number, pair in enumerate(combinations(TERMS, 2)):
        options = {"phylogeny": [True, "per_covariate", False][number % 3], "pooling": number % 6 < 5}
        model = sy.Model(f"~ x + {' + '.join(pair)}", "poisson", traits="~ size", **options)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", sy.SympatryWarning)
            fit, posterior = model.fit(survey), model.sample(survey, chains=1, draws=10, warmup=10, seed=number)
        assert fit.converged and np.isfinite(fit.loglik), model
        assert agreement(fit.predict(type="link"), posterior.predict(type="link")) > 0.9, model
        for result in (fit, posterior):
            assert np.isfinite(result.parameters()[["estimate", "se"]]).all(axis=None), model
            predicted = result.predict(new)
            assert np.isfinite(predicted).all(axis=None), model
            if number % 13 == 0 or number < len(TERMS):
                result.save(path := tmp_path / f"{number}{result.method}.nc")
                np.testing.assert_allclose(sy.load(path).predict(new), predicted, rtol=1e-6)


def test_nearest_neighbours_agree_with_the_exact_process():
    survey = structured("poisson", ("gp", ""), "latent", plots=144, years=1, species=10).survey
    exact, near = (
        sy.Model(f"~ x + latent(2, by=gp(east, north{option}))", "poisson").fit(survey)
        for option in (", neighbours=143", "")
    )
    assert abs(exact.loglik - near.loglik) < 1.5
    np.testing.assert_allclose(
        near.coefficients()[["estimate", "se"]], exact.coefficients()[["estimate", "se"]], atol=0.05
    )


def test_the_log_likelihood_of_normal_fields_is_that_of_their_dense_covariance():
    from scipy.stats import multivariate_normal

    truth = structured("gaussian", ("gp", ""), "latent", plots=30, years=2, species=4)
    fit = sy.Model("~ x + latent(2, by=gp(east, north))", "gaussian", pooling=False).fit(truth.survey)
    sites, table = truth.survey.sites, fit.parameters()["estimate"]
    loadings, apart = (
        fit._configuration(0)[1],
        cdist(*[sites[["east", "north"]]] * 2),
    )
    covariance = np.kron(np.eye(60), np.diag(table.filter(like="sigma") ** 2))
    for column, reach in zip(loadings.T, table.filter(like="range"), strict=True):
        covariance += np.kron(np.exp(-apart / reach), np.outer(column, column))
    mean = np.c_[np.ones(60), sites["x"]] @ grid(fit).to_numpy().T
    assert fit.loglik == pytest.approx(
        multivariate_normal(mean.ravel(), covariance).logpdf(truth.survey.species.to_numpy().ravel()), abs=1e-3
    )
    assert fit.bound == pytest.approx(fit.loglik, abs=1e-3)


def test_threads_change_no_result():
    rng = np.random.default_rng(14)
    sites, touching, _ = plain_sites(rng, 420, 5)
    survey = survey_of(rng, "probit", sites, touching, rng.normal(size=(2100, 1)) * rng.normal(0, 0.5, 400), 400).survey
    model = sy.Model("~ x + latent(1)", **KINDS["probit"])
    fits = [model.fit(survey, jobs=jobs) for jobs in (1, 3)]
    posteriors = [model.sample(survey, chains=1, draws=10, warmup=10, seed=1, jobs=jobs) for jobs in (1, 3)]
    for one, several in (fits, posteriors):
        np.testing.assert_array_equal(grid(one), grid(several))
    assert np.abs((grid(fits[0]) - grid(posteriors[0])) / grid(fits[0], "se")).to_numpy().mean() < 0.7


def test_a_smooth_field_trades_freely_against_the_intercepts():
    truth = structured("probit", ("gp", ""), "latent", plots=100, years=1, species=10)
    sites = truth.survey.sites
    survey = truth.survey.assign(east=sites["east"] / 1000 + 20 * (sites["east"] > 50), north=sites["north"] / 1000)
    model = sy.Model("~ x + latent(1, by=gp(east, north, kernel='matern32'))", **KINDS["probit"])
    assert model.sample(survey, chains=1, draws=300, seed=1).coefficients()["ess"].min() > 40


@pytest.mark.parametrize("pooling", [True, False])
def test_a_fit_converges_where_some_species_have_no_group_effect(pooling):
    rng = np.random.default_rng(15)
    sites, touching, plot = plain_sites(rng)
    sds = np.tile([0.0, 0.8], 6)
    added = (rng.normal(size=(60, 12)) * sds + rng.normal(size=(60, 1)) * rng.normal(0, 0.5, 12))[plot]
    survey = survey_of(rng, "poisson", sites, touching, added, 12).survey
    fit = sy.Model("~ x + (1 | plot) + latent(1, by=plot)", "poisson", pooling=pooling).fit(survey)
    found = fit.parameters()["estimate"].filter(like="plot)[").to_numpy()
    assert fit.converged and fit.optimum.sweeps < 150
    assert np.median(found[::2]) < 0.2 and np.median(found[1::2]) > 0.7 and found[1::2].min() > 0.5
