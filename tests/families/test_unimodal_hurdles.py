"""Hurdles with quadratic factors, against the truth and sums written out by hand."""

import numpy as np
import pandas as pd
import pytest
from every_answer import every_answer
from matplotlib.figure import Figure
from scipy import special, stats

import sympatry as sy

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")

Z = np.linspace(-6, 6, 241)
SHARES = special.softmax(-(Z**2) / 2)
TOLERANCES = {False: 1.3, True: 0.75}


def simulated(rows, species, seed=0):
    """Presence has the narrower niche, and peaks elsewhere. Returns the optima of both parts too."""
    rng, index = np.random.default_rng(seed), pd.RangeIndex(rows, name="site")
    sites = pd.DataFrame(rng.normal(size=(rows, 3)), index, ["x", "east", "north"])
    z, optima = stats.zscore(rng.normal(size=(rows, 1))), {False: np.linspace(-1, 1, species)}
    optima[True] = optima[False] + rng.normal(0, 0.4, species)
    amount, presence = (2 - (z - optima[part]) ** 2 / (2 * TOLERANCES[part] ** 2) for part in (False, True))
    y = rng.gamma(8, np.exp(amount + 0.4 * sites[["x"]].to_numpy()) / 8)
    table = pd.DataFrame(y * (rng.random(y.shape) < special.expit(presence)), index).add_prefix("sp")
    traits = pd.DataFrame({"size": np.linspace(-1, 1, species)}, table.columns.rename("species"))
    return sy.read_survey(table, sites.assign(zone=np.where(index % 2, "wet", "dry")), traits), optima


def test_both_engines_find_each_parts_optima_and_tolerances():
    survey, optima = simulated(200, 14)
    model = sy.Model("~ x + latent(1, quadratic=TRUE)", "hurdle_gamma", presence="~ 1")
    fit = model.fit(survey)
    assert fit.converged
    for result in (fit, model.sample(survey, 2, 100, 100, seed=1, jobs=1)):
        for presence, truth in optima.items():
            table = result.optima(presence=presence)
            peaks, widths = (table[table["quantity"] == name] for name in ("optimum", "tolerance"))
            sign = np.sign(peaks["estimate"] @ truth)
            assert np.sqrt(np.mean((sign * peaks["estimate"] - truth) ** 2)) < 0.25
            assert ((peaks["lower"] < sign * truth) & (sign * truth < peaks["upper"])).sum() >= 11
            assert widths["estimate"].median() == pytest.approx(TOLERANCES[presence], rel=0.12)


def test_likelihood_and_predictions_are_integrals_over_the_factor():
    survey = simulated(600, 8)[0]
    fit = sy.Model("~ x + latent(1, quadratic=TRUE)", "hurdle_gamma", presence="~ 1", pooling=False).fit(survey)
    beta, z = fit.coefficients()["estimate"].to_numpy().reshape(8, 3).T, Z[:, None, None]
    (own, further, bend, presence_bend), shape = fit.optimum.state.effects[:, 3:].T, np.exp(fit.theta()[:, 0])
    mu = np.exp(beta[0] + survey.sites[["x"]].to_numpy() * beta[1] + z * own - z**2 * bend)
    present, y = special.expit(beta[2] + z * (own + further) - z**2 * presence_bend) + 0 * mu, survey.species.to_numpy()
    amounts = stats.gamma.logpdf(np.where(y > 0, y, 1), shape, scale=mu / shape)
    cells = np.where(y > 0, np.log(present) + amounts, np.log1p(-present))
    # A few sites fit on either side of the optima, and the quadrature is around the peak that the fit chose.
    joint, state = SHARES[:, None] * np.exp(cells.sum(2)), fit.optimum.state
    near = (Z[:, None] - state.scores[0][:, 0]) ** 2 < 25 * state.score_covariance[0][:, 0, 0]
    assert fit.loglik == pytest.approx(np.log((joint * near).sum(0)).sum(), rel=1e-3)
    assert fit.bound < fit.loglik < np.log(joint.sum(0)).sum()

    new, cells, means, present = survey.take(slice(12)), cells[:, :12], (mu * present)[:, :12], present[:, :12]
    np.testing.assert_allclose(fit.predict(new.sites), np.tensordot(SHARES, means, 1), rtol=0.03)
    np.testing.assert_allclose(fit.predict(new.sites, of="presence"), np.tensordot(SHARES, present, 1), atol=0.01)
    weights = special.softmax(np.log(SHARES)[:, None, None] + cells.sum(2, keepdims=True) - cells, axis=0)
    chances = fit.predict(new.sites, of="presence", given=new.species)
    np.testing.assert_allclose(chances, (weights * present).sum(0), atol=0.04)
    weights = special.softmax(np.log(SHARES)[:, None] + cells[..., 4:].sum(2), axis=0)
    drawn = fit.predict_draws(new.sites, "observation", of="presence", given=new.species.iloc[:, 4:]).mean("draw")
    assert np.abs(drawn[:, :4] - (weights[..., None] * present[..., :4]).sum(0)).mean() < 0.06


@pytest.mark.parametrize(
    ("term", "family", "pooling"),
    [
        ("latent(2, quadratic=TRUE)", "hurdle_gamma", True),
        ("latent(1, by=gp(east, north), quadratic=TRUE) + latent(1)", "hurdle_lognormal", True),
        ("latent(1, on=east, quadratic=TRUE)", {"sp0": "tweedie", "*": "hurdle_gamma"}, False),
    ],
)
def test_everything_after_the_fit(term, family, pooling):
    survey = simulated(60, 5)[0]
    model = sy.Model(f"~ x + zone + {term}", family, presence="~ 1", pooling=pooling)
    fit, post = model.fit(survey), model.sample(survey, 1, 10, 30, seed=1, jobs=1)
    every_answer(post, survey.sites[:2])
    assert np.isfinite(fit.predict(interval=0.9)).all(axis=None)
    assert np.isfinite([fit.aic, fit.loo(draws=10).elpd]).all()
    assert len(sy.plotted(fit.plot.optima(presence=True, ax=Figure().add_subplot()))) == 4 + isinstance(family, str)
