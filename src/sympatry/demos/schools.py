"""Pupils' scores in schools: the hierarchical normal model."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from sympatry.api import Model
from sympatry.demos import Demo
from sympatry.results.base import Result

SEED, PUPILS, SCHOOLS = 1, 4403, 148
MU, OMEGA, SIGMA = 500.0, 40.0, 80.0
VAGUE = "gamma_precision(0.01, 0.01)"
PRIORS = {"Intercept": "uniform(0, 1000)", "sd(Intercept | school)": VAGUE, "sigma": VAGUE}


def simulate() -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(SEED)
    sizes = 2 + rng.multinomial(PUPILS - 2 * SCHOOLS, rng.dirichlet(np.full(SCHOOLS, 2.0)))
    school = np.repeat(np.arange(SCHOOLS), sizes)
    scores = rng.normal(rng.normal(MU, OMEGA, SCHOOLS)[school], SIGMA).round(1)
    names = [f"S{number + 1:03}" for number in school]
    return {"pupils": pd.DataFrame({"pupil": np.arange(PUPILS) + 1, "school": names, "score": scores})}


def analyse(tables: dict[str, pd.DataFrame], announce: Callable[[str], None]) -> Result:
    announce("Sampling. The first run after installing also compiles the engines.")
    return Model("score ~ (1 | school)", priors=PRIORS).sample(tables["pupils"], seed=SEED)


DEMO = Demo(
    "Demo: simulated pupils in schools",
    f"These data are simulated (seed {SEED}): the scores of {PUPILS:,} pupils in {SCHOOLS} schools. A pupil's score is "
    "normal around the school's mean θ with sd sigma, and the schools' means are normal around μ with sd ω. The prior "
    "of μ is uniform from 0 to 1000, and both precisions are Gamma(0.01, 0.01). Below, μ is Intercept, ω is "
    "sd(Intercept | school), and a school's θ is μ plus its effect. The simulation used "
    f"μ = {MU:g}, ω = {OMEGA:g} and sigma = {SIGMA:g}. See how pooling pulls small schools towards the average.",
    simulate,
    analyse,
)
