"""Simulation-based calibration (Talts et al. 2018): a truth drawn from the prior ranks uniformly in its posterior."""

import dense
import numpy as np
import pytest
from scipy import stats
from simulation import KINDS, log_density, responses

import sympatry as sy
from sympatry.model.structures import areas

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not")
LIMIT = 4.0
PRIORS = {
    "Intercept": ("student_t(5, 0.5, 0.4)", stats.t(5, 0.5, 0.4).rvs),
    "x": ("uniform(0, 0.5)", stats.uniform(0, 0.5).rvs),
    "sd": ("half_normal(0.6)", stats.halfnorm(0, 0.6).rvs),
    "rho": ("beta(2, 2)", stats.beta(2, 2).rvs),
    "cor": ("lkj(2)", stats.beta(2, 2, -1, 2).rvs),
    "sigma": ("gamma_precision(3, 1)", lambda random_state: random_state.gamma(3) ** -0.5),
    "dispersion": ("exponential(2)", stats.expon(0, 0.5).rvs),
}


def three_correlations(rng):
    """LKJ(2), by rejection from the cube."""
    while True:
        a, b, c = values = rng.uniform(-1, 1, 3)
        if rng.random() < 1 + 2 * a * b * c - values @ values:
            return values


def largest_z(term, kind, replicates=120):
    rng = np.random.default_rng(0)
    rows = dense.table(rng, 3)
    formula, survey = f"y ~ x + {term}", dense.on_graph(rows.assign(y=rows["half"]))
    names = ["Intercept", "x", *(p.name for p in sy.Model(formula, **KINDS[kind])._setup(survey).parameters)]
    priors = [PRIORS[name.split("(")[0]] for name in names]
    model = sy.Model(formula, priors={name: prior[0] for name, prior in zip(names, priors, strict=True)}, **KINDS[kind])
    ranks, dispersed = [], kind in ("gaussian", "negative_binomial")
    for seed in range(replicates):
        truth = np.array([draw(random_state=rng) for _, draw in priors])
        if term == "(1 + x + z | unit)":
            truth[5:8] = three_correlations(rng)
        field = dense.draw_normal(rng, dense.STRUCTURES[term](rows, *truth[2 : len(truth) - dispersed]))
        eta = truth[0] + truth[1] * rows["x"].to_numpy() + field
        y = responses(rng, kind, eta, truth[-1])
        y[:3] = np.nan
        post = model.sample(survey.assign(y=y), chains=1, draws=300, warmup=30, seed=seed)
        draws = {name: values[::6] for name, values in post.all_draws().items()}
        etas = np.r_[eta[None], post.linear_predictor(post.setup.training, draws)[0][:, 0]]
        values = np.r_[truth[None], np.c_[draws["beta"][:, 0], draws["parameters"]]]
        fits = np.nansum(log_density(kind, y, etas, values[:, -1:]), axis=1)
        values = np.c_[values, etas[:, [0, 10, -1]], fits]
        ranks.append(((values[1:] < values[0]).sum(0) + rng.random(values.shape[1])) / 51)
    normal = stats.norm.ppf(ranks)
    return max(np.abs(normal.mean(0)).max(), np.abs((normal**2).mean(0) - 1).max() / np.sqrt(2)) * np.sqrt(replicates)


@pytest.mark.parametrize("term", dense.STRUCTURES)
def test_each_structure_is_calibrated(term):
    assert largest_z(term, "poisson") < LIMIT


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "poisson"])
def test_each_family_is_calibrated(kind):
    assert largest_z("bym2(unit)", kind) < LIMIT


def test_a_wrong_rank_in_the_car_density_is_rejected(monkeypatch):
    monkeypatch.setattr(areas.Intrinsic, "log_determinant", lambda self, values: -2 * 9 * np.log(values[:, 0]))
    assert largest_z("car(unit)", "poisson") > LIMIT
