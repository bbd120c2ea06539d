"""Awkward data is ordinary, and a mistake gets a message that names it."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulation import KINDS, grid, law, random_tree, simulate

import sympatry as sy

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")


@pytest.fixture
def survey():
    return simulate("probit", rows=60, species=6).survey


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("~ xx", {}, "no column 'xx'. Did you mean 'x'"),
        ("~ x + I(2 * x)", {}, r"I\(2 \* x\)"),
        ("~ x + shared(x)", {}, "shared"),
        ("~ latent(6)", {}, "more species than factors"),
        ("~ latent(2, by=zone)", {}, "only 2 unit"),
        ("~ (1 | site)", {}, r"\(1 \| site\)"),
        ("~ x", {"traits": "~ height"}, "no trait 'height'"),
        ("~ 1", {"traits": "~ size", "pooling": False}, "traits explain only slopes"),
        ("~ x * size", {}, "'size' is a trait.*traits='~ size'"),
        ("~ x", {"priors": "hsmc"}, "Did you mean 'hmsc'"),
        ("~ x", {"link": "log"}, "no link 'log'"),
    ],
)
def test_mistakes_in_the_model(survey, formula, options, message):
    with pytest.raises(sy.SympatryError, match=message):
        sy.Model(formula, "binomial", **options).fit(survey)


def test_mistakes_in_the_data(survey):
    model = sy.Model("~ x + zone", "binomial")
    with pytest.raises(sy.SympatryError, match="must name its family"):
        sy.Model("~ x")
    with pytest.raises(sy.SympatryError, match=r"zone is 'bog' for site 's0'"):
        model.fit(survey).predict(survey.sites[:1].assign(zone="bog"))
    with pytest.raises(sy.SympatryError, match=r"'x' has no value for site 's2'.*drop_missing"):
        model.fit(survey.assign(x=survey.sites["x"].mask(survey.sites["site"] == "s2")))
    with pytest.raises(sy.SympatryError, match="chains must be a whole number"):
        model.sample(survey, chains=0)
    survey.species.loc["s4", "sp3"] = 7
    with pytest.raises(sy.SympatryError, match=r"'sp3' has other values \(7\) at site 's4'.*presence.*'poisson'"):
        model.fit(survey)


def test_empty_cells_are_unobserved_and_unused_columns_never_matter(survey):
    model = sy.Model("~ x", "binomial", pooling=False)
    survey.species.iloc[40:] = np.nan
    fit = model.fit(survey.assign(notes=[None, "a", 3.5] * 20))
    np.testing.assert_allclose(grid(fit), grid(model.fit(survey.take(np.arange(40)))), atol=1e-4)
    assert fit.predict().notna().all(axis=None)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("engine", ["fit", "sample"])
def test_species_never_or_always_seen_and_empty_sites_are_ordinary(kind, engine):
    survey = simulate(kind, rows=80, species=10).survey
    survey.species.iloc[:3] = 0.0
    survey.species["sp0"], survey.species["sp1"], survey.species["sp2"] = 0.0, 1.0, np.nan
    model = sy.Model("~ x + latent(1)", **KINDS[kind])
    result = model.fit(survey) if engine == "fit" else model.sample(survey, seed=1)
    assert result.converged
    assert np.isfinite(result.coefficients().select_dtypes(float)).all(axis=None)
    means = result.predict().mean()
    assert abs(means["sp0"]) < 0.06
    assert means["sp1"] == pytest.approx(1, abs=0.1)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 10**6),
    kind=st.sampled_from(list(KINDS)),
    shape=st.tuples(st.integers(1, 14), st.integers(1, 5)),
    terms=st.sets(
        st.sampled_from(["0", "x", "f", "shared(z)", "shared(1 | g)", "latent(1)", "latent(2, by=g)", "offset(z)"])
    ),
    traits=st.sampled_from([None, "~ t", "~ 0 + t"]),
    pooling=st.booleans(),
    priors=st.sampled_from([None, "hmsc"]),
    missing=st.sampled_from([0, 0.5]),
    related=st.booleans(),
)
def test_any_small_survey_gives_finite_results_or_a_clear_error(
    seed, kind, shape, terms, traits, pooling, priors, missing, related
):
    rng, rows = np.random.default_rng(seed), shape[0]
    y = law(kind, rng.normal(0, 2, shape)).rvs(shape, random_state=rng)
    sites = pd.DataFrame({"x": rng.normal(1e3, 1, rows), "z": rng.normal(size=rows), "f": rng.choice(list("ab"), rows)})
    sites = sites.assign(g=rng.integers(4, size=rows)).rename_axis("site")
    species = pd.DataFrame(np.where(rng.random(shape) < missing, np.nan, y), sites.index).add_prefix("sp")
    tree = random_tree(rng, 5)[0] if related else None
    survey = sy.read_survey(
        species, sites, pd.DataFrame({"t": rng.normal(size=shape[1])}, species.columns.rename("sp")), tree
    )
    try:
        model = sy.Model(
            " + ".join(["~ 1", *sorted(terms)]), traits=traits, pooling=pooling, priors=priors, **KINDS[kind]
        )
        results = model.fit(survey), model.sample(survey, chains=2, draws=5, warmup=5, seed=1)
    except sy.SympatryError:
        return
    for result in results:
        assert np.isfinite(result.coefficients()[["estimate", "se"]]).all(axis=None)
        assert np.isfinite(result.predict()).all(axis=None)
        assert result.predict(sites, "observation", 0.5).notna().all(axis=None)
        assert result.summary()
    assert np.isfinite(results[0].loglik)


def test_a_model_is_immutable_and_can_be_sent_to_another_process():
    model = sy.Model("~ x", "poisson")
    with pytest.raises(AttributeError):
        model.formula = "~ 1"
    assert pickle.loads(pickle.dumps(model)) == model


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, sympatry; print({'numba', 'pandas', 'scipy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"
