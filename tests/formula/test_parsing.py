import pickle

import pytest

from sympatry.errors import SympatryError
from sympatry.formula import parse_formula

# From terms() in R 4.5.3: the intercept, then the term labels.
R_TERMS = {
    "a*b:c": "1 a b:c a:b:c",
    "(a+b+c)^2-a:b": "1 a b c a:c b:c",
    "a/b/c": "1 a a:b a:b:c",
    "(a+b)/c": "1 a b a:b:c",
    "a/(b+c)": "1 a a:b a:c",
    "a+b%in%a": "1 a a:b",
    "a*b-1": "0 a b a:b",
    "-1+a": "0 a",
    "a+(b-1)": "0 a b",
    "a-0": "1 a",
    "0+a+1": "1 a",
    "a:b+c+b:a": "1 c a:b",
    "a*b*c": "1 a b c a:b a:c b:c a:b:c",
    "a-(b-1)": "1 a",
    "a/b*c": "1 a c a:b a:c a:b:c",
    "(a+b)*(c+d)": "1 a b c d a:c a:d b:c b:d",
}


@pytest.mark.parametrize("text", R_TERMS)
def test_terms_expand_as_in_r(text):
    assert str(parse_formula("~" + text).fixed).split(" + ") == R_TERMS[text].split()


def test_the_parts_of_a_formula():
    formula = parse_formula("sqrt(v) ~ x + shared(z + (1|g)) + offset(log(e)) + (s || a/b) + rw(t, order=2) - 1")
    assert str(formula.response) == "sqrt(v)"
    assert (str(formula.fixed), str(formula.shared)) == ("0 + x", "0 + z")
    assert list(map(str, formula.offsets)) == ["log(e)"]
    assert formula.columns == ("x", "z", "e", "g", "s", "a", "b", "t")
    assert [(term.label, term.loadings, term.grouping, term.correlated) for term in formula.random] == [
        ("shared(1 | g)", "shared", ("g",), True),
        ("(1 + s || a)", "own", ("a",), False),
        ("(1 + s || a:b)", "own", ("a", "b"), False),
        ("rw(t, order=2)", "own", ("t",), True),
    ]
    assert (formula.random[-1].structure, formula.random[-1].options) == ("rw", {"order": 2})
    assert hash(pickle.loads(pickle.dumps(formula))) == hash(formula)


def test_latent_terms():
    terms = parse_formula("~ latent(2) + latent(3,by = `my mire`:year)").random
    assert [(term.label, term.rank, term.grouping) for term in terms] == [
        ("latent(2)", 2, ()),
        ("latent(3, by=`my mire`:year)", 3, ("my mire", "year")),
    ]


def test_a_switch_may_be_abbreviated_as_in_r():
    (term,) = parse_formula("~ latent(1, on=pH, residual=F, quadratic=T)").random
    assert (term.residual, term.quadratic) == (False, True)


def test_a_response_can_be_inspected():
    response = parse_formula("cbind(dead, n - dead) ~ 1").response
    assert response.is_call("cbind")
    assert list(map(str, response.arguments)) == ["dead", "n - dead"]


@pytest.mark.parametrize("name", ["soil.dry", "lämpö", "標高", "ऊँचाई", ".x", "T", "µg"])
def test_names_need_no_backticks(name):
    assert parse_formula(f"~ log({name})").columns == (name,)


def test_a_long_formula_is_not_a_deep_one():
    assert len(parse_formula("y ~ " + " + ".join(f"x{i}" for i in range(1500))).fixed.terms) == 1500


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Expected a column"),
        ("y ~ x +", "its end"),
        ("y ~ soil moisture", "backticks"),
        ("y ~ log(x", "closing parenthesis"),
        ("y ~ .", "name the columns"),
        ("y ~ x^2", r"I\(x \*\* 2\)"),
        ("y ~ 2 * x", r"I\(2 \* x\)"),
        ("y ~ 'x'", "reads no column"),
        ("y ~ x + 1 | g", "parentheses"),
        ("y ~ pol(x, 2)", "Did you mean 'poly'"),
        ("y ~ poly(x, degre=2)", "Did you mean 'degree'"),
        ("y ~ open(x)", "cannot call open"),
        ("system(y) ~ x", "cannot call system"),
        ("y ~ I(x[0])", "Cannot read"),
        ("~ x + shared(x)", "cannot be told apart"),
        ("~ a:b + shared(b:a)", "cannot be told apart"),
        ("~ (1 | g) + (1 + x | g)", "twice"),
        ("~ latent(2) + latent(3)", "twice"),
        ("~ x:latent(2)", "term of its own"),
        ("~ x:(1 | g)", "term of its own"),
        ("~ x - offset(e)", "subtracted"),
        ("~ offset(scale(e))", "which rows"),
        ("~ shared(latent(2))", "own loadings"),
        ("~ shared(1)", "needs a covariate"),
        ("~ (1 | a + b)", "Cannot group"),
        ("~ latent(2, by='mire')", "without quotes"),
        ("~ latent(1.5)", "whole number"),
        ("~ pH + latent(2, on=pH + wet)", "pH is both a term of its own and in latent"),
        ("~ latent(2, residual=FALSE)", "covariates of on="),
        ("~ latent(2, on=pH, by=site, residual=FALSE)", "units of the residual"),
        ("~ latent(2, on=pH, canonical='free')", "no kind of canonical"),
        ("~ latent(2, quadratic=1)", "TRUE or FALSE"),
        ("~ gp(x, x)", "one to three columns"),
        ("~ gp(x, y):ar1(x)", "different columns"),
        ("~ ar1(year, by=year)", "another column"),
        ("~ (1 | ar1(year))", "series in each group"),
        ("~ shared(select(x))", "outside shared"),
        ("~ per_species(log(x))", "plain names"),
        ("~ ar1(year | site)", "by=site"),
        ("~ pH:gp(x, y)", "term of its own"),
        pytest.param("~ " + "(" * 500 + "x" + ")" * 500, "nested", id="parentheses"),
        pytest.param("~ I(" + "x*" * 2000 + "x)", "nested", id="products"),
        pytest.param("~ " + "x + " * 9000 + "x", "limit", id="length"),
        pytest.param("~ " + "*".join("abcdefghijklmnop"), "2,000 terms", id="interactions"),
        pytest.param("~ I(x + " + "9" * 5000 + ")", "too large", id="number"),
        (None, "is text"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(SympatryError, match=message):
        parse_formula(text)
