"""Surveys in which the treatment does nothing, with the dependence that makes naive tests reject far too often."""

import numpy as np
import pandas as pd
from simulation import law

import sympatry as sy

FORMULA = "~ treatment * period + wet + offset(log(effort)) + shared(1 | year) + latent(2, by=site)"


def quadrats(kind, seed, sites=24, years=4, each=2, species=12, effect=0.0):
    """Quadrats in sites over years. Species respond to sites, years, sites in a year, and lasting quadrats."""
    rng = np.random.default_rng(seed)
    site, year, quadrat = np.indices((sites, years, each)).reshape(3, -1)
    table = pd.DataFrame({"site": site, "year": year, "wet": rng.normal(size=sites)[site] + rng.normal(size=len(site))})
    table["treatment"] = np.where(site < sites // 2, "control", "impact")
    table["period"], table["effort"] = np.where(year < years // 2, "before", "later"), rng.uniform(0.5, 2, len(site))
    table["noise"] = rng.normal(size=len(site))
    eta = rng.normal(-0.5, 0.7, species) + np.outer(table["wet"], rng.normal(0, 0.3, species))
    eta += np.log(table[["effort"]].to_numpy())
    for units, sd in ((site, 0.5), (year, 0.3), (site * years + year, 0.3), (site * each + quadrat, 0.3)):
        eta += rng.normal(size=(units.max() + 1, 2))[units] @ rng.normal(0, sd, (2, species))
    eta += rng.normal(0, 0.3, (sites, species))[site]
    eta[:, :3] += effect * ((table["treatment"] == "impact") & (table["period"] == "later")).to_numpy()[:, None]
    y = pd.DataFrame(law(kind, eta).rvs(random_state=rng), columns=[f"sp{j}" for j in range(species)])
    return sy.read_survey(y.rename_axis("row"), table.rename_axis("row"))
