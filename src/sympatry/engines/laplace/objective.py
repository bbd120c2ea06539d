"""Laplace's approximation of the marginal log-likelihood, and its exact gradient."""

from dataclasses import dataclass

import numpy as np

from sympatry.arrays import Floats
from sympatry.engines.laplace.conditional import (
    Conditional,
    NormalPrior,
    condition,
    covariance_entries,
    room_for,
    solve,
    whiten,
)
from sympatry.model.hierarchy import Hierarchy
from sympatry.model.likelihood import Quadratic, add_product

_STEP = 1e-5  # of central differences in functions that cost nothing
_MOST_NEWTON_STEPS = 60


@dataclass(frozen=True)
class Point:
    free: Floats
    x: Floats
    """(beta, u) at the mode."""
    value: float
    gradient: Floats
    """In the free hyperparameters and then, if it was held, in beta."""
    law: Conditional
    covariance: Floats
    """Of u, at the layout's entries; given beta unless that is integrated out."""
    skew: Floats
    """About how far the mean of x lies from its mode."""


class Objective:
    """With `restricted`, beta is integrated out too (REML). Each evaluation starts from the last one's mode."""

    def __init__(self, hierarchy: Hierarchy, prior: NormalPrior, restricted: bool = False) -> None:
        self.hierarchy, self.prior, self.restricted = hierarchy, prior, restricted
        self.layout, self.size = hierarchy.field.layout, hierarchy.size
        self.x: Floats = np.zeros(self.size + hierarchy.field.size)
        self.moves = np.eye(len(hierarchy.hyperparameters.free)) * _STEP

    def _joint(self, x: Floats, theta: Floats, precision: Floats) -> tuple[float, Floats, Quadratic]:
        """The log density of the data, beta and u, with its gradient and the likelihood's expansion."""
        beta, u = x[: self.size], x[self.size :]
        quadratic = self.hierarchy.likelihood.expand(beta, u, theta)
        beta_pull, u_pull = self.prior.precision @ beta, np.zeros(len(u))
        add_product(self.layout, precision, 1.0, u, u_pull)
        value = quadratic.value + beta @ (self.prior.slope - beta_pull / 2) - u @ u_pull / 2
        gradient = np.concatenate([quadratic.beta_slope + self.prior.slope - beta_pull, quadratic.u_slope - u_pull])
        return float(value), gradient, quadratic

    def mode(
        self, x: Floats, theta: Floats, coefficients: Floats, hold_beta: bool
    ) -> tuple[Floats, float, Floats, Conditional]:
        """Newton's method from x. Returns the mode, the log density and its gradient there, and the normal law."""
        layout, exact = self.layout, self.hierarchy.likelihood.exact
        precision = np.bincount(layout.slot, layout.multiple * coefficients[layout.which], len(layout.place)).astype(
            float
        )
        law = room_for(self.hierarchy.field, self.size)
        value, gradient, quadratic = self._joint(x, theta, precision)
        for _ in range(_MOST_NEWTON_STEPS):
            condition(layout, quadratic, 1.0, coefficients, self.prior, law)
            if not exact and np.isnan(law.logs[:2]).any():
                safe = self.hierarchy.likelihood.concave(x[: self.size], x[self.size :], theta)
                condition(layout, safe, 1.0, coefficients, self.prior, law)
            step = solve(layout, law, gradient, hold_beta)
            rise = float(step @ gradient)
            if exact or not rise > 1e-13:
                return x + step, value + rise / 2, gradient, law
            for _ in range(40):
                trial = self._joint(x + step, theta, precision)
                if trial[0] >= value - 1e-9 - 1e-12 * abs(value):
                    break
                step /= 2
            else:
                break
            x, (value, gradient, quadratic) = x + step, trial
        return x, value, gradient, law

    def __call__(self, free: Floats, beta: Floats | None = None) -> Point:
        """With no `beta`, it goes to the joint mode with u, which is exact for a Gaussian response."""
        hierarchy, layout, size = self.hierarchy, self.layout, self.size
        hyperparameters, likelihood, held = hierarchy.hyperparameters, hierarchy.likelihood, beta is not None
        around = free + np.concatenate([np.zeros((1, len(free))), self.moves, -self.moves])
        values = hyperparameters.raw(around)
        (coefficients, log_determinants), thetas = hyperparameters.precision(values), hierarchy.theta(values)
        rest = log_determinants / 2 + hyperparameters.log_prior(around)
        normalisers = likelihood.normaliser(thetas)  # kept apart, since with large counts it would swamp a difference
        start, theta = self.x if beta is None else np.concatenate([beta, self.x[size:]]), thetas[0]
        x, value, slope, law = self.mode(start, theta, coefficients[0], held)
        value += (
            normalisers[0]
            + rest[0]
            - law.logs[0] / 2
            + (self.restricted and (size * np.log(2 * np.pi) - law.logs[1]) / 2)
        )
        if not np.isfinite(value):
            return Point(free, x, -np.inf, np.zeros(len(free) + held * size), law, np.empty(0), np.empty(0))
        self.x, covariance = x, covariance_entries(layout, law, hold_beta=not self.restricted)

        # The determinant also changes through the mode. `drift` is the change of mode that would do the same.
        pull: Floats = np.zeros(len(x))
        drift = pull
        if not likelihood.exact and hierarchy.field.size:
            pull = np.concatenate(likelihood.trace_slopes(x[:size], x[size:], theta, covariance)) / -2
            drift = solve(layout, law, pull, held)
        u, v, first, second = x[size:], drift[size:], layout.first, layout.second
        moments = hierarchy.field.times * (covariance + u[first] * (u + v)[second] + v[first] * u[second])
        totals = np.bincount(layout.which, layout.multiple * moments[layout.slot], coefficients.shape[1])
        local = (normalisers - normalisers[0]) + rest - coefficients @ totals / 2
        if likelihood.theta_size:
            local += (thetas - theta) @ self._theta_slope(x, theta, covariance, drift, coefficients[0])
        gradient = (local[1 : 1 + len(free)] - local[1 + len(free) :]) / (2 * _STEP)
        if held:
            # Whitening a gradient gives what is left of it for beta once u has adjusted, times beta's root.
            total = slope + pull
            whiten(layout, law, total)
            gradient = np.concatenate([gradient, np.linalg.solve(law.root, total[:size])])
        return Point(free, x, float(value), gradient, law, covariance, drift)

    def _theta_slope(self, x: Floats, theta: Floats, covariance: Floats, drift: Floats, coefficients: Floats) -> Floats:
        """The objective's derivative in theta, apart from the normaliser and the prior."""
        field, layout, beta, u = self.hierarchy.field, self.layout, x[: self.size], x[self.size :]
        expand, weights = self.hierarchy.likelihood.expand, field.times * covariance
        if self.hierarchy.likelihood.exact:
            # The data's share of the precision is what the prior's leaves of the number of dimensions.
            dimensions = field.size - field.zero_sums + self.size * self.restricted
            from_prior = (layout.multiple * coefficients[layout.which]) @ weights[layout.slot]
            return np.array([dimensions - from_prior - 2 * expand(beta, u, theta).value])

        def value(moved: Floats) -> float:
            at = expand(beta, u, moved)
            return float(at.value - weights @ at.among_u / 2 + drift @ np.concatenate([at.beta_slope, at.u_slope]))

        return np.array([(value(theta + step) - value(theta - step)) / 2e-4 for step in 1e-4 * np.eye(len(theta))])
