"""What a fit answers, and what it refuses."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from selection.simulated_choices import estimates, simulate, with_shared_pool

import sympatry as sy

SETS = {"choice_set": "set", "animal": "animal"}
TABLE = simulate(sd=0.5).assign(
    sex=lambda t: np.where(t["animal"] < "a4", "f", "m"),
    cover=lambda t: np.random.default_rng(1).choice(["bog", "pine", "rock"], len(t)),
    noise=lambda t: np.random.default_rng(2).standard_normal(len(t)),
)
NEW = pd.DataFrame({"x": [0.0, 1, -2], "z": [0.0, 2, 1]})


def test_predictions_are_relative_unless_the_data_are_a_census():
    fit, census = (sy.Selection("used ~ x + z", census=flag).fit(TABLE) for flag in (False, True))
    assert fit.predict(NEW)["used"].to_numpy() == pytest.approx(np.exp(NEW @ fit.beta[1:]))
    assert census.predict(NEW)["used"].to_numpy() == pytest.approx(special.expit(fit.beta[0] + NEW @ fit.beta[1:]))
    assert census.predict()["used"].sum() == pytest.approx(TABLE["used"].sum())


def test_chances_within_sets_give_the_likelihood():
    table = TABLE.sample(frac=1, random_state=0)
    fit = sy.Selection("used ~ x + cover", **SETS).fit(table)
    assert fit.terms == ["x", "cover[T.pine]", "cover[T.rock]"]
    assert np.log(fit.predict(type="choice")["used"][table["used"] == 1]).sum() == pytest.approx(fit.loglik)
    assert sy.Selection("used ~ 0 + x + cover", **SETS).fit(table).terms == fit.terms


def test_selection_strength_is_a_contrast():
    fit = sy.Selection("used ~ x * z", **SETS).fit(TABLE)
    found, contrast = fit.selection_strength({"x": 2, "z": 3}, {"x": 1, "z": 3}, 0.9), np.array([1, 0, 3])
    reach = stats.t.ppf(0.95, 7) * np.sqrt(contrast @ fit.covariance @ contrast) * np.array([0, -1, 1])
    assert found[["estimate", "lower", "upper"]].to_numpy()[0] == pytest.approx(np.exp(contrast @ fit.beta + reach))
    assert fit.selection_strength()["lower"].to_numpy() == pytest.approx(np.exp(estimates(fit, "lower")))
    typical, curve = TABLE.loc[TABLE["used"] == 0, ["x", "z"]].mean(), fit.curve("x")
    slope = fit.beta[0] + fit.beta[2] * typical["z"]
    assert curve["estimate"].to_numpy() == pytest.approx(slope * (curve["value"] - typical["x"]))


@pytest.mark.parametrize("choice_set", ["set", None])
def test_known_animals_have_their_own_slopes(choice_set):
    fit = sy.Selection("used ~ x + (0 + x | animal)", choice_set, "animal").fit(TABLE)
    own = fit.by_animal().query("term == 'x'").set_index("animal")
    assert 0 < own["pooled"].std() < own["estimate"].std()
    found = fit.predict(pd.DataFrame({"x": 1, "animal": ["a2", "new"]}), "link", 0.95)
    assert found["estimate"]["used"].tolist() == pytest.approx(own.loc["a2", ["pooled", "population"]].tolist())
    assert ((found["lower"] < found["estimate"]) & (found["estimate"] < found["upper"])).all(axis=None)
    strength = fit.selection_strength({"x": 3, "animal": "a2"}, {"x": 2}, log=True)
    assert strength["estimate"][0] == pytest.approx(own.loc["a2", "pooled"])


def test_an_animal_without_an_estimate_has_a_reason():
    table = TABLE.copy()
    table.loc[table["animal"] == "a0", "z"] = 1
    table.loc[table["animal"] == "a1", "x"] = table["used"]
    table.loc[table["animal"] == "a2", "used"] = 0
    table.loc[table["animal"] == "a3", "z"] = 2 * table["x"]
    table.loc[table["animal"] == "a4", "z"] = 1.0 * ((table["used"] == 0) & (table["noise"] > 1))
    with pytest.warns(sy.SympatryWarning, match="30 of 240 choice sets have no used"):
        own = sy.Selection("used ~ x + z", **SETS).fit(table).by_animal().set_index(["animal", "term"])
    reasons = {("a0", "z"): "not vary", ("a1", "x"): "separation: 'x'", ("a2", "x"): "both", ("a3", "z"): "collinear"}
    for key, reason in (reasons | {("a4", "z"): "separation: 'z'"}).items():
        assert reason in own.loc[key, "reason"]
    assert (own["estimate"].isna() == (own["reason"] != "")).all()
    for animal, rows in ("a0", "animal == 'a0'"), ("a4", "animal == 'a4' and z == 0"):
        assert own.loc[(animal, "x"), "estimate"] == pytest.approx(
            sy.Selection("used ~ x", "set").fit(table.query(rows)).beta[0]
        )


def test_an_animal_keeps_its_intercept_however_that_is_written():
    usual, cells = (sy.Selection(f"used ~ {terms}", animal="animal").fit(TABLE) for terms in ("x", "0 + sex + x"))
    own = [fit.by_animal().query("term == 'x'")["estimate"].to_numpy() for fit in (usual, cells)]
    assert own[0] == pytest.approx(own[1])


def test_sets_that_lack_a_kind_of_point_are_counted():
    extra = TABLE[:6].assign(set=[100, 100, 101, 102, 102, 103], used=[0, 0, 0, 1, 1, 0])
    model = sy.Selection("used ~ x", **SETS)
    with pytest.warns(sy.SympatryWarning) as caught:
        fit = model.fit(pd.concat([extra, TABLE]))
    assert [str(warning.message)[:37] for warning in caught] == [
        "3 of 244 choice sets have no used poi",
        "1 of 244 choice sets have no availabl",
    ]
    assert (fit.counts["sets with no used"], fit.counts["sets with no available"]) == (3, 1)
    assert fit.loglik == pytest.approx(model.fit(TABLE).loglik)


def test_a_constant_of_the_set_is_fine_in_an_interaction():
    fit = sy.Selection("used ~ x + x:sex", **SETS).fit(TABLE)
    apart = [sy.Selection("used ~ x", **SETS).fit(rows).beta[0] for _, rows in TABLE.groupby("sex")]
    assert fit.beta.cumsum() == pytest.approx(apart)


def test_terms_are_chosen_by_aic():
    fit = sy.Selection("used ~ x * noise + z + cover", **SETS).fit(TABLE)
    every, stepwise = fit.select_terms("all"), fit.select_terms()
    assert len(every.table) == 5 * 2 * 2  # x:noise only with both its main effects
    aic = np.array([sy.Selection(formula, **SETS).fit(TABLE).aic for formula in every.table["formula"]])
    assert every.table["weight"].to_numpy() == pytest.approx(np.exp(-aic / 2) / np.exp(-aic / 2).sum())
    assert every.best.aic == stepwise.best.aic == aic.min()
    assert every.table["aic"].max() >= 2 * 240 * np.log(5)
    assert every.importance["x"] > 0.99 > 0.6 > every.importance["cover"]
    assert "cover" in fit.select_terms(keep="cover").best.model.formula
    assert fit.drop_one().set_index("term")["df"].to_dict() == {"z": 1, "cover": 2, "x:noise": 1}
    mixed = sy.Selection("used ~ x + noise + (0 + noise | animal)", **SETS).fit(TABLE)
    assert mixed.select_terms("all").importance["noise"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("formula", "options", "how"),
    [
        ("used ~ scale(x) + cover", SETS, "fit"),
        ("used ~ x + (0 + x | animal)", SETS, "fit"),
        ("used ~ 1 + (0 + x | animal)", SETS, "fit"),
        ("used ~ x + (0 + x | animal)", SETS, "sample"),
        ("used ~ x", {"animal": "animal", "weights": 10, "sampling_fractions": (0.9, 0.01)}, "fit"),
        ("used ~ x + (1 + x | animal)", {"animal": "animal"}, "fit"),
    ],
)
def test_fits_save_and_load(tmp_path, formula, options, how):
    model = sy.Selection(formula, **options)
    table = (TABLE if model.choice_set else with_shared_pool(sd=0.5)).assign(private="secret")
    result = model.fit(table) if how == "fit" else model.sample(table, seed=1)
    result.save(tmp_path / "fit.nc")
    loaded = sy.load(tmp_path / "fit.nc")
    assert loaded.summary() == result.summary()
    assert "private" not in loaded.table
    pd.testing.assert_frame_equal(loaded.predict(table[::9], interval=0.9), result.predict(table[::9], interval=0.9))


@pytest.mark.parametrize(
    ("formula", "options", "changes", "message"),
    [
        ("used ~ x * sex", SETS, {}, r"'sex\[T.m\]' is constant within every choice set"),
        ("used ~ x + sex + (0 + x | animal)", SETS, {}, "constant within every choice set"),
        ("used ~ x + (x | animal)", SETS, {}, r"'Intercept' is constant.*\(0 \+ x"),
        ("used ~ x + (0 + x | animal)", {"choice_set": "set"}, {}, "give animal="),
        ("used ~ x + z", SETS, {"z": TABLE["x"] + TABLE["set"]}, "Within the choice sets.*collinear"),
        ("used ~ x + z", SETS, {"z": TABLE["used"] + TABLE["set"]}, "separation: 'z' splits"),
        ("used ~ x + z", {}, {"z": 1e-9 * TABLE["used"] * (TABLE["set"] == 3)}, "separation: 'z' splits"),
        ("used ~ x + z", {}, {"used": TABLE["x"] > TABLE["z"]}, "separation: a combination of 'x', 'z'"),
        ("used ~ x + z + (0 + x | animal)", SETS, {"z": -TABLE["used"]}, "separation: 'z'"),
        ("used ~ cover", SETS, {"cover": TABLE["cover"].mask(TABLE["used"] == 1, "pine")}, "separation"),
        ("used ~ x", SETS, {"used": TABLE["used"] + 1}, r"must be 1 \(used\) or 0 \(available\), but is '2'"),
        ("cover ~ x", {}, {}, "Say which means used"),
        ("used ~ x", {}, {"used": 0}, "No row is used"),
        ("used ~ x", {}, {"used": TABLE["used"].mask(TABLE.index == 3)}, "'used' has no value for row '3'"),
        ("used ~ x", SETS, {"x": TABLE["x"].mask(TABLE.index == 3)}, "'x' has no value"),
        ("used ~ x", SETS, {"set": TABLE["set"].mask(TABLE.index == 3)}, "'set' has no value"),
        ("used ~ x", SETS, {"set": TABLE.index}, "No choice set"),
        ("used ~ x", {"animal": "animal"}, {"animal": TABLE["animal"].where(TABLE["used"] == 0)}, "has no value"),
        ("used ~ x", {"animal": "animal"}, {"animal": TABLE["animal"].where(TABLE["used"] == 1, "all")}, "empty"),
        ("used ~ x", {"animal": "animal", "errors": "clustered"}, {"animal": "one"}, "at least two"),
        ("used ~ x", {"weights": "z"}, {}, "above zero"),
        ("used ~ x", {"animal": "anmal"}, {}, "Did you mean 'animal'"),
        ("~ x", {}, {}, "before the ~"),
        ("used ~ x + ar1(set)", {}, {}, "but not"),
        ("used ~ x", {"errors": "clustered"}, {}, "needs animal="),
        ("used ~ x", SETS | {"weights": 1000}, {}, "for the logistic model"),
        ("used ~ x", {"sampling_fractions": (0.5, 1)}, {}, "P_a below 1"),
    ],
)
def test_mistakes_name_their_cause(formula, options, changes, message):
    with pytest.raises(sy.SympatryError, match=message):
        sy.Selection(formula, **options).fit(TABLE.assign(**changes))


def test_sampling_keeps_a_separated_coefficient_finite_unless_its_prior_is_flat():
    table = TABLE[:100].assign(z=TABLE["used"])
    assert 0 < estimates(sy.Selection("used ~ z", "set").sample(table, seed=1), "lower")[0] < 20
    with pytest.raises(sy.SympatryError, match="improper"):
        sy.Selection("used ~ z", "set", priors={"z": "flat"}).sample(table)


@pytest.mark.parametrize("options", [SETS, {"animal": "animal"}, {"errors": "robust"}])
def test_the_engines_refuse_errors_that_they_cannot_give(options):
    with pytest.raises(sy.SympatryError, match=r"cannot give (clustered|robust) errors.*errors='classical'"):
        sy.Selection("used ~ x", **options).sample(TABLE, seed=1)
    with pytest.raises(sy.SympatryError, match="cannot give"):
        sy.Selection("used ~ x + z", **options, priors={"z": "fixed(0)"}).fit(TABLE)


def test_smaller_models_keep_a_fixed_coefficient():
    options = {**SETS, "errors": "classical"}
    fit = sy.Selection("used ~ x + z + noise", **options, priors={"z": "fixed(-1)"}).fit(TABLE)
    wanted = sy.Selection("used ~ x + offset(-z) + noise", **options).fit(TABLE)
    pd.testing.assert_frame_equal(fit.drop_one(), wanted.drop_one(), rtol=1e-3)
    assert fit.select_terms("all").best.aic == pytest.approx(wanted.select_terms("all").best.aic)
    assert np.isnan(fit.tests()["chi_squared"][0])


def test_smaller_models_keep_awkward_names_in_random_terms():
    plain = sy.Selection("used ~ x + z + (0 + x | animal)", **SETS).fit(TABLE)
    odd = sy.Selection("used ~ `x (m)` + z + (0 + `x (m)` | `my id`)", "set", "my id")
    found = odd.fit(TABLE.rename(columns={"x": "x (m)", "animal": "my id"})).drop_one()
    assert found["aic"].tolist() == pytest.approx(plain.drop_one()["aic"].tolist())


def test_levels_in_place_of_an_intercept_change_no_test():
    usual, levels = (sy.Selection(f"used ~ {k} + cover + noise", animal="animal").fit(TABLE) for k in (1, 0))
    pd.testing.assert_frame_equal(levels.tests(), usual.tests(), rtol=1e-4)
    pd.testing.assert_frame_equal(levels.drop_one(), usual.drop_one(), rtol=1e-4)


def test_a_term_with_a_random_slope_has_a_t_interval():
    fit = sy.Selection("used ~ x + z + (0 + x | animal)", **SETS).fit(TABLE)
    quantiles = (estimates(fit, "upper") - estimates(fit)) / estimates(fit, "se")
    assert quantiles == pytest.approx([stats.t.ppf(0.975, 7), stats.norm.ppf(0.975)])
    assert fit.selection_strength(log=True)["upper"].to_numpy() == pytest.approx(estimates(fit, "upper"))


@pytest.mark.parametrize("shift", [1e3, 1e6])
def test_random_slopes_do_not_depend_on_a_covariates_origin(shift):
    model, table = sy.Selection("used ~ x + (0 + x | animal)", animal="animal"), with_shared_pool(sd=0.5, available=500)
    fit, moved = model.fit(table), model.fit(table.assign(x=table["x"] + shift))
    assert moved.parameters()["estimate"].iloc[0] == pytest.approx(fit.parameters()["estimate"].iloc[0], rel=0.01)
    assert estimates(moved, "se")[1] == pytest.approx(estimates(fit, "se")[1], rel=0.01)
    assert moved.by_animal()["pooled"][1::2].tolist() == pytest.approx(
        fit.by_animal()["pooled"][1::2].tolist(), abs=0.01
    )


@pytest.mark.parametrize(("unit", "how"), [(1e200, "large"), (1e-200, "small")])
def test_values_whose_squares_overflow_are_named(unit, how):
    with pytest.raises(sy.SympatryError, match=f"'x' are too {how}"):
        sy.Selection("used ~ x + z", **SETS).fit(TABLE.assign(x=TABLE["x"] * unit))
