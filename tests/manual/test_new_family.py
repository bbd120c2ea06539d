"""The family in CONTRIBUTING.md works as that page says: as one file in the families' folder, with no other edit."""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import sympatry as sy
from sympatry import families

SHAPE, SLOPES = 2.0, np.linspace(-1, 1, 8)

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    page, folder = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text("utf-8"), tmp_path_factory.mktemp("family")
    (source,) = re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)
    (folder / "weibull.py").write_text(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(families, "__path__", [*families.__path__, str(folder)])
        patch.setattr(families, "FAMILIES", families.discover())
        yield
    del sys.modules["sympatry.families.weibull"]


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(1)
    sites = pd.DataFrame({"x": rng.normal(size=150)}, pd.Index([f"s{row}" for row in range(150)], name="site"))
    eta = 1 + np.outer(sites["x"], SLOPES) + np.outer(rng.normal(size=150), rng.normal(0, 0.5, 8))
    times = stats.weibull_min(SHAPE, scale=np.exp(eta)).rvs(random_state=rng)
    return sy.read_survey(pd.DataFrame(times, sites.index, list("abcdefgh")), sites)


def test_its_law_is_scipys():
    family, eta, theta = families.find_family("weibull"), np.linspace(-1, 2, 5), np.log([1.7])
    law, y = stats.weibull_min(1.7, scale=np.exp(eta)), np.linspace(0.2, 4, 5)
    assert_allclose(family.log_density(y, eta, theta), law.logpdf(y), rtol=1e-8)
    assert_allclose(family.cdf(y, eta, theta), law.cdf(y))
    assert_allclose([family.mean(eta, theta), family.variance(eta, theta)], law.stats())
    draws = family.draw(np.random.default_rng(1), np.tile(eta, (1000, 1)), theta)
    assert stats.kstest(law.cdf(draws).ravel(), "uniform").pvalue > 0.01


def test_one_response_has_scipys_estimates(survey):
    shape, _, scale = stats.weibull_min.fit(survey.species["d"], floc=0)
    fit = sy.Model("d ~ 1", "weibull").fit(survey)
    assert_allclose(fit.parameters().loc["shape", "estimate"], shape, rtol=1e-3)
    assert_allclose(fit.coefficients()["estimate"], np.log(scale), atol=1e-3)


@pytest.mark.parametrize("engine", ["fit", "sample"])
def test_a_community_recovers_the_truth(survey, engine, tmp_path):
    options = {"chains": 2, "draws": 150, "seed": 1, "jobs": 1} if engine == "sample" else {}
    result = getattr(sy.Model("~ x + latent(1)", "weibull"), engine)(survey, **options)
    assert_allclose(result.coefficients().query("term == 'x'")["estimate"], SLOPES, atol=0.2)
    assert result.parameters()["estimate"].filter(like="shape[").mean() == pytest.approx(SHAPE, rel=0.1)
    assert stats.kstest(result.residuals().to_numpy().ravel(), "norm").pvalue > 0.01
    result.save(tmp_path / "fit.nc")
    assert_allclose(sy.load(tmp_path / "fit.nc").predict(), result.predict())
