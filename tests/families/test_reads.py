"""Sequence reads: depth, and effects relative to the typical taxon."""

import numpy as np
import pandas as pd
import pytest

import sympatry as sy

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")

TAXA, RESPONDING = 80, 12


def reads(seed):
    """Some taxa multiply under treatment, and the others keep their abundance but lose their share."""
    rng, treated = np.random.default_rng(seed), np.arange(60) % 2
    effect = np.where(np.arange(TAXA) < RESPONDING, 2.0, 0)
    abundance = np.exp(rng.normal(0, 0.7, TAXA) + np.outer(treated, effect)) * rng.gamma(3, 1 / 3, (60, TAXA))
    counts = rng.multinomial(rng.integers(1000, 6000, 60), abundance / abundance.sum(1, keepdims=True))
    species = pd.DataFrame(counts).add_prefix("otu").rename_axis("site")
    return sy.read_survey(species, sites=pd.DataFrame({"treated": treated}, species.index))


def test_depth_counts_the_species_that_were_removed():
    survey = reads(0)
    with pytest.warns(sy.SympatryWarning):
        fewer = survey.keep_species(["otu1", "otu2", "otu3"]).take([5, 2]).keep_species("otu2")
    assert fewer.with_depth().sites["depth"].tolist() == survey.species.sum(axis=1).iloc[[5, 2]].tolist()
    with pytest.raises(sy.SympatryError, match="already have"):
        survey.with_depth("treated")
    with pytest.raises(sy.SympatryError, match="no reads at '0'"):
        sy.read_survey(survey.species.mul(np.arange(60) > 0, axis=0)).with_depth()


@pytest.mark.parametrize("pooling", [True, False])
def test_centring_and_adjustment_keep_false_discoveries_rare(pooling):
    model = sy.Model("~ treated + offset(log(depth))", "negative_binomial", pooling=pooling)
    fits = [model.fit(reads(seed).with_depth()) for seed in range(8)]
    assert (
        np.mean([(fit.coefficients().query("term == 'treated'")["upper"][RESPONDING:] < 0).mean() for fit in fits])
        > 0.8
    )
    tables = [fit.relative_effects() for fit in fits]
    found = np.array([table["q_value"] < 0.1 for table in tables])
    assert found[:, :RESPONDING].all()
    assert (found[:, RESPONDING:].sum(1) / found.sum(1)).mean() < 0.15
    assert np.mean([table["estimate"][:RESPONDING] for table in tables]) == pytest.approx(2, abs=0.2)


def test_both_engines_and_row_effects_agree():
    survey = reads(1).with_depth()
    model = sy.Model("~ treated + offset(log(depth))", "negative_binomial")
    rows = sy.Model("~ treated + shared(1 | site)", "negative_binomial").fit(survey)
    results = model.fit(survey), model.sample(survey, 2, 300, seed=1, jobs=1), rows
    first, *others = (result.relative_effects("mean") for result in results)
    assert first["estimate"].sum() == pytest.approx(0, abs=1e-9)
    for other in others:
        assert np.abs(other["estimate"] - first["estimate"]).max() < 0.1
        assert (other["se"] / first["se"]).mean() == pytest.approx(1, abs=0.1)
