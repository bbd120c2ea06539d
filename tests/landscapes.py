"""Simulated surveys in space and time, with each kind of term drawn from its dense law."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from simulation import law

import sympatry as sy

REACH, RHO = 15.0, 0.7


def landscape(rng, plots, years):
    """Plots on a jittered grid of side 100, each seen every year; and which plots touch."""
    side = int(np.ceil(np.sqrt(plots)))
    column, row = np.divmod(np.arange(plots), side)
    places = (np.c_[column, row] + rng.uniform(0.1, 0.9, (plots, 2))) * 100 / side
    plot, year = np.divmod(np.arange(plots * years), years)
    sites = pd.DataFrame({"east": places[plot, 0], "north": places[plot, 1], "year": year})
    sites = sites.assign(plot=[f"p{k:05}" for k in plot], region=[f"r{k // 5:04}" for k in plot])
    sites = sites.assign(**{name: rng.normal(size=len(sites)) for name in ("x", "a", "b", "c")})
    touching = np.argwhere(np.triu(cdist(*[np.c_[column, row]] * 2) == 1))
    sites.index = pd.Index([f"s{k}" for k in range(len(sites))], name="site")
    return sites, places, touching


def covariance_of(structure, places, touching, years, reach=REACH):
    """Between rows, at about unit variance."""
    plots, times = len(places), np.arange(years)
    everywhere, always = np.ones((plots, plots)), np.ones((years, years))
    adjacency = np.zeros((plots, plots))
    adjacency[*touching.T] = adjacency[*touching.T[::-1]] = 1
    centring = np.eye(years) - 1 / years
    space = {
        "gp": lambda: np.exp(-cdist(places, places) / reach),
        "car": lambda: (
            (k := np.linalg.pinv(np.diag(adjacency.sum(1)) - adjacency)) / np.exp(np.log(k.diagonal()).mean())
        ),
        "bym2": lambda: 0.3 * np.eye(plots) + 0.7 * space["car"](),
        "plot": lambda: np.eye(plots),
        "": lambda: everywhere,
    }
    time = {
        "ar1": RHO ** np.abs(times - times[:, None]),
        "rw": centring @ np.minimum(times, times[:, None]) @ centring * 6 / max(years - 1, 1),
        "row": np.eye(years),
        "": always,
    }
    return space[structure[0]](), time[structure[1]]


def field(rng, covariances, count):
    """(rows, count)"""
    space, time = (axes * np.sqrt(np.maximum(values, 0)) for values, axes in map(np.linalg.eigh, covariances))
    return (space @ rng.normal(size=(count, len(space), len(time))) @ time.T).reshape(count, -1).T


def survey_of(rng, kind, sites, touching, added, species, tree=None):
    """`added` is the part of eta (rows, species) beyond each species' intercept and slope on x."""
    beta = rng.normal([0.0, 0.3], [0.5, 0.4], (species, 2))
    eta = beta[:, 0] + np.outer(sites["x"], beta[:, 1]) + added
    names = [f"sp{number}" for number in range(species)]
    y = pd.DataFrame(law(kind, eta).rvs(random_state=rng), sites.index, names)
    edges = pd.DataFrame(np.char.mod("p%05d", touching), columns=["from", "to"])
    traits = pd.DataFrame({"size": rng.normal(size=species)}, pd.Index(names, name="species"))
    survey = sy.read_survey(y, sites=sites, traits=traits, tree=tree, neighbours=edges)
    return SimpleNamespace(survey=survey, eta=eta, beta=beta, added=added)


def structured(kind, structure, role, seed=0, plots=100, years=4, species=20):
    rng = np.random.default_rng(seed)
    sites, places, touching = landscape(rng, plots, years)
    covariances = covariance_of(structure, places, touching, years)
    sds, loadings = 0.7 * np.exp(0.3 * rng.normal(size=species)), rng.normal(0, 0.6, (2, species))
    if role == "latent":
        added = field(rng, covariances, 2) @ loadings
    else:
        added = field(rng, covariances, species) * sds if role == "own" else 0.7 * field(rng, covariances, 1)
    truth = survey_of(rng, kind, sites, touching, added + np.zeros(species), species)
    truth.sds, truth.loadings = sds, loadings.T
    return truth
