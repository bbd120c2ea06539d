from itertools import pairwise

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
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
        for name in dir(plots):
            ax = Figure((5, 4)).add_subplot()
            assert getattr(plots, name)(ax=ax) is ax
            assert ax.has_data()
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
    for ax in (fit.plot.coefficients(), fit.plot.coefficients("x"), fit.plot.associations()):
        ax.figure.draw_without_rendering()
        boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
        assert len(boxes) >= min(species, 40)
        assert all(upper.y0 >= lower.y1 for upper, lower in pairwise(boxes))
        assert min(box.x0 for box in boxes) >= 0


def test_mistakes_are_named(fit):
    with pytest.raises(sy.SympatryError, match="no plot 'rhat'"):
        fit.plot.rhat()
    with pytest.raises(sy.SympatryError, match="no term 'z'"):
        fit.plot.coefficients("z")
    with pytest.raises(sy.SympatryError, match="no measure 'rmse'"):
        sy.cross_validate(fit, folds=None).plot.prevalence("rmse")
