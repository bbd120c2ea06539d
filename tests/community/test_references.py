"""Agreement with gllvm and Hmsc on real data, within the tolerances that come with their answers."""

import json

import numpy as np
import pandas as pd
import pytest
from simulation import grid, read_shared, training_half

import sympatry as sy

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")
PROBIT = {"family": "binomial", "link": "probit"}


def reference(shared, name):
    return json.loads((shared / "reference" / f"{name}.json").read_text())


def like_gllvm(shared, name):
    answer = reference(shared, name)
    survey = read_shared(shared, answer["data"].split(",")[0])
    survey = training_half(survey) if "train" in answer["data"] else survey
    family = PROBIT if "probit" in answer["model"]["family"] else {"family": "poisson"}
    return sy.Model(answer["model"]["formula"], pooling=False, **family).fit(survey, method="classic"), answer["values"]


def assert_latent_variances(fit, values):
    np.testing.assert_allclose(fit.latent_variance()["estimate"], pd.Series(values["latent_variance"]), rtol=0.05)


@pytest.mark.parametrize("name", ["birds_poisson", "peatland_probit", "vegetation_probit"])
def test_the_bound_is_at_least_gllvms(shared, name):
    fit, values = like_gllvm(shared, f"gllvm_{name}")
    assert fit.converged
    assert values["bound"] - 0.05 <= fit.bound < fit.loglik
    assert fit.parameter_count == values.get("parameters", fit.parameter_count)


@pytest.mark.parametrize("name", ["ants_poisson", "spider_poisson"])
def test_estimates_and_errors_are_gllvms(shared, name):
    fit, values = like_gllvm(shared, f"gllvm_{name}")
    coefficients, errors = pd.DataFrame(values["coef"]).T, pd.DataFrame(values["se"]).T
    assert fit.bound == pytest.approx(values["bound"], abs=0.05)
    assert fit.parameter_count == values["parameters"]
    assert ((grid(fit) - coefficients).abs() < 0.1 * errors).all(axis=None)
    np.testing.assert_allclose(grid(fit, "se"), errors, rtol=0.1)
    assert_latent_variances(fit, values)


def test_the_classic_probit_fit_is_gllvms(shared):
    fit, values = like_gllvm(shared, "gllvm_butterfly_probit")
    assert fit.bound == pytest.approx(values["bound"], abs=0.05)
    np.testing.assert_allclose(grid(fit), pd.DataFrame(values["coef"]).T, atol=0.02)
    assert_latent_variances(fit, values)


def compared(ours, keys, theirs):
    """The root mean square of standardised differences, and the median ratio of sds."""
    rows = [theirs[row[0]] if len(row) == 1 else theirs[row[0]][row[1]] for row in ours[keys].to_numpy()]
    theirs = pd.DataFrame(rows)
    differences = (ours["estimate"] - theirs["mean"]) / theirs["sd"]
    return np.sqrt((differences**2).mean()), (ours["se"] / theirs["sd"]).median()


@pytest.mark.parametrize("name", ["hmsc_peatland", "hmsc_finnish_birds"])
def test_the_posterior_is_hmscs(shared, name):
    answer = reference(shared, name)
    values, folder = answer["values"], answer["data"].split(",")[0]
    survey = read_shared(shared, folder, tree=shared / "data" / folder / "tree.nwk" if "rho" in values else None)
    if "rho" in values:
        survey = survey.take((survey.sites["Year"] == 2014).to_numpy()).presence()
    model = sy.Model(answer["model"]["formula"], traits=answer["model"].get("traits"), priors="hmsc", **PROBIT)
    post = model.sample(survey, seed=1)
    if "rho" in values:
        assert post.parameters()["estimate"]["rho"] == pytest.approx(
            values["rho"]["mean"], abs=0.5 * values["rho"]["sd"]
        )
    assert post.converged
    for table, key, part in (post.coefficients(), "response", "coef"), (post.trait_effects(), "trait", "gamma"):
        difference, ratio = compared(table, [key, "term"], values[part])
        assert difference < 0.15
        assert 0.93 < ratio < 1.07
    assert compared(post.latent_variance().reset_index(), ["response"], values["latent_variance"])[0] < 0.3
    total = values["total_latent_variance"]
    assert (post.draws.posterior["loadings"] ** 2).sum(["response", "factor"]).mean() == pytest.approx(
        total["mean"], abs=0.5 * total["sd"]
    )


@pytest.mark.parametrize(
    ("name", "axes", "limit"), [("norberg_vegetation", 4, 72_500), ("norberg_butterfly", 5, 18_450)]
)
def test_validation_deviance(shared, name, axes, limit):
    survey = read_shared(shared, name)
    terms = " + ".join(f"PC{number + 1}" for number in range(axes))
    fit = sy.Model(f"~ {terms} + latent(2)", **PROBIT).fit(training_half(survey))
    held = survey.take((survey.sites["split"] != "train").to_numpy())
    chance = fit.predict(held.sites)
    assert -2 * np.log(chance.where(held.species == 1, 1 - chance)).sum().sum() <= limit


@pytest.mark.slow
def test_the_beetles_converge_with_traits_by_both_engines(shared):
    model = sy.Model("~ pH + Moist + Management + latent(2)", "negative_binomial", traits="~ LTL + C(WIN)")
    survey = read_shared(shared, "beetle")
    fit, post = model.fit(survey), model.sample(survey, seed=1)
    assert fit.converged
    assert post.converged
    assert ((grid(fit) - grid(post)) / grid(post, "se")).abs().stack().median() < 0.3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*outside the fitted range")
def test_spatial_factors_predict_the_held_out_vegetation_better(shared):
    folder = shared / "data" / "norberg_vegetation"
    survey = sy.read_survey(folder / "species.csv", sites=folder / "sites.csv")
    train = (survey.sites["split"] == "train").to_numpy()

    def deviance(term):
        fit = sy.Model(f"~ PC1 + PC2 + PC3 + PC4 + {term}", "binomial", "probit").fit(survey.take(train))
        assert fit.converged
        chances = fit.predict(survey.sites[~train])
        return -2 * np.log(np.where(survey.species[~train] > 0, chances, 1 - chances)).sum()

    assert deviance("latent(2, by=gp(x, y))") < deviance("latent(2)")
