import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from simulation import KINDS, law, simulate

import sympatry as sy
from sympatry.results.criteria import log_likelihoods
from sympatry.results.partitioning import variances

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")
NEW = pd.DataFrame({"x": [2.0, 4.0, 3.0], "zone": ["wet", "dry", "wet"], "effort": [1.0, 2.0, 0.5]})


def sampled(kind, formula, draws=25, **options):
    survey = simulate(kind, species=6, **options).survey
    return sy.Model(formula, **KINDS[kind]).sample(survey, chains=2, draws=draws, warmup=60, seed=1, jobs=1)


def parts(post, new=NEW):
    """The covariates' part of eta (draws, rows, species) and the loadings, from the raw draws."""
    design = np.c_[np.ones(len(new)), new["x"], new["zone"] == "wet"]
    return design @ post.pooled("beta").swapaxes(1, 2), post.pooled("loadings")


def grid(size=40):
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    return np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2), np.outer(
        weights, weights
    ).ravel() / weights.sum() ** 2


@pytest.fixture(scope="module")
def probit():
    return sampled("probit", "~ x + zone + latent(2)", rows=300)


@pytest.fixture(scope="module")
def counts():
    return sampled("poisson", "~ x + zone + offset(log(effort)) + latent(2)")


def test_richness_traits_and_their_draws_follow_from_the_species(probit):
    fixed, loadings = parts(probit)
    chances = special.ndtr(fixed / np.sqrt(1 + (loadings**2).sum(2))[:, None])
    assert probit.predict_draws(NEW).to_numpy() == pytest.approx(chances, abs=1e-6)
    richness = probit.predict(NEW, interval=0.9, of="richness")
    assert richness["estimate", "richness"].to_numpy() == pytest.approx(chances.sum(2).mean(0), abs=1e-5)
    assert richness["upper", "richness"].to_numpy() == pytest.approx(np.sort(chances.sum(2), 0)[-3], abs=1e-5)
    size, mean = probit.setup.survey.traits["size"].to_numpy(), chances.mean(0)
    assert probit.predict(NEW, of="traits")["size"].to_numpy() == pytest.approx(mean @ size / mean.sum(1), abs=1e-5)


def test_the_richness_of_counts_integrates_over_new_units_and_heeds_the_offset(counts):
    (fixed, loadings), (z, weights) = parts(counts), grid(20)
    eta = fixed[..., None] + (loadings @ z.T)[:, None] + np.log(NEW["effort"].to_numpy())[:, None, None]
    expected = (-np.expm1(-np.exp(eta)) @ weights).mean(0).sum(1)
    assert counts.predict(NEW, of="richness")["richness"].to_numpy() == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("kind", ["probit", "counts"])
def test_prediction_given_other_species_matches_quadrature(kind, request):
    post, name = request.getfixturevalue(kind), "poisson" if kind == "counts" else kind
    given = pd.DataFrame([[1, 1, 0, 1, np.nan, np.nan], [0, 0, np.nan, 0, 1, 0], [np.nan] * 6], columns=post.responses)
    given = given * (3 if kind == "counts" else 1)
    (fixed, loadings), (z, weights) = parts(post), grid()
    eta = fixed[..., None] + (loadings @ z.T)[:, None]
    cells = law(name, eta + np.log(NEW["effort"].to_numpy())[:, None, None] * (kind == "counts"))
    logs = np.nan_to_num(cells.logpmf(given.to_numpy()[..., None]), neginf=-1e4)
    others = special.softmax(logs.sum(2, keepdims=True) - logs + np.log(weights), axis=3)
    exact = (others * cells.mean()).sum(3).mean(0)
    found = post.predict(NEW, given=given).to_numpy()
    empty = given.isna().to_numpy()
    assert found[empty] == pytest.approx(exact[empty], rel=0.02, abs=0.002)
    # A cell that is given has its own part taken out again, which for a count is rougher.
    assert found == pytest.approx(exact, rel=0.1 if kind == "counts" else 0.02, abs=0.002)
    assert np.abs(found - post.predict(NEW).to_numpy())[:2].max() > 0.05


def test_species_seen_elsewhere_in_a_new_group_inform_its_other_rows():
    post = sampled("gaussian", "~ x + zone + latent(1) + latent(1, by=group)", by_group=True, rows=200)
    new, y = NEW.assign(group=["a", "a", "b"]), np.full((3, 6), np.nan)
    y[0], y[1, 0] = [2, -1, 0.5, 1, -2, 0], 1
    fixed, loadings = parts(post)
    same, seen, means = np.equal.outer(*[new["group"].to_numpy()] * 2), ~np.isnan(y.ravel()), []
    for mean, (by_row, by_group), sigma in zip(
        fixed, loadings.swapaxes(1, 2), post.pooled("parameters")[:, -6:], strict=True
    ):
        covariance = np.kron(np.eye(3), np.outer(by_row, by_row) + np.diag(sigma**2)) + np.kron(
            same, np.outer(by_group, by_group)
        )
        gain = np.linalg.solve(covariance[seen][:, seen], (y - mean).ravel()[seen])
        means.append(mean.ravel()[~seen] + covariance[~seen][:, seen] @ gain)
    found = post.predict(new, given=pd.DataFrame(y, columns=post.responses)).to_numpy().ravel()[~seen]
    assert found == pytest.approx(np.mean(means, 0), abs=1e-6)


def test_a_quadratic_term_is_integrated_over_new_units():
    rng, optima = np.random.default_rng(0), np.linspace(-1.2, 1.2, 6)
    y = rng.poisson(np.exp(2.5 - 1.5 * (rng.normal(size=(150, 1)) - optima) ** 2))
    survey = sy.read_survey(pd.DataFrame(y).add_prefix("sp").rename_axis("site"))
    post = sy.Model("~ 1 + latent(1, quadratic=TRUE)", "poisson").sample(survey, 2, 10, 60, seed=1, jobs=1)
    z = np.linspace(-6, 6, 2001)
    eta = post.pooled("beta") + post.pooled("loadings") * z - post.pooled("further_0") * z**2
    given = pd.DataFrame([[np.nan] * 6, [5, 9, np.nan, 2, np.nan, 0]], columns=post.responses)
    logs = np.nan_to_num(stats.poisson.logpmf(given.to_numpy()[:, None, :, None], np.exp(eta)))
    exact = (special.softmax(logs.sum(2, keepdims=True) - logs - z**2 / 2, axis=3) * np.exp(eta)).sum(3).mean(1)
    assert post.predict(NEW[:1]).to_numpy() == pytest.approx(exact[:1], rel=0.02)
    assert post.predict(NEW[:2], given=given).to_numpy() == pytest.approx(exact, rel=0.02)
    assert post.model.fit(survey).predict(NEW[:1]).to_numpy()[0] == pytest.approx(y.mean(0), rel=0.3)
    assert variances(post)[1][0, :, -1] == pytest.approx(np.log1p(1 / y.mean(0)))

    cells = stats.poisson.logpmf(y[:, None, :, None], np.exp(eta[..., ::4])).sum(2)
    marginal = special.logsumexp(cells + special.log_softmax(-(z[::4] ** 2) / 2), axis=2)
    assert log_likelihoods(post, None, 20)[0].to_numpy() == pytest.approx(marginal, abs=0.3)


def test_a_given_table_is_matched_by_id_and_checked(probit):
    new = NEW.set_axis(pd.Index(["a", "b", "c"], name="site"))
    given = pd.DataFrame({"sp0": [1, 0], "sp3": [0, 1]}, pd.Index(["c", "a"], name="site"))
    pd.testing.assert_frame_equal(probit.predict(new, given=given), probit.predict(new, given=given.reindex(new.index)))
    full = pd.DataFrame(np.tri(3, 6), new.index, probit.responses)
    assert probit.predict(new, given=full, of="richness")["richness"].tolist() == [1, 2, 3]
    for wrong, message in [
        (given * 2, "must be 0 or 1"),
        (given.rename(columns={"sp3": "spp3"}), "Did you mean"),
        (given.rename(index={"a": "z"}), "not among"),
    ]:
        with pytest.raises(sy.SympatryError, match=message):
            probit.predict(new, given=wrong)


def test_cooccurrence_is_the_bivariate_normal_probability(probit):
    fixed, loadings = parts(probit)
    correlations = probit.associations().to_numpy() - np.eye(6)
    pair = list(np.unravel_index(np.abs(correlations).argmax(), (6, 6)))
    exact = np.mean(
        [
            stats.multivariate_normal.cdf(m[:, pair], cov=own[pair] @ own[pair].T + np.eye(2))
            for m, own in zip(fixed, loadings, strict=True)
        ],
        0,
    )
    names = [probit.responses[j] for j in pair]
    assert probit.cooccurrence(NEW, names, 0.9)["estimate"].to_numpy() == pytest.approx(exact, abs=0.005)
    assert probit.cooccurrence(NEW).loc[*names] == pytest.approx(exact.mean(), abs=0.005)
    assert np.abs(probit.predict(NEW)[names].prod(axis=1) - exact).max() > 0.015


def test_simulated_rows_of_one_new_group_share_its_effects():
    survey = simulate("gaussian", species=6, by_group=True, groups=60, rows=240).survey
    fit = sy.Model("~ 1 + latent(2, by=group)", "gaussian").fit(survey)
    new = pd.DataFrame({"group": ["a", "a", "b"]})
    values = fit.simulate(4000, new, seed=1).to_numpy().reshape(3, 4000, 6)
    j = fit.latent_variance()["estimate"].argmax()
    covariance = np.cov(values[..., j])
    assert covariance[0, 1] - covariance[0, 2] == pytest.approx(fit.latent_variance()["estimate"].iloc[j], rel=0.15)
    assert fit.simulate(2, new, seed=1)[1].columns.tolist() == fit.responses

    one = sy.Model("sp0 ~ x + (1 + x | group)").fit(survey)
    sds = one.parameters()["estimate"].to_numpy()
    covariance = np.cov(one.simulate(8000, new.assign(x=[-3, 9, 9]), seed=1))
    expected = sds[0] ** 2 - 27 * sds[1] ** 2 + 6 * sds[:3].prod()
    assert covariance[0, 1] - covariance[0, 2] == pytest.approx(expected, abs=0.12)


def test_predictive_intervals_cover_observations_in_new_groups():
    covered = []
    for seed in range(6):
        survey = simulate("gaussian", seed, rows=400, species=8, groups=100, by_group=True, shared_sd=0.5).survey
        known = np.arange(400) % 100 < 50
        fit = sy.Model("~ x + zone + shared(1 | group) + latent(2, by=group)", "gaussian").fit(survey.take(known))
        table, y = fit.predict(survey.sites[~known], "observation", 0.9), survey.species[~known]
        covered.append(((table["lower"] <= y) & (y <= table["upper"])).mean(axis=None))
    assert 0.87 <= np.mean(covered) <= 0.93


def test_absent_columns_and_unseen_levels_say_how_to_go_on(counts):
    with pytest.raises(sy.SympatryError, match=r"no column 'effort'.*at=\{'effort': 1\.\d+\}"):
        counts.predict(NEW.drop(columns="effort"))
    once, twice = (counts.predict(NEW.drop(columns="effort"), at={"effort": effort}) for effort in (1, 2))
    assert twice.to_numpy() == pytest.approx(2 * once.to_numpy(), rel=1e-5)
    marine = NEW.assign(zone=["wet", "sea", "wet"], x=[2, 4, np.nan])
    with pytest.raises(sy.SympatryError, match=r"'sea'.*without that level.*skip=True"):
        counts.predict(marine.fillna(1))
    skipped = counts.predict(marine, skip=True, interval=0.9)
    assert skipped.iloc[1:].isna().all(axis=None)
    assert skipped["estimate"].iloc[0].to_numpy() == pytest.approx(counts.predict(NEW).iloc[0].to_numpy())
    for options, message in [
        ({"at": {"efort": 1}}, "Did you mean 'effort'"),
        ({"at": {"x": [1, 2]}}, "one value"),
        ({"of": "richness", "type": "link"}, "Only species"),
    ]:
        with pytest.raises(sy.SympatryError, match=message):
            counts.predict(NEW, **options)


def test_rows_outside_the_fitted_range_are_flagged(probit):
    x = probit.table["x"]
    far = NEW.assign(x=[x.min(), x.max() + np.ptp(x) / 2, x.min() - np.ptp(x)])
    assert probit.extrapolation(far)["x"].tolist() == pytest.approx([0, 0.5, -1])
    with pytest.warns(sy.SympatryWarning, match="2 of 3 rows lie outside the fitted range of 'x'"):
        probit.predict(far)
    with warnings.catch_warnings(action="error"):
        probit.predict(NEW)


def test_chunks_and_jobs_do_not_change_a_prediction(probit):
    many = NEW.iloc[np.arange(50_000) % 3]
    table = probit.predict(many, interval=0.9, of="richness", jobs=2)
    assert table.to_numpy() == pytest.approx(
        probit.predict(NEW, interval=0.9, of="richness").to_numpy()[np.arange(50_000) % 3], abs=1e-5
    )


def test_a_raster_holds_the_predictions_of_its_cells(counts, tmp_path):
    import rasterio

    x, zone = np.array([[2.0, 40.0], [np.nan, 3.0]]), np.array([[1.0, 2.0], [1.0, 2.0]])
    layout = {"height": 2, "width": 2, "count": 2, "dtype": "float64", "crs": "EPSG:3067"}
    with rasterio.open(
        tmp_path / "in.tif", "w", "GTiff", transform=rasterio.Affine(10, 0, 0, 0, -10, 20), **layout
    ) as out:
        out.write(np.array([x, zone]))
        out.descriptions = ("x", "zone")
    options = {"of": "richness", "at": {"effort": 2}, "interval": 0.9}
    with pytest.warns(sy.SympatryWarning, match="1 of 3 cells"):
        counts.predict_raster(
            tmp_path / "in.tif", tmp_path / "map.tif", codes={"zone": {1: "wet", 2: "dry"}}, **options
        )
    cells = pd.DataFrame({"x": x.ravel(), "zone": ["wet", "dry"] * 2})
    with rasterio.open(tmp_path / "map.tif") as written:
        assert written.descriptions == ("richness", "richness_lower", "richness_upper", "extrapolation")
        values = written.read().reshape(4, 4).T
    assert values[:, :3] == pytest.approx(counts.predict(cells, skip=True, **options).to_numpy(), nan_ok=True, rel=1e-5)
    assert (values[:, 3] > 0).tolist() == [False, True, False, False]


def test_the_scikit_learn_adapter_works_in_a_search():
    from sklearn.model_selection import GridSearchCV, GroupKFold

    from sympatry.estimator import Regressor

    survey = simulate("gaussian", species=5).survey
    search = GridSearchCV(Regressor(), {"formula": ["~ effort", "~ x + zone + latent(1)"]}, cv=GroupKFold(3))
    search.fit(survey.sites, survey.species, groups=survey.sites["group"])
    expected = sy.Model("~ x + zone + latent(1)", "gaussian").fit(survey).predict(survey.sites)
    assert search.predict(survey.sites) == pytest.approx(expected.to_numpy())
    x, y = survey.sites[["x", "effort"]].to_numpy(), survey.species["sp0"].to_numpy()
    design = np.c_[np.ones(len(x)), x]
    assert Regressor().fit(x, y).predict(x) == pytest.approx(design @ np.linalg.lstsq(design, y)[0])
