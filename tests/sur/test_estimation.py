import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sur_plots import EQUATIONS, SIGMA, gls, plots, stacked

import sympatry as sy

SEEDS = st.integers(0, 10**6)
FEW = settings(max_examples=15)


@FEW
@given(SEEDS, st.sampled_from([0.0, 0.3]), st.sampled_from([None, "w"]))
def test_gls_is_the_textbook_estimator(seed, missing, weights):
    table = plots(seed, missing=missing)
    fit = sy.SUR(EQUATIONS, covariance=SIGMA, weights=weights).fit(table)
    x, y, omega = stacked(table, SIGMA, weights)
    beta, covariance = gls(x, y, omega)
    assert_allclose(fit.coefficients()["estimate"], beta, 1e-8)
    assert_allclose(fit.coefficients()["upper"], beta + 1.959964 * np.diag(covariance) ** 0.5, 1e-6, 1e-7)
    assert_allclose(fit.vcov(), covariance, 1e-7, 1e-12)
    assert fit.loglik == pytest.approx(stats.multivariate_normal.logpdf(y, x @ beta, omega))


@FEW
@given(SEEDS, st.sampled_from(["fgls", "iterated", "wls"]))
def test_the_same_regressors_give_ols(seed, method):
    table = plots(seed)
    found = sy.SUR({name: f"{name} ~ x + z" for name in "abc"}).fit(table, method).coefficients()
    x = table.assign(one=1)[["one", "x", "z"]].to_numpy()
    beta, squares, *_ = np.linalg.lstsq(x, table[list("abc")])
    assert_allclose(found["estimate"], beta.T.ravel(), 1e-9, 1e-12)
    assert_allclose(found["se"] ** 2, np.outer(squares / 57, np.diag(np.linalg.inv(x.T @ x))).ravel(), 1e-9)


@FEW
@given(SEEDS, st.integers(-9, 9), st.integers(-9, 9), st.sampled_from(["fgls", "iterated", "ols"]), st.booleans())
def test_results_follow_a_change_of_units(seed, response, covariate, method, robust):
    table, b, x = plots(seed, missing=0.1 * (seed % 2)), 10.0**response, 10.0**covariate
    model = sy.SUR(EQUATIONS, errors="robust" if robust else None)
    before, after = model.fit(table, method), model.fit(table.assign(b=table["b"] * b, x=table["x"] * x), method)
    factor = np.array([1, 1 / x, b, b / x, b, 1, 1, 1])[:, None]
    columns = ["estimate", "se"]
    assert_allclose(after.coefficients()[columns], before.coefficients()[columns] * factor, 1e-9)
    assert after.mcelroy_r2 == pytest.approx(before.mcelroy_r2, 1e-9)


def test_nearly_collinear_terms_keep_their_digits():
    table = plots().assign(year=lambda t: 2000 + t["x"])
    raw, centred = (sy.SUR(EQUATIONS | {"a": f"a ~ {x} + I({x}^2)"}).fit(table) for x in ("year", "x"))
    assert_allclose(raw.predict(interval=0.9), centred.predict(interval=0.9), 1e-8)


def test_iterating_with_missing_responses_maximises_the_likelihood():
    table = plots(3, 30, missing=0.2)
    fit = sy.SUR(EQUATIONS, divisor="n").fit(table, "iterated")

    def at(values):
        root = np.zeros((3, 3))
        root[np.tril_indices(3)] = values
        x, y, omega = stacked(table, root @ root.T)
        beta = gls(x, y, omega)[0]
        residual = y - x @ beta
        return (np.linalg.slogdet(2 * np.pi * omega)[1] + residual @ np.linalg.solve(omega, residual)) / 2, beta

    best = optimize.minimize(lambda values: at(values)[0], np.linalg.cholesky(SIGMA)[np.tril_indices(3)])
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)
    assert_allclose(fit.coefficients()["estimate"], at(best.x)[1], atol=1e-4)


@pytest.mark.parametrize("divisor", ["max", "theil"])
def test_other_divisors(divisor):
    table = plots()
    designs = [table.assign(one=1)[["one", *terms]].to_numpy() for terms in ("x", "xz", "zu")]
    makers = [np.eye(60) - x @ np.linalg.pinv(x) for x in designs]
    residuals = np.array([maker @ table[name] for maker, name in zip(makers, "abc", strict=True)])
    theil = [[np.trace(one @ other) for one in makers] for other in makers]
    expected = residuals @ residuals.T / (theil if divisor == "theil" else 60 - np.maximum.outer([2, 3, 3], [2, 3, 3]))
    assert_allclose(sy.SUR(EQUATIONS, divisor=divisor).fit(table).residual_covariance(used=True), expected)


@pytest.mark.parametrize("cluster", [None, "group"])
@pytest.mark.parametrize("method", ["ols", "fgls"])
def test_sandwich_errors(method, cluster):
    table = plots(missing=0.2)
    fit = sy.SUR(EQUATIONS, weights="w", errors=None if cluster else "robust", cluster=cluster).fit(table, method)
    x, y, omega = stacked(table, fit.residual_covariance(used=True), "w")
    beta, bread = gls(x, y, omega)
    seen = table[list("abc")].notna()
    units = np.tile(table[cluster] if cluster else table.index, 3)[seen.to_numpy().T.ravel()]
    scores = pd.DataFrame(x * np.linalg.solve(omega, y - x @ beta)[:, None]).groupby(units).sum().to_numpy()
    n = seen.sum().to_numpy()
    groups = np.array([table.loc[seen[name], "group"].nunique() for name in "abc"]) if cluster else n
    scores = scores * np.repeat((n - 1) / (n - [2, 3, 3]) * groups / (groups - 1), [2, 3, 3]) ** 0.5
    assert_allclose(fit.vcov(), bread @ scores.T @ scores @ bread, 1e-7, 1e-12)


def test_ols_allows_for_correlation_across_equations():
    fit = sy.SUR(EQUATIONS).fit(plots(), "ols")
    x, _, omega = stacked(plots(), fit.residual_covariance())
    assert_allclose(fit.vcov(), np.linalg.pinv(x) @ omega @ np.linalg.pinv(x).T, 1e-8, 1e-14)  # some are exactly 0


def test_restrictions_equal_substitution():
    table = plots()
    texts = ["2*b_I(x*z) - 1 = -(a_(Intercept) - 3)/4 + a_Intercept/4 - 0.75", "a_x = c_u = 1"]
    restricted = sy.SUR(EQUATIONS | {"b": "b ~ x + I(x * z)"}, restrictions=texts, covariance=SIGMA).fit(table)
    equations = {"a": "a ~ offset(x)", "b": "b ~ x + offset(x * z / 2)", "c": "c ~ z + offset(u)"}
    substituted = sy.SUR(equations, covariance=SIGMA).fit(table)
    assert_allclose(restricted.predict(interval=0.95), substituted.predict(interval=0.95))
    fixed = restricted.coefficients().query("se == 0")
    assert fixed["estimate"].tolist() == pytest.approx([1, 0.5, 1])
    assert fixed["p_value"].isna().all()


def test_a_row_may_lack_an_equation_altogether():
    table = plots()
    table.loc[:4, ["c", "u"]] = np.nan
    fit = sy.SUR(EQUATIONS).fit(table)
    assert fit.goodness()["rows"].tolist() == [60, 60, 55]
    assert fit.predict().isna().sum().tolist() == [0, 0, 5]
    with pytest.warns(sy.SympatryWarning, match="covariate is missing for rows '0', '1'"):
        fit.predict(table)


@pytest.mark.parametrize(
    ("equations", "options", "message"),
    [
        (
            {"total": "total ~ x + z + u"},
            {},
            "singular: of the equations 'a', 'b', 'total', one has a response that is a sum",
        ),
        ({"again": "a ~ x"}, {}, "singular: the residuals of the equations 'a', 'again' are linearly dependent"),
        ({"c": "c ~ log(a)"}, {}, "a is the response of the equation 'a' and a regressor in 'c'"),
        (
            {"c": "sqrt(below) ~ z"},
            {},
            r"equation 'c': sqrt\(below\) is not a finite number for row '7'.*none below zero",
        ),
        ({"c": "I(1 / c) ~ z"}, {}, "equation 'c': .* cannot be turned back"),
        ({"c": "c ~ z + I(2 * z)"}, {}, "equation 'c': .*collinear"),
        ({"c": "c ~ (1 | group)"}, {}, "no group"),
        ({"c": "~ z"}, {}, "one response"),
        ({"c": "twice ~ x"}, {}, "'c' fits every row exactly"),
        ({}, {"restrictions": "a_xx = 0"}, "no coefficient 'a_xx'.*Did you mean 'a_x'"),
        ({}, {"restrictions": "a_x * b_x = 0"}, "not linear"),
        ({}, {"restrictions": ["a_x = 0", "2 * a_x = 1"]}, "repeats or contradicts"),
        ({}, {"weights": "below"}, "not above zero for row '7'"),
        ({}, {"covariance": np.ones((3, 3))}, "positive definite"),
        ({}, {"errors": "clustered"}, "go together"),
        ({}, {"by": "x"}, "In the block .*: In the equation 'a': 1 rows are too few"),
    ],
)
def test_mistakes_name_the_equations_and_the_cause(equations, options, message):
    table = plots().eval("total = a + b\ntwice = 2 * x").assign(below=lambda t: t["c"].mask(t.index == 7, -1))
    with pytest.raises(sy.SympatryError, match=message):
        sy.SUR(EQUATIONS | equations, **options).fit(table)


def test_a_rounded_sum_is_cautioned():
    table = plots().assign(total=lambda t: (t["a"] + t["b"]).round(2))
    with pytest.warns(sy.SympatryWarning, match="'a', 'b', 'total' nearly determine"):
        sy.SUR({"a": "a ~ x", "b": "b ~ x + z", "total": "total ~ x + u"}).fit(table)


@pytest.mark.parametrize("column", ["a", "x"])
@pytest.mark.parametrize(("unit", "how"), [(1e200, "large"), (1e-158, "small")])
def test_values_whose_squares_overflow_are_named(column, unit, how):
    table = plots(0)
    with pytest.raises(sy.SympatryError, match=f"equation 'a': The values of '{column}' are too {how}"):
        sy.SUR(EQUATIONS).fit(table.assign(**{column: table[column] * unit}))
