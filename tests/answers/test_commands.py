"""From files to maps and reports, on the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from small_survey import AWKWARD, survey, tables

import sympatry as sy
from sympatry.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning", "ignore:Glyph")
FORMULA = "~ x + bog + offset(log(effort)) + latent(1, by=mire)"
STUDY = f"""
folds = 2
blocks = ["easting", "northing"]
by = "mire"
conditional = true
tests = ["x"]
loo = true

[data]
species = "species.csv"
sites = "sites.csv"

[predict]
table = "grid.csv"
of = "richness"
at = {{ effort = 2 }}
skip = true

[models.joint]
formula = "{FORMULA}"
family = "poisson"
"""


@pytest.fixture(autouse=True)
def fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parts, rng = tables(species=6, counts=True), np.random.default_rng(0)
    parts["sites"] = parts["sites"].assign(
        bog=rng.choice(["open", "wooded"], 90),
        effort=rng.uniform(1, 3, 90),
        easting=rng.random(90),
        northing=rng.random(90),
    )
    for name, table in parts.items():
        table.to_csv(f"{name}.csv")
    grid = {"easting": [0.0, 1, 0], "northing": [0.0, 0, 1], "x": [0.5, 0, 50], "bog": ["open", "sea", "wooded"]}
    pd.DataFrame(grid).to_csv("grid.csv", index=False)
    result = sy.Model(FORMULA, "poisson").fit(sy.read_survey(**parts))
    result.save("fit.nc")
    return result


def test_predict_says_how_to_go_on_and_then_writes_tables_and_maps(fit, capsys):
    assert main(["predict", "fit.nc", "grid.csv"]) == 2
    message = capsys.readouterr().err
    assert all(part in message for part in ("'sea'", "--skip", "--at effort=", "--at bog="))
    way_on = ["predict", "fit.nc", "grid.csv", "--skip", "--at", "effort=2"]
    assert main([*way_on, "--of", "richness", "--out", "richness.csv"]) == 0
    assert "outside the fitted range" in capsys.readouterr().err
    written, expected = pd.read_csv("richness.csv"), fit.predict("grid.csv", of="richness", at={"effort": 2}, skip=True)
    assert written.columns.tolist() == ["easting", "northing", "richness", "extrapolation"]
    assert written["richness"].to_numpy() == pytest.approx(expected["richness"].to_numpy(), nan_ok=True)
    assert (written["extrapolation"] > 0).tolist() == [False, False, True]
    assert main([*way_on, "--out", "all.csv"]) == 0
    assert "'=1+1" in pd.read_csv("all.csv")
    assert main([*way_on, "--out", "map.png", "--response", "$a_1$"]) == main([*way_on, "--out", "map.html"]) == 0
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")
    assert len(BeautifulSoup(Path("map.html").read_text("utf-8"), "html.parser")("img")) == 1


def test_predict_takes_the_species_that_were_seen(fit):
    pd.read_csv("species.csv").iloc[::-1, :4].to_csv("seen.csv", index=False)
    pd.read_csv("sites.csv").drop(columns="mire").to_csv("new.csv", index=False)
    assert main(["predict", "fit.nc", "new.csv", "--given", "seen.csv", "--out", "out.csv"]) == 0
    expected = fit.predict(fit.table.drop(columns="mire"), given=fit.observed().iloc[:, :3])
    assert pd.read_csv("out.csv").iloc[:, -1].to_numpy() == pytest.approx(expected.iloc[:, -1].to_numpy())


def test_a_study_tests_maps_and_cross_validates_in_blocks(fit):
    Path("study.toml").write_text(STUDY)
    assert main(["run", "study.toml", "--out", "out"]) == 0
    assert pd.read_csv("out/tests.csv")["p_value"].item() == fit.test("x", "mire").p_value
    assert pd.read_csv("out/loo.csv")["elpd"].item() == pytest.approx(fit.loo("mire").elpd)
    assert "'=1+1" in pd.read_csv("out/models/joint/tests.csv")["response"].tolist()
    assert pd.read_csv("out/models/joint/predictions.csv")["richness"].isna().tolist() == [False, True, False]
    assert "conditional" in pd.read_csv("out/comparison/scores.csv")["power"].tolist()
    page = BeautifulSoup(Path("out/report.html").read_text("utf-8"), "html.parser")
    assert "2 blocks of easting and northing, with groups of mire whole" in page.text
    assert page("section")[-1].img
    assert not page("b")


def test_a_notebook_shows_names_as_text():
    fit = sy.Model("~ 1", "gaussian").fit(survey(species=6))
    for subject in (fit, sy.compare({"<b>x</b>": fit, "other": fit}, None)):
        page = BeautifulSoup(subject._repr_html_(), "html.parser")
        assert AWKWARD[1] in {cell.text for cell in page("td")}
        assert not page("b")


def test_the_finnish_birds_go_from_files_to_a_map_of_richness(shared, capsys):
    folder = shared / "data" / "finnish_birds"
    birds = sy.read_survey(folder / "species.csv", sites=folder / "sites.csv")
    sy.Model("~ Habitat + poly(AprMay, 2) + offset(log(Effort))", "poisson").fit(birds).save("birds.nc")
    command = ["predict", "birds.nc", str(folder / "grid.csv"), "--of", "richness", "--at", "Effort=6000"]
    assert main(command) == 2
    assert "Habitat is 'Ma'" in capsys.readouterr().err
    assert main([*command, "--skip", "--out", "richness.csv"]) == 0
    table = pd.read_csv("richness.csv")
    assert table["richness"].isna().tolist() == (pd.read_csv(folder / "grid.csv")["Habitat"] == "Ma").tolist()
    assert table["richness"].corr(table["y"]) < -0.5
