import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import sympatry as sy
from sympatry.cli import main

FIT = ["fit", "plots.csv", "--out", "out", "--formula"]
PLOTS = pd.DataFrame({"plot": ["1.1", "1.10", "1.2"] * 2, "k": [1, 4, 8, 2, 5, 6], "n": 9, "w": [1, 2, 3, 1, 1, 2]})


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PLOTS.to_csv("plots.csv", index=False)
    Path("edges.csv").write_text("from,to\n1.1,1.10\n1.10,1.2\n")


@pytest.mark.parametrize("trials", ["n", "9"])
def test_trials_and_weights_arrive(trials):
    assert main([*FIT, "k ~ 1", "--family", "binomial", "--trials", trials, "--weights", "w"]) == 0
    share = np.average(PLOTS["k"], weights=PLOTS["w"]) / 9
    assert pd.read_csv("out/coefficients.csv")["estimate"][0] == pytest.approx(logit(share), abs=1e-5)


def test_neighbours_and_priors_arrive_and_the_fit_predicts(capsys):
    priors = ["--prior", "sd(car(plot, type='proper')) = fixed(1000)", "--prior", "sigma=fixed(1)"]
    priors += ["--prior", "rho=fixed(0.5)", "--method", "laplace"]
    assert main([*FIT, "k ~ car(plot, type='proper')", "--neighbours", "edges.csv", *priors]) == 0
    capsys.readouterr()
    assert main(["predict", "out/fit.nc", "plots.csv", "--interval", "0.9"]) == 0
    predicted = pd.read_csv(io.StringIO(capsys.readouterr().out), dtype={"plot": str})
    assert predicted["plot"].tolist() == PLOTS["plot"].tolist()
    assert predicted["k"].tolist() == pytest.approx([1.5, 4.5, 7] * 2, abs=1e-3)
    assert (predicted["k_upper"] - predicted["k_lower"]).tolist() == pytest.approx([2 * 1.645 / 2**0.5] * 6, rel=0.1)


def test_a_study_takes_the_same_keys():
    Path("study.toml").write_text(
        '[data]\ntable = "plots.csv"\nneighbours = "edges.csv"\ncategorical = "plot"\n[models.car]\n'
        'formula = "k ~ car(plot)"\nfamily = "binomial"\ntrials = "n"\nweights = "w"\nmethod = "laplace"\n'
        'priors = { "sd(car(plot))" = "fixed(0.7)" }\n'
    )
    assert main(["run", "study.toml"]) == 0
    fit = sy.load("study-results/models/car/fit.nc")
    assert fit.parameters()["estimate"].tolist() == pytest.approx([0.7])
    assert fit.weights().tolist() == (9 * PLOTS["w"]).tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["k ~ car(plot)"], "Add --neighbours"),
        (["k ~ w", "--neighbours", "edges.csv"], "car(area)"),
        (["k ~ w", "--prior", "normal(0, 1)"], "NAME=DISTRIBUTION"),
        (["k ~ w", "--prior", "w=flat", "--prior", "w=flat"], "twice"),
        (["k ~ w", "--prior", "sigm=flat"], "Did you mean 'sigma'"),
        (["k ~ w", "--family", "poisson", "--method", "reml"], "Gaussian"),
        (["~ w", "--family", "poisson", "--weights", "w"], "--weights is for one response"),
    ],
)
def test_a_mistake_gives_status_2(arguments, message, capsys):
    assert main([*FIT, *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "table", "rows", "shown"),
    [
        ("schools", "pupils", 4403, ["148 units", "sigma ~ gamma_precision(0.01, 0.01)", "Shrinkage"]),
        ("stress", "events", 18, ["month ~ flat", "Fitted curve", "probability that month &lt; 0"]),
        ("spatial", "plots", 50, ["Fields side by side", "wide in the gap", "7 of them unobserved"]),
    ],
)
def test_demos(name, table, rows, shown):
    assert main(["demo", name, "--out", "out"]) == 0
    page = Path("out/report.html").read_text("utf-8")
    assert all(text in page for text in ["These data are simulated", *shown])
    assert "Caution." not in page
    assert len(pd.read_csv(f"out/simulated_{table}.csv")) == rows


def test_new_york_is_mapped(shared):
    folder = shared / "data" / "nyc_injuries"
    options = ["--neighbours", str(folder / "edges.csv"), "--family", "poisson", "--out", "out"]
    formula = "count ~ offset(log(population)) + bym2(area)"
    assert main(["fit", str(folder / "nyc_injuries.csv"), "--formula", formula, *options]) == 0
    page = Path("out/report.html").read_text("utf-8")
    assert "pairs of neighbours 6172" in page
    assert "Red areas" in page


def test_a_community_takes_neighbours_too():
    PLOTS.rename_axis("site")[["k", "w"]].to_csv("species.csv")
    PLOTS.rename_axis("site")[["plot"]].to_csv("sites.csv")
    files = ["species.csv", "--sites", "sites.csv", "--neighbours", "edges.csv", "--categorical", "plot"]
    assert main(["fit", *files, "--formula", "~ shared(car(plot))", "--family", "poisson", "--out", "out"]) == 0
    assert sy.load("out/fit.nc").group_effects()["unit"].tolist() == ["1.1", "1.10", "1.2"]
