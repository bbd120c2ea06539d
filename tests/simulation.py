"""Simulated surveys with a known truth. Written without the package's own families, so that they can test them."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import special, stats

import sympatry as sy

KINDS = {
    "probit": {"family": "binomial", "link": "probit"},
    "logit": {"family": "binomial", "link": "logit"},
    "poisson": {"family": "poisson"},
    "negative_binomial": {"family": "negative_binomial"},
    "gaussian": {"family": "gaussian"},
}


def unfrozen(kind, eta, dispersion):
    """SciPy's distribution of a response, and its arguments. Freezing it is too slow for a loop."""
    if kind in ("probit", "logit"):
        return stats.bernoulli, (special.ndtr if kind == "probit" else special.expit)(eta)
    if kind == "poisson":
        return stats.poisson, np.exp(eta)
    if kind == "negative_binomial":
        return stats.nbinom, 1 / dispersion, 1 / (1 + dispersion * np.exp(eta))
    return stats.norm, eta, dispersion


def law(kind, eta, dispersion=0.5):
    distribution, *arguments = unfrozen(kind, eta, dispersion)
    return distribution(*arguments)


def responses(rng, kind, eta, dispersion):
    distribution, *arguments = unfrozen(kind, eta, dispersion)
    return distribution.rvs(*arguments, random_state=rng).astype(float)


def log_density(kind, y, eta, dispersion=0.5):
    distribution, *arguments = unfrozen(kind, eta, dispersion)
    return (distribution.logpdf if kind == "gaussian" else distribution.logpmf)(y, *arguments)


def simulate(
    kind,
    seed=0,
    rows=120,
    species=15,
    groups=20,
    rank=2,
    by_group=False,
    shared_sd=0.0,
    trait_effect=0.0,
    slope_spread=1.0,
    effort=False,
):
    """A survey with columns x (by row), zone (by group), group and effort, and a trait called size."""
    rng = np.random.default_rng(seed)
    group = np.arange(rows) % groups
    sites = pd.DataFrame(
        {
            "x": rng.normal(3, 2, rows),
            "zone": np.where(group % 2, "wet", "dry"),
            "group": [f"g{number}" for number in group],
            "effort": rng.uniform(0.5, 2, rows),
        },
        pd.Index([f"s{number}" for number in range(rows)], name="site"),
    )
    names = pd.Index([f"sp{number}" for number in range(species)], name="species")
    size = rng.normal(size=species)
    beta = rng.normal([-0.4, 0.1, 0.2], [0.7, 0.25 * slope_spread, 0.4 * slope_spread], (species, 3))
    beta[:, 1] += trait_effect * size
    beta[:, 0] -= 3 * beta[:, 1]
    loadings = rng.normal(size=(species, rank)) * [0.6, 0.4, 0.3][:rank]
    scores = rng.normal(size=(groups, rank))[group] if by_group else rng.normal(size=(rows, rank))
    fixed = np.c_[np.ones(rows), sites["x"], group % 2] @ beta.T
    eta = fixed + scores @ loadings.T + shared_sd * rng.normal(size=groups)[group, None]
    eta += effort * np.log(sites[["effort"]].to_numpy())
    y = pd.DataFrame(law(kind, eta).rvs(random_state=rng), sites.index, names.tolist())
    survey = sy.read_survey(y, sites=sites, traits=pd.DataFrame({"size": size}, names))
    return SimpleNamespace(survey=survey, beta=beta, loadings=loadings, eta=eta, fixed=fixed)


def random_tree(rng, species):
    """Newick text for tips sp0, sp1 and so on, at unequal depths; and their Brownian correlation."""
    clades, covariance = [(f"sp{number}", [number]) for number in range(species)], np.zeros((species, species))
    while len(clades) > 1:
        pair = [clades.pop(rng.integers(len(clades))) for _ in range(2)]
        lengths = rng.uniform(0.1, 1, 2).round(3)
        for (_, tips), length in zip(pair, lengths, strict=True):
            covariance[np.ix_(tips, tips)] += length
        clades.append((f"({pair[0][0]}:{lengths[0]},{pair[1][0]}:{lengths[1]})", pair[0][1] + pair[1][1]))
    return clades[0][0] + ";", covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))


def grid(result, column="estimate"):
    """A column of the coefficients as responses by terms."""
    table = result.coefficients()
    return table.pivot(index="response", columns="term", values=column).loc[
        table["response"].unique(), table["term"].unique()
    ]


def read_shared(shared, name, **options):
    folder = shared / "data" / name
    traits = folder / "traits.csv" if (folder / "traits.csv").exists() else None
    return sy.read_survey(folder / "species.csv", sites=folder / "sites.csv", traits=traits, **options)


def training_half(survey):
    return survey.take((survey.sites["split"] == "train").to_numpy())
