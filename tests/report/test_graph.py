import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle
from small_survey import survey

import sympatry as sy

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"g": np.arange(40) % 8 + 1, "x": RNG.normal(size=40), "y": RNG.normal(size=40)})
AREAS = sy.read_survey(sites=TABLE, neighbours=sy.Neighbours.line(8))


def parse(dot):
    nodes = {key: (text, shape) for key, text, shape in re.findall(r'(n\d+) \[label="(.*)", shape=(\w+)', dot)}
    return dict(nodes.values()), {(nodes[a][0], nodes[b][0]) for a, b in re.findall(r"(n\d+) -> (n\d+)", dot)}


def test_the_hierarchical_normal_model():
    model = sy.Model("y ~ (1 | g)", priors={"Intercept": "uniform(0, 1000)", "sigma": "fixed(2)"})
    shapes, edges = parse(model.graph(format="dot"))
    assert edges == {
        ("uniform(0, 1000)", "Intercept"),
        ("Intercept", "mean"),
        ("sd(Intercept | g)", "(1 | g)"),
        ("(1 | g)", "mean"),
        ("g", "mean"),
        ("mean", r"y\ngaussian"),
        (r"sigma\n= 2", r"y\ngaussian"),
    }
    circles = {name for name, shape in shapes.items() if shape == "circle"}
    assert circles == {"Intercept", "sd(Intercept | g)", "(1 | g)", "mean"}
    dot = model.graph(TABLE, "dot")
    ((prior, _),) = parse(dot)[1] - edges
    assert prior.startswith("half_student_t(3, ")
    assert re.search(r'label="g \(8\)".*\n.*label="\(1 \| g\)".*\n *}', dot)


@pytest.mark.parametrize(
    "term", ["(x | g)", "(x || g)", "car(g)", "car(g, type='leroux')", "bym2(g)", "rw(g)", "ar1(g)"]
)
def test_the_formula_alone_gives_the_unknowns_that_the_data_give(term):
    model = sy.Model(f"y ~ x + {term}")
    bare, full = (parse(model.graph(data, "dot"))[0].items() for data in (None, AREAS))
    assert [name for name, shape in bare if shape == "circle"] == [name for name, shape in full if shape == "circle"]


def test_names_stay_text():
    model = sy.Model('y ~ `$a^"&lt;$`')
    assert r'label="$a^\"&amp;lt;$"' in model.graph(format="dot").replace("`", "")
    model.graph(ax=Figure().add_subplot()).figure.draw_without_rendering()
    with pytest.raises(sy.SympatryError, match="Did you mean 'dot'"):
        model.graph(format="dots")


@pytest.mark.parametrize("pooling", [True, False])
def test_a_communitys_plates_hold_what_is_repeated(pooling):
    model = sy.Model("~ x + shared(1 | mire) + latent(2)", "negative_binomial", traits="~ height", pooling=pooling)
    ax = Figure().add_subplot()
    assert model.graph(survey(), ax=ax) is ax
    boxes = [patch.get_bbox() for patch in ax.patches if isinstance(patch, Rectangle) and not patch.get_fill()]
    titles = [text for text in ax.texts if text.get_ha() == "right"]
    labels = {text.get_text().split()[0]: text.get_position() for text in ax.texts if text not in titles}

    def plates(name):
        return {t.get_text().split()[0] for t, box in zip(titles, boxes, strict=True) if box.contains(*labels[name])}

    assert plates("response") == {"species", "sites"}
    assert plates("coefficients") == plates("height") == plates("dispersion") == {"species"}
    assert plates("x") == plates("scores") == {"sites"}
    assert plates("shared") == {"mire"}
    assert not plates("trait")
    circles = [patch for patch in ax.patches if isinstance(patch, Circle)]
    assert all(np.hypot(*np.subtract(a.center, b.center)) > a.radius + b.radius for a, b in combinations(circles, 2))
