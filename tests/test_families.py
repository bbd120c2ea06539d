"""Every family and link, against SciPy. A new entry in the registry inherits these tests once KINDS describes it."""

import numpy as np
import pytest
from scipy import integrate, special, stats
from simulation import KINDS, law, log_density

from sympatry.families import FAMILIES, find_family
from sympatry.model.observations import Observations
from sympatry.numerics.quadrature import nodes_needed

THETA = np.log([[0.5]])
ETA = np.linspace(-4, 4, 81)[None]


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def family(kind):
    return find_family(KINDS[kind]["family"], KINDS[kind].get("link"))


@pytest.fixture
def table(kind, family):
    return Observations(family, law(kind, ETA[:, ::-1] / 2).rvs(ETA.shape, random_state=1).astype(float))


def test_the_whole_registry_is_covered():
    covered = {(kind["family"], kind.get("link", FAMILIES[kind["family"]].links[0])) for kind in KINDS.values()}
    assert covered == {(name, link) for name, family in FAMILIES.items() for link in family.links}


def test_density_and_derivatives(kind, table):
    density, score, curvature = table.at(ETA, THETA)
    below, here, above = (log_density(kind, table.y, ETA + step) for step in (-1e-3, 0, 1e-3))
    np.testing.assert_allclose(table.family.log_density(table.y, ETA, THETA[:, None]), here, atol=1e-9)
    assert density.sum() + table.normaliser(THETA) == pytest.approx(here.sum(), abs=1e-8)
    np.testing.assert_allclose(score, (above - below) / 2e-3, atol=2e-5)
    np.testing.assert_allclose(curvature, (2 * here - above - below) / 1e-6, atol=1e-4)


def test_far_tails():
    eta = np.array([[-300.0, -40, -9, 0, 9, 40, 300]])
    for link, exact in {"probit": special.log_ndtr, "logit": special.log_expit}.items():
        density, score, curvature = Observations(find_family("binomial", link), np.ones_like(eta)).at(eta, THETA)
        np.testing.assert_allclose(density, exact(eta), rtol=1e-12, atol=1e-14)
        assert (score >= 0).all()
        assert ((curvature >= 0) & (curvature <= 1)).all()


@pytest.mark.parametrize("variance", [0.01, 0.3, 2.0, 8.0])
def test_expectations_under_a_normal_predictor(kind, family, table, variance):
    nodes = nodes_needed(np.array([variance]))
    ours = table.expected(ETA, np.full(ETA.shape, variance), THETA, nodes)[0]

    def average(function):
        return integrate.quad_vec(lambda z: function(ETA + np.sqrt(variance) * z) * stats.norm.pdf(z), -12, 12)[0]

    np.testing.assert_allclose(ours, average(lambda eta: table.at(eta, THETA)[0]), atol=2e-4, rtol=1e-6)
    means = family.expected(ETA, np.full(ETA.shape, variance), THETA)
    np.testing.assert_allclose(means, average(lambda eta: law(kind, eta).mean()), atol=1e-4, rtol=1e-6)


def test_moments_cdf_deviance_and_draws(kind, family, table):
    mean, exact = family.link.mean(ETA), law(kind, ETA)
    np.testing.assert_allclose(mean, exact.mean(), rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(family.variance(ETA, THETA), exact.var(), rtol=1e-8)
    np.testing.assert_allclose(family.cdf(table.y, ETA, THETA), exact.cdf(table.y), atol=1e-10)
    gained = family.deviance(table.y, mean, THETA) - family.deviance(table.y, family.link.mean(ETA / 2), THETA)
    lost = 2 * (log_density(kind, table.y, ETA / 2) - log_density(kind, table.y, ETA))
    np.testing.assert_allclose(gained, lost * (0.25 if kind == "gaussian" else 1), atol=1e-8)
    draws = family.draw(np.random.default_rng(1), np.full(40_000, ETA[0, 45]), THETA, np.ones(1))
    points = np.linspace(-1, 4, 11)
    np.testing.assert_allclose((draws[:, None] <= points).mean(0), law(kind, ETA[0, 45]).cdf(points), atol=0.01)
