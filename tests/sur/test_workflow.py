"""Blocks, comparisons, saved fits, reports and study files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from small_survey import tables
from sur_plots import EQUATIONS, plots

import sympatry as sy
from sympatry.cli import main

BY_BLOCK = {"north": EQUATIONS | {"a": "log(a) ~ x + u"}, "south": EQUATIONS}
STUDY = """
title = "<b>Plots</b>"
folds = 3
seed = 4
[data]
table = "plots.csv"
[models."SUR / all"]
equations = { a = "a ~ x", b = "b ~ x + z", c = "c ~ z + u" }
[models.alone]
kind = "sur"
equations = { "=c" = "c ~ z" }
"""


def test_blocks_are_separate_studies():
    table = plots(rows=120, missing=0.1)
    evaluation = sy.cross_validate(sy.SUR(BY_BLOCK, by="block"), table)
    assert pd.crosstab(table["block"], evaluation.folds).to_numpy().tolist() == [[8] * 5, [16] * 5]
    for block, rows in table.groupby("block"):
        alone = sy.cross_validate(sy.SUR(BY_BLOCK[block]), rows, folds=evaluation.folds)
        for name, together in evaluation.tables().items():
            own = together[together["block"] == block].drop(columns="block").reset_index(drop=True)
            pd.testing.assert_frame_equal(own, alone.tables()[name])
    with pytest.raises(sy.SympatryError, match="no system was fitted for that block"):
        evaluation.results["SUR"].predict(table.assign(block="nort"))
    with pytest.raises(sy.SympatryError, match=r"fit.blocks\['north'\].vcov"):
        evaluation.results["SUR"].vcov()


def test_equal_methods_tie_and_groups_stay_whole():
    evaluation = sy.cross_validate(sy.SUR({name: f"{name} ~ x" for name in "abc"}), plots(), by="group")
    assert evaluation.wins()[["cases", "wins", "ties"]].to_numpy().tolist() == [[6, 0, 6], [3, 0, 3], [3, 0, 3]]
    assert (evaluation.folds.groupby(plots()["group"]).nunique() == 1).all()


def test_different_transformations_are_compared_only_on_the_original_scale():
    fits = {name: sy.SUR({"a": f"{name} ~ x"}).fit(plots()) for name in ("a", "log(a)")}
    evaluation = sy.compare(fits)
    assert evaluation.rmse()["scale"].tolist() == ["original"]
    assert evaluation.standard_errors().empty
    assert "1 cases" in evaluation.summary()


def test_the_true_equation_ranks_first_in_each_block():
    fit = sy.SUR(EQUATIONS, by="block").fit(plots(rows=600))
    ranked = sy.rank_equations(fit, "c", ["c ~ x", "c ~ z + u", "sqrt(c) ~ u"])
    assert ranked["equation"].tolist() == ["c ~ z + u", "sqrt(c) ~ u", "c ~ x"] * 2
    assert ranked["rank"].tolist() == [1, 2, 3] * 2


def test_a_saved_fit_is_the_same_fit(tmp_path):
    table = plots(rows=120, missing=0.1).assign(private=1.0)
    fit = sy.SUR(BY_BLOCK, by="block", weights="w", errors="robust", restrictions="b_x = 1").fit(table, "iterated")
    fit.save(tmp_path / "fit.nc")
    loaded = sy.load(tmp_path / "fit.nc")
    assert loaded.summary() == fit.summary()
    assert "private" not in loaded.table
    pd.testing.assert_frame_equal(loaded.predict(plots(1), interval=0.9), fit.predict(plots(1), interval=0.9))


def test_plots_show_the_textbook_residuals():
    table = plots()
    fit, x = sy.SUR(EQUATIONS).fit(table, "ols"), table.assign(one=1)[["one", "z", "u"]].to_numpy()
    hat = x @ np.linalg.pinv(x)
    residual = table["c"] - hat @ table["c"]
    standardised = residual / np.sqrt(residual @ residual / 57 * (1 - np.diag(hat)))
    points = fit.plot.leverage("c", ax=Figure().add_subplot()).lines[0].get_xydata()
    assert_allclose(points, np.column_stack([np.diag(hat), standardised]))
    assert len(fit.plot.coefficients(ax=Figure().add_subplot()).get_yticks()) == 5


def test_the_forest_demo(tmp_path):
    assert main(["demo", "forest", "--out", str(tmp_path)]) == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    for expected in ("simulated", "SUR against OLS", "of 20 cases", "Block upland", "The equation for biomass"):
        assert expected in page


@pytest.fixture
def study(tmp_path):
    plots().to_csv(tmp_path / "plots.csv", index=False)

    def run(text):
        (tmp_path / "study.toml").write_text(text, "utf-8-sig")
        return main(["run", str(tmp_path / "study.toml")])

    return run


def test_a_study_writes_what_the_library_gives(study, tmp_path, capsys):
    assert study(STUDY) == 0
    out, expected = tmp_path / "study-results", sy.cross_validate(sy.SUR(EQUATIONS), plots(), folds=3, seed=4)
    assert_allclose(pd.read_csv(out / "comparison-1/accuracy.csv")["rmse"], expected.accuracy()["rmse"])
    assert_allclose(sy.load(out / "models/SUR-all/fit.nc").predict(), expected.results["SUR"].predict())
    assert set(pd.read_csv(out / "models/alone/coefficients.csv")["response"]) == {"'=c"}
    assert "<h1>&lt;b&gt;Plots" in (out / "report.html").read_text("utf-8")
    assert study(STUDY) == 2
    assert "--force" in capsys.readouterr().err


def test_a_study_of_a_community_by_both_engines(study, tmp_path):
    for name, table in tables().items():
        table.to_csv(tmp_path / f"{name}.csv")
    model = 'formula = "~ x"\nfamily = "binomial"\nlink = "probit"\n'
    head = 'out = "here"\nseed = 5\n[data]\nspecies = "species.csv"\nsites = "sites.csv"\n'
    assert study(f'{head}[models.fast]\n{model}[models.full]\n{model}method = "mcmc"\nchains = 2\ndraws = 12') == 0
    assert pd.read_csv(tmp_path / "here/comparison/scores.csv")["model"].tolist() == ["fast", "full"]
    assert (
        "2 chains of 12 draws after 200 of warm-up, seed 5" in sy.load(tmp_path / "here/models/full/fit.nc").summary()
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("folds", "fold", "no key 'fold' here. Did you mean 'folds'"),
        ('kind = "sur"', 'wieghts = "w"', "model 'alone': There is no key 'wieghts' here. Did you mean 'weights'"),
        ('kind = "sur"', 'kind = "SURE"', "Did you mean 'sur'"),
        ("seed = 4", 'seed = "4"', "seed must be a whole number"),
        ("seed = 4", "seed = ", "not valid TOML"),
        ("plots.csv", "other.csv", "other.csv"),
        ("models.alone", "models.sur-all", "must differ"),
        ('"c ~ z"', '"c ~ zz"', "model 'alone': In the equation '=c': There is no column 'zz'"),
    ],
)
def test_mistakes_in_a_study(study, tmp_path, capsys, old, new, message):
    assert study(STUDY.replace(old, new)) == 2
    assert message in capsys.readouterr().err
    assert not Path(tmp_path, "study-results").exists()
