"""Data that a one-response model expects before it has seen any."""

import numpy as np
import pandas as pd

from sympatry.engines.laplace.conditional import NormalPrior, colour, condition, room_for
from sympatry.engines.mcmc.runner import Draws
from sympatry.model.hierarchy_setup import HierarchySetup
from sympatry.model.likelihood import Quadratic


def prior_draws(setup: HierarchySetup, count: int, rng: np.random.Generator) -> Draws:
    hierarchy, field = setup.hierarchy(bayesian=True), setup.field
    rows, origins, distributions = hierarchy.priors
    beta = np.reshape([distribution.draw(rng, count) for distribution in distributions], (len(rows), count))
    values = hierarchy.hyperparameters.draw(rng, count)
    none, square = np.zeros(0), np.zeros((0, 0))
    no_data = Quadratic(0.0, none, np.zeros(field.size), square, np.zeros((0, field.size)), np.zeros(len(field.times)))
    law, u = room_for(field, 0), np.empty((count, field.size))
    for coefficients, draw in zip(hierarchy.hyperparameters.precision(values)[0], u, strict=True):
        condition(field.layout, no_data, 1.0, coefficients, NormalPrior(none, square), law)
        colour(field.layout, law, 0.0, rng.standard_normal(field.size), draw)
    draws = {
        "beta": setup.coefficients(np.linalg.solve(rows, beta - origins[:, None]).T[:, None]),
        "parameters": hierarchy.hyperparameters.decoded(values),
    }
    return draws | {f"effects_{position}": effects for position, effects in enumerate(field.effects(u))}


def prior_predictive(setup: HierarchySetup, count: int, seed: int | None) -> pd.DataFrame:
    rng, family = np.random.default_rng(seed), setup.observations.family
    draws = prior_draws(setup, count, rng)
    eta = setup.linear_predictor(setup.training, draws)[0][:, 0]
    theta = setup.hierarchy(bayesian=True).theta(draws["parameters"])[:, None]
    return pd.DataFrame(family.draw(rng, eta, theta, setup.training.weight).T, setup.table.index)
