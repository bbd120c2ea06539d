"""From a track to a table, against geometry and a simulated walk."""

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import sympatry as sy

pytestmark = pytest.mark.filterwarnings("ignore:.*(have no turn|Kept)")
SQUARE = pd.DataFrame({"time": range(6), "x": [0, 3, 3, 3, 0, 0], "y": [0, 0, 4, 4, 4, 9]})


def habitat(x, y):
    return np.sin(x / 40) + np.cos(y / 50)


@pytest.fixture(scope="module")
def walk():
    """Gamma(2, 30) lengths and von Mises(1) turns, with selection 1.0 for the habitat."""
    rng, place, heading, fixes = np.random.default_rng(0), 0j, 0.0, []
    for time in range(4000):
        headings = heading + rng.vonmises(0, 1, 300)
        ends = place + rng.gamma(2, 30, 300) * np.exp(1j * headings)
        chosen = np.argmax(habitat(ends.real, ends.imag) + rng.gumbel(size=300))
        place, heading = ends[chosen], headings[chosen]
        fixes.append((time, place.real, place.imag))
    return sy.read_track(pd.DataFrame(fixes, columns=["time", "x", "y"]))


def test_steps_have_lengths_and_turns():
    steps = sy.read_track(SQUARE[::-1]).steps()
    assert steps["step_length"].tolist() == [3, 4, 0, 3, 5]
    assert steps["turn"].tolist() == pytest.approx([np.nan, np.pi / 2, np.nan, np.nan, -np.pi / 2], nan_ok=True)


def test_resampling_keeps_the_nearest_fixes_in_bursts():
    minutes = [0, 30, 56, 61, 120, 300, 360, 500, 560, 622, 680]
    times = pd.Timestamp("2024-03-31") + pd.to_timedelta(minutes, "min")
    track = sy.read_track(pd.DataFrame({"time": times.astype(str), "x": minutes, "y": 0}))
    with pytest.raises(sy.SympatryError, match="resample"):
        track.available_steps()
    with pytest.warns(sy.SympatryWarning, match="Kept 7 of 11 fixes: 2 fall between.* 2 are in bursts"):
        fixes = track.resample("1h", "5min").fixes
    assert fixes.groupby("burst")["x"].agg(list).to_dict() == {1: [0, 61, 120], 2: [500, 560, 622, 680]}
    with pytest.warns(sy.SympatryWarning, match="Nothing is left of 'b'"):
        sy.read_track(SQUARE.assign(id=list("aaaabb")), animal="id").resample(1)


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_bursts_are_regular_and_of_one_animal(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"time": rng.uniform(0, 300, 400), "id": rng.integers(0, 3, 400), "y": rng.random(400)})
    steps = sy.read_track(table.assign(x=1000 * table["id"]), animal="id").resample(5, 2).steps()
    assert (steps["time_end"] - steps["time"]).between(3, 7).all()
    assert (steps["x"] == steps["x_start"]).all()
    assert steps.groupby("burst").size().min() >= 2


def test_available_steps_follow_the_fitted_kernel(walk):
    kernel, steps, table = walk.movement_kernel(), walk.steps(), walk.available_steps(3, seed=1)
    assert kernel.shape * kernel.scale == pytest.approx(steps["step_length"].mean())
    assert kernel.concentration == pytest.approx(stats.vonmises.fit(steps["turn"].dropna(), floc=0, fscale=1)[0])
    drawn = table[table["used"] == 0]
    moves = (drawn["x"] - drawn["x_start"] + 1j * (drawn["y"] - drawn["y_start"])).to_numpy()
    turns = np.angle(moves / np.exp(1j * steps["heading"].to_numpy()[drawn["step"] - 1]))
    assert np.c_[np.abs(moves), turns] == pytest.approx(drawn[["step_length", "turn"]].to_numpy(), abs=1e-8)
    assert stats.kstest(np.abs(moves), stats.gamma(kernel.shape, scale=kernel.scale).cdf).pvalue > 0.01
    assert stats.kstest(turns, stats.vonmises(kernel.concentration).cdf).pvalue > 0.01
    assert table.equals(walk.available_steps(3, seed=1))


@pytest.mark.parametrize(
    "terms", ["step_length + log_step_length + cos_turn", "scale(step_length) + log(step_length) + cos(turn)"]
)
def test_the_updated_kernel_is_the_true_one(walk, terms):
    wrong = sy.MovementKernel(1.3, 60, 0.3)
    table = walk.available_steps(20, wrong, seed=1).assign(habitat=lambda t: habitat(t["x"], t["y"]))
    fit = sy.Selection(f"used ~ habitat + {terms}", "step", "animal").fit(table)
    found = wrong.updated(fit)
    assert [fit.beta[0], found.shape, found.scale, found.concentration] == pytest.approx([1, 2, 30, 1], rel=0.08)
    with pytest.raises(sy.SympatryError, match="do not keep"):
        wrong.updated(sy.Selection("used ~ sqrt(step_length)", "step").fit(table))


def test_the_kernel_is_updated_at_a_covariate(walk):
    kernel = walk.movement_kernel()
    table = walk.available_steps(3, seed=1).assign(cover=lambda t: habitat(t["x_start"], t["y_start"]))
    fit = sy.Selection("used ~ log_step_length + log_step_length:cover", "step").fit(table)
    found = kernel.updated(fit, {"cover": 2})
    assert [found.shape, found.scale] == pytest.approx([kernel.shape + fit.beta @ [1, 2], kernel.scale])


def test_available_points_are_uniform_in_their_polygon():
    track, ring = sy.read_track(SQUARE), shapely.box(0, 0, 4, 4) - shapely.box(1, 1, 2, 3)
    points = track.available_points(1000, ring, seed=1).query("used == 0")
    assert len(points) == 6000
    assert points["animal"].isna().all()
    assert points["x"].between(1, 2).mean() == pytest.approx(2 / 14, abs=0.015)
    own = track.available_points(1000, seed=1).query("used == 0")
    assert (own["y"] <= 9 - 5 / 3 * own["x"]).all()
    assert (own["y"] > 4).mean() == pytest.approx(7.5 / 19.5, abs=0.02)


def test_rasters_are_read_at_the_start_or_end(tmp_path):
    import rioxarray  # noqa: F401

    x, y = np.arange(500) + 0.5, np.arange(600)[::-1] + 0.5
    xr.DataArray(1000 * np.floor(y[:, None]) + np.floor(x), {"y": y, "x": x}).rio.to_raster(
        path := tmp_path / "code.tif"
    )
    table = pd.DataFrame({"x": [3.2, 499.9, -1], "y": [599.5, 0.1, 5], "x_start": [7.9, 1, 2.5], "y_start": 300.5})
    with pytest.warns(sy.SympatryWarning, match="1 locations are beyond"):
        found = sy.add_covariates(table, {"code": path}, at="both")
    assert found["code"].tolist() == pytest.approx([599_003, 499, np.nan], rel=0, nan_ok=True)
    assert found["code_start"].tolist() == [300_007, 300_001, 300_002]
    assert sy.add_covariates(table, path, "code", at="start")["code_start"].equals(found["code_start"])
    with pytest.raises(sy.SympatryError, match="one projection"):
        sy.add_covariates(table + 1e6, {"code": path})


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"time": [0, 1, 1, 2, 3, 4]}, {}, "two fixes at one time, in rows '1', '2'"),
        ({"time": [f"0{day}/02/2024 10:00" for day in range(1, 7)]}, {}, "day or month could be first"),
        ({"time": ["2024-01-01"] * 5 + ["noon"]}, {}, "Cannot read the time 'noon'"),
        ({"lon": SQUARE["x"]}, {"x": "lon"}, "degrees"),
        ({"x": np.nan}, {}, "No fix"),
    ],
)
def test_mistakes_name_their_cause(changes, options, message):
    with pytest.raises(sy.SympatryError, match=message):
        sy.read_track(SQUARE.assign(**changes), **options)


def test_failed_fixes_are_reported_and_a_day_above_twelve_settles_the_order():
    table = SQUARE.assign(time=[f"{day}/02/2024 10:00" for day in range(10, 16)], x=SQUARE["x"].mask(SQUARE.index == 2))
    with pytest.warns(sy.SympatryWarning, match="1 fixes have no position"):
        assert sy.read_track(table).fixes["time"].dt.day.tolist() == [10, 11, 13, 14, 15]
