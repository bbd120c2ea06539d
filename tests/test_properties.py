"""Any small table, formula or tree gives a finite result or a SympatryError."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import sympatry as sy
from sympatry.data.newick import parse_newick
from sympatry.model.kinship import Correlation, Kinship

pytestmark = pytest.mark.filterwarnings("ignore::sympatry.SympatryWarning")

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.normal(size=24), "z": RNG.uniform(1, 9, 24), "t": np.arange(24) % 6})
ROWS = ROWS.assign(g=list("abc") * 8, y=RNG.normal(size=24), **{"a b": RNG.normal(size=24), "höjd": RNG.random(24)})

ATOMS = st.sampled_from(
    ["x", "z", "g", "t", "`a b`", "höjd", "0", "1", "2", "3", "1e9", "0.5", "'a'", "TRUE", "nosuch"]
)
FUNCTIONS = "I C log sqrt exp scale center poly bs ns factor offset shared latent ar1 rw gp car abs cbind".split()  # noqa: SIM905
OPERATORS = [*"+++-*:/^|&<,", "**", "==", "||", " %in% ", "%%", ", by=", ", ref=", ", df=", ", raw="]
FORMULAS = st.recursive(
    ATOMS,
    lambda inner: (
        st.tuples(inner, st.sampled_from(OPERATORS), inner).map("".join)
        | st.tuples(st.sampled_from([*FUNCTIONS, "", "", "-", "!"]), inner).map("{0[0]}({0[1]})".format)
    ),
    max_leaves=6,
)

LENGTHS = st.sampled_from([":1", ":0.5", ":2", ":0", ":1e-12", ":1e12", ":1e-320", ":9e99"])
NOISE = st.sampled_from([*"(),:;'[] \n", "a", "''", "-1", "nan", "inf", "1_0", "e", "[&R]", "ä"])


@st.composite
def trees(draw):
    branches = list("abcd")
    while len(branches) > 1:
        size = draw(st.integers(1 if len(branches[0]) < 9 else 2, len(branches)))
        joined = ",".join(branch + draw(LENGTHS) for branch in branches[:size])
        branches = draw(st.permutations([f"({joined})", *branches[size:]]))
    text = branches[0] + ";"
    for noise in draw(st.lists(NOISE, max_size=2)):
        at = draw(st.integers(1, len(text)))
        text = text[:at] + noise + text[at + draw(st.integers(0, 1)) :]
    return text


ODD_CELLS = st.sampled_from(["", "NA", "x", "-1", "0.5", "1e6", "1e300", "1e-300", '"1,5"', "TRUE", "007", "inf", " "])


@st.composite
def tables(draw, header, largest):
    """CSV text of small whole numbers, with a few odd cells."""
    width = header.count(",")
    rows = draw(
        st.lists(st.lists(st.integers(0, largest).map(str), min_size=width, max_size=width), min_size=1, max_size=12)
    )
    for cell in draw(st.lists(ODD_CELLS, max_size=2)):
        draw(st.sampled_from(rows))[draw(st.integers(0, width - 1))] = cell
    return "\n".join([header, *(f"s{i},{','.join(row)}" for i, row in enumerate(rows))])


def assert_finite(result):
    assert np.isfinite(result.coefficients()["estimate"]).all()
    assert np.isfinite(result.predict().to_numpy()).all()


def check_formula(text):
    with suppress(sy.SympatryError):
        assert_finite(sy.Model(f"y ~ {text}").fit(ROWS))


def check_tree(text):
    with suppress(sy.SympatryError):
        tree = sy.read_survey(pd.DataFrame(1, ["s"], list("abcd")), tree=text).tree
        correlation = Correlation(Kinship(tree), 0.5)
        assert np.isfinite(correlation.log_determinant)
        np.testing.assert_allclose(np.linalg.inv(correlation.solve(np.eye(4))).diagonal(), 1, atol=1e-4)


@settings(max_examples=200)
@given(FORMULAS)
def test_any_formula(text):
    check_formula(text)


@settings(max_examples=200)
@given(trees())
@example("(a:1,b:1,c:1e-320,d:1e12);")
def test_any_tree(text):
    check_tree(text)


def test_a_tree_may_be_as_deep_as_it_has_tips():
    parents, _, names = parse_newick("(" * 20_000 + "a:1" + "".join(f",t{i}:1):1" for i in range(20_000)) + ";")
    assert (len(parents), len(names)) == (40_001, 20_001)


MODELS = {
    "poisson": lambda path: sy.Model("a ~ b + c", "poisson").fit(path),
    "groups": lambda path: sy.Model("a ~ b + (1 | c)").fit(path),
    "sur": lambda path: sy.SUR({"a": "a ~ c", "b": "b ~ 1"}).fit(path),
    "selection": lambda path: sy.Selection("a ~ b + c").fit(path),
    "presences": lambda path: sy.Model("~ latent(1)", "binomial", "probit").fit(sy.read_survey(path)),
    "counts": lambda path: sy.Model("~ 1", "negative_binomial").fit(sy.read_survey(path)),
}


@pytest.mark.parametrize("kind", MODELS)
def test_any_table(kind, tmp_path):
    @settings(max_examples=40)
    @given(tables("site,a,b,c", 1 if kind in ("selection", "presences") else 4))
    @example("site,a,b,c\ns0,0,3,3\ns1,0,1,0\ns2,007,2,1\ns3,1e300,0,0")
    @example("site,a,b,c\ns0,3,2,2\ns1,3,1,1\ns2,0,3,4\ns3,4,3,2\ns4,4,1,1\ns5,1,4,0\ns6,1,1e300,0\ns7,3,4,2")
    def check(text):
        (path := tmp_path / "table.csv").write_text(text)
        with suppress(sy.SympatryError):
            assert_finite(MODELS[kind](path))

    check()
