"""Held-out deviance of candidate priors, by which the defaults were chosen: python benchmarks/priors.py"""

import warnings
from dataclasses import replace

from harness import DATA, show

# isort: split
import numpy as np

import sympatry as sy
from sympatry.model.community_priors import COMMUNITY_PRIORS, HMSC, CommunityPrior

PROBIT, COUNTS = {"family": "binomial", "link": "probit"}, {"family": "negative_binomial"}
CASES = {
    "norberg_vegetation": ("PC1 + PC2 + PC3 + PC4 + latent(2)", PROBIT),
    "norberg_butterfly": ("PC1 + PC2 + PC3 + PC4 + PC5 + latent(2)", PROBIT),
    "peatland_simulated": ("mire_type + fertility + treatment + wetness + latent(2, by=mire)", PROBIT),
    "eucalypts": ("Rockiness + Sandiness + VallyBotFlat + PPTann + Loaminess + cvTemp + T0 + latent(2)", PROBIT),
    "frogs": ("Covariate_1 + Covariate_2 + Covariate_3 + latent(2)", PROBIT),
    "beetle": ("pH + Moist + Management + latent(2)", COUNTS),
    "ants": ("Bare.ground + Canopy.cover + Shrub.cover + latent(2)", COUNTS),
    "spider_mvabund": ("soil.dry + reflection + latent(2)", COUNTS),
}
DEFAULT = CommunityPrior()
CANDIDATES = {
    "default": DEFAULT,
    "V scale 0.05": replace(DEFAULT, spread_scale=0.05),
    "V scale 2": replace(DEFAULT, spread_scale=2.0),
    "loading scale 1": replace(DEFAULT, loading_scale=1.0),
    "hmsc": HMSC,
}


def deviances(name, terms, family):
    """On the published split, or else a seeded half. Counts are all scored with a dispersion of one."""
    survey = sy.read_survey(DATA / name / "species.csv", sites=DATA / name / "sites.csv")
    sites, model = survey.sites, sy.Model(f"~ {terms}", **family)
    train = (
        (sites["split"] == "train").to_numpy()
        if "split" in sites
        else np.random.default_rng(0).permutation(len(sites)) % 2 == 0
    )
    rows = {engine: {"data": name, "engine": engine} for engine in ("fit", "sample")}
    for label, prior in CANDIDATES.items():
        COMMUNITY_PRIORS["default"] = prior
        results = model.fit(survey.take(train)), model.sample(survey.take(train), chains=2, draws=500, seed=1)
        for row, result in zip(rows.values(), results, strict=True):
            predicted = result.predict(sites[~train]).to_numpy()
            row[label] = float(result.family.deviance(survey.species[~train].to_numpy(), predicted, np.zeros(1)).sum())
    return rows.values()


if __name__ == "__main__":
    warnings.simplefilter("ignore", sy.SympatryWarning)
    show([row for name, case in CASES.items() for row in deviances(name, *case)])
