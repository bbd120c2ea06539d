from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from geopandas import GeoDataFrame
from matplotlib.figure import Figure
from scipy import stats
from shapely import box

import sympatry as sy

NAMES = [f"$<b>{number}_" for number in range(12)]


def new_axes():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def table():
    rng, cell = np.random.default_rng(1), np.repeat(np.arange(12), np.arange(12) % 4 + 2)
    table = pd.DataFrame({"cell": np.array(NAMES)[cell], "east": cell % 4, "north": cell // 4, "time": cell * 2.0})
    table["count"] = rng.poisson(np.exp(cell / 4)) * (cell > 0)
    table["size"], table["w"] = rng.normal(cell, 1), rng.integers(1, 4, len(cell))
    table["hits"] = rng.binomial(6, (cell + 1) / 14).astype(float)
    table.loc[5, "hits"] = np.nan
    return table


@pytest.fixture(scope="module")
def on_grid(table):
    survey = sy.read_survey(sites=table, neighbours=sy.Neighbours.grid(3, 4, NAMES))
    return sy.Model("count ~ car(cell)", "poisson").fit(survey)


def test_raw_estimates_are_the_groups_own_means(table):
    fit = sy.Model("size ~ (1 | cell)", weights="w").fit(table)
    shrunk, mean = sy.shrinkage(fit).set_index("unit"), fit.coefficients()["estimate"][0]
    weight = table.groupby("cell")["w"].sum()[shrunk.index]
    own = (table["size"] * table["w"]).groupby(table["cell"]).sum()[shrunk.index] / weight - mean
    between, within = fit.parameters()["estimate"] ** 2
    assert shrunk["raw"].tolist() == pytest.approx(own.tolist())
    assert shrunk["pooled"].tolist() == pytest.approx((own * between / (between + within / weight)).tolist())
    lines = np.array(fit.plot.shrinkage(ax=new_axes()).collections[0].get_segments())
    assert lines[:, 0] == pytest.approx(np.c_[weight, own])


def test_a_group_of_zeros_has_no_finite_raw_estimate(on_grid, table):
    raw = sy.shrinkage(on_grid).set_index("unit")["raw"] + on_grid.coefficients()["estimate"][0]
    assert raw[NAMES[0]] == -np.inf
    assert np.exp(raw[NAMES]).tolist() == pytest.approx(table.groupby("cell")["count"].mean()[NAMES].tolist())


def test_group_intervals_stand_beside_their_names(on_grid):
    ax, effects = on_grid.plot.group_effects(ax=new_axes()), on_grid.group_effects().set_index("unit")
    ax.figure.draw_without_rendering()
    names = [label.get_text().replace(r"\$", "$") for label in ax.get_yticklabels()]
    drawn = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert drawn == pytest.approx(effects.loc[names, ["lower", "upper"]].to_numpy())


def test_maps_put_each_value_in_its_place(on_grid, table):
    expected = on_grid.predict()["count"].groupby(table["cell"]).first()[NAMES].to_numpy()
    dots = on_grid.plot.field(x="east", y="north", ax=new_axes()).collections[0]
    assert np.asarray(dots.get_array()) == pytest.approx(expected[(dots.get_offsets() @ [1, 4]).astype(int)])
    polygons = GeoDataFrame({"cell": NAMES}, geometry=[box(i, 0, i + 1, 1) for i in range(12)])[::-1]
    patches = on_grid.plot.field(places=polygons, ax=new_axes()).collections[0]
    lefts = [int(path.vertices[:, 0].min()) for path in patches.get_paths()]
    assert np.asarray(patches.get_array()) == pytest.approx(expected[lefts])


def test_a_chain_of_named_areas_is_drawn_in_its_order(table):
    survey = sy.read_survey(sites=table, neighbours=list(pairwise(NAMES)))
    ax = sy.Model("size ~ car(cell)").fit(survey).plot.field(ax=new_axes())
    assert [label.get_text().replace(r"\$", "$") for label in ax.get_xticklabels()] in (NAMES, NAMES[::-1])


def test_the_field_given_its_sd_is_the_normal_of_the_closed_form(table):
    given = sy.Model("size ~ rw(time)").fit(table).given({"Intercept": 6, "sd(rw(time))": 0.4, "sigma": 1})
    rows, steps = table.groupby("time")["size"], np.diff(np.eye(12), axis=0)
    free = np.linalg.inv(np.diag(rows.size()) + steps.T @ steps / (2 * 0.4**2))
    covariance = free - np.outer(free.sum(0), free.sum(0)) / free.sum()
    mean, sd = 6 + covariance @ (rows.sum() - 6 * rows.size()), np.sqrt(covariance.diagonal())
    assert given.plot.field(ax=new_axes()).lines[0].get_xydata() == pytest.approx(np.c_[np.arange(12) * 2, mean])
    assert sy.field(given)["upper"].to_numpy() == pytest.approx(mean + 1.96 * sd, abs=0.1)
    assert sy.field_draws(given, 800).std(axis=1).to_numpy() == pytest.approx(sd, rel=0.1)
    chances = given.plot.exceedance(6, ax=new_axes()).lines[0].get_ydata()
    assert chances == pytest.approx(stats.norm.sf(6, mean, sd), abs=0.05)
    assert len(given.plot.field_draws(5, type="effect", ax=new_axes()).lines) == 5


def test_a_predictive_check_finds_overdispersion():
    counts = pd.DataFrame({"n": np.random.default_rng(0).negative_binomial(1, 0.2, 300)})
    fits = [sy.Model("n ~ 1", family).fit(counts) for family in ("poisson", "negative_binomial")]
    wrong, right = (sy.predictive_check(fit).set_index("statistic") for fit in fits)
    assert wrong.at["share of zeros", "observed"] == (counts["n"] == 0).mean()
    assert wrong.at["sd", "p"] == 0
    assert 0.05 < right.at["sd", "p"] < 0.95
    for plot in (fits[0].plot.prior_predictive, fits[0].plot.posterior_predictive):
        lines = plot(7, ax=new_axes()).lines
        values, shares = lines[-1].get_data()
        assert len(lines) == 8
        assert shares[values == 3].max() == pytest.approx((counts["n"] <= 3).mean(), abs=0.01)


def test_trials_weights_and_unobserved_rows_are_compared_and_reported(table, tmp_path):
    formulas = {"<i>walk": "hits ~ east + rw(time)", "groups": "hits ~ (1 | time)", "named": "hits ~ (1 | cell)"}
    fits = {name: sy.Model(text, "binomial", trials=6, weights="w").fit(table) for name, text in formulas.items()}
    comparison = sy.compare(fits, folds=3)
    seen = table.assign(p=comparison.predictions("groups")["hits"]).dropna()
    lost = stats.binom.logpmf(seen["hits"], 6, seen["hits"] / 6) - stats.binom.logpmf(seen["hits"], 6, seen["p"])
    scores = comparison.scores().set_index(["model", "power"])
    assert scores.at[("groups", "predictive"), "deviance"] == pytest.approx(2 * lost @ seen["w"])
    assert comparison.fields()["model"].unique().tolist() == ["<i>walk", "groups"]
    page = comparison.report(tmp_path / "report.html").read_text("utf-8")
    assert all(title in page for title in ("Fields side by side", "Field: rw(time)", "Groups: (1 | cell)", "&lt;b&gt;"))
    assert not any(text in page for text in ("<i>", "<b>", "species"))


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        ("field", {}, "do not lie on a line"),
        ("field", {"y": "north"}, "needs x="),
        ("field", {"x": "eest"}, "Did you mean 'east'"),
        ("field", {"type": "link"}, "no field of type"),
        ("field", {"x": "east", "places": pd.DataFrame({"east": [1]})}, "no column 'cell'"),
        ("field_draws", {"draws": 2, "x": "east", "y": "north"}, "one draw"),
        ("exceedance", {"threshold": "high"}, "must be a number"),
        ("group_effects", {"effect": "east"}, "no group effect"),
        ("shrinkage", {"term": "cel"}, "no random term"),
    ],
)
def test_mistakes_are_named(on_grid, plot, options, message):
    with pytest.raises(sy.SympatryError, match=message):
        getattr(on_grid.plot, plot)(**options, ax=new_axes())


@pytest.mark.parametrize("family", ["lognormal", "zero_inflated_poisson"])
def test_fields_and_own_intercepts_use_the_mean_where_that_is_not_the_inverse_link(family):
    rng, group = np.random.default_rng(1), np.arange(400) % 8
    level = np.exp(2 + np.linspace(-1, 1, 8))[group]
    y = level * rng.lognormal(0, 1, 400) if family == "lognormal" else rng.poisson(level) * (rng.random(400) < 0.6)
    fit, means = sy.Model("y ~ (1 | g)", family).fit(pd.DataFrame({"y": y, "g": group})), np.bincount(group, y) / 50
    assert sy.field(fit)["estimate"].mean() == pytest.approx(means.mean(), rel=0.1)
    assert (sy.shrinkage(fit)["raw"] - sy.shrinkage(fit)["pooled"]).mean() == pytest.approx(0, abs=0.1)
