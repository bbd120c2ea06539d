"""Counts of recalled events that fall with time: a Poisson regression with flat priors."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from sympatry.api import Model
from sympatry.demos import Demo
from sympatry.results.base import Result
from sympatry.results.hierarchy import HierarchyResult

SEED, MONTHS, INTERCEPT, SLOPE = 1, 18, 2.8, -0.08


def simulate() -> dict[str, pd.DataFrame]:
    month = np.arange(MONTHS) + 1
    counts = np.random.default_rng(SEED).poisson(np.exp(INTERCEPT + SLOPE * month))
    return {"events": pd.DataFrame({"month": month, "count": counts})}


def analyse(tables: dict[str, pd.DataFrame], announce: Callable[[str], None]) -> Result:
    announce("Sampling. The first run after installing also compiles the engines.")
    model = Model("count ~ month", "poisson", priors={"Intercept": "flat", "month": "flat"})
    return model.sample(tables["events"], seed=SEED)


def conclude(result: HierarchyResult) -> str:
    fall = -100 * np.expm1(
        result.coefficients().set_index("term").loc["month", ["estimate", "upper", "lower"]].astype(float)
    )
    chance = result.probability("month < 0")
    return (
        "The count falls by {:.1f} % a month (95 % interval {:.1f} to {:.1f} %). ".format(*fall)
        + f"The probability that month < 0 is {'above 0.999' if chance > 0.999 else f'{chance:.3f}'}."
    )


DEMO = Demo(
    "Demo: simulated recall of stressful events",
    f"These data are simulated (seed {SEED}): the number of stressful events that people recall for each of the "
    f"{MONTHS} months before an interview. Counts are Poisson, the log of their mean is linear in month, and both "
    f"coefficients have flat priors. The simulation used an intercept of {INTERCEPT} and a slope of {SLOPE}.",
    simulate,
    analyse,
    conclude,
)
