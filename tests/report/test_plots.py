from itertools import pairwise

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from simulation import simulate
from small_survey import survey

import sympatry as sy

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")
MODEL = sy.Model("~ x + half + latent(2, by=mire)", "binomial", "probit", traits="~ height")


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(survey().assign(y=np.arange(90) % 7))


@pytest.fixture(autouse=True)
def pyplot():
    matplotlib.use("agg")
    from matplotlib import pyplot

    yield pyplot
    pyplot.close("all")


def test_plots_draw_on_the_given_axes_and_leave_its_figure_alone(fit, pyplot):
    comparison = sy.compare({"$a$": fit, "_b": fit}, folds=None)
    for plots in (fit.plot, comparison.plot):
        for name in set(dir(plots)) - {"optima", "inclusion"}:  # these need terms of their own
            ax = Figure((5, 4)).add_subplot()
            assert getattr(plots, name)(ax=ax) is ax
            assert ax.has_data()
            assert len(sy.plotted(ax))
            assert ax.figure.get_size_inches().tolist() == [5, 4]
            ax.figure.draw_without_rendering()
    assert not pyplot.get_fignums()


def test_intervals_stand_beside_their_species(fit):
    ax, slopes = fit.plot.coefficients("x"), fit.coefficients().query("term == 'x'").set_index("response")
    names = [label.get_text().replace(r"\$", "$") for label in ax.get_yticklabels()]
    drawn = np.array(ax.collections[0].get_segments())
    assert drawn[:, :, 0] == pytest.approx(slopes.loc[names, ["lower", "upper"]].to_numpy())
    assert drawn[:, 0, 1].tolist() == ax.get_yticks().tolist()


def test_associations_stand_beside_their_species(fit):
    ax = fit.plot.associations(most=8)
    names = [label.get_text().replace(r"\$", "$") for label in ax.get_yticklabels()]
    assert len(names) == 8
    assert np.asarray(ax.images[0].get_array()) == pytest.approx(fit.associations().loc[names, names].to_numpy())


@pytest.mark.parametrize("species", [12, 300])
def test_names_neither_overlap_nor_leave_the_figure(species):
    fit = MODEL.fit(survey(species=species))
    plot = fit.plot
    for ax in (plot.coefficients(), plot.coefficients("x"), plot.associations(), plot.partition(), plot.contrast()):
        ax.figure.draw_without_rendering()
        boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
        assert len(boxes) >= min(species, 40)
        assert all(upper.y0 >= lower.y1 for upper, lower in pairwise(boxes))
        assert min(box.x0 for box in boxes) >= 0


def test_plotted_gives_the_numbers_that_were_drawn(fit):
    ax = fit.plot.gradient("x", responses="$a_1$")
    assert ax.lines[0].get_xydata() == pytest.approx(sy.plotted(ax)[["x", "estimate"]].to_numpy())
    assert sy.plotted(ax)["estimate"].tolist() == fit.gradient("x").query("response == '$a_1$'")["estimate"].tolist()
    ax = fit.plot.ordination(ellipses="both", arrows=["x"])
    species = sy.plotted(ax).query("kind == 'species'")
    assert np.asarray(ax.collections[1].get_offsets()) == pytest.approx(species[["axis1", "axis2"]].to_numpy())
    assert (species["axis1"] / species["stretch"]).tolist() == pytest.approx(fit.ordination()["axis1"][-12:].tolist())
    ax = fit.plot.partition()
    widths = [np.ptp(path.vertices[:, 0]) for path in ax.collections[-1].get_paths()]
    residual = sy.plotted(ax).query("part == 'residual'")
    assert widths == pytest.approx(residual["estimate"].tolist())
    assert [label.get_text().replace(r"\$", "$") for label in ax.get_yticklabels()] == residual["response"].tolist()


def test_a_grid_is_mapped_cell_by_cell(fit):
    grid = pd.DataFrame({"east": [0, 10, 0, 10], "north": [0, 0, 5, 5], "x": [-1, 0, np.nan, 1]})
    ax = fit.plot.map(grid, x="east", y="north", at={"half": 0}, skip=True)
    richness = fit.predict(grid, of="richness", at={"half": 0}, skip=True)["richness"].to_numpy()
    assert sy.plotted(ax)["estimate"].to_numpy() == pytest.approx(richness, nan_ok=True)
    shades = matplotlib.colormaps["viridis"]((richness - np.nanmin(richness)) / np.ptp(richness[[0, 1, 3]]), bytes=True)
    assert (ax.images[0].get_array().reshape(4, 4)[[0, 1, 3]] == shades[[0, 1, 3]]).all()


def test_coefficients_stand_in_the_order_of_the_tree():
    data = simulate("gaussian", species=4).survey
    related = sy.read_survey(data.species, data.sites, tree="((sp0:1,sp2:1):3,(sp1:2,sp3:2):2);")
    ax = sy.Model("~ x + zone", "gaussian").fit(related).plot.coefficients()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["sp0", "sp2", "sp1", "sp3"]
    lengths = np.array([np.ptp(join[:, 0]) for join in ax.collections[-1].get_segments()])
    assert lengths / lengths[0] == pytest.approx([1, 2, 3])


def test_mistakes_are_named(fit):
    with pytest.raises(sy.SympatryError, match="no plot 'rhat'"):
        fit.plot.rhat()
    with pytest.raises(sy.SympatryError, match="no term 'z'"):
        fit.plot.coefficients("z")
    with pytest.raises(sy.SympatryError, match="no measure 'rmse'"):
        sy.cross_validate(fit, folds=None).plot.prevalence("rmse")
