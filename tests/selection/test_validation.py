"""Validation, comparison, reports and study files."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import special, stats
from selection.simulated_choices import simulate, with_shared_pool

import sympatry as sy
from sympatry.cli import main
from sympatry.demos import habitat
from sympatry.evaluation import habitat_measures

TABLE = simulate(animals=10, sd=0.3)
LOGISTIC, CHOICE = (sy.Selection("used ~ x + z", choice_set, "animal") for choice_set in (None, "set"))


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.floats(-2, 2))
def test_correlations_match_their_definitions(seed, shift):
    rng = np.random.default_rng(seed)
    used, available = rng.normal(shift, 1, 150), np.sort(rng.standard_normal(1000))
    place = np.searchsorted(available, used).clip(max=999)
    wanted = stats.spearmanr(np.bincount(place // 100, minlength=10), range(10)).statistic
    assert habitat_measures.rank_correlation(used, available) == pytest.approx(wanted)
    windows = [((low <= place) & (place < low + 100)).sum() for low in range(0, 901, 10)]
    assert habitat_measures.boyce_index(used, available) == pytest.approx(stats.spearmanr(windows, range(91)).statistic)


def test_tied_scores_share_a_bin():
    table = habitat_measures.binned(np.repeat([0.0, 1], [10, 30]), np.repeat([0.0, 1], [75, 25]))
    assert table["use_ratio"].tolist() == pytest.approx([1 / 3, 3])
    assert np.isnan(habitat_measures.boyce_index(np.zeros(5), np.zeros(50)))


def test_both_models_are_scored_within_the_sets_of_held_out_animals():
    fits = {"logistic": LOGISTIC.fit(TABLE.sample(frac=1, random_state=1)), "choice": CHOICE.fit(TABLE)}
    comparison = sy.compare(fits, folds=5)
    folds, used = comparison.folds, TABLE["used"].to_numpy().reshape(-1, 5) == 1
    assert (folds.groupby(TABLE["animal"]).nunique() == 1).all()
    for name, fit in fits.items():
        parts = [rows[["x", "z"]] @ fit.model.fit(TABLE.drop(rows.index)).beta[-2:] for _, rows in TABLE.groupby(folds)]
        eta = pd.concat(parts).sort_index().to_numpy().reshape(-1, 5)
        scores = comparison.scores().set_index(["model", "power"]).loc[name, "predictive"]
        assert comparison.predictions(name)["used"].to_numpy() == pytest.approx(eta.ravel())
        assert scores["log_chance"] == pytest.approx(special.log_softmax(eta, 1)[used].mean())
        assert scores["rank"] == pytest.approx(stats.rankdata(-eta, axis=1)[used].mean())
        assert scores[["rank_by_luck", "log_chance_by_luck"]].tolist() == pytest.approx([3, -np.log(5)])
    assert comparison.fits()["aic"].tolist() == [fit.aic for fit in fits.values()]
    assert comparison.side_by_side().set_index("term").loc["z", "estimate choice"] == fits["choice"].beta[1]
    assert comparison.log_w().corr().iloc[0, 1] > 0.99
    assert "never compare" in comparison.summary()


def test_scores_with_random_slopes_do_not_depend_on_a_covariates_origin():
    model = sy.Selection("used ~ x + (0 + x | animal)", "set", "animal")
    near, far = (sy.cross_validate(model.fit(TABLE.assign(x=TABLE["x"] + shift)), folds=None) for shift in (0, 100))
    pd.testing.assert_frame_equal(near.scores(), far.scores(), atol=1e-4)


def test_ranking_ignores_aic():
    weak = sy.Selection("used ~ z", "set", "animal").fit(TABLE)
    comparison = sy.compare({"weak": weak, "logistic": LOGISTIC.fit(TABLE)})
    assert comparison.fits()["aic"].idxmin() == 0
    assert comparison.ranking()["model"].tolist() == ["logistic", "weak"]
    assert "clearly less" in comparison.verdict()


def test_a_shared_pool_is_in_every_fold():
    table = with_shared_pool(used=200)
    validation = sy.cross_validate(sy.Selection("used ~ x", animal="animal"), table, folds=3)
    assert validation.folds.isna().equals(table["used"] == 0)
    assert (validation.by_fold()["boyce"] > 0.95).all()
    with pytest.raises(sy.SympatryError, match="needs choice sets"):
        validation.ranking()


def test_unsound_comparisons_are_refused():
    fit = CHOICE.fit(TABLE)
    with pytest.raises(sy.SympatryError, match="divide a choice set"):
        sy.cross_validate(fit, folds=TABLE.index % 2)
    with pytest.raises(sy.SympatryError, match="only with one another"):
        sy.compare({"a": fit, "b": sy.Model("used ~ x", "binomial").fit(TABLE)})


def test_a_posterior_is_validated_and_reported_with_names_as_text(tmp_path):
    table = TABLE.assign(animal=TABLE["animal"] + "<script>$^$")
    post = sy.Selection("used ~ x + (0 + x | animal)", "set", "animal").sample(table, seed=1)
    page = sy.cross_validate(post, folds=2).report(tmp_path / "report.html").read_text()
    assert "a0&lt;script&gt;$^$" in page
    assert "<script>" not in page
    assert "Convergence" in page
    line = post.plot.curve("x", ax=Figure().add_subplot()).lines[-1]
    assert np.polyfit(*line.get_data(), 1)[0] == pytest.approx(post.beta[0])


def run(*words):
    try:
        main(list(map(str, words)))
    except SystemExit as stop:
        assert not stop.code


def test_the_demo_recovers_its_truth(tmp_path):
    run("demo", "habitat", "--out", tmp_path)
    assert "simulated" in (tmp_path / "report.html").read_text()
    fit = sy.Selection(habitat.FORMULA, "night", "owl").fit(tmp_path / "simulated_owls.csv")
    truth, table = [habitat.STANDS["old"], habitat.STANDS["young"], habitat.SLOPE, habitat.STREAM], fit.coefficients()
    assert fit.counts["animals"] == 28
    assert ((table["lower"] < truth) & (table["upper"] > truth)).all()


def test_a_study_file_describes_selection_functions(tmp_path):
    TABLE.to_csv(tmp_path / "points.csv", index=False)
    model = 'kind = "selection"\nformula = "used ~ x + z"\nanimal = "animal"\n'
    (tmp_path / "study.toml").write_text(
        f'folds = 5\n[data]\ntable = "points.csv"\n[models.logistic]\n{model}weights = 100\n'
        f'[models.choice]\n{model}choice_set = "set"\n'
    )
    run("run", tmp_path / "study.toml")
    assert sy.load(tmp_path / "study-results/models/choice/fit.nc").beta == pytest.approx(CHOICE.fit(TABLE).beta)
    assert set(pd.read_csv(tmp_path / "study-results/comparison/ranking.csv")["model"]) == {"logistic", "choice"}


def run_study(folder, table, top, model):
    table.to_csv(folder / "points.csv", index=False)
    text = f'{top}\n[data]\ntable = "points.csv"\n[models.one]\nkind = "selection"\nformula = "used ~ x"\n{model}'
    (folder / "study.toml").write_text(text)
    run("run", folder / "study.toml")
    return folder / "study-results"


@pytest.mark.parametrize("top", ['folds = 4\nby = "animal"', 'folds = "animal"'])
def test_a_study_makes_folds_of_animals_that_share_a_pool(tmp_path, top):
    out = run_study(tmp_path, with_shared_pool(animals=4), top, 'animal = "animal"')
    assert pd.read_csv(out / "comparison/by_fold.csv")["used"].tolist() == [160, 40, 40, 40, 40]


def test_a_study_keeps_apart_ids_that_are_equal_as_numbers(tmp_path):
    table = TABLE.assign(set=TABLE["animal"].str[1:] + "." + TABLE["set"].astype(str))
    out = run_study(tmp_path, table, "", 'choice_set = "set"')
    assert sy.load(out / "models/one/fit.nc").counts["sets"] == 300


def test_one_animal_is_validated_on_folds_of_its_sets():
    folds = sy.cross_validate(CHOICE.fit(simulate(animals=1))).by_fold()
    assert folds["used"].tolist() == [30, 6, 6, 6, 6, 6]
