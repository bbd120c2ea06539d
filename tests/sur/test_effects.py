"""Curves, contrasts and shares of variance, against the textbook formulas."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sur_plots import EQUATIONS, SIGMA, gls, plots, stacked

import sympatry as sy

VALUES = ["estimate", "se", "lower", "upper"]


def ols(x, y):
    beta, inverse = np.linalg.lstsq(x, y)[0], np.linalg.inv(x.T @ x)
    variance = ((y - x @ beta) ** 2).sum() / (len(y) - x.shape[1])
    return beta, variance * inverse, variance


def test_a_curve_is_the_line_of_generalised_least_squares():
    table = plots()
    curve = sy.SUR(EQUATIONS, covariance=SIGMA).fit(table).gradient("x", at={"u": 2}, points=4)
    beta, covariance = gls(*stacked(table, SIGMA))
    grid = pd.DataFrame({"x": np.linspace(table["x"].min(), table["x"].max(), 4), "z": table["z"].mean(), "u": 2})
    x = stacked(grid.assign(a=0, b=0, c=0), SIGMA)[0]
    mean, se = x @ beta, np.sqrt(np.diag(x @ covariance @ x.T))
    assert curve.columns.tolist() == ["response", "x", *VALUES, "z", "u"]
    np.testing.assert_allclose(curve[VALUES].T, [mean, se, *stats.norm.interval(0.95, mean, se)])
    assert "u = 2" in curve.attrs["held"]


def test_a_transformed_curve_is_the_prediction_even_where_covariates_are_missing():
    table = plots(missing=0.2)
    table.loc[table["c"].isna(), "u"] = np.nan
    fit = sy.SUR(EQUATIONS | {"a": "log(a) ~ x", "c": "sqrt(c) ~ z + u"}, by="block").fit(table)
    curve = fit.gradient("u", "block", others="follow", points=3)
    assert set(curve["block"]) == {"north", "south"}
    for name, part in curve.groupby("response"):
        np.testing.assert_allclose(
            part[["estimate", "lower", "upper"]], fit.predict(part, interval=0.95).xs(name, 1, 1)
        )
        np.testing.assert_allclose(part["se"], fit.predict_se(part)[name])


def test_contrasts_are_those_of_least_squares():
    table = plots().assign(treated=lambda rows: rows["group"] % 2)
    fit = sy.SUR({"a": "log(a) ~ block * treated", "b": "b ~ x"}).fit(table, "ols")
    south, treated = 1.0 * (table["block"] == "south"), table["treated"]
    beta, covariance, variance = ols(np.c_[np.ones(60), south, treated, south * treated], np.log(table["a"]))
    both, se = fit.contrast("block", "treated", type="link").set_index("response"), covariance[3, 3] ** 0.5
    wanted = [beta[3], se, *stats.t.interval(0.95, 56, beta[3], se), stats.t.cdf(beta[3] / se, 56)]
    np.testing.assert_allclose(both.loc["a", [*VALUES, "support"]].to_numpy(float), wanted)
    assert both.loc["b", [*VALUES, "support"]].tolist() == [0, 0, 0, 0, 0.5]

    own, means = fit.contrast("block", at={"treated": 0}).iloc[0], np.exp(np.cumsum(beta[:2]) + variance / 2)
    slopes = np.array([means[1] - means[0], means[1], 0, 0])
    assert own["estimate"] == pytest.approx(slopes[0])
    assert own["se"] ** 2 == pytest.approx(slopes @ covariance @ slopes + slopes[0] ** 2 * variance**2 / (2 * 56))


def test_blocks_are_contrasted_as_independent_fits():
    table = plots().assign(block=lambda rows: 1 + (rows["block"] == "south"))
    row = sy.SUR({"a": "a ~ x"}, by="block").fit(table).contrast("block", at={"x": 2}).iloc[0]
    first, second = (ols(np.c_[np.ones(len(part)), part["x"] - 2], part["a"]) for _, part in table.groupby("block"))
    assert row["contrast"] == "2 - 1"
    assert row["estimate"] == pytest.approx(second[0][0] - first[0][0])
    assert row["se"] ** 2 == pytest.approx(first[1][0, 0] + second[1][0, 0])
    unlike = sy.SUR({"1": {"a": "a ~ x"}, "2": {"a": "log(a) ~ x"}}, by="block").fit(table)
    with pytest.raises(sy.SympatryError, match="'a' on different scales"):
        unlike.contrast("block", type="link")


def test_shares_are_those_of_the_truth_and_their_intervals_cover_it():
    covered = []
    for seed in range(60):
        table = plots(seed, 100)
        shares = sy.SUR(EQUATIONS).fit(table).partition().set_index(["response", "part"])
        truth = table["x"].var(ddof=0) / (table["x"].var(ddof=0) + SIGMA[0, 0])
        covered.append(shares.loc[("a", "x"), "lower"] < truth < shares.loc[("a", "x"), "upper"])
    assert np.mean(covered) > 0.87
    assert (shares.loc["a"].loc[["z", "u", "shared by covariates"], VALUES] == 0).all(axis=None)
    fit = sy.SUR(EQUATIONS).fit(plots(rows=20_000))
    truth = np.array([[4 / 3, 0, 0, 0, 1], [4 / 3, 1 / 3, 0, 0, 2], [0, 0.12, 4 / 3, 0, 0.5]])
    np.testing.assert_allclose(fit.partition()["estimate"], (truth / truth.sum(1)[:, None]).ravel(), atol=0.012)
    grouped = fit.partition({"both": ["x", "z"]}, residual=False).set_index(["response", "part"])["estimate"]
    assert grouped["b", "both"] == pytest.approx(1)


@pytest.mark.parametrize("by", [None, "block"])
def test_the_plots_show_the_tables(by):
    fit = sy.SUR(EQUATIONS, by=by).fit(plots())

    def shown(name, *arguments, **options):
        return sy.plotted(getattr(fit.plot, name)(*arguments, ax=Figure().add_subplot(), **options))

    np.testing.assert_allclose(shown("gradient", "u")[VALUES], fit.gradient("u").query("response == 'c'")[VALUES])
    assert set(shown("gradient", "x", by or "z", responses="b")["response"]) == {"b"}
    assert sorted(shown("partition")["estimate"]) == sorted(fit.partition()["estimate"])
    assert len(shown("partition", average=True)) == 5 * len(fit.blocks)
    assert not by or len(shown("contrast", by)) == 3
