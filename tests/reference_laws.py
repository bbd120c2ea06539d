"""Every family's law written with SciPy alone, to test the package's own. Parameters are as reported."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

TRIALS = 6
CLASSES = np.array([0, 0.5, 1, 3])
INVERSE = {"logit": special.expit, "probit": special.ndtr, "cloglog": lambda eta: -np.expm1(-np.exp(eta))}


class Plain:
    """A SciPy distribution of y times `trials`."""

    def __init__(self, frozen, trials=1):
        self.frozen, self.trials, self.discrete = frozen, trials, hasattr(frozen.dist, "logpmf")

    def log_density(self, y):
        return self.frozen.logpmf(np.rint(y * self.trials)) if self.discrete else self.frozen.logpdf(y)

    def cdf(self, y):
        return self.frozen.cdf(y * self.trials + 1e-9 * self.discrete)

    def moments(self):
        mean, variance = self.frozen.stats()
        return np.array([mean / self.trials, (variance + mean**2) / self.trials**2])

    def draw(self, rng):
        return self.frozen.rvs(np.broadcast(*self.frozen.args).shape, rng) / self.trials


class Spiked:
    """Chances of single values, and what is left for another law. A negative chance takes that value away from it."""

    def __init__(self, spikes, other=None):
        self.spikes, self.other, self.rest = spikes, other, 1 - sum(spikes.values())

    def log_density(self, y):
        spike = sum(chance * (y == value) for value, chance in self.spikes.items())
        if self.other is None:
            return np.log(spike)
        at_spike = np.isin(y, list(self.spikes))
        with np.errstate(all="ignore"):
            other = np.log(self.rest) + self.other.log_density(y)
            return np.where(at_spike, np.log(spike + (np.exp(other) if self.other.discrete else 0)), other)

    def cdf(self, y):
        total = sum(chance * (y >= value) for value, chance in self.spikes.items())
        return total + (self.rest * self.other.cdf(y) if self.other else 0)

    def moments(self):
        total = np.array(
            [sum(chance * value**k for value, chance in self.spikes.items()) + 0 * self.rest for k in (1, 2)]
        )
        return (total.T + (self.rest * self.other.moments()).T).T if self.other else total

    def draw(self, rng):
        y = self.other.draw(rng) if self.other else np.zeros(self.rest.shape)
        chance = rng.random(y.shape)
        for value, share in self.spikes.items():
            y, chance = np.where((chance >= 0) & (chance < share), value, y), chance - share
        return y


class Truncated:
    discrete = True

    def __init__(self, frozen):
        self.frozen, self.present = frozen, frozen.sf(0)

    def log_density(self, y):
        return np.where(y > 0, self.frozen.logpmf(y) - np.log(self.present), -np.inf)

    def cdf(self, y):
        return np.maximum(1 - self.frozen.sf(y) / self.present, 0)

    def moments(self):
        return Plain(self.frozen).moments() / self.present

    def draw(self, rng):
        return np.maximum(self.frozen.isf(self.present * rng.random(self.present.shape)), 1)


class PoissonLognormal:
    """By the trapezoid rule, which is exact to many digits for so smooth a function."""

    z = np.linspace(-9, 9, 1201)

    def __init__(self, eta, sigma):
        self.eta, self.sigma = np.broadcast_arrays(eta, sigma)

    def _average(self, function, y):
        rates = np.exp(self.eta[..., None] + self.sigma[..., None] * self.z)
        return function(np.asarray(y)[..., None], rates) @ stats.norm.pdf(self.z) * (self.z[1] - self.z[0])

    def log_density(self, y):
        return np.log(self._average(lambda y, rate: np.exp(special.xlogy(y, rate) - rate - special.gammaln(y + 1)), y))

    def cdf(self, y):
        return self._average(stats.poisson.cdf, y)

    def moments(self):
        mean = np.exp(self.eta + self.sigma**2 / 2)
        return np.array([mean, mean + np.exp(2 * self.eta + 2 * self.sigma**2)])

    def draw(self, rng):
        return rng.poisson(np.exp(rng.normal(self.eta, self.sigma))).astype(float)


class Tweedie:
    """As a Poisson number of gamma amounts, summed term by term."""

    def __init__(self, eta, phi, power, terms=300):
        mean, phi, power = np.broadcast_arrays(np.exp(eta), phi, power)
        self.rate, self.shape = mean ** (2 - power) / (phi * (2 - power)), (2 - power) / (power - 1)
        self.scale, self.counts = phi * (power - 1) * mean ** (power - 1), np.arange(1, terms)

    def _terms(self):
        return stats.poisson(self.rate[..., None]), stats.gamma(
            self.counts * self.shape[..., None], 0, self.scale[..., None]
        )

    def log_density(self, y):
        number, total = self._terms()
        terms = number.logpmf(self.counts) + total.logpdf(np.where(y > 0, y, 1)[..., None])
        return np.where(y > 0, special.logsumexp(terms, axis=-1), -self.rate)

    def cdf(self, y):
        number, total = self._terms()
        return np.exp(-self.rate) * (y >= 0) + (number.pmf(self.counts) * total.cdf(np.asarray(y)[..., None])).sum(-1)

    def moments(self):
        mean = self.rate * self.shape * self.scale
        return np.array([mean, mean**2 + mean * (1 + self.shape) * self.scale])

    def draw(self, rng):
        return rng.gamma(rng.poisson(self.rate) * self.shape, self.scale)


def _nb(eta, phi):
    return stats.nbinom(1 / phi, 1 / (1 + phi * np.exp(eta)))


def _beta(mean, phi):
    return Plain(stats.beta(mean * phi, (1 - mean) * phi))


def _binomial(chance):
    return Plain(stats.binom(TRIALS, chance), TRIALS)


def _ordinal(f, eta, *cutoffs):
    below = [0 * eta, *(f(cutoff - eta) for cutoff in (0, *cutoffs)), 1 + 0 * eta]
    return Spiked(dict(zip(CLASSES, np.diff(below, axis=0), strict=True)))


# For each family: typical parameters, and its law from the inverse link, eta and those.
LAWS = {
    "binomial": ((), lambda f, eta: _binomial(f(eta))),
    "beta_binomial": (
        (4,),
        lambda f, eta, phi: Plain(stats.betabinom(TRIALS, f(eta) * phi, (1 - f(eta)) * phi), TRIALS),
    ),
    "zero_inflated_binomial": ((0.25,), lambda f, eta, pi: Spiked({0: pi + 0 * eta}, _binomial(f(eta)))),
    "zero_n_inflated_binomial": (
        (0.2, 0.15),
        lambda f, eta, none, full: Spiked({0: none + 0 * eta, 1: full + 0 * eta}, _binomial(f(eta))),
    ),
    "poisson": ((), lambda f, eta: Plain(stats.poisson(np.exp(eta)))),
    "negative_binomial": ((0.5,), lambda f, eta, phi: Plain(_nb(eta, phi))),
    "negative_binomial1": ((1.5,), lambda f, eta, phi: Plain(stats.nbinom(np.exp(eta) / phi, 1 / (1 + phi + 0 * eta)))),
    "poisson_lognormal": ((0.7,), lambda f, eta, sigma: PoissonLognormal(eta, sigma)),
    "zero_inflated_poisson": ((0.25,), lambda f, eta, pi: Spiked({0: pi + 0 * eta}, Plain(stats.poisson(np.exp(eta))))),
    "zero_inflated_negative_binomial": (
        (0.25, 0.4),
        lambda f, eta, pi, phi: Spiked({0: pi + 0 * eta}, Plain(_nb(eta, phi))),
    ),
    "truncated_poisson": ((), lambda f, eta: Truncated(stats.poisson(np.exp(eta)))),
    "truncated_negative_binomial": ((0.5,), lambda f, eta, phi: Truncated(_nb(eta, phi))),
    "gaussian": ((0.5,), lambda f, eta, sigma: Plain(stats.norm(eta, sigma))),
    "student_t": ((0.6, 5), lambda f, eta, sigma, df: Plain(stats.t(df, eta, sigma))),
    "gamma": ((2.5,), lambda f, eta, shape: Plain(stats.gamma(shape, 0, np.exp(eta) / shape))),
    "exponential": ((), lambda f, eta: Plain(stats.expon(0, np.exp(eta)))),
    "lognormal": ((0.6,), lambda f, eta, sigma: Plain(stats.lognorm(sigma, 0, np.exp(eta)))),
    "tweedie": ((1.5, 1.4), lambda f, eta, phi, power: Tweedie(eta, phi, power)),
    "beta": ((8,), lambda f, eta, phi: _beta(f(eta), phi)),
    "ordered_beta": (
        (8, -0.8, 2.2),
        lambda f, eta, phi, lower, upper: Spiked({0: f(lower - eta), 1: f(eta - upper)}, _beta(f(eta), phi)),
    ),
    "ordinal": ((0.8, 1.8), _ordinal),
}


@dataclass(frozen=True)
class Case:
    family: str
    link: str

    def __str__(self):
        return f"{self.family}-{self.link}"

    @property
    def values(self):
        return np.array(LAWS[self.family][0], float)

    @property
    def trials(self):
        return TRIALS if self.family.endswith("binomial") and "negative" not in self.family else 1

    @property
    def options(self):
        return {"family": self.family, "link": self.link} | ({"trials": TRIALS} if self.trials > 1 else {})

    def law(self, eta, values=None):
        """`values` has the parameters in its last axis."""
        values = self.values if values is None else values
        return LAWS[self.family][1](INVERSE.get(self.link), eta, *np.moveaxis(values, -1, 0))

    def table(self, rng, eta, values=None):
        """As a user would give it: counts of successes, and no proportion that has rounded to an end."""
        y = self.law(eta, values).draw(rng)
        return np.rint(y * TRIALS) if self.trials > 1 else np.clip(y, 1e-200, 1 - 1e-15) if self.family == "beta" else y
