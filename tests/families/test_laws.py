"""Every family and link in the registry, against SciPy. A new one fails here until `reference_laws` describes it."""

import numpy as np
import pytest
import reference_laws
from reference_laws import CLASSES, Case
from scipy import special, stats

from sympatry.families import FAMILIES, find_family
from sympatry.families.kernel import DENSITY, evaluate
from sympatry.model.observations import Observations
from sympatry.numerics.quadrature import nodes_needed

CASES = [Case(name, link) for name, kind in FAMILIES.items() if not kind.has_parts for link in kind.links]
ETA = np.linspace(-2.5, 2, 46)[None]


class Subject:
    def __init__(self, case):
        self.case, self.trials = case, np.full(1, float(case.trials))
        self.family = find_family(case.family, case.link).adapted(
            np.r_[CLASSES, 0.2][None, : 4 + (case.family != "ordinal")]
        )
        self.theta = self.family.theta_from(case.values[None])
        self.given = self.theta[:, None], self.trials
        self.y = case.table(np.random.default_rng(1), ETA[:, ::-1] / 2) / case.trials
        self.table = Observations(self.family, self.y, trials=np.full(ETA.size, case.trials))


@pytest.fixture(params=CASES, ids=str, scope="module")
def it(request):
    return Subject(request.param)


def test_density_and_derivatives(it):
    density, score, curvature = it.table.at(ETA, it.theta)
    below, here, above = (it.case.law(ETA + step).log_density(it.y) for step in (-1e-3, 0, 1e-3))
    accuracy = 2e-6 if it.case.family == "poisson_lognormal" else 1e-8
    np.testing.assert_allclose(it.family.log_density(it.y, ETA, *it.given), here, atol=accuracy, rtol=0)
    assert density.sum() + it.table.normaliser(it.theta) == pytest.approx(here.sum(), abs=20 * accuracy)
    np.testing.assert_allclose(score, (above - below) / 2e-3, atol=2e-5, rtol=1e-5)
    np.testing.assert_allclose(curvature, (2 * here - above - below) / 1e-6, atol=1e-4, rtol=1e-5)
    np.testing.assert_allclose(it.family.reported(it.theta)[0], it.case.values)
    assert curvature.min() > -1e-9 or not it.family.log_concave


def test_each_draw_and_species_may_have_its_own_parameters(it):
    theta = it.theta + np.random.default_rng(0).normal(0, 0.3, (2, 3, 1, it.family.size))
    y, eta = np.tile(it.y, (3, 1)), ETA + np.arange(6).reshape(2, 3, 1) / 20
    y[1, 2] = np.nan
    exact = np.where(
        np.isnan(y), np.nan, it.case.law(eta, it.family.reported(theta)).log_density(np.nan_to_num(y, nan=it.y[0, 0]))
    )
    np.testing.assert_allclose(it.family.log_density(y, eta, theta, it.trials), exact, atol=1e-5)


def test_extreme_predictors_stay_finite_and_point_back(it):
    for sign, level_off in zip((-1, 1), it.family.ends(it.y), strict=True):
        for size in (12.0, 40.0, 300.0):
            eta = np.full(ETA.shape, sign * size)
            density, score, curvature = it.table.at(eta, it.theta)
            assert np.isfinite([density, score, curvature]).all()
            assert (sign * score[~level_off] <= 1e-9).all()
            assert np.abs(score[level_off]).max(initial=0) < 0.01
            chances = np.array([it.family.cdf(it.y, eta, *it.given), it.family.presence(eta, *it.given)])
            assert ((chances >= 0) & (chances <= 1 + 1e-12)).all()
            assert np.isfinite(
                [it.family.mean(eta, *it.given), it.family.draw(np.random.default_rng(0), eta, *it.given)]
            ).all()


def test_single_precision(it):
    if not it.family.suits_single_precision(it.table.data):
        pytest.skip("never sampled in single precision")
    if it.case.link != it.family.links[0] and it.case.family != "ordinal":
        pytest.skip("its parts are tested with the default link")
    tables = tuple(part.astype("float32") for part in (it.table.y, it.table.weight, it.table.extra))
    kernels, values = it.table.kernels.addresses("float32"), it.table.kernel_values(it.theta).astype("float32")
    for eta in (ETA, 4 * ETA):
        single = evaluate(kernels, DENSITY, tables, eta.astype("float32"), values)
        np.testing.assert_allclose(single[:2], it.table.at(eta, it.theta)[:2], atol=3e-4, rtol=2e-5)


@pytest.mark.parametrize("variance", [0.01, 0.3, 2.0])
def test_expectations_under_a_normal_predictor(it, variance):
    z = np.linspace(-9, 9, 361)
    shares, etas = stats.norm.pdf(z) * (z[1] - z[0]), ETA + np.sqrt(variance) * z[:, None, None]
    nodes, variances = (
        np.maximum(nodes_needed(variance / it.family.smoothness(it.theta)), 3),
        np.full(ETA.shape, variance),
    )
    ours = it.table.expected(ETA, variances, it.theta, nodes)[0]
    exact = np.tensordot(shares, [it.table.at(eta, it.theta)[0] for eta in etas], 1)
    np.testing.assert_allclose(ours, exact, atol=it.case.trials * 2e-4 if it.family.log_concave else 5e-3, rtol=1e-5)
    means = np.tensordot(shares, it.family.mean(etas, *it.given), 1)
    np.testing.assert_allclose(it.family.expected(ETA, variances, *it.given), means, atol=2e-4, rtol=1e-4)


def test_moments_and_cdf(it):
    exact, family = it.case.law(ETA), it.family
    mean, square = exact.moments()
    np.testing.assert_allclose(family.mean(ETA, *it.given), mean, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(family.variance(ETA, *it.given), square - mean**2, rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(family.cdf(it.y, ETA, *it.given), exact.cdf(it.y), atol=1e-6)
    just_below = it.y - 1e-8 * np.where(it.y == 0, 1, np.abs(it.y)) * (it.y * 60 == np.rint(it.y * 60))
    np.testing.assert_allclose(
        family.below(it.y, ETA, *it.given),
        exact.cdf(just_below),
        atol=1e-6 + 0.01 * (it.y == 1).any() * (family.name == "ordered_beta"),
    )
    np.testing.assert_allclose(family.presence(ETA, *it.given), 1 - exact.cdf(np.zeros(ETA.shape)), atol=2e-6)


def test_draws_have_uniform_quantile_residuals(it):
    """With the cdf right, this tests the draws; under a wrong predictor the same test must fail."""
    rng = np.random.default_rng(2)
    eta = rng.uniform(-1.5, 1, (1, 6000))
    y = it.family.draw(rng, eta, *it.given)

    def chance(assumed):
        low, high = it.family.below(y, assumed, *it.given), it.family.cdf(y, assumed, *it.given)
        return stats.kstest((low + rng.random(y.shape) * (high - low))[0], "uniform").pvalue

    assert chance(eta) > 1e-3 > chance(eta + 0.4)


def test_deviance_is_twice_the_lost_log_likelihood(it):
    if it.case.trials > 1 and it.case.family != "binomial":
        pytest.skip("scored as a binomial")
    first, second = (it.family.deviance(it.y, it.family.mean(eta, *it.given), it.given[0]) for eta in (ETA, ETA / 2))
    lost = 2 * (it.case.law(ETA / 2).log_density(it.y) - it.case.law(ETA).log_density(it.y))
    np.testing.assert_allclose(
        (first - second) * it.case.trials, lost * (0.25 if it.family.is_normal else 1), atol=2e-5
    )
    assert first.min() >= -1e-9


def test_far_tails():
    eta = np.array([[-300.0, -40, -9, 0, 9, 40, 300]])
    for link, exact in {"probit": special.log_ndtr, "logit": special.log_expit}.items():
        density = Observations(find_family("binomial", link), np.ones_like(eta)).at(eta, np.zeros((1, 0)))[0]
        np.testing.assert_allclose(density, exact(eta), rtol=1e-12, atol=1e-14)
    middle = find_family("ordinal", "probit").log_density(np.ones(1), -np.abs(eta), np.zeros((1, 1, 1)))
    near, far = special.log_ndtr(-np.abs(eta)), special.log_ndtr(-np.abs(eta) - 1)
    np.testing.assert_allclose(middle, near + np.log1p(-np.exp(far - near)), rtol=1e-11)


@pytest.mark.parametrize(("sigma", "accuracy"), [(0.02, 1e-7), (0.3, 1e-6), (1, 1e-5), (2, 1e-4), (3.8, 2e-3)])
def test_the_poisson_lognormal_integral(sigma, accuracy):
    y, eta = np.array([[0.0], [1], [4], [30]]), np.linspace(-12, 3, 31) * min(sigma, 1) + np.log([[1], [1], [4], [30]])
    exact, family, theta = (
        reference_laws.PoissonLognormal(eta, sigma),
        find_family("poisson_lognormal"),
        np.log([[[sigma]]]),
    )
    exact.z = np.linspace(-16, 16, 6001)
    np.testing.assert_allclose(family.log_density(y, eta, theta), exact.log_density(y), atol=accuracy, rtol=0)
    np.testing.assert_allclose(family.cdf(y, eta, theta), exact.cdf(y), atol=1e-5)


@pytest.mark.parametrize("power", [1.03, 1.2, 1.5, 1.8, 1.95])
@pytest.mark.parametrize("phi", [0.02, 1.0, 30.0])
def test_the_tweedie_series(power, phi):
    y = np.geomspace(1e-3, 40, 15)[None]
    exact, family = reference_laws.Tweedie(np.log(y) + 0.1, phi, power, 4000), find_family("tweedie")
    given = np.log(y) + 0.1, family.theta_from(np.array([[[phi, power]]]))
    np.testing.assert_allclose(family.log_density(y, *given), exact.log_density(y), atol=1e-6, rtol=1e-9)
    np.testing.assert_allclose(family.cdf(y, *given), exact.cdf(y), atol=1e-4)
