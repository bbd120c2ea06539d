"""A small simulated survey, for tests of what comes after a fit."""

import numpy as np
import pandas as pd

import sympatry as sy

AWKWARD = ["$a_1$", "<b>x</b>", "=1+1", r"$\nosuch$", "Ångström 苔"]


def tables(species=12, sites=90, counts=False):
    rng = np.random.default_rng(3)
    names = [*AWKWARD, *(f"Sphagnum angustifolium var. number {j}" for j in range(species - len(AWKWARD)))]
    ids, mire = pd.Index([f"s{i}" for i in range(sites)], name="site"), np.arange(sites) % 15
    x, height = rng.normal(size=sites), rng.normal(size=species)
    eta = np.linspace(-1.2, 0.5, species) + np.outer(x, 0.6 * height)
    eta += rng.normal(size=(15, 2))[mire] @ rng.normal(0, 0.6, (2, species))
    y = rng.poisson(np.exp(eta)) if counts else eta + rng.normal(size=eta.shape) > 0
    return {
        "species": pd.DataFrame(y.astype(float), ids, names),
        "sites": pd.DataFrame({"x": x, "mire": [f"m{m}" for m in mire], "half": np.arange(sites) % 2}, ids),
        "traits": pd.DataFrame({"height": height}, pd.Index(names, name="species")),
    }


def survey(**options):
    return sy.read_survey(**tables(**options))
