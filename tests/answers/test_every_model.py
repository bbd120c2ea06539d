"""Everything that follows a fit, on every family and every kind of term, by both engines."""

import pickle
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from every_answer import every_answer
from joblib import parallel_config
from matplotlib.figure import Figure
from reference_laws import Case
from sampled_cases import assert_same_draws

import sympatry as sy
from sympatry.engines.mcmc import team
from sympatry.families import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")
ROWS, SPECIES = 72, 4
FIXED = "~ x + zone + offset(log(effort))"
TERMS = [
    "shared(w)",
    "shared(1 | group) + latent(1)",
    "latent(2, by=group) + latent(1)",
    "latent(1, by=group, varying=x)",
    "latent(1, by=gp(east, north))",
    "latent(1, by=car(group):ar1(year))",
    "latent(1, on=w, quadratic=TRUE)",
    "latent(1, on=w + east, residual=FALSE)",
    "latent(by=rw(year))",
    "shared(bym2(group))",
    "shared(ar1(year, by=group))",
    "shared(C(visit))",
    "shared(1 + w | group)",
    "(1 + x | group)",
    "gp(east, north) + ar1(year)",
    "select(w) + per_species(host)",
]
ONE_RESPONSE = ["w", "(1 + x | group)", "ar1(year)", "rw(year)", "car(group)", "bym2(group)", "gp(east, north)"]
PLOTS = [("latent", "ordination"), ("latent", "associations"), ("quadratic", "optima"), ("select", "inclusion")]
PLAIN = [name for name, kind in FAMILIES.items() if not kind.has_parts]


def survey_of(cases):
    rng, index = np.random.default_rng(0), pd.RangeIndex(ROWS, name="site")
    group = np.arange(ROWS) % 12
    sites = pd.DataFrame(rng.normal(size=(ROWS, 2)), index, ["x", "w"])
    sites = sites.assign(zone=np.where(index % 5 < 2, "wet", "dry"), group=group + 1, year=2000 + index // 12)
    sites = sites.assign(visit=index // 3, plot=index % 24)
    sites = sites.assign(effort=rng.uniform(0.8, 1.2, ROWS), east=rng.random(12)[group], north=rng.random(12)[group])
    sites = sites.assign(**{f"host_sp{j}": rng.normal(size=ROWS) for j in range(SPECIES)})
    factors = np.c_[sites["x"], rng.normal(size=ROWS), rng.normal(size=12)[group]]
    eta = 0.3 + factors @ rng.normal(0, 0.5, (3, SPECIES))
    y = pd.DataFrame(
        {f"sp{j}": cases[j % len(cases)].table(rng, eta[:, j]) for j in range(SPECIES)}, index, dtype=float
    )
    y.iloc[1, 0] = np.nan
    traits = pd.DataFrame({"size": rng.normal(size=SPECIES)}, y.columns.rename("species"))
    return sy.read_survey(y, sites, traits, neighbours=sy.Neighbours.line(12))


SETTINGS = {"chains": 2, "draws": 15, "warmup": 30, "seed": 1}


def the_same_in_other_processes(fit, posterior, survey):
    """Long runs go there by themselves, and so does all work on a cluster."""
    with patch.dict(team.WORTH_SHARING, {False: 0}), parallel_config("loky", n_jobs=2):
        again, folds = fit.model.sample(survey, **SETTINGS), sy.cross_validate(fit, 2, jobs=2)
    assert_same_draws(again, posterior)
    pd.testing.assert_frame_equal(folds.predictions(), sy.cross_validate(fit, 2, jobs=1).predictions())


def the_same_when_continued(posterior, survey):
    with TemporaryDirectory() as folder:
        posterior.model.sample(survey, **SETTINGS | {"draws": 1}, jobs=1, checkpoint=Path(folder, "run"))
        assert_same_draws(posterior.model.sample(survey, **SETTINGS, jobs=1, checkpoint=Path(folder, "run")), posterior)


def by_both_engines(model, survey):
    new = survey.sites.iloc[:4].assign(year=[2001, 2006, 2006, 2009], east=[0.1, 0.1, 0.5, 0.9])
    new = new if "car" in model.formula or "bym2" in model.formula else new.assign(group=[1, 20, 20, 21])
    by = "group" if "car" in model.formula or "bym2" in model.formula else None
    results = model.fit(survey), model.sample(survey, **SETTINGS, jobs=1)
    the_same_in_other_processes(*results, survey)
    the_same_when_continued(results[1], survey)
    for result in results:
        every_answer(result, new, by)
        pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).coefficients(), result.coefficients())
    scores = sy.compare({"fit": results[0]}, 2, conditional=model.parsed.response is None).scores()
    assert np.isfinite(scores.select_dtypes("number")).all(axis=None)
    return results


@pytest.mark.parametrize("name", PLAIN)
def test_every_family(name):
    case = Case(name, FAMILIES[name].links[0])
    survey, term = survey_of([case]), TERMS[PLAIN.index(name) % len(TERMS)]
    by_both_engines(sy.Model(f"{FIXED} + {term}", **case.options, traits="~ size"), survey)
    by_both_engines(sy.Model(f"sp0 {FIXED} + (1 | group)", **case.options), survey)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in PLAIN])
def test_every_family_of_two_parts(name):
    amount = {"poisson": "truncated_poisson", "negative_binomial": "truncated_negative_binomial"}
    amount = "poisson" if name == "occupancy" else amount.get(name := name.removeprefix("hurdle_"), name)
    survey = survey_of([Case(amount, FAMILIES[amount].links[0])])
    if name == "occupancy":
        by_site = survey.sites.groupby("plot")[["x", "zone", "effort"]].transform("first")
        survey = survey.presence().assign(**by_site)
        model = sy.Model(f"{FIXED} + latent(1)", name, visits="plot", detection="~ w")
    else:
        survey = replace(survey, species=survey.species * (np.random.default_rng(0).random((ROWS, SPECIES)) < 0.7))
        model = sy.Model(f"{FIXED} + latent(1)", f"hurdle_{name}", presence="~ x + w")
    fit, _ = by_both_engines(model, survey)
    if name != "occupancy":
        assert "w" in set(fit.partition(presence=True)["part"]) - set(fit.partition()["part"])
        assert 0 < fit.test("w", resamples=19).p_value <= 1


def test_a_family_for_each_species():
    names = ["poisson", "gaussian", "ordered_beta", "gamma"]
    survey = survey_of([Case(name, FAMILIES[name].links[0]) for name in names])
    by_both_engines(sy.Model(f"{FIXED} + latent(1)", {f"sp{j}": name for j, name in enumerate(names)}), survey)


@pytest.mark.parametrize("formula", [f"{FIXED} + {t}" for t in TERMS] + [f"sp0 {FIXED} + {t}" for t in ONE_RESPONSE])
def test_every_kind_of_term(formula):
    fit, _ = by_both_engines(sy.Model(formula, "poisson"), survey_of([Case("poisson", "log")]))
    for name in ["partition", "gradient"] + [name for word, name in PLOTS if word in formula]:
        assert len(sy.plotted(getattr(fit.plot, name)(ax=Figure().add_subplot())))
