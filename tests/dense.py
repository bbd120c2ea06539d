"""Each structure's covariance written densely from its definition, on one small design."""

import numpy as np
import pandas as pd

import sympatry as sy

# A ring with a chord, a pair, and an island.
EDGES = np.array([(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (5, 6), (0, 6), (1, 4), (7, 8)])
PARTS = [np.arange(7), np.array([7, 8])]
TIMES = np.array([1.0, 2, 3, 5, 6, 10, 11, 12, 14, 15])
ADJACENCY = np.zeros((10, 10))
ADJACENCY[EDGES[:, 0], EDGES[:, 1]] = ADJACENCY[EDGES[:, 1], EDGES[:, 0]] = 1
DEGREE = np.diag(np.maximum(ADJACENCY.sum(1), 1))


def intrinsic():
    return np.linalg.pinv(DEGREE - ADJACENCY, 1e-9)


def bym2(sd, rho):
    scaled = intrinsic()
    for part in PARTS:
        scaled[np.ix_(part, part)] /= np.exp(np.log(scaled.diagonal()[part]).mean())
    return sd**2 * ((1 - rho) * np.eye(10) + rho * scaled)


def walk(sd, times=TIMES):
    """Brownian motion, less its mean at the surveyed times."""
    centring = np.eye(len(times)) - (np.arange(len(times)) < 10) / 10
    return sd**2 * centring @ np.minimum.outer(times + 9, times + 9) @ centring.T


def autoregression(sd, rho, times=TIMES):
    return sd**2 * rho ** np.abs(np.subtract.outer(times, times))


def by_unit(covariance):
    return lambda table, *values: covariance(*values)[np.ix_(table["unit"], table["unit"])]


def slopes(*columns):
    def covariance(table, *values):
        size, design = len(columns) + 1, np.c_[np.ones(len(table)), table[list(columns)]]
        correlation = np.eye(size)
        if len(values) > size:
            correlation[np.triu_indices(size, 1)] = values[size:]
        matrix = np.outer(values[:size], values[:size]) * (correlation + np.triu(correlation, 1).T)
        return design @ matrix @ design.T * same(table["unit"])

    return covariance


def same(labels):
    return np.equal.outer(np.asarray(labels), np.asarray(labels))


STRUCTURES = {
    "(1 | unit)": slopes(),
    "(1 + x | unit)": slopes("x"),
    "(1 + x || unit)": slopes("x"),
    "(1 + x + z | unit)": slopes("x", "z"),
    "(1 | unit) + (1 | visit)": lambda table, a, b: a**2 * same(table["unit"]) + b**2 * same(table["visit"]),
    "(1 | unit/half)": lambda table, a, b: same(table["unit"]) * (a**2 + b**2 * same(table["half"])),
    "car(unit)": by_unit(lambda sd: sd**2 * intrinsic()),
    "car(unit, type='proper')": by_unit(lambda sd, rho: sd**2 * np.linalg.inv(DEGREE - rho * ADJACENCY)),
    "car(unit, type='leroux')": by_unit(
        lambda sd, rho: sd**2 * np.linalg.inv(rho * (DEGREE - ADJACENCY) + (1 - rho) * np.eye(10))
    ),
    "bym2(unit)": by_unit(bym2),
    "rw(time)": by_unit(walk),
    "ar1(time)": by_unit(autoregression),
}


def table(rng, visits=4):
    unit, visit = np.divmod(np.arange(10 * visits), visits)
    columns = {"unit": unit, "visit": visit, "half": visit % 2, "time": TIMES[unit]}
    return pd.DataFrame(columns | {name: rng.normal(size=len(unit)) for name in "xz"}).rename_axis("row")


def on_graph(rows):
    return sy.read_survey(sites=rows, neighbours=sy.Neighbours.of(range(10), *EDGES.T))


def draw_normal(rng, covariance):
    values, vectors = np.linalg.eigh(covariance)
    return vectors @ (np.sqrt(np.maximum(values, 0)) * rng.normal(size=len(values)))
