"""Runs every example of the README and the manual: Python, `sympatry` commands and study files."""

import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from distributed import LocalCluster
from manual_files import write_files

import sympatry as sy
from sympatry.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
HOST = "tcp://HOST:8786"

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")

_SURVEY = 'survey = sy.read_survey("species.csv", sites="sites.csv", traits="traits.csv")\n'
_MODEL = _SURVEY + 'model = sy.Model("~ treatment * period + pH + latent(2, by=mire)", "binomial")\n'
_FIT = _MODEL + "fit = model.fit(survey)\n"
GIVEN = {
    "checking": _FIT,
    "comparing": _FIT + "post = model.sample(survey, seed=1)",
    "families": _SURVEY,
    "input": _FIT,
    "interpreting": _FIT,
    "long-runs": _MODEL,
    "plots": """
data = sy.read_survey(sites="plots.csv", neighbours="edges.csv")
model, table = sy.Model("count ~ (1 | plot)", "poisson"), data.sites
fit, post = model.fit(table), sy.Model("count ~ car(plot)", "poisson").sample(data, seed=1)
""",
    "prediction": _SURVEY
    + """
fit = sy.Model("~ elevation + rain + offset(log(Effort)) + latent(2)", "poisson").fit(survey)
sites, counts = survey.sites, survey.species
new_sites, species_seen_so_far = sites[:5], counts.iloc[:5, :3]
""",
    "sur": 'new = sy.read_table("plots.csv")',
}
"""What a page takes the reader to have already."""


def blocks(page):
    return re.findall(r"^```(python|sh|toml)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("files")):
        write_files()
    return folder


@pytest.fixture
def reader(files, tmp_path, monkeypatch):
    """A folder with the files, in which sampling is short and all work stays in this process."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "reader"))
    plt.switch_backend("agg")
    for kind in (sy.Model, sy.Selection):

        def short(model, data, *_, sample=kind.sample, **options):
            return sample(model, data, **options | {"chains": 2, "draws": 40, "warmup": 40, "jobs": 1})

        monkeypatch.setattr(kind, "sample", short)
    with joblib.parallel_config(backend="sequential"):
        yield
    plt.close("all")


def run_commands(script):
    """Those of sympatry, but for the demos, which have their own tests and whose tables `files` holds."""
    for line in script.replace("\\\n", " ").splitlines():
        if line.startswith("sympatry ") and not line.startswith("sympatry demo") and "--scheduler" not in line:
            assert main(shlex.split(line, comments=True)[1:]) == 0, line


def run_page(page):
    names = {}
    if page.stem in GIVEN:
        exec("import sympatry as sy\n" + GIVEN[page.stem], names)
    for number, (language, code) in enumerate(blocks(page)):
        if language == "sh":
            run_commands(code)
        elif language == "toml":
            Path(f"study{number}.toml").write_text(code)
            assert main(["run", f"study{number}.toml"]) == 0
        elif HOST in code:
            local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None, "processes": False}
            with LocalCluster(n_workers=1, threads_per_worker=1, protocol="tcp", **local) as cluster:
                exec(code.replace(HOST, cluster.scheduler_address), names)
        else:
            exec(compile(code, f"{page.name}, example {number + 1}", "exec"), names)
    return names


def the_effects_of_restoration_are_found(names):
    error = np.log(names["ratios"]).sub(names["truth"], axis=0)
    assert error["estimate"].abs().mean() < 0.15
    assert ((error["lower"] < 0) & (error["upper"] > 0)).sum() >= 17
    assert names["fit"].test("treatment:period").p_value < 0.01


def the_blooming_taxa_are_found(names):
    found = names["found"].set_index("response")["estimate"]
    blooming = [f"otu_{number}" for number in range(10)]
    assert (names["shares"]["upper"] < 0).sum() > 120
    assert found[blooming].mean() == pytest.approx(np.log(6), abs=0.25)
    assert len(found) <= 13


CLAIMS = {"before-after": the_effects_of_restoration_are_found, "metabarcoding": the_blooming_taxa_are_found}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem)
def test_the_examples_run_and_find_what_the_page_says(page, reader):
    names = run_page(page)
    if page.stem in CLAIMS:
        CLAIMS[page.stem](names)


def test_the_api_page_has_every_public_name():
    listed = re.findall(r"^::: .*\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert set(sy.__all__) <= set(listed)
