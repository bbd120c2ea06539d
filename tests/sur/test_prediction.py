import sys

import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sur_plots import EQUATIONS, SIGMA, plots

import sympatry as sy
from sympatry.cli import main
from sympatry.data import rasters

CURVED = EQUATIONS | {"a": "log(a) ~ log(x)", "b": "sqrt(b) ~ x + z"}
GRID = rasterio.Affine(16, 0, 500_000, 0, -16, 7_000_000)


@pytest.mark.parametrize(
    ("left", "back"),
    [
        ("log(a)", np.exp),
        ("log10(a + 2)", lambda z: 10**z - 2),
        ("I(3 - log1p(a / 4))", lambda z: 4 * np.expm1(3 - z)),
        ("sqrt(2 * a)", lambda z: z**2 / 2),
        ("I(a^(1/3))", lambda z: z**3),
        ("I(a / 100)", lambda z: 100 * z),
    ],
)
def test_back_transformation(left, back):
    fit, new = sy.SUR(EQUATIONS | {"a": f"{left} ~ x"}).fit(plots()), plots(1, 1)
    centre, sd = fit.predict(new, "link")["a"][0], fit.goodness()["sigma"][0]
    mean = integrate.quad(lambda z: back(centre + sd * z) * stats.norm.pdf(z), -9, 9)[0]
    assert fit.predict(new)["a"][0] == pytest.approx(mean)
    assert fit.predict(new, "median")["a"][0] == pytest.approx(back(centre))
    slope = (back(centre + 1e-6) - back(centre - 1e-6)) / 2e-6
    assert fit.predict_se(new, "median")["a"][0] == pytest.approx(
        abs(slope) * fit.predict_se(new, "link")["a"][0], 1e-5
    )


def test_intervals_and_totals_cover_the_truth():
    def survey(seed):
        return plots(seed, 150).assign(a=lambda t: np.exp(t["a"] - 8), b=lambda t: t["b"] ** 2)

    model, covered = sy.SUR(EQUATIONS | {"a": "log(a) ~ x", "b": "sqrt(b) ~ x + z"}), []
    for seed in range(200):
        fit, new = model.fit(survey(seed)), survey(seed + 1000)
        means = {"a": np.exp(new["x"] + 0.5), "b": (9 + new["x"] - new["z"] / 2) ** 2 + 2}
        truth = pd.DataFrame(means).assign(c=6 + 0.3 * new["z"] + new["u"])
        cases = [
            (fit.predict(new, interval=0.95), truth),
            (fit.predict(new, "observation", 0.95), new[list("abc")]),
            (fit.predict(new, interval=0.95, of="plot", given="a"), new[list("bc")]),
        ]
        shares = [((ends["lower"][list(y)] < y) & (y < ends["upper"][list(y)])).mean() for ends, y in cases]
        totals, true = fit.totals(new, area=2), 2 * truth.sum().to_numpy()
        covered.append(np.hstack([*shares, (totals["lower"] < true) & (true < totals["upper"])]))
    assert_allclose(np.mean(covered, 0), 0.95, atol=0.04)


def test_measured_responses_inform_the_others():
    fit, new = sy.SUR(EQUATIONS, covariance=SIGMA).fit(plots()), plots(1, 2)
    new.loc[1, "a"] = np.nan
    alone, informed = fit.predict(new), fit.predict(new, given="a")
    assert_allclose(informed.iloc[0], alone.iloc[0] + SIGMA[0] * (new["a"][0] - alone["a"][0]))
    assert_allclose(informed.iloc[1], alone.iloc[1])
    gradient = np.array([-0.9, -0.9 * new["x"][0], 1, new["x"][0], new["z"][0], 0, 0, 0])
    variance = 2 - 0.9**2 + gradient @ fit.vcov() @ gradient
    assert fit.predict_se(new, of="plot", given="a")["b"][0] == pytest.approx(variance**0.5)


def test_totals_carry_the_covariance_of_the_coefficients():
    fit, cells = sy.SUR(EQUATIONS).fit(plots()), plots(1, 30)
    found = fit.totals(cells, "block", "w").set_index(["stand", "response"]).loc["north", "a"]
    north = cells[cells["block"] == "north"]
    gradient = np.array([north["w"].sum(), north["w"] @ north["x"]])
    variance = gradient @ fit.vcov().iloc[:2, :2] @ gradient
    noise = fit.residual_covariance().iloc[0, 0] * (north["w"] ** 2).sum()
    expected = [gradient @ fit.coefficients()["estimate"][:2], variance**0.5, (variance + noise) ** 0.5]
    assert_allclose(found[["total", "se", "se_realised"]], expected)


def write_raster(path, cells, grid=GRID):
    with rasterio.open(path, "w", "GTiff", 5, 6, cells.shape[1], "EPSG:3067", grid, "float64", -9999) as out:
        out.write(cells.fillna(-9999).to_numpy(float).T.reshape(-1, 6, 5))
        out.descriptions = tuple(cells)
    return path


@pytest.fixture
def cells(monkeypatch):
    monkeypatch.setattr(rasters, "CELLS_AT_ONCE", 10)
    table = plots(1, 30)[["u", "z", "x", "group"]].assign(group=np.arange(30) % 2)
    table.loc[3, "x"], table.loc[4, "z"] = np.nan, 40
    table.loc[10:19] = np.nan
    return table


@pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")
@pytest.mark.parametrize("by", [None, "group"])
def test_a_map_is_the_prediction_of_its_cells(tmp_path, cells, by):
    training = plots().assign(group=np.arange(60) % 2)
    fit, source = sy.SUR(CURVED, by=by).fit(training), write_raster(tmp_path / "laser.tif", cells)
    fit.save(tmp_path / "fit.nc")
    assert main(["predict", str(tmp_path / "fit.nc"), str(source), "--out", str(tmp_path / "map.tif")]) == 0
    with rasterio.open(tmp_path / "map.tif") as written:
        assert (written.crs, written.transform) == ("EPSG:3067", GRID)
        assert np.isnan(written.nodata)
        layers = pd.DataFrame(written.read().reshape(9, -1).T, columns=written.descriptions)
    assert_allclose(layers[list("abc")], fit.predict(cells), 1e-6)
    assert_allclose(layers[["a_se", "b_se", "c_se"]], fit.predict_se(cells, of="plot"), 1e-6)
    assert layers[list("abc")].isna().sum().tolist() == [11, 11, 10]
    x = training.query("group == 0" if by else "group >= 0").assign(one=1)[["one", "z", "u"]].to_numpy()
    inverse, far = np.linalg.inv(x.T @ x), np.array([1, 40, cells["u"][4]])
    assert layers["c_extrapolation"][4] == pytest.approx(far @ inverse @ far / np.diag(x @ inverse @ x.T).max(), 1e-6)
    with rioxarray.open_rasterio(source, band_as_variable=True) as opened:
        arrays = {band.attrs["long_name"]: band for band in opened.values()}
        for given in (source, arrays):
            pd.testing.assert_frame_equal(
                fit.totals(given, "group"), fit.totals(cells.dropna(how="all"), "group", 0.0256)
            )


def test_open_ground_is_no_data_with_a_warning(tmp_path, cells):
    cells.loc[0, "x"] = 0
    files = [write_raster(tmp_path / f"{name}.tif", cells[[name]]) for name in "xzu"]
    with pytest.warns(sy.SympatryWarning, match="1 cells with data have no prediction of 'a'"):
        path = sy.SUR(CURVED).fit(plots()).predict_raster(files, tmp_path / "map.tif")
    with rasterio.open(path) as written:
        assert np.isnan(written.read()[:, 0, 0]).tolist() == [True] * 3 + [False] * 6


def test_mistakes_in_rasters(tmp_path, cells, monkeypatch):
    fit, first = sy.SUR(EQUATIONS).fit(plots()), write_raster(tmp_path / "first.tif", cells[["x", "z"]])
    shifted = write_raster(tmp_path / "u.tif", cells[["u"]], rasterio.Affine(16, 0, 0, 0, -16, 0))
    (tmp_path / "text.tif").write_text("no")
    whole = write_raster(tmp_path / "map.tif", cells)
    mistakes = {"no band 'u'": first, "differ in origin": [first, shifted], "not a raster": tmp_path / "text.tif"}
    for message, source in (mistakes | {"being read": whole}).items():
        with pytest.raises(sy.SympatryError, match=message):
            fit.predict_raster(source, whole)
    monkeypatch.setitem(sys.modules, "rioxarray", None)
    with pytest.raises(sy.SympatryError, match=r'-m pip install "sympatry\[raster\]"'):
        fit.predict_raster(first, whole)


def test_an_area_may_be_a_numpy_number():
    fit = sy.SUR(EQUATIONS).fit(table := plots(0))
    assert_allclose(fit.totals(table, area=np.int64(2))["total"], 2 * fit.predict().sum())
