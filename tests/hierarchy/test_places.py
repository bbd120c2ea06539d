"""Gaussian processes and crossed structures against their dense covariances."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import sympatry as sy
from sympatry.formula import parse_formula
from sympatry.model.lattice import Lattice
from sympatry.model.structures import build_structure

KERNELS = {
    "exponential": lambda d: np.exp(-d),
    "matern32": lambda d: (1 + 3**0.5 * d) * np.exp(-(3**0.5) * d),
    "matern52": lambda d: (1 + 5**0.5 * d + 5 * d**2 / 3) * np.exp(-(5**0.5) * d),
}


def places(count, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).random((count, 2)) * 10, columns=["x", "y"])


def structure(term, table):
    return build_structure(parse_formula(f"~ {term}").random[0], table, None, 1.0)


def covariance(built, values):
    """Between the rows, and the log determinant that the structure states beside the true one."""
    values, entries = np.array([values], float), built.entries
    precision = np.zeros((len(built.units),) * 2)
    np.add.at(
        precision, (entries.first, entries.second), entries.multiple * built.coefficients(values)[0, entries.which]
    )
    precision += precision.T - np.diag(precision.diagonal())
    assert built.log_determinant(values)[0] == pytest.approx(np.linalg.slogdet(precision)[1], abs=1e-5)
    return np.linalg.inv(precision)[np.ix_(built.index, built.index)]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("count", "option", "error"), [(40, "", 1e-3), (300, "", 0.35), (300, ", neighbours=60", 0.03)]
)
def test_covariance_and_kriging(kernel, count, option, error):
    table, new = places(count), places(20, seed=1)
    built = structure(f"gp(x, y, kernel='{kernel}'{option})", pd.concat([table, table]))
    assert len(built.units) == count
    true, across = (4 * KERNELS[kernel](cdist(rows, table) / 1.5) for rows in (table, new))
    assert np.abs(covariance(built, [2, 1.5])[:count, :count] - true).max() < error
    values, effects = (
        np.linalg.cholesky(true + 1e-8 * np.eye(count)) @ np.random.default_rng(2).normal(size=count),
        np.zeros((1, count, 1)),
    )
    effects[0, built.index[:count], 0] = values
    mean, variance = built.contribution(*built.locate(new), effects, np.array([[2, 1.5]]))
    weights = np.linalg.solve(
        true + 4 * {"exponential": 0, "matern32": 1e-5, "matern52": 1e-4}[kernel] * np.eye(count), across.T
    ).T
    np.testing.assert_allclose(mean[0], weights @ values, atol=error)
    np.testing.assert_allclose(variance[0], 4 - (weights * across).sum(1), atol=error / 5)


@pytest.mark.parametrize("term", ["gp(x, y):ar1(t)", "ar1(t):gp(x, y)"])
def test_space_by_time_is_the_product_also_for_new_places_and_times(term):
    table = places(12).merge(pd.DataFrame({"t": [0, 1, 3]}), how="cross")
    new = pd.concat([places(2, 1), table[["x", "y"]].iloc[[0, 5]]]).merge(pd.DataFrame({"t": [1, 2, 5]}), how="cross")
    built, values = structure(term, table), np.random.default_rng(0).normal(size=36)

    def between(a, b):
        return 4 * np.exp(-cdist(a[["x", "y"]], b[["x", "y"]]) / 3) * 0.6 ** cdist(a[["t"]], b[["t"]])

    np.testing.assert_allclose(covariance(built, [2, 3, 0.6]), between(table, table), atol=1e-6)
    effects, weights = np.zeros((1, 36, 1)), np.linalg.solve(between(table, table), between(table, new)).T
    effects[0, built.index, 0] = values
    mean, variance = built.contribution(*built.locate(new), effects, np.array([[2, 3, 0.6]]))
    np.testing.assert_allclose(mean[0], weights @ values, atol=1e-6)
    np.testing.assert_allclose(variance[0], 4 - (weights * between(new, table)).sum(1), atol=1e-6)


def test_series_in_groups_are_independent():
    table = pd.DataFrame({"g": list("aaabbb"), "t": [0, 1, 3] * 2})
    apart, same = cdist(table[["t"]], table[["t"]]), np.kron(np.eye(2), np.ones((3, 3)))
    np.testing.assert_allclose(covariance(structure("ar1(t, by=g)", table), [2, 0.6]), 4 * 0.6**apart * same, atol=1e-9)
    walk = 4 * (3 + np.minimum.outer(table["t"].to_numpy(), table["t"].to_numpy()))
    np.testing.assert_allclose(covariance(structure("rw(t, by=g)", table), [2]), walk * same, atol=1e-9)


@pytest.mark.parametrize("term", ["gp(Longitude, Latitude)", "gp(Latitude, Longitude)", "gp(a, b, lonlat=TRUE)"])
def test_degrees_give_kilometres_across_the_date_line(term):
    table = pd.DataFrame({"Longitude": [179.5, -179.5, 179.5], "Latitude": [60.0, 60.0, 61.0]})
    distances = -100 * np.log(
        covariance(structure(term, table.assign(a=table["Longitude"], b=table["Latitude"])), [1, 100])[0]
    )
    np.testing.assert_allclose(distances, [0, 55.6, 111.2], atol=0.1)


def test_swapped_degrees_are_refused():
    with pytest.raises(sy.SympatryError, match="degrees of longitude and latitude"):
        structure("gp(x, y, lonlat=TRUE)", places(5) * 30)


@pytest.mark.parametrize("engine", ["fit", "sample"])
def test_one_response_recovers_its_range(engine):
    table, rng = places(150), np.random.default_rng(3)
    table["z"] = rng.multivariate_normal(np.zeros(150), np.exp(-cdist(table, table) / 1.5) + 0.09 * np.eye(150))
    model = sy.Model("z ~ gp(x, y)")
    row = (model.fit(table) if engine == "fit" else model.sample(table, seed=1)).parameters().loc["range(gp(x, y))"]
    assert 0.3 < row["lower"] < 1.5 < row["upper"] < 15


@pytest.mark.parametrize("term", ["gp(x, y)", "gp(x, y, kernel='matern32')", "gp(x, y):ar1(t)", "gp(x, y):rw(t)"])
def test_a_factor_with_no_fill_is_all_but_exact(term):
    table = places(120).merge(pd.DataFrame({"t": range(5)}), how="cross")
    built = structure(term, table)
    lattice = Lattice([built], built.parameters, len(table))
    prior = lattice.precision(np.array([[1, 5, 0.95]])[:, : len(built.parameters)])[0]
    data, system = np.exp(np.random.default_rng(0).normal(size=lattice.size)), lattice.system(1)
    factor, dense = (
        system.factor(system.of_sites(data.reshape(1, -1, 1, 1)), prior[..., None]),
        np.zeros((lattice.size,) * 2),
    )
    dense[lattice.first, lattice.second] = dense[lattice.second, lattice.first] = prior[0]
    dense += np.diag(data)
    assert not lattice.field.fill
    assert factor.log_determinants[0] == pytest.approx(np.linalg.slogdet(dense)[1], abs=0.1)
    variances = factor.selected_inverses()[0, system.pattern.column_start[:-1]]
    np.testing.assert_allclose(variances, np.linalg.inv(dense).diagonal(), rtol=0.02)
