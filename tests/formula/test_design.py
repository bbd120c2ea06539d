import contextlib

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sympatry.errors import SympatryError
from sympatry.formula import Design, Units, check_rank, describe_columns, evaluate, parse_formula

RANDOM = np.random.default_rng(1)
TABLE = pd.DataFrame(
    {
        "x": RANDOM.uniform(1, 9, 60),
        "z": RANDOM.normal(size=60),
        "a": RANDOM.choice(["wet", "dry", "Mid"], 60),
        "b": pd.Categorical(RANDOM.choice(["v", "u"], 60), ["v", "u"]),
        "c": RANDOM.choice(["p", "q"], 60),
        "n": RANDOM.choice([1, 2, 10], 60),
        "f": RANDOM.choice([1.0, 2.0], 60),
        "t": RANDOM.random(60) < 0.5,
        "soil dry": RANDOM.uniform(1, 2, 60),
    },
    index=[f"s{i}" for i in range(60)],
)
VARIABLES = [*"xzabct", "C(n)", "C(f)", "log(x)", "scale(z)", "poly(x, 2)", "bs(z, df=4)", "I(x**2)", "`soil dry`"]


def learn(text, table=TABLE, **options):
    return Design.learn(parse_formula(text).fixed, table, **options)


def joined(parts):
    return st.builds("({}) {} ({})".format, parts, st.sampled_from(["+", "+", ":", "*"]), parts)


@settings(max_examples=150)
@given(
    st.builds(
        "{}{}".format, st.sampled_from(["", "0 + "]), st.recursive(st.sampled_from(VARIABLES), joined, max_leaves=5)
    )
)
@example("a:b:c")
@example("c + a:b:c")
@example("0 + x:a + b")
@example("a/b + (x + z + c)**2")
@example("poly(x, 3, raw=True) + center(z) + bs(z, 5, degree=2) + log(`soil dry`)")
@example("I(x**-1) + I((x*z)/2e3 - (z - 1.50)) + I(-x**2) + I(z > 0) + I(a == 'wet') + np.sqrt(x)")
def test_names_and_values_agree_with_formulaic(text):
    expected = formulaic.model_matrix(text, TABLE)
    design = learn(text)
    assert design.names == list(expected.columns)
    np.testing.assert_allclose(design.values, expected.to_numpy(dtype=float), atol=1e-10)
    # A few rows alone have other means, knots and levels, which must not be learnt again.
    np.testing.assert_array_equal(design.matrix(TABLE.iloc[3:5]), design.values[3:5])


# From predict() on each basis in R 4.5.3, learnt on x = c(1, 2, 4, 7, 9, 10, 15), at c(0, 5, 20).
R_BASES = {
    "poly(x, 2)": [[-0.5658426253, 0.7011849822], [-0.1532490444, -0.2717493694], [1.0845316985, 2.4431868555]],
    "ns(x, 3)": [
        [0.07475382157, -0.2118024944, 0.1370486729],
        [-0.01529225660, 0.5628085799, -0.3631007388],
        [-1.08968609865, 0.5874439462, 1.5022421525],
    ],
    "bs(x, 5)": [
        [-1.514467593, 0.1470734127, -0.002976190476, 0, 0],
        [0.2, 0.6155844156, 0.182762691854, 0.001652892562, 0],
        [0, -0.1352813853, 1.759477895842, -6.786233547597, 6.162037037],
    ],
}


@pytest.mark.parametrize("basis", R_BASES)
def test_bases_extend_to_new_values_as_in_r(basis):
    design = learn(f"0 + {basis}", pd.DataFrame({"x": [1, 2, 4, 7, 9, 10, 15]}))
    np.testing.assert_allclose(design.matrix(pd.DataFrame({"x": [0, 5, 20]})), R_BASES[basis], atol=1e-8)


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("I(x^2)", "I(x ** 2)", TABLE.x**2),
        ("I(-x^2^0.5)", "I(-x ** 2 ** 0.5)", -(TABLE.x ** (2**0.5))),
        ("scale(x)", "scale(x)", (TABLE.x - TABLE.x.mean()) / TABLE.x.std(ddof=1)),
        ("scale(x, scale=F)", "scale(x, scale=False)", TABLE.x - TABLE.x.mean()),
        ("poly(x, 1, raw=TRUE)", "poly(x, 1, raw=True)[0]", TABLE.x),
        ("I(x - mean(x))", "I(x - mean(x))", TABLE.x - TABLE.x.mean()),
        ("log(x, 2)", "log(x, 2)", np.log2(TABLE.x)),
        ("sin(2*pi*x)", "sin(2 * pi * x)", np.sin(2 * np.pi * TABLE.x)),
        ("I(!x > 3 & z < 0)", "I(!x > 3 & z < 0)", (TABLE.x <= 3) & (TABLE.z < 0)),
        ("I(n %in% c(1, 10))", "I(n %in% c(1, 10))", TABLE.n != 2),
        ("ifelse(a != 'dry', x, 0)", "ifelse(a != 'dry', x, 0)", TABLE.x * (TABLE.a != "dry")),
        ("as.factor(n)", "as.factor(n)[T.10]", TABLE.n == 10),
        ("factor(z > 0)", "factor(z > 0)[T.True]", TABLE.z > 0),
        ('C(c, ref="q")', "C(c, ref='q')[T.p]", TABLE.c == "p"),
        ("relevel(factor(n), ref=10)", "relevel(factor(n), ref=10)[T.2]", TABLE.n == 2),
        ("factor(c, levels=c('q', 'r', 'p'))", "factor(c, levels=c('q', 'r', 'p'))[T.p]", TABLE.c == "p"),
    ],
)
def test_r_spellings_keep_their_meaning(text, name, expected):
    design = learn(text)
    assert design.names[-1] == name
    np.testing.assert_allclose(design.values[:, -1], expected)
    np.testing.assert_array_equal(design.matrix(TABLE.iloc[:1]), design.values[:1])


def test_each_column_knows_its_term():
    assert learn("a * x").terms == ["Intercept", "a", "a", "x", "a:x", "a:x"]


def test_unused_categories_are_dropped_and_their_order_kept():
    table = pd.DataFrame({"g": pd.Categorical(["low", "high", "mid"], ["none", "low", "mid", "high"])})
    assert learn("g", table).names == ["Intercept", "g[T.mid]", "g[T.high]"]


def test_new_levels_are_matched_whatever_their_type():
    design = learn("0 + g", pd.DataFrame({"g": pd.Categorical(["7", "8"])}))
    assert design.matrix(pd.DataFrame({"g": [8.0, 7.0]})).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("shared(c)", ["c[T.q]"]),
        ("0 + shared(c)", ["c[p]", "c[q]"]),
        ("0 + b + shared(c)", ["c[T.q]"]),
        ("x + shared(x:c)", ["x:c[T.q]"]),
        ("x", []),
    ],
)
def test_shared_terms_are_coded_against_the_fixed_ones(text, names):
    design = Design.learn(parse_formula(text).shared, TABLE)
    assert design.names == names
    assert design.matrix(TABLE).shape == (60, len(names))


@pytest.mark.parametrize(
    ("text", "change", "message"),
    [
        ("soil_dry", {}, "no column 'soil_dry'. Did you mean 'soil dry'"),
        ("poly(x, 2)", {"x": np.nan}, "'x' has no value for row 's3'.*drop_missing"),
        ("I(x > 2)", {"x": np.nan}, "'x' has no value for row 's3'"),
        ("a", {"a": None}, "'a' has no value for row 's3'"),
        ("x", {"x": np.inf}, "not a finite number for row 's3'"),
        ("scale(log(x))", {"x": 0}, r"log\(x\) is not a finite number for row 's3'"),
        ("x:z", {"x": 1e200, "z": 1e200}, "too large"),
        ("log(a)", {}, "'a' should hold numbers"),
        ("C(x > 0)", {}, "only the level 'True'"),
        ("C(a, ref='Dry')", {}, "Did you mean 'dry'"),
        ("I(a == 'wett')", {}, "Did you mean 'wet'"),
        ("poly(n, 3)", {}, "distinct values"),
        ("bs(x, 2)", {}, "at least 3"),
        ("C(x):C(z):a", {}, "limits"),
    ],
)
def test_mistakes_name_the_column_and_the_rows(text, change, message):
    table = TABLE.copy()
    for name, value in change.items():
        table.loc["s3", name] = value
    with pytest.raises(SympatryError, match=message):
        learn(text, table)


def test_an_unseen_level_is_refused():
    with pytest.raises(SympatryError, match=r"'wett' for row 's0'.*Did you mean 'wet'"):
        learn("a").matrix(TABLE.iloc[:1].assign(a="wett"))


def test_messages_about_traits_speak_of_species():
    with pytest.raises(SympatryError, match="trait 'height' has no value for species 'Pinus'"):
        learn("height", pd.DataFrame({"height": [1, np.nan]}, index=["Carex", "Pinus"]), noun="species")


def test_a_response_may_be_missing_but_not_impossible():
    table = pd.DataFrame({"y": [4, np.nan, -1]})
    response = parse_formula("sqrt(y) ~ 1").response
    np.testing.assert_array_equal(evaluate(response, table[:2], allow_missing=True), [2, np.nan])
    with pytest.raises(SympatryError, match="no value for row '1'"):
        evaluate(response, table[:2])
    with pytest.raises(SympatryError, match="not a finite number for row '2'"):
        evaluate(response, table, allow_missing=True)


@pytest.mark.parametrize("rows", [24, 50_000])
def test_powers_of_raw_years_are_told_from_collinear_columns(rows):
    table = pd.DataFrame({"year": 2000 + np.arange(rows) % 6, "x": np.sin(np.arange(rows))})
    design = learn("x + year + I(year^2) + I(year^3)", table)
    check_rank(design.values, design.names)
    design = learn("x + year + I(year^2) + I((year - 2002)^2)", table)
    with pytest.raises(SympatryError, match=r"columns 'Intercept', 'year', 'I.*, 'I.* are collinear"):
        check_rank(design.values, design.names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a + x + z + I(x / 3 - z)", r"columns 'x', 'z', 'I\(x / 3 - z\)' are collinear"),
        ("z + I(x > 0)", r"'I\(x > 0\)' is constant"),
        ("z + I(x < 0)", r"'I\(x < 0\)' is zero"),
        ("z + C(x)", "61 columns.*60 rows"),
    ],
)
def test_dependent_columns_are_named(text, message):
    design = learn(text)
    with pytest.raises(SympatryError, match=message):
        check_rank(design.values, design.names)


AWKWARD = TABLE.iloc[:8].assign(
    gap=[np.nan, *range(7)], one="k", day=pd.date_range("2020-01-01", periods=8), big=1e200, mixed=[1, "a"] * 4
)
ATOMS = st.sampled_from([*"xzabnt012", "gap", "one", "day", "big", "mixed", "'wet'", "TRUE", "2.5", "c(2, 3)", "c()"])
FUNCTIONS = "I log sqrt scale center poly bs ns C relevel factor mean sd ifelse pmin offset shared latent rw cbind"
KEYWORDS = ["", "", "", "by=", "raw=", "knots=", "Boundary.knots=", "ref=", "levels=", "center=", "scale=", "df="]


def combined(parts):
    operators = st.sampled_from(["+", "-", "*", ":", "/", "^", "|", "||", "%in%", "==", ">", "&", "%%", "+-", "+!"])
    functions = st.sampled_from(FUNCTIONS.split())
    return (
        st.builds("({} {} {})".format, parts, operators, parts)
        | st.builds("{}({})".format, functions, parts)
        | st.builds("{}({}, {}{})".format, functions, parts, st.sampled_from(KEYWORDS), parts)
    )


@settings(max_examples=500)
@given(st.recursive(ATOMS, combined, max_leaves=5) | st.text("xa1 ~+-*:^()|,=`'.%\n", max_size=12))
@example("a:'\n'")
def test_any_formula_gives_finite_numbers_or_a_clear_error(text):
    with contextlib.suppress(SympatryError):
        formula = parse_formula(text)
        for terms in [formula.fixed, formula.shared, *(term.slopes for term in formula.random)]:
            design = Design.learn(terms, AWKWARD)
            assert np.isfinite(design.values).all()
            np.testing.assert_array_equal(design.matrix(AWKWARD), design.values)
            check_rank(design.values, design.names)
        for offset in formula.offsets:
            assert np.isfinite(evaluate(offset, AWKWARD)).all()
        for term in formula.random:
            Units.learn(term.grouping, AWKWARD)
        describe_columns(formula, AWKWARD)
    with contextlib.suppress(SympatryError):
        response = parse_formula(f"I({text}) ~ 1").response
        assert parse_formula(f"{response.code} ~ 1").response == response
        assert not np.isinf(evaluate(response, AWKWARD, allow_missing=True)).any()
