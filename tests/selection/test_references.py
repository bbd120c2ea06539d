"""Against R's glm, sandwich, survival and glmmTMB."""

import json

import numpy as np
import pandas as pd
import pytest

import sympatry as sy

GOATS = "used ~ elevation_z + escape_z + tasp"
OTTERS = "used ~ reservoir + residual + width_z + step_z"
OTTER_SLOPES = " + (0 + reservoir | animal) + (0 + residual | animal) + (0 + width_z | animal)"


def standard(column):
    return (column - column.mean()) / column.std()


@pytest.fixture(scope="module")
def reference(shared):
    return lambda name: json.loads((shared / "reference" / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def goats(shared):
    table = pd.read_csv(shared / "data/goats/goats.csv")
    weights = np.where(table["used"] == 1, 1, 1000)
    return table.assign(elevation_z=standard(table["elevation"]), escape_z=standard(table["escape"]), w=weights)


@pytest.fixture(scope="module")
def otters(shared):
    table = pd.read_csv(shared / "data/otters/otters.csv")
    return table.assign(width_z=standard(table["width"]), step_z=standard(table["step_length"]))


def by_term(values):
    return {name.replace("(Intercept)", "Intercept").replace("^", " ** "): value for name, value in values.items()}


def column(table, name):
    return table.set_index("term")[name].to_dict()


def check(table, wanted, se="se"):
    assert column(table, "estimate") == pytest.approx(by_term(wanted["coef"]), rel=1e-5)
    assert column(table, "se") == pytest.approx(by_term(wanted[se]), rel=1e-5)


def check_fit(fit, wanted):
    check(fit.coefficients(), wanted)
    for name in wanted.keys() & {"loglik", "aic", "deviance", "null_deviance"}:
        assert getattr(fit, name) == pytest.approx(wanted[name], abs=1e-5)
    assert fit.counts["rows"] == wanted["n"]
    if "loglik_null" in wanted:
        assert fit.null_deviance == pytest.approx(-2 * wanted["loglik_null"], abs=1e-5)
        tests = [wanted[name] for name in ("likelihood_ratio", "wald_test", "score_test")]
        assert fit.tests()["chi_squared"].tolist() == pytest.approx(tests, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "weights"), [("plain", None), ("raw_scale", None), ("weighted", "w"), ("weighted", 1000)]
)
def test_logistic(goats, reference, name, weights):
    wanted = reference("rsf_goats_logistic")
    model = sy.Selection(wanted["model"]["formula"][name], weights=weights, errors="classical" if weights else None)
    check_fit(model.fit(goats), wanted["values"][name])


def test_goats_are_clustered_and_have_their_own_estimates(goats, reference):
    wanted, fit = reference("rsf_goats_logistic")["values"], sy.Selection(GOATS, animal="animal").fit(goats)
    check(fit.coefficients(), wanted["plain"], "se_cluster_adjusted")
    check(fit.coefficients().eval("se = se * (9 / 10) ** 0.5"), wanted["plain"], "se_cluster_hc0")
    assert column(fit.drop_one(), "chi_squared") == pytest.approx(wanted["plain"]["drop_one_lr"], rel=1e-5)
    for animal, own in wanted["per_animal"].items():
        check(fit.by_animal()[lambda table, animal=animal: table["animal"] == animal], own)


def test_otters(otters, reference):
    wanted = reference("clogit_otters")["values"]
    check_fit(sy.Selection(OTTERS, "stratum", "animal", errors="classical").fit(otters), wanted["conditional"])
    check_fit(sy.Selection(OTTERS).fit(otters), wanted["logistic"])
    fit = sy.Selection(OTTERS, "stratum", errors="robust").fit(otters)
    check(fit.coefficients(), wanted["robust_by_stratum"], "se_robust")
    assert fit.tests()["chi_squared"][1] == pytest.approx(wanted["robust_by_stratum"]["wald_test_robust"], rel=1e-5)
    fit = sy.Selection(OTTERS, "stratum", "animal").fit(otters)
    check(fit.coefficients().eval("se = se * (8 / 9) ** 0.5"), wanted["robust_by_animal"], "se_robust")
    assert fit.tests()["chi_squared"][1] * 9 / 8 == pytest.approx(wanted["robust_by_animal"]["wald_test_robust"])
    for animal, own in wanted["per_animal"].items():
        check(fit.by_animal()[lambda table, animal=animal: table["animal"] == animal], own)


def test_bison_sets_count_within_their_pair(shared, reference):
    wanted, path = reference("clogit_bison")["values"], shared / "data/bison/bison.csv"
    formula = "used ~ meadow + biomass + I(biomass^2)"
    check_fit(sy.Selection(formula, "stratum", "pair", errors="classical").fit(path), wanted["exact"])
    check_fit(sy.Selection(formula, "choice_set").fit(path), wanted["exact"])
    merged = sy.Selection(formula, "stratum").fit(path)
    check_fit(merged, wanted["exact_with_sets_wrongly_merged"])
    assert "give animal=" in merged.summary()


def check_mixed(fit, wanted, skipped=()):
    def kept(values):
        return {name: value for name, value in by_term(values).items() if name not in skipped}

    table = fit.coefficients()
    assert fit.converged
    assert kept(column(table, "estimate")) == pytest.approx(kept(wanted["coef"]), abs=0.002)
    assert kept(column(table, "se")) == pytest.approx(kept(wanted["se"]), rel=0.01)
    sds = {f"sd({name} | animal)": sd for name, sd in by_term(wanted["animal_sd"]).items()}
    assert fit.parameters()["estimate"].to_dict() == pytest.approx(sds, rel=0.01)
    assert (fit.loglik, fit.aic / 2) == pytest.approx((wanted["loglik"], wanted["aic"] / 2), abs=0.01)
    modes = kept(wanted.get("animal_modes", {"animal": []}))
    animals, found = modes.pop("animal"), fit.group_effects().pivot(index="unit", columns="effect", values="estimate")
    for effect, values in modes.items():
        assert found.loc[animals, effect].tolist() == pytest.approx(values, abs=0.005)


@pytest.mark.parametrize("name", ["intercept_only", "slopes", "slopes_weighted_fixed_intercept_variance"])
def test_goats_with_random_terms(goats, reference, name):
    wanted, weighted = reference("rsf_goats_mixed"), "weighted" in name
    options = {"weights": "w", "priors": {"sd(Intercept | animal)": "fixed(1000)"}} if weighted else {}
    fit = sy.Selection(wanted["model"]["formula"][name], animal="animal", **options).fit(goats)
    check_mixed(fit, wanted["values"][name], ["Intercept"] * weighted)


def test_otters_with_random_slopes(otters, reference):
    fit = sy.Selection(OTTERS + OTTER_SLOPES, "stratum", "animal").fit(otters)
    check_mixed(fit, reference("clogit_otters_mixed")["values"]["direct_laplace"])
