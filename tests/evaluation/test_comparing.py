import numpy as np
import pandas as pd
import pytest
from scipy import stats
from small_survey import survey, tables

import sympatry as sy

MODEL = sy.Model("~ x + latent(2, by=mire)", "binomial", "probit")
PLAIN = sy.Model("~ x", "binomial", "probit")


@pytest.fixture(scope="module")
def data():
    parts = tables(species=20)
    parts["species"].iloc[:7, 1] = np.nan
    parts["species"].iloc[:, 2] = 0.0
    return sy.read_survey(**parts)


@pytest.fixture(scope="module")
def fit(data):
    return MODEL.fit(data)


@pytest.fixture(scope="module")
def comparison(data, fit):
    return sy.compare({"latent": fit, "plain": PLAIN.fit(data)}, folds=3)


def test_held_out_predictions_are_those_of_manual_refits(data, comparison):
    assert comparison.folds.value_counts().tolist() == [30, 30, 30]
    for name, model in {"latent": MODEL, "plain": PLAIN}.items():
        for fold in comparison.folds.unique():
            held = (comparison.folds == fold).to_numpy()
            expected = model.fit(data.take(~held)).predict(data.sites[held])
            pd.testing.assert_frame_equal(comparison.predictions(name)[held], expected, atol=0.01)


def test_a_fold_keeps_next_to_nothing_of_the_fit_that_it_starts_from(data, fit, comparison):
    folds = [(comparison.folds == fold).to_numpy() for fold in comparison.folds.unique()]
    afresh = pd.concat([MODEL.fit(data.take(~held)).predict(data.sites[held]) for held in folds]).loc[data.sites.index]
    seen, warm, cold = (
        np.nansum(stats.bernoulli.logpmf(data.species, p)) for p in (fit.predict(), comparison.predictions(), afresh)
    )
    assert abs(warm - cold) < 0.01 * (seen - cold)


def test_scores_skip_unobserved_cells_and_undefined_measures(data, fit, comparison):
    table = comparison.by_species().set_index(["model", "power", "response"]).sort_index()
    partial, absent = data.species.columns[1:3]
    for power, predicted in {"explanatory": fit.predict(), "predictive": comparison.predictions()}.items():
        y, p = data.species[partial].iloc[7:], predicted[partial].iloc[7:]
        row = table.loc["latent", power, partial]
        assert row["deviance"] == pytest.approx(-2 * stats.bernoulli.logpmf(y, p).sum())
        assert row["prevalence"] == pytest.approx(y.mean())
    held_out = table.loc["latent", "predictive"]
    assert held_out.loc[absent, ["auc", "tjur_r2"]].isna().all()
    assert comparison.scores().set_index(["model", "power"]).loc[("latent", "predictive"), "auc"] == pytest.approx(
        held_out["auc"].drop(absent).to_numpy().mean()
    )


def test_prevalence_groups_hold_the_species_in_order(data, comparison):
    table = comparison.by_prevalence().query("model == 'plain' and power == 'predictive'")
    assert table["prevalence"].tolist() == pytest.approx(np.sort(data.species.mean()).reshape(10, 2).mean(1))
    assert table["species"].tolist() == [2] * 10


def test_calibration_is_that_of_quantile_bins(data, comparison):
    cells = pd.DataFrame({"observed": data.species.stack(), "predicted": comparison.predictions().stack()}).dropna()
    expected = cells.groupby(pd.qcut(cells["predicted"], 10)).mean()
    table = comparison.calibration().query("model == 'latent' and power == 'predictive'")
    assert table[["observed", "predicted"]].to_numpy() == pytest.approx(expected.to_numpy())


def test_signs_count_the_intervals(fit, comparison):
    slopes = fit.coefficients().query("term == 'x'")
    below, above = (slopes["upper"] < 0).sum(), (slopes["lower"] > 0).sum()
    counts = comparison.signs().query("model == 'latent' and term == 'x'")[["negative", "covers zero", "positive"]]
    assert below != above
    assert counts.sum().tolist() == [below, 20 - below - above, above]


@pytest.mark.parametrize("by", [None, "mire"])
def test_the_order_of_rows_and_species_and_the_jobs_change_nothing(data, fit, by):
    shuffled = data.species.sample(frac=1, random_state=1).iloc[:, ::-1]
    other = MODEL.fit(sy.read_survey(shuffled, data.sites))
    both = sy.compare({"a": fit, "b": other}, folds=3, by=by, jobs=2)
    alone = sy.cross_validate(other, folds=3, by=by, jobs=1)
    pd.testing.assert_series_equal(alone.folds.loc[both.folds.index], both.folds)
    pd.testing.assert_frame_equal(both.predictions("b"), both.predictions("a"), atol=2e-3)
    pd.testing.assert_frame_equal(alone.predictions().reindex_like(data.species), both.predictions("b"))


def test_groups_stay_whole_and_the_seed_deals_them(data):
    first, second = (sy.cross_validate(PLAIN, data, folds=5, by="mire", seed=seed).folds for seed in (0, 1))
    assert (first.groupby(data.sites["mire"]).nunique() == 1).all()
    assert first.value_counts().tolist() == [18] * 5
    assert not first.equals(second)


def test_folds_can_be_a_column_a_list_or_a_series_matched_by_id(data):
    fit, half = PLAIN.fit(data), data.sites["half"]
    for given in ("half", half.tolist(), half.iloc[::-1]):
        assert sy.cross_validate(fit, folds=given).folds.tolist() == half.astype(str).tolist()


def test_a_loaded_fit_borrows_the_grouping_of_another(data, fit, tmp_path):
    PLAIN.fit(data).save(tmp_path / "fit.nc")
    folds = sy.compare({"loaded": sy.load(tmp_path / "fit.nc"), "latent": fit}, folds=2, by="mire").folds
    assert (folds.groupby(data.sites["mire"]).nunique() == 1).all()


def test_without_folds_there_is_only_explanatory_power(fit):
    evaluation = sy.cross_validate(fit, folds=None)
    assert evaluation.scores()["power"].tolist() == ["explanatory"]
    with pytest.raises(sy.SympatryError, match="held out"):
        evaluation.predictions()


def test_count_models_share_one_deviance_and_other_families_have_none():
    data = survey(counts=True)
    fits = {family: sy.Model("~ x", family).fit(data) for family in ("poisson", "negative_binomial", "gaussian")}
    counts = sy.compare({name: fits[name] for name in ("poisson", "negative_binomial")}, folds=None)
    y, size = data.species.to_numpy(), np.exp(-fits["negative_binomial"].theta()[:, 0])

    def density(mean):
        return stats.nbinom.logpmf(y, size, size / (size + mean)).sum(0)

    expected = 2 * (density(y) - density(fits["poisson"].predict().to_numpy()))
    assert counts.by_species().query("model == 'poisson'")["deviance"].tolist() == pytest.approx(expected, rel=1e-5)
    assert sy.compare(fits, folds=None).measures == ["spearman", "rmse"]


@pytest.mark.filterwarnings("ignore:The chains have not converged")
def test_a_fold_that_did_not_converge_is_reported(data):
    short = PLAIN.sample(data, chains=2, draws=10, warmup=10, seed=1)
    with pytest.warns(sy.SympatryWarning, match="did not converge when leaving out fold '1', '2'"):
        evaluation = sy.cross_validate(short, folds=2)
    assert "did not converge" in repr(evaluation)
    assert evaluation.fits()["folds_converged"].tolist() == [0]


def test_results_on_different_data_are_refused(data, fit):
    changed = data.species.copy()
    changed.iloc[0, 0] = 1 - changed.iloc[0, 0]
    others = {
        "rows 's0'": data.take(np.arange(1, 90)),
        "responses '.a_1": sy.read_survey(data.species.iloc[:, 1:], data.sites),
        "values of '.a_1": sy.read_survey(changed, data.sites),
    }
    for message, other in others.items():
        with pytest.raises(sy.SympatryError, match=f"different data.*{message}"):
            sy.compare({"a": fit, "b": PLAIN.fit(other)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "from 2 to 90"),
        ({"folds": 16, "by": "mire"}, "15 groups of mire"),
        ({"folds": 2.5}, "whole number"),
        ({"folds": "hlaf"}, "Did you mean 'half'"),
        ({"folds": "half", "by": "mire"}, "leave by out"),
        ({"folds": [1, 2]}, "2 labels for 90 rows"),
        ({"folds": [1] * 90}, "at least two"),
        ({"folds": [None, 1] + [2] * 88}, "no fold for row 's0'"),
        ({"folds": pd.Series(range(90))}, "matched by id"),
        ({"seed": -1}, "seed"),
        ({"jobs": 0}, "jobs"),
    ],
)
def test_mistakes_are_named(fit, options, message):
    with pytest.raises(sy.SympatryError, match=message):
        sy.cross_validate(fit, **options)


def test_what_is_not_fitted_is_refused(fit):
    with pytest.raises(sy.SympatryError, match="needs data"):
        sy.cross_validate(MODEL)
    with pytest.raises(sy.SympatryError, match="not a fitted model"):
        sy.compare({"a": MODEL})
    with pytest.raises(sy.SympatryError, match="by name"):
        sy.compare([fit])
