"""Counts along a line with a gap: spatial effects beside independent ones."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from sympatry.api import Model
from sympatry.data.survey import read_survey
from sympatry.demos import Demo
from sympatry.evaluation import Evaluation, compare
from sympatry.evaluation.one_response import OneResponseEvaluation

SEED, PLOTS, GAP = 1, 50, range(32, 39)
PLOT = np.arange(PLOTS) + 1
TRUE_MEAN = np.exp(2.2 + 0.6 * np.sin(PLOT / 6.5 - 2.2))
MISSING = np.isin(PLOT, GAP)


def simulate() -> dict[str, pd.DataFrame]:
    counts = pd.Series(np.random.default_rng(SEED).poisson(TRUE_MEAN), dtype="Int64").mask(MISSING)
    plots = pd.DataFrame({"plot": PLOT, "count": counts, "true_mean": TRUE_MEAN.round(2)})
    return {"plots": plots, "edges": pd.DataFrame({"from": PLOT[:-1], "to": PLOT[1:]})}


def analyse(tables: dict[str, pd.DataFrame], announce: Callable[[str], None]) -> Evaluation:
    survey = read_survey(sites=tables["plots"], neighbours=tables["edges"])
    announce("Sampling both models. The first run after installing also compiles the engines.")
    formulas = {"CAR": "count ~ car(plot)", "Independent": "count ~ (1 | plot)"}
    results = {name: Model(formula, "poisson").sample(survey, seed=SEED) for name, formula in formulas.items()}
    announce("Cross-validating both.")
    return compare(results, seed=SEED)


def conclude(evaluation: OneResponseEvaluation) -> str:
    sentences = []
    for name, table in evaluation.fields().groupby("model", sort=False):
        widths = table["upper"] - table["lower"]
        sentences.append(
            f"{name}: 95 % intervals are on average {widths[MISSING].mean():.1f} plants wide in the gap, and "
            f"{widths[~MISSING].mean():.1f} elsewhere."
        )
    return " ".join(sentences)


DEMO = Demo(
    "Demo: simulated plots on a line, with a gap",
    f"These data are simulated (seed {SEED}): Poisson counts of plants around a smooth mean, on {PLOTS} plots along a "
    f"line. Plots {GAP[0]} to {GAP[-1]} were not counted. In the CAR model a plot resembles its neighbours, so the "
    "estimate bridges the gap from both sides. With independent effects, a missing plot could be like any other, so "
    "the estimate falls back to the overall mean and its interval covers the range of all plots.",
    simulate,
    analyse,
    conclude,
)
