"""Curves, contrasts, shares of variance and leave-one-out, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import special, stats
from selection.simulated_choices import TRUTH, simulate, with_shared_pool

import sympatry as sy

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")
VALUES = ["estimate", "se", "lower", "upper"]
TABLE = simulate().assign(cover=lambda rows: np.where(rows["z"] > 0, "wood", "open"))


def test_a_curve_is_relative_to_a_typical_available_point():
    fit = sy.Selection("used ~ x + z", choice_set="set", animal="animal").fit(TABLE)
    slope, curve = fit.coefficients().iloc[0], fit.gradient("x", points=5)
    distance = curve["x"] - TABLE.loc[TABLE["used"] == 0, "x"].mean()
    log, se = slope["estimate"] * distance, slope["se"] * distance.abs()
    assert curve.columns.tolist() == ["response", "x", *VALUES, "z"]
    np.testing.assert_allclose(fit.gradient("x", type="link", points=5)[VALUES[:2]].T, [log, se])
    np.testing.assert_allclose(
        curve[VALUES].T, [np.exp(log), np.exp(log) * se, *np.exp(stats.t.interval(0.95, 7, log, se))]
    )
    with pytest.raises(sy.SympatryError, match="up to a constant"):
        fit.contrast("x", type="expected")


def test_a_census_gives_the_odds_ratio_and_the_difference_of_two_proportions():
    fit, counts = sy.Selection("used ~ cover", census=True).fit(TABLE), pd.crosstab(TABLE["cover"], TABLE["used"])
    shares = counts[1] / counts.sum(axis=1)
    log, se = np.diff(special.logit(shares))[0], np.sqrt((1 / counts).sum(axis=None))
    wanted = [log, se, *stats.norm.interval(0.95, log, se), stats.norm.cdf(log / se)]
    np.testing.assert_allclose(fit.contrast()[[*VALUES, "support"]].iloc[0], wanted, rtol=1e-3)
    variances = shares * (1 - shares) / counts.sum(axis=1)
    np.testing.assert_allclose(fit.gradient()[VALUES[:2]].T, [shares, variances**0.5], rtol=1e-4)
    difference = fit.contrast(type="expected", reference={"cover": "wood"}).iloc[0]
    assert difference["contrast"] == "open - wood"
    assert difference[VALUES[:2]].tolist() == pytest.approx([-np.diff(shares)[0], variances.sum() ** 0.5], rel=1e-4)


def test_an_animal_has_its_own_curve_by_both_engines():
    model = sy.Selection("used ~ x + cover + (0 + x | animal)", choice_set="set", animal="animal")
    table = simulate(sd=0.7).assign(cover=TABLE["cover"])
    for result in (model.fit(table), model.sample(table, 2, 300, seed=1, jobs=1)):
        slopes = result.by_animal().query("animal == 'a2' and term == 'x'").iloc[0]
        for at, slope in (({"animal": "a2"}, slopes["pooled"]), (None, slopes["population"])):
            curve = result.gradient("x", type="link", at=at, points=2)
            assert np.diff(curve["estimate"]) / np.diff(curve["x"]) == pytest.approx(slope, rel=1e-4)
            assert ("population" in curve.attrs["held"]) == (at is None)
        wood = result.coefficients().iloc[1]
        np.testing.assert_allclose(result.contrast()[VALUES].iloc[0], wood[VALUES].to_numpy(float), atol=0.02)
        for name in ("gradient", "contrast", "partition"):
            shown = sy.plotted(getattr(result.plot, name)(ax=Figure().add_subplot()))
            np.testing.assert_allclose(shown[VALUES], getattr(result, name)()[VALUES])


def test_shares_count_only_what_varies_within_a_set():
    table = simulate(sets=500)
    table["z"] += 5.0 * table["set"]
    fit = sy.Selection("used ~ x + z", choice_set="set", animal="animal").fit(table)
    squares = np.array([TRUTH["x"], TRUTH["z"], 0]) ** 2
    np.testing.assert_allclose(fit.partition()["estimate"], squares / squares.sum(), atol=0.04)
    assert fit.partition({"all": ["x", "z"]})["estimate"].tolist() == pytest.approx([1])


@pytest.mark.parametrize("options", [{"choice_set": "set"}, {"census": True}])
def test_leaving_one_out_agrees_with_integrating_over_the_slope(options):
    """Sets of four with one or two used points, in no order, and one coefficient."""
    table = simulate(animals=1, sets=40, size=4)
    table.loc[table.index[:40:4], "used"] = 1
    table = table.sample(frac=1, random_state=0)
    post = sy.Selection("used ~ 0 + x", **options, priors={"x": "normal(0, 2)"}).sample(table, 2, 1000, seed=1, jobs=1)
    slopes, logs = np.linspace(-3, 4, 400), {}
    for _, rows in table.groupby("set" if "choice_set" in options else table.index):
        eta, used = np.outer(slopes, rows["x"]), rows["used"].to_numpy()
        subsets = np.indices([2] * len(rows)).reshape(len(rows), -1)
        subsets = subsets[:, subsets.sum(0) == used.sum()] if "choice_set" in options else subsets
        logs[rows.index[0]] = eta @ used - special.logsumexp(eta @ subsets, axis=1)
    whole = sum(logs.values()) + stats.norm.logpdf(slopes, 0, 2)
    exact = pd.Series({row: special.logsumexp(whole) - special.logsumexp(whole - own) for row, own in logs.items()})
    for criterion in (post.loo(), post.waic()):
        np.testing.assert_allclose(criterion.pointwise["elpd"], exact[criterion.pointwise.index], atol=0.05)
        assert criterion.elpd == pytest.approx(exact.sum(), abs=0.3)


def test_a_repeated_pool_cannot_be_left_out_by_rows():
    model = sy.Selection("used ~ x + (0 + x | animal)", animal="animal")
    with pytest.raises(sy.SympatryError, match="not one observation"):
        model.sample(with_shared_pool(animals=4, available=100), 1, 20, 20, seed=1, jobs=1).loo()
