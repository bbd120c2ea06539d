"""Where owls forage at night: a logistic selection function against discrete choice."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from sympatry.demos import Demo
from sympatry.evaluation import Evaluation, compare
from sympatry.selection.model import Selection

SEED = 1
OWLS, ALTERNATIVES = 28, 9
STANDS = {"clearcut": 0.0, "old": 1.2, "young": 0.5}
SLOPE, STREAM, SD_OF_SLOPE = -0.8, -1.0, 0.4
FORMULA = "used ~ stand + slope_position + stream_km"


def _owl(rng: np.random.Generator, name: str) -> pd.DataFrame:
    nights = int(rng.integers(30, 70))
    shape = (nights, ALTERNATIVES + 1)
    # What is within reach differs between owls and between nights, which only discrete choice allows for.
    stand = rng.choice(len(STANDS), shape, p=rng.dirichlet([2, 2, 2]))
    position = rng.normal(0, 0.6) + rng.normal(0, 0.6, (nights, 1)) + rng.normal(0, 0.6, shape)
    stream = rng.gamma(4, 0.25, (nights, 1)) * rng.gamma(6, 1 / 6, shape)
    log_w = np.array([*STANDS.values()])[stand] + rng.normal(SLOPE, SD_OF_SLOPE) * position + STREAM * stream
    utility = log_w + rng.gumbel(size=shape)
    columns = {
        "owl": name,
        "night": np.arange(1, nights + 1).repeat(ALTERNATIVES + 1),
        "used": (utility == utility.max(1, keepdims=True)).ravel().astype(int),
        "stand": np.array(list(STANDS))[stand.ravel()],
        "slope_position": position.ravel().round(2),
        "stream_km": stream.ravel().round(2),
    }
    return pd.DataFrame(columns)


def simulate() -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(SEED)
    return {"owls": pd.concat([_owl(rng, f"owl {number + 1:02}") for number in range(OWLS)], ignore_index=True)}


def analyse(tables: dict[str, pd.DataFrame], announce: Callable[[str], None]) -> Evaluation:
    models = {
        "Logistic": Selection(FORMULA, animal="owl"),
        "Discrete choice": Selection(FORMULA, choice_set="night", animal="owl"),
        "Random slopes": Selection(f"{FORMULA} + (0 + slope_position | owl)", choice_set="night", animal="owl"),
    }
    announce("Fitting three selection functions, and validating them on held-out owls.")
    return compare({name: model.fit(tables["owls"]) for name, model in models.items()}, folds=7, seed=SEED)


DEMO = Demo(
    "Demo: where simulated owls forage",
    f"These data are simulated (seed {SEED}). Each night, each of {OWLS} owls uses one of {ALTERNATIVES + 1} points "
    "within its reach, with a chance proportional to the selection function w. The true coefficients of log w are "
    f"{STANDS['old']} for old and {STANDS['young']} for young forest against clearcuts, {STREAM} for a kilometre from "
    f"a stream, and {SLOPE} for position on the slope (valley low, ridge high), which varies between owls with a "
    f"standard deviation of {SD_OF_SLOPE}. The logistic model sets all used points against all available ones. "
    "Discrete choice sets each against that night's alternatives, and the third model adds a slope for each owl. The "
    "simulation has the form that discrete choice assumes, so it shows how to compare them, not which suits your data.",
    simulate,
    analyse,
)
