import io
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from small_survey import survey, tables

import sympatry as sy
from sympatry.cli import main
from sympatry.demos import peatland

FIT = ["fit", "species.csv", "--sites", "sites.csv", "--family", "binomial", "--link", "probit", "--out", "out"]
SLOPE = [*FIT, "--formula", "~ x"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in tables().items():
        table.to_csv(f"{name}.csv")


def test_fit_writes_what_the_library_gives(capsys):
    assert main([*SLOPE, "--traits", "traits.csv", "--trait-formula", "~ height", "--folds", "3", "--by", "mire"]) == 0
    expected = sy.Model("~ x", "binomial", "probit", traits="~ height").fit(survey()).coefficients()
    written = pd.read_csv("out/coefficients.csv")
    assert written["response"].tolist() == expected["response"].replace("=1+1", "'=1+1").tolist()
    assert written["estimate"].tolist() == pytest.approx(expected["estimate"].tolist())
    assert sy.load("out/fit.nc").coefficients()["se"].tolist() == pytest.approx(expected["se"].tolist())
    printed = capsys.readouterr().out
    assert "Trait effects" in printed
    assert "3 folds of groups of mire" in printed
    assert "3 folds of groups of mire" in Path("out/report.html").read_text("utf-8")


def test_sampling_options_arrive_and_a_caution_prints_once(capsys):
    options = ["--method", "mcmc", "--chains", "2", "--draws", "12", "--warmup", "7", "--seed", "5", "--priors", "hmsc"]
    assert main([*FIT, "--formula", "~ half", "--categorical", "half", *options]) == 0
    printed = "".join(capsys.readouterr())
    for expected in ("2 chains of 12 draws after 7 of warm-up, seed 5", "hmsc priors", "half[T.1]"):
        assert expected in printed
    assert printed.count("The chains have not converged") == 1
    assert "Warning" not in printed


def test_predict_carries_ids_only_if_there_are_some(capsys):
    main([*SLOPE, "--no-pooling"])
    assert "not pooled" in capsys.readouterr().out
    expected = sy.load("out/fit.nc").predict(pd.DataFrame({"x": [1, 2]})).to_numpy()
    for text, ids in {
        "x,site\n1,1.10\n2,1.1\n": {"site": ["1.10", "1.1"]},
        "cell,x\n007,1\n=b,2\n": {"cell": ["007", "'=b"]},
        "x\n1\n2\n": {},
    }.items():
        Path("new.csv").write_text(text)
        assert main(["predict", "out/fit.nc", "new.csv"]) == 0
        table = pd.read_csv(io.StringIO(capsys.readouterr().out), dtype=dict.fromkeys(ids, str))
        assert table.iloc[:, :-12].to_dict("list") == ids
        assert table.iloc[:, -12:].to_numpy() == pytest.approx(expected)
    assert main(["predict", "out/fit.nc", "new.csv", "--out", "p.csv"]) == 0
    assert "'=1+1" in pd.read_csv("p.csv")
    assert main(["predict", "out/fit.nc", "new.csv", "--out", "p.csv"]) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fti"], "fti"),
        (FIT, "--formula"),
        ([*SLOPE, "--method", "gibbs"], "gibbs"),
        ([*SLOPE, "--draws", "10"], "--method mcmc"),
        ([*SLOPE, "--traits", "traits.csv"], "--trait-formula"),
        ([*SLOPE, "--trait-formula", "~ height"], "--traits"),
        ([*SLOPE, "--folds", "1"], "from 2 to 90"),
        ([*SLOPE, "--by", "mire"], "--folds"),
        ([*SLOPE, "--id", "plot"], "'plot'"),
        ([*FIT, "--formula", "~ pH"], "'pH'"),
        ([*FIT, "--formula", "y ~ x"], "--sites"),
        (["predict", "sites.csv", "sites.csv"], "not a fit"),
        (["demo", "peetland"], "Did you mean 'peatland'"),
    ],
)
def test_a_mistake_gives_status_2_and_one_line(arguments, message, capsys):
    assert main(arguments) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert printed.err.count("\n") == 1
    assert not printed.out
    assert not Path("out").exists()


def test_what_cannot_be_written_is_found_before_the_fit(monkeypatch, capsys):
    Path("out").mkdir()
    Path("out/report.html").write_text("mine")
    with monkeypatch.context() as patch:
        patch.setattr(sy.Model, "fit", lambda *arguments, **options: pytest.fail("It fitted."))
        assert main(SLOPE) == main(["demo", "--out", "out"]) == 2
        assert capsys.readouterr().err.count("--force") == 2
        assert main([*FIT[:-1], "sites.csv/out", "--formula", "~ x"]) == 2
        assert "Cannot write in" in capsys.readouterr().err
    assert Path("out/report.html").read_text() == "mine"
    assert main([*SLOPE, "--force"]) == 0
    assert Path("out/report.html").read_text("utf-8") != "mine"


def test_names_print_and_are_understood_in_an_ascii_locale():
    tables()["sites"].rename(columns={"x": "höjd"}).to_csv("sites.csv")
    locale = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command = [sys.executable, "-m", "sympatry", *FIT, "--formula", "~ höjd"]
    done = subprocess.run(command, env=locale, capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Ångström 苔" in done.stdout


def test_help_imports_nothing_slow():
    script = "import sys, sympatry.cli as c; c.main(['fit', '--help']); assert 'numpy' not in sys.modules"
    assert b"--trait-formula" in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout


@pytest.mark.slow
def test_the_demo_replaces_its_own_report(capsys):
    Path("sympatry-demo").mkdir()
    Path("sympatry-demo/report.html").write_text(f"<title>{peatland.DEMO.title}</title>")
    assert main(["demo"]) == 0
    assert "simulated" in capsys.readouterr().out
    assert "HMSC sampled" in Path("sympatry-demo/report.html").read_text("utf-8")
    data = sy.read_survey("sympatry-demo/simulated_species.csv", "sympatry-demo/simulated_sites.csv")
    assert data.species.shape == (1200, 91)
    assert data.sites["mire"].value_counts().tolist() == [10] * 120
    assert 0.015 < data.species.mean().median() < 0.035


@pytest.mark.parametrize(
    ("name", "formula", "family", "traits"),
    [("beetle", "~ pH + Moist", "negative_binomial", "~ LTL"), ("fungi", "~ DBH.CM + TEMPR", "binomial", "~ FB.type")],
)
@pytest.mark.slow
def test_real_surveys_go_from_files_to_predictions(shared, name, formula, family, traits):
    species, sites, trait_file = (
        str(shared / "data" / name / f"{kind}.csv") for kind in ("species", "sites", "traits")
    )
    model = ["--formula", f"{formula} + latent(2)", "--family", family, "--trait-formula", traits]
    assert main(["fit", species, "--sites", sites, "--traits", trait_file, *model, "--out", "out"]) == 0
    assert sy.load("out/fit.nc").converged
    assert main(["predict", "out/fit.nc", sites, "--out", "predicted.csv"]) == 0
    predicted, observed = (pd.read_csv(path, index_col="site") for path in ("predicted.csv", species))
    assert predicted.index.equals(observed.index)
    assert predicted.mean().corr(observed.mean(), method="spearman") > 0.8
