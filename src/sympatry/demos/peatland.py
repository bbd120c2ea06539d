"""What drainage does to the plants of mires: a classic GLLVM against HMSC, sampled and fitted."""

from collections.abc import Callable
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import rankdata

from sympatry.api import Model
from sympatry.data.survey import read_survey
from sympatry.demos import Demo
from sympatry.evaluation import Evaluation, compare

SEED, SPECIES, MIRES_OF_A_KIND, QUADRATS = 1, 91, 10, 10
KINDS = {"mire_type": ["fen", "pine", "spruce"], "fertility": ["poor", "rich"], "treatment": ["pristine", "drained"]}
TERMS = "~ mire_type + fertility + treatment"


def simulate() -> dict[str, pd.DataFrame]:
    """Probit presences, with two latent factors for each mire and one for each quadrat."""
    rng = np.random.default_rng(SEED)
    mires = pd.DataFrame(list(product(*KINDS.values())) * MIRES_OF_A_KIND, columns=list(KINDS))
    mires = mires.astype({name: pd.CategoricalDtype(levels) for name, levels in KINDS.items()})
    mires.insert(0, "mire", [f"M{number + 1:03}" for number in range(len(mires))])
    mire = np.repeat(np.arange(len(mires)), QUADRATS)
    sites = mires.iloc[mire].reset_index(drop=True)
    sites.insert(0, "site", [f"{name}-{row % QUADRATS + 1:02}" for row, name in enumerate(sites["mire"])])

    contrasts = np.column_stack([sites[name] == level for name, levels in KINDS.items() for level in levels[1:]])
    slopes = rng.normal([-0.1, 0.1, 0.2, -0.25], [0.6, 0.7, 0.4, 0.4], (SPECIES, 4))
    scores = np.column_stack([rng.standard_normal((len(mires), 2))[mire], rng.standard_normal(len(sites))])
    liability = contrasts @ slopes.T + scores @ rng.normal(0, [0.6, 0.4, 0.3], (SPECIES, 3)).T
    liability += rng.standard_normal(liability.shape)
    # Most species are rare. Each is present in as many of its best quadrats as its prevalence says.
    prevalence = np.clip(0.025 * np.exp(1.6 * ndtri((rng.permutation(SPECIES) + 0.5) / SPECIES)), 0.004, 0.56)
    present = rankdata(-liability, axis=0) <= np.rint(prevalence * len(sites))
    species = pd.DataFrame(present.astype(int), columns=[f"sp{number + 1:02}" for number in range(SPECIES)])
    return {"species": pd.concat([sites["site"], species], axis=1), "sites": sites}


def analyse(tables: dict[str, pd.DataFrame], announce: Callable[[str], None]) -> Evaluation:
    survey = read_survey(tables["species"], tables["sites"])
    gllvm = Model(f"{TERMS} + shared(1 | mire) + latent(2)", "binomial", "probit", pooling=False)
    hmsc = Model(f"{TERMS} + latent(2, by=mire)", "binomial", "probit")
    announce("Fitting the classic GLLVM. The first run after installing also compiles the engines.")
    classic = gllvm.fit(survey, method="classic")
    announce("Fitting HMSC by likelihood.")
    fitted = hmsc.fit(survey)
    announce("Sampling HMSC by MCMC.")
    sampled = hmsc.sample(survey, seed=SEED)
    announce("Cross-validating all three.")
    return compare({"GLLVM classic": classic, "HMSC sampled": sampled, "HMSC fitted": fitted}, folds=2, seed=SEED)


DEMO = Demo(
    "Demo: drainage of a simulated peatland",
    f"These data are simulated (seed {SEED}): {SPECIES} plant species in 1,200 quadrats, ten in each of 120 mires, "
    "half of them drained. The classic GLLVM estimates each species on its own, with latent factors for each quadrat. "
    "HMSC lets rare species borrow from the others, with latent factors for each mire; it is both sampled by MCMC and "
    "fitted by likelihood. The simulation is closer to HMSC, so it shows how to compare models, not which suits your "
    "data.",
    simulate,
    analyse,
)
