import base64
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from bs4 import BeautifulSoup
from small_survey import AWKWARD, survey

import sympatry as sy

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")


def page(subject, folder):
    return BeautifulSoup(subject.report(folder / "report.html").read_text("utf-8"), "html.parser")


def headings(html):
    return [section.find(["h2", "h3"]).text for section in html("section")]


def drawn_text(html):
    pictures = [ElementTree.fromstring(base64.b64decode(image["src"].split(",")[1])) for image in html("img")]
    return {text.text for picture in pictures for text in picture.findall(".//{*}text")}


def test_a_posterior_s_report_is_complete_and_keeps_names_as_text(tmp_path):
    model = sy.Model("~ x + half + latent(2, by=mire)", "binomial", "probit", traits="~ height")
    posterior = model.sample(survey(), chains=2, draws=20, warmup=20, seed=4321)
    html = page(posterior, tmp_path)
    assert headings(html) == [
        "Model and data",
        "Data",
        "Priors",
        "Convergence",
        "Community effects",
        "Trait effects",
        "Coefficients",
        "Variance partitioning",
        "Richness along the covariates",
        "Ordination and associations",
        "Residuals",
        "Predictive check",
    ]
    assert "have not converged" in html.select_one(".caution").text
    assert "seed 4321" in html.pre.text
    assert sy.__version__ in html.footer.text
    assert set(AWKWARD) <= drawn_text(html) & {cell.text for cell in html("td")}
    assert not html(["b", "script", "link"])
    assert all(tag.get("src", tag.get("href")).startswith(("data:", "#")) for tag in html.select("[src], [href]"))

    first = html.select("section")[6].select("tbody tr")[0]
    expected = posterior.coefficients().iloc[0, 2:6].tolist()
    assert [float(cell.text) for cell in first("td")[2:6]] == pytest.approx(expected, abs=1e-3)


def test_a_comparison_of_unlike_models_reports_each(tmp_path):
    data = survey(counts=True)
    results = {
        "<b>$x$</b>": sy.Model("~ x + latent(1)", "poisson").fit(data),
        "term": sy.Model("~ 1", "gaussian").fit(data),
    }
    html = page(sy.compare(results, folds=2), tmp_path)
    assert [part.text for part in html.select("h2.part")] == ["Comparison", *results]
    assert {"Performance", "Calibration", "Coefficients side by side"} < set(headings(html))
    assert "deviances are not compared" in html.text
    assert "<b>$x$</b>" in drawn_text(html)


def test_writing_a_report_touches_neither_pyplot_nor_its_settings(tmp_path):
    sy.Model("~ x", "gaussian").fit(survey()).save(tmp_path / "fit.nc")
    script = """
import sys, matplotlib, sympatry
matplotlib.rcParams.update({"text.usetex": True, "font.size": 30})
before = dict(dict.items(matplotlib.rcParams))  # reading them otherwise imports pyplot
sympatry.cross_validate(sympatry.load("fit.nc"), folds=None).report("report.html")
assert dict(dict.items(matplotlib.rcParams)) == before and "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
