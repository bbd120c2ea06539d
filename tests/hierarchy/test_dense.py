"""The sparse engine against dense algebra and general-purpose optimisers."""

import dense
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from simulation import KINDS, law, log_density

import sympatry as sy

VALUES = {"sd": 0.7, "rho": 0.6, "cor": -0.3, "sigma": 0.5, "dispersion": 0.5}


def simulated(term, kind="gaussian", visits=12, seed=0):
    rng = np.random.default_rng(seed)
    rows = dense.table(rng, visits)
    names = sy.Model(f"z ~ {term}")._setup(dense.on_graph(rows.assign(z=rows["z"]))).parameters[:-1]
    values = [VALUES[parameter.name.split("(")[0]] for parameter in names]
    eta = 0.5 + 0.4 * rows["x"] + dense.draw_normal(rng, dense.STRUCTURES[term](rows, *values))
    return rows.assign(y=law(kind, eta).rvs(random_state=rng))


def gaussian(term, rows, values, restricted):
    """The log-likelihood with beta profiled or integrated out; beta; its covariance."""
    rows = rows.dropna()
    x, y = np.c_[np.ones(len(rows)), rows["x"]], rows["y"].to_numpy()
    covariance = dense.STRUCTURES[term](rows, *values[:-1]) + np.diag(values[-1] ** 2 / rows.get("w", np.ones(len(y))))
    spread = np.linalg.inv(x.T @ np.linalg.solve(covariance, x))
    beta = spread @ x.T @ np.linalg.solve(covariance, y)
    value = stats.multivariate_normal(x @ beta, covariance).logpdf(y)
    return value + restricted * np.linalg.slogdet(2 * np.pi * spread)[1] / 2, beta, spread


@pytest.mark.parametrize("method", ["reml", "laplace"])
@pytest.mark.parametrize("term", dense.STRUCTURES)
def test_a_gaussian_fit_maximises_the_dense_likelihood(term, method):
    rows = simulated(term).assign(w=lambda rows: 1 + rows["half"])
    rows.loc[(rows["unit"] >= 7) & (rows["unit"] < 9) | (rows.index == 0), "y"] = np.nan  # a whole part has no data
    fit = sy.Model(f"y ~ x + {term}", weights="w").fit(dense.on_graph(rows), method)
    values = fit.parameters()["estimate"].to_numpy()
    value, beta, spread = gaussian(term, rows, values, method == "reml")
    assert fit.converged
    assert fit.bound == pytest.approx(value, abs=1e-4)
    np.testing.assert_allclose(fit.coefficients()["estimate"], beta, atol=1e-5)
    np.testing.assert_allclose(fit.coefficients()["se"], np.sqrt(spread.diagonal()), rtol=1e-4)
    for move in np.eye(len(values)):
        for factor in (0.98, 1.02):
            moved = values * factor**move
            if np.linalg.eigvalsh(dense.STRUCTURES[term](rows, *moved[:-1]))[0] > -1e-9 and abs(moved @ move) < 1:
                assert gaussian(term, rows, moved, method == "reml")[0] < value + 1e-4

    seen, field = rows["y"].notna().to_numpy(), dense.STRUCTURES[term](rows, *values[:-1])
    fixed = beta[0] + beta[1] * rows["x"].to_numpy()
    total = field[np.ix_(seen, seen)] + np.diag(values[-1] ** 2 / rows["w"][seen])
    kriged = fixed + field[:, seen] @ np.linalg.solve(total, (rows["y"] - fixed)[seen])
    np.testing.assert_allclose(fit.predict()["y"], kriged, atol=1e-4)


def laplace(term, kind, rows, beta, values):
    """In the coordinates in which the field is standard normal, with numerical derivatives."""
    dispersed = kind == "negative_binomial"
    sizes, axes = np.linalg.eigh(dense.STRUCTURES[term](rows, *values[: len(values) - dispersed]))
    root = (axes * np.sqrt(np.abs(sizes)))[:, sizes > 1e-9]
    fixed, z, y = beta[0] + beta[1] * rows["x"].to_numpy(), np.zeros(root.shape[1]), rows["y"].to_numpy()
    for _ in range(12):
        low, mid, high = (log_density(kind, y, fixed + root @ z + step, values[-1]) for step in (-1e-3, 0, 1e-3))
        precision = root.T * (2 * mid - low - high) / 1e-6 @ root + np.eye(len(z))
        z = z + np.linalg.solve(precision, root.T @ (high - low) / 2e-3 - z)
    return mid.sum() - z @ z / 2 - np.linalg.slogdet(precision)[1] / 2


@pytest.mark.parametrize(
    ("term", "kind"),
    [
        ("(1 | unit) + (1 | visit)", "logit"),
        ("car(unit)", "poisson"),
        ("(1 | unit)", "negative_binomial"),
        ("rw(time)", "probit"),
    ],
)
def test_laplace_is_maximised_over_coefficients_too(term, kind):
    rows = simulated(term, kind, seed=2)
    fit = sy.Model(f"y ~ x + {term}", **KINDS[kind]).fit(dense.on_graph(rows))
    at = np.r_[fit.coefficients()["estimate"], np.log(fit.parameters()["estimate"])]

    def objective(point):
        return laplace(term, kind, rows, point[:2], np.exp(point[2:]))

    moves = 0.01 * np.eye(len(at))
    slope = np.array([objective(at + a) - objective(at - a) for a in moves]) / 0.02
    bend = [
        [objective(at + a + b) - objective(at + a - b) - objective(at - a + b) + objective(at - a - b) for a in moves]
        for b in moves
    ]
    covariance = np.linalg.inv(np.array(bend) / -4e-4)
    assert fit.loglik == pytest.approx(objective(at), abs=1e-5)
    assert slope @ covariance @ slope < 1e-5
    errors = np.r_[fit.coefficients()["se"], fit.parameters()["se"] / fit.parameters()["estimate"]]
    np.testing.assert_allclose(errors, np.sqrt(covariance.diagonal()), rtol=0.01)


@pytest.mark.parametrize("term", ["rw(time)", "ar1(time)"])
def test_new_times_are_bridged_and_forecast(term):
    rows, new = simulated(term, "poisson"), pd.DataFrame({"x": 0.0, "time": [-2.0, 4, 8, 17]})
    fit = sy.Model(f"y ~ x + {term}", "poisson").fit(rows)
    whole = {"rw(time)": dense.walk, "ar1(time)": dense.autoregression}[term]
    covariance = whole(*fit.parameters()["estimate"], times=np.r_[dense.TIMES, new["time"]])
    gain = covariance[10:, :10] @ np.linalg.pinv(covariance[:10, :10], 1e-9)
    mean = fit.coefficients()["estimate"][0] + gain @ fit.group_effects()["estimate"]
    variance = (covariance[10:, 10:] - gain @ covariance[:10, 10:]).diagonal()
    np.testing.assert_allclose(fit.predict(new)["y"], np.exp(mean + variance / 2), rtol=1e-6)


def test_with_no_random_term_it_is_a_linear_model():
    rows = simulated("(1 | unit)", visits=2)
    line, fit = stats.linregress(rows["x"], rows["y"]), sy.Model("y ~ x").fit(rows)
    slope = fit.coefficients().iloc[1]
    assert [slope["estimate"], slope["se"]] == pytest.approx([line.slope, line.stderr], rel=1e-5)
    assert slope["upper"] == pytest.approx(line.slope + stats.t.ppf(0.975, 18) * line.stderr, rel=1e-5)
    residuals = rows["y"] - line.intercept - line.slope * rows["x"]
    assert fit.aic == pytest.approx(6 - 2 * stats.norm(0, residuals.std(ddof=0)).logpdf(residuals).sum(), abs=1e-5)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_trials_weights_and_offsets(link):
    rng = np.random.default_rng(0)
    rows = dense.table(rng).assign(n=rng.integers(0, 9, 40), w=rng.integers(0, 3, 40))
    rows["k"] = rng.binomial(rows["n"], law(link, rows["x"] / 2).mean())

    def loss(beta):
        chance = law(link, beta[0] + beta[1] * rows["x"] + rows["z"] / 4).mean()
        return -rows["w"] @ stats.binom.logpmf(rows["k"], rows["n"], chance)

    best = optimize.minimize(loss, [0, 0], tol=1e-9)
    for response, options in ("k", {"trials": "n"}), ("cbind(k, n - k)", {}):
        fit = sy.Model(f"{response} ~ x + offset(z / 4)", "binomial", link, weights="w", **options).fit(rows)
        np.testing.assert_allclose(fit.coefficients()["estimate"], best.x, atol=1e-5)
        assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)


def test_fixed_values_hold_in_a_fit():
    rows = simulated("car(unit)")
    priors = {"sd(car(unit))": "fixed(0.3)", "x": "fixed(0.5)"}
    fit = sy.Model("y ~ x + car(unit)", priors=priors).fit(dense.on_graph(rows), "laplace")
    sigma, (intercept, slope) = fit.parameters()["estimate"]["sigma"], fit.coefficients()["estimate"]
    covariance = dense.STRUCTURES["car(unit)"](rows, 0.3) + sigma**2 * np.eye(len(rows))
    assert (slope, fit.parameters()["estimate"].iloc[0], fit.parameter_count) == (0.5, 0.3, 2)
    assert fit.loglik == pytest.approx(
        stats.multivariate_normal(intercept + 0.5 * rows["x"], covariance).logpdf(rows["y"])
    )
