"""Agreement with JAGS, quadrature, glm and lme4 on real data, within the tolerances that come with their answers."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_array, csgraph

import sympatry as sy


def answer(shared, name):
    return json.loads((shared / "reference" / f"{name}.json").read_text())


def table(shared, name):
    return pd.read_csv(shared / "data" / name / f"{name}.csv")


def on_graph(shared, name, edges="edges"):
    folder = shared / "data" / name
    return sy.read_survey(sites=folder / f"{name}.csv", neighbours=folder / f"{edges}.csv")


def sample(model, data):
    post = model.sample(data, draws=10_000, seed=1)
    assert post.converged
    draws = post.draws.posterior.to_dataset().stack(sample=["chain", "draw"])
    return post, draws["beta"].values[0], np.asarray(draws.get("parameters")), draws.get("effects_0")


def assert_posterior(values, ours):
    """Every quantity of the reference must be among ours."""
    for name, theirs in values["posterior"].items():
        theirs, draws = theirs | values.get("quadrature", {}).get(name, {}), ours[name]
        assert draws.mean() == pytest.approx(theirs["mean"], abs=0.1 * theirs["sd"]), name
        assert draws.std() == pytest.approx(theirs["sd"], rel=0.1), name
        for quantile, allowed in {2.5: 0.35, 50: 0.15, 97.5: 0.35}.items():
            allowed = 1 if name.startswith("y[") else allowed * theirs["sd"]
            assert np.percentile(draws, quantile) == pytest.approx(theirs[f"q{quantile}"], abs=allowed), name


def numbered(name, rows):
    return {f"{name}[{number + 1}]": row for number, row in enumerate(rows)}


@pytest.mark.parametrize("suffix", ["", "_small"])
def test_pupils_in_schools(shared, suffix):
    reference, pupils = answer(shared, f"bayes_hierarchical_normal{suffix}"), table(shared, "math_schools")
    pupils = pupils[pupils["school"].isin(reference["model"]["schools"])].groupby("school").head(5 if suffix else 999)
    precisions = dict.fromkeys(["sigma", "sd(Intercept | school)"], "gamma_precision(0.01, 0.01)")
    model = sy.Model("math ~ 1 + (1 | school)", priors={"Intercept": "uniform(0, 1000)", **precisions})
    post, (mu,), (omega, sigma), effects = sample(model, pupils)
    ours = {"mu": mu, "omega": omega, "sigma": sigma, "icc": omega**2 / (omega**2 + sigma**2)}
    assert_posterior(reference["values"], ours | numbered("theta", mu + effects.values[:, 0]))
    icc = reference["values"]["posterior"]["icc"]
    assert post.icc()["estimate"].item() == pytest.approx(icc["mean"], abs=0.1 * icc["sd"])


@pytest.mark.parametrize("suffix", ["", "_missing"])
@pytest.mark.parametrize(
    ("kind", "term", "sd"), [("icar", "car(plot)", "car(plot)"), ("independent", "(1 | plot)", "Intercept | plot")]
)
def test_kubos_plots(shared, kind, term, sd, suffix):
    values, survey = answer(shared, f"bayes_kubo_{kind}{suffix}")["values"], on_graph(shared, "kubo_plots")
    priors = {"Intercept": "normal(0, 100)", f"sd({sd})": "uniform(0, 10000)"}
    model = sy.Model(f"{'y_with_gaps' if suffix else 'y'} ~ {term}", "poisson", priors=priors)
    post, (beta,), (s,), effects = sample(model, survey)
    counts = numbered("y", post.simulate(20_000, seed=1).to_numpy())
    assert_posterior(values, {"beta": beta, "s": s} | numbered("lambda", np.exp(beta + effects.values[:, 0])) | counts)
    errors = (post.predict().iloc[:, 0] - survey.sites["true_mean"])[survey.sites["missing"] == 1]
    assert np.sqrt((errors**2).mean()) == pytest.approx(values["against_true_mean"]["rmse_at_the_nine_plots"], abs=0.1)


@pytest.mark.parametrize("name", ["icar", "bym2", "bym2_islands"])
def test_lip_cancer(shared, name):
    values, survey = answer(shared, f"bayes_lip_{name}")["values"], on_graph(shared, "scotland_lip", "edges" + name[4:])
    term = "car(area)" if name == "icar" else "bym2(area)"
    priors = (
        {f"sd({term})": "uniform(0, 10)"}
        if name == "icar"
        else {f"sd({term})": "half_normal(1)", "rho": "beta(0.5, 0.5)"}
    )
    priors |= dict.fromkeys(["Intercept", "I(aff/10)"], "normal(0, 10)")
    model = sy.Model(f"observed ~ I(aff/10) + offset(log(expected)) + {term}", "poisson", priors=priors)
    post, (b0, b1), parameters, effects = sample(model, survey)
    field = effects.sel(unit_0=survey.sites.index.to_list()).values[:, 0]
    risks = np.exp(b0 + np.outer(survey.sites["aff"] / 10, b1) + field)
    ours = {"b0": b0, "b1": b1, "s": parameters[0], "sigma": parameters[0], "rho": parameters[-1]}
    assert_posterior(values, ours | numbered("risk", risks))
    np.testing.assert_allclose(post.exceedance(1.5, offset=False), (risks > 1.5).mean(1), atol=0.03)


def test_stress_events(shared):
    values, events = answer(shared, "bayes_stress_poisson")["values"], table(shared, "stress_events")
    model = sy.Model("count ~ month", "poisson", priors={"Intercept": "flat", "month": "flat"})
    post, (b0, b1), _, _ = sample(model, events)
    assert_posterior(values, {"b0": b0, "b1": b1})
    assert post.probability("month < 0") > 0.9999
    assert post.probability(f"month <-{-values['quadrature']['b1']['q50']}") == pytest.approx(0.5, abs=0.02)
    fit, glm = model.fit(events), values["maximum_likelihood"]
    np.testing.assert_allclose(
        fit.coefficients()[["estimate", "se"]].T, [list(glm[k].values()) for k in ("coef", "se")], rtol=1e-6
    )
    assert [fit.loglik, fit.aic] == pytest.approx([glm["loglik"], glm["aic"]], rel=1e-6)


@pytest.mark.parametrize("method", ["ml", "reml"])
@pytest.mark.parametrize("name", ["null", "intercept", "slope"])
def test_lme4(shared, name, method):
    reference = answer(shared, "lmm_math_schools")
    theirs, model = reference["values"][f"{name}_{method}"], sy.Model(reference["model"]["formula"][f"{name}_{method}"])
    fit = model.fit(shared / "data" / "math_schools" / "math_schools.csv", "laplace" if method == "ml" else "auto")
    np.testing.assert_allclose(fit.coefficients()["estimate"], list(theirs["coef"].values()), rtol=1e-4)
    np.testing.assert_allclose(fit.coefficients()["se"], list(theirs["se"].values()), rtol=1e-3)
    for ours, (key, value) in zip(fit.parameters()["estimate"], theirs["sd_and_cor"].items(), strict=True):
        assert ours == (pytest.approx(value, abs=2e-3) if key.startswith("cor") else pytest.approx(value, rel=1e-3))
    assert fit.bound == pytest.approx(theirs["loglik"], abs=1e-4)
    by_ml = reference["values"][f"{name}_ml"]
    assert [fit.loglik, fit.aic, fit.bic] == pytest.approx([by_ml[key] for key in ("loglik", "aic", "bic")], abs=2e-4)
    effects = fit.group_effects().set_index(["effect", "unit"])
    for effect, groups in theirs["first_five_groups"].items():
        ours = effects.loc[effect.strip("()")].loc[groups["group"]]
        np.testing.assert_allclose(ours[["estimate", "se"]].T, [groups["mode"], groups["sd"]], atol=2e-3)


def test_new_york_converges_with_each_part_summing_to_zero(shared):
    survey = on_graph(shared, "nyc_injuries")
    formula = "count ~ log(income) + private_vehicle + log(traffic) + fragmentation + offset(log(population)) + "
    assert sy.Model(formula + "bym2(area)", "poisson").sample(survey, seed=1).converged
    post = sy.Model(formula + "car(area)", "poisson").sample(survey, chains=1, draws=2000, seed=1)
    edges = pd.read_csv(shared / "data" / "nyc_injuries" / "edges.csv").to_numpy() - 1
    parts = csgraph.connected_components(coo_array((np.ones(len(edges)), edges.T), (2095, 2095)))[1]
    field = post.draws.posterior["effects_0"].sel(unit_0=[str(area + 1) for area in range(2095)]).values[0, :, :, 0]
    sums = pd.DataFrame(field.T).groupby(parts).sum().abs().max(axis=1)
    assert (sums[np.bincount(parts) > 1] < 1e-9).all()
    assert (sums[np.bincount(parts) == 1] > 0.1).all()
