"""A forest inventory from airborne laser metrics: five equations fitted together, against one by one."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from sympatry.demos import Demo
from sympatry.evaluation import Evaluation, cross_validate
from sympatry.sur.model import SUR

SEED = 1
BLOCKS = {"coast": (90, 13.0), "lakes": (140, 17.0), "north": (60, 11.0), "upland": (110, 15.0)}
"""The plots of each block, and its typical canopy height in metres."""
EQUATIONS = {
    "height": "height ~ p95",
    "diameter": "log(diameter) ~ log(p80) + vr",
    "basal_area": "sqrt(basal_area) ~ p50 + vr",
    "volume": "sqrt(volume) ~ p80 + I(p90 * vr) + std",
    "biomass": "sqrt(biomass) ~ p50 + I(p90 * vr)",
}
# How each response's error follows the size of the trees and their number, which the laser does not fully see.
_LOADINGS = np.array([[0.75, 0.0], [0.8, -0.25], [0.1, 0.9], [0.3, 0.9], [0.25, 0.9]])
_SIGMA = np.array([1.2, 0.12, 0.4, 1.2, 0.9])


def _block(rng: np.random.Generator, name: str, plots: int, canopy: float) -> pd.DataFrame:
    p95, vr = 4 + rng.gamma(7, (canopy - 2) / 7, plots), rng.beta(6, 3, plots)
    p90 = p95 * rng.uniform(0.9, 0.98, plots)
    p80 = p90 * rng.uniform(0.82, 0.97, plots)
    p50, std = p80 * rng.uniform(0.5, 0.9, plots), p95 * rng.uniform(0.18, 0.36, plots)
    own = rng.standard_normal((plots, 5)) * np.sqrt(1 - (_LOADINGS**2).sum(1))
    error = ((rng.standard_normal((plots, 2)) @ _LOADINGS.T + own) * _SIGMA).T
    stocking = rng.uniform(0.92, 1.08)
    columns = {
        "height": 1.6 + 0.88 * p95 + error[0],
        "diameter": np.exp(0.95 + 0.85 * np.log(p80) - 0.35 * vr + error[1]),
        "basal_area": (stocking * (1.5 + 0.13 * p50 + 2.6 * vr) + error[2]) ** 2,
        "volume": (stocking * (3.2 + 0.5 * p80 + 0.33 * p90 * vr - 0.25 * std) + error[3]) ** 2,
        "biomass": (stocking * (3.4 + 0.25 * p50 + 0.4 * p90 * vr) + error[4]) ** 2,
    }
    metrics = {"p50": p50, "p80": p80, "p90": p90, "p95": p95, "std": std, "vr": vr}
    ids = {"plot": [f"{name}-{number + 1:03}" for number in range(plots)], "block": name}
    return pd.DataFrame({**ids, **columns, **metrics}).round(2)


def simulate() -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(SEED)
    return {"plots": pd.concat([_block(rng, name, *sizes) for name, sizes in BLOCKS.items()], ignore_index=True)}


def analyse(tables: dict[str, pd.DataFrame], announce: Callable[[str], None]) -> Evaluation:
    # The north has the fewest plots, so it gets a shorter equation for volume.
    equations = dict.fromkeys(BLOCKS, EQUATIONS) | {"north": EQUATIONS | {"volume": "sqrt(volume) ~ p80 + I(p90 * vr)"}}
    announce("Fitting and cross-validating SUR and OLS in each block.")
    return cross_validate(SUR(equations, by="block"), tables["plots"], seed=SEED)


DEMO = Demo(
    "Demo: a simulated forest inventory",
    f"These data are simulated (seed {SEED}): 400 plots in four blocks. Mean height (m), mean diameter (cm), basal "
    "area (m²/ha), volume (m³/ha) and biomass (t/ha) are predicted from laser metrics: percentiles of echo height (p50 "
    "to p95), its standard deviation (std) and the vegetation ratio (vr). Seemingly unrelated regression (SUR) fits "
    "a block's five equations together, and ordinary least squares (OLS) fits them one by one. The simulation has the "
    "form that SUR assumes, so it shows how to compare the two, not which suits your data.",
    simulate,
    analyse,
)
