"""Presence and absence, or the share of trials that succeeded. Mean p, variance p (1 - p) a trial."""

from collections.abc import Callable

import numpy as np
from scipy.special import xlogy

from sympatry.arrays import Floats, Mask
from sympatry.families.base import Family
from sympatry.families.kernel import Cell
from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import like, log_logistic, log_normal_cdf


@inlined
def logit(y: float, eta: float, theta: float) -> tuple[float, float, float]:
    log_present, log_absent, present, absent = log_logistic(eta)
    failed = like(y, 1) - y
    return y * log_present + failed * log_absent, y * absent - failed * present, present * absent


@inlined
def binary_probit(y: float, eta: float, theta: float) -> tuple[float, float, float]:
    sign = y + y - like(y, 1)
    density, slope = log_normal_cdf(sign * eta)
    return density, sign * slope, slope * (slope + sign * eta)


@inlined
def probit(y: float, eta: float, theta: float) -> tuple[float, float, float]:
    up, down = binary_probit(like(y, 1), eta, theta), binary_probit(like(y, 0), eta, theta)
    failed = like(y, 1) - y
    return y * up[0] + failed * down[0], y * up[1] + failed * down[1], y * up[2] + failed * down[2]


class Binomial(Family):
    """With trials, y is the share of successes and the weight counts the trials."""

    name = "binomial"
    links = ("logit", "probit")
    values = "0 or 1"
    has_trials = True

    def valid(self, y: Floats) -> Mask:
        return np.asarray((y == 0) | (y == 1))

    def cell(self, y: Floats) -> Cell:
        if self.link.name == "logit":
            return logit
        return binary_probit if self.valid(y).all() else probit

    def normaliser(self, y: Floats, weight: Floats) -> Callable[[Floats], Floats]:
        return np.zeros_like

    def variance(self, mean: Floats, theta: Floats) -> Floats:
        return mean * (1 - mean)

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        # Beyond this a probability cannot be told from one, and a single cell would make every total infinite.
        mean = np.clip(mean, 1e-15, 1 - 1e-15)
        return np.asarray(2 * (xlogy(y, y / mean) + xlogy(1 - y, (1 - y) / (1 - mean))))

    def cdf(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        return np.where(y >= 1, 1.0, np.where(y >= 0, 1 - mean, 0.0))

    def draw(self, rng: np.random.Generator, mean: Floats, theta: Floats, weight: Floats) -> Floats:
        return np.asarray(rng.binomial(np.rint(weight).astype(int), mean) / np.maximum(weight, 1))

    def start(self, y: Floats, weight: Floats) -> tuple[Floats, Floats]:
        share = ((y * weight).sum(1) + 0.5) / (weight.sum(1) + 1)
        return self.link.predictor(share), np.zeros(len(y))

    def ends(self, y: Floats) -> tuple[Mask, Mask]:
        return y == 0, y == 1

    def suits_single_precision(self, y: Floats) -> bool:
        return True
