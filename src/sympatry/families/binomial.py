"""Presence and absence, or the share of trials that succeeded. Mean p, variance p (1 - p) a trial."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
from scipy import special

from sympatry.arrays import Floats, Mask
from sympatry.families.base import ONE, Family, Responses, Tables
from sympatry.families.kernel import Kernel, Triple, Values
from sympatry.numerics.compiling import inlined
from sympatry.numerics.elementary import decay, exp, like, log, log_logistic, log_normal_cdf, select


@inlined
def logit(y: float, eta: float, extra: float, values: Values) -> Triple:
    log_present, log_absent, present, absent = log_logistic(eta)
    failed = like(y, 1) - y
    return y * log_present + failed * log_absent, y * absent - failed * present, present * absent


@inlined
def binary_probit(y: float, eta: float, extra: float, values: Values) -> Triple:
    sign = y + y - like(y, 1)
    density, slope = log_normal_cdf(sign * eta)
    return density, sign * slope, slope * (slope + sign * eta)


@inlined
def probit(y: float, eta: float, extra: float, values: Values) -> Triple:
    up, down = binary_probit(like(y, 1), eta, extra, values), binary_probit(like(y, 0), eta, extra, values)
    failed = like(y, 1) - y
    return y * up[0] + failed * down[0], y * up[1] + failed * down[1], y * up[2] + failed * down[2]


@inlined
def cloglog(y: float, eta: float, extra: float, values: Values) -> Triple:
    one, rate = like(y, 1), exp(eta)
    absent, present = decay(rate)
    slope = select(rate < like(y, 40), rate * absent / present, like(y, 0))
    log_present, failed = select(eta < like(y, -40), eta, log(present)), (one - y) * rate
    return y * log_present - failed, y * slope - failed, y * slope * (slope + rate - one) + failed


def log_ways(y: Floats, trials: Floats) -> Floats:
    """The log of the binomial coefficient, for a share of successes."""
    successes = np.rint(y * trials)
    return np.asarray(-np.log1p(trials) - special.betaln(successes + 1, trials - successes + 1))


class Binomial(Family):
    name = "binomial"
    links: ClassVar[tuple[str, ...]] = ("logit", "probit", "cloglog")
    values = "0 or 1"
    has_trials = True

    def valid(self, y: Floats) -> Mask:
        return np.asarray((y == 0) | (y == 1))

    def kernel(self, data: Responses) -> Kernel:
        if self.link.name != "probit":
            return Kernel(logit if self.link.name == "logit" else cloglog)
        return Kernel(binary_probit if self.valid(data.y).all() else probit)

    def kernel_tables(self, data: Responses) -> Tables:
        return data.y, data.weight * data.trials, data.trials

    def constant(self, y: Floats, theta: Floats, trials: Floats) -> Floats:
        return log_ways(y, trials) if (trials > 1).any() else np.zeros(1)

    def normaliser(self, data: Responses) -> Callable[[Floats], Floats]:
        total = (data.weights * self.constant(data.y, ONE, data.trials)).sum(1) if data.trials.max() > 1 else None
        return lambda theta: np.zeros(len(theta)) if total is None else total

    def start(self, data: Responses) -> tuple[Floats, Floats]:
        share = data._replace(weight=data.weight * data.trials).average(data.y, 0.5, 1)
        return self.link.predictor(share), np.zeros((len(share), self.size))

    def ends(self, y: Floats) -> tuple[Mask, Mask]:
        return y == 0, y == 1

    def suits_single_precision(self, data: Responses) -> bool:
        return bool(data.trials.max() <= 2000)

    def variance(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        chance = self.link.mean(eta)
        return chance * (1 - chance) / np.maximum(trials, 1)

    def cdf(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        successes, chance = np.floor(y * trials + 1e-6), self.link.mean(eta)
        failures = np.maximum(trials - successes, 1)
        inner = special.betaincc(np.maximum(successes, 0) + 1, failures, chance) if trials.max() > 1 else 1 - chance
        return np.where(successes >= trials, 1.0, np.where(successes < 0, 0.0, inner))

    def below(self, y: Floats, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return self.cdf(y - 0.5 / np.maximum(trials, 1), eta, theta, trials)

    def presence(self, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        chance = self.link.mean(eta)
        return chance if (trials == 1).all() else np.asarray(-np.expm1(special.xlog1py(trials, -chance)))

    def draw(self, rng: np.random.Generator, eta: Floats, theta: Floats, trials: Floats = ONE) -> Floats:
        return np.asarray(rng.binomial(np.rint(trials).astype(int), self.link.mean(eta)) / np.maximum(trials, 1))

    def deviance(self, y: Floats, mean: Floats, theta: Floats) -> Floats:
        # Beyond this a probability cannot be told from one, and a single cell would make every total infinite.
        mean = np.clip(mean, 1e-15, 1 - 1e-15)
        return np.asarray(2 * (special.rel_entr(y, mean) + special.rel_entr(1 - y, 1 - mean)))
