"""Every value that systemfit gave for three real data sets."""

import json

import numpy as np
import pandas as pd
import pytest

import sympatry as sy

FILES = {"forest_finland": "forest_finland.csv", "grunfeld": "grunfeld_wide.csv", "kmenta": "kmenta.csv"}


@pytest.fixture(params=FILES)
def case(request, shared):
    return read(shared, request.param)


def read(shared, name):
    reference = json.loads((shared / "reference" / f"sur_{name}.json").read_text())
    return reference["model"], reference["values"], shared / "data" / name / FILES[name]


def fitted(model, path, name):
    restrictions = model["restrictions"] if "restricted" in name else ()
    system = sy.SUR(model["equations"], restrictions=restrictions, divisor="n" if "nodfcor" in name else "geomean")
    return system.fit(path, "ols" if name == "ols" else "iterated" if "iterated" in name else "auto")


def close(found, expected, relative=1e-6):
    np.testing.assert_allclose(np.asarray(found, float), expected, rtol=relative, atol=1e-9)


@pytest.mark.filterwarnings("ignore:The equations 'demand', 'supply' nearly")
def test_fits(case):
    model, values, path = case
    fits = {name: value for name, value in values.items() if "coef" in value}
    assert len(fits) + len(values.get("fits_that_fail", ())) == 8
    for name, expected in fits.items():
        fit, relative = fitted(model, path, name), 1e-5 if "iterated" in name else 1e-6
        table = fit.coefficients()
        terms = list(zip(table["response"], table["term"].replace("Intercept", "(Intercept)"), strict=True))
        found = {
            "resid_cov": fit.residual_covariance(),
            "resid_cor": fit.residual_correlation(),
            "resid_cov_used_for_estimation": fit.residual_covariance(used=True),
            "vcov": fit.vcov(),
            "loglik": fit.loglik,
            "loglik_df": fit.parameter_count,
            "aic": fit.aic,
            "mcelroy_r2": fit.mcelroy_r2,
        }
        for key, value in expected.items():
            if key in ("coef", "se", "p_value"):
                close(table["estimate" if key == "coef" else key], [value[eq][term] for eq, term in terms], relative)
            elif key == "r2":
                close(fit.r2[list(value)], list(value.values()), relative)
            elif key == "iterations":
                assert fit.converged and min(fit.iterations, 2) == min(value, 2)
            else:
                close(found[key], value["rows"] if isinstance(value, dict) else value, relative)


def test_tests_and_predictions(case):
    model, values, path = case
    fit = fitted(model, path, "sur")
    for kind, expected in values["tests"].items():
        found = fit.breusch_pagan() if kind == "breusch_pagan" else fit.test(model["restrictions"], kind)
        assert found.df == expected["df"]
        assert found.residual_df == (expected["residual_df"] if kind.endswith("_f") else None)
        assert (found.statistic, found.p_value) == pytest.approx((expected["statistic"], expected["p_value"]), 1e-6, 0)
    new = pd.read_csv(path).head(3)
    found = {"pred": fit.predict(new, "link"), "se.fit": fit.predict_se(new, "link")}
    found["se.pred"] = fit.predict_se(new, "link", of="plot")
    for key, expected in values["sur_predictions_first_three_rows"].items():
        equation, _, what = key.partition(".")
        close(found[what][equation], expected)


def test_iterating_on_kmenta_is_singular(shared):
    model, values, path = read(shared, "kmenta")
    for name in values["fits_that_fail"]:
        with pytest.raises(sy.SympatryError, match=r"singular.*'demand', 'supply' are perfectly correlated"):
            fitted(model, path, name)


def test_cross_validation_on_finnish_plots(shared):
    model, values, path = read(shared, "forest_finland")
    evaluation = sy.cross_validate(sy.SUR(model["equations"]), path, folds="fold")
    keys = ["model", "response", "scale"]
    accuracy, folds = evaluation.accuracy().set_index(keys), evaluation.by_fold().groupby(keys)["rmse"].agg(list)
    for method, responses in values["cross_validation"].items():
        for response, scales in responses.items():
            for scale, name in {"transformed": "model_scale", "original": "squared_back_plus_variance"}.items():
                key, expected = (method.upper(), response, scale), scales.get(name, scales["model_scale"])
                row = accuracy.loc[key]
                found = [row["rmse_mean"], row["rmse_se"] * 5**0.5, row["rmse"], row["rmse_percent"], row["bias"]]
                close([*folds[key], *found], np.hstack(list(expected.values())))

    table = pd.read_csv(path)
    for method, responses in values["cross_validation"].items():
        errors = []
        for fold, rows in table.groupby("fold"):
            fit = fitted(model, table[table["fold"] != fold], method)
            errors.append(fit.predict(rows, "median")["volume"] - rows["volume"])
        each, pooled = np.array([(e**2).mean() ** 0.5 for e in errors]), pd.concat(errors)
        rmse = (pooled**2).mean() ** 0.5
        found = [*each, each.mean(), each.std(ddof=1), rmse, 100 * rmse / table["volume"].mean(), pooled.mean()]
        close(found, np.hstack(list(responses["volume"]["squared_back"].values())))
    # SUR wins only for volume, and only on the original scale.
    assert evaluation.wins()[["cases", "wins"]].to_numpy().tolist() == [[10, 10], [3, 1], [3, 0]]
