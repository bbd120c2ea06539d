"""The log-likelihood of one response as a function of beta and u, expanded to second order."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.model.field import Field, Layout
from sympatry.model.observations import Observations
from sympatry.numerics.compiling import compiled

_ETA_STEP = 1e-4


class Quadratic(NamedTuple):
    """value + slope' x - x' H x / 2 for x = (beta, u), with H in three blocks."""

    value: float
    beta_slope: Floats
    u_slope: Floats
    among_beta: Floats
    across: Floats
    """(coefficients, latent values)"""
    among_u: Floats
    """At the entries of the field's layout."""


@compiled
def add_product(layout: Layout, entries: Floats, multiple: float, u: Floats, out: Floats) -> None:
    """Add `multiple` times M u, for the symmetric M with these entries."""
    for entry in range(len(entries)):
        a, b, value = layout.first[entry], layout.second[entry], multiple * entries[entry]
        out[a] += value * u[b]
        if a != b:
            out[b] += value * u[a]


@compiled
def add_loads(places: Ints, loads: Floats, u: Floats, eta: Floats) -> None:
    """Add Z u."""
    for i in range(len(eta)):
        for a in range(loads.shape[1]):
            eta[i] += loads[i, a] * u[places[i, a]]


@compiled
def add_scores(places: Ints, loads: Floats, by_row: Floats, out: Floats) -> None:
    """Add Z' by_row."""
    for i in range(len(by_row)):
        for a in range(loads.shape[1]):
            out[places[i, a]] += loads[i, a] * by_row[i]


@compiled
def _add_curvature(
    rows: tuple[Ints, Floats, Ints], weighted: Floats, bend: Floats, across: Floats, among: Floats
) -> None:
    places, loads, slots = rows
    for i in range(len(bend)):
        pair = 0
        for a in range(loads.shape[1]):
            for c in range(weighted.shape[1]):
                across[c, places[i, a]] += weighted[i, c] * loads[i, a]
            for b in range(a, loads.shape[1]):
                among[slots[i, pair]] += bend[i] * loads[i, a] * loads[i, b]
                pair += 1


@compiled
def _leverages(loads: Floats, slots: Ints, covariance: Floats, out: Floats) -> None:
    for i in range(len(out)):
        pair = 0
        for a in range(loads.shape[1]):
            for b in range(a, loads.shape[1]):
                out[i] += (1 + (a != b)) * loads[i, a] * loads[i, b] * covariance[slots[i, pair]]
                pair += 1


def recentred(layout: Layout, quadratic: Quadratic, beta: Floats, u: Floats) -> Quadratic:
    """The same function, expanded at (beta, u) from where it is expanded now."""
    beta_slope = quadratic.beta_slope - quadratic.among_beta @ beta - quadratic.across @ u
    u_slope = quadratic.u_slope - beta @ quadratic.across
    add_product(layout, quadratic.among_u, -1.0, u, u_slope)
    rise = (quadratic.beta_slope + beta_slope) @ beta + (quadratic.u_slope + u_slope) @ u
    return quadratic._replace(value=float(quadratic.value + rise / 2), beta_slope=beta_slope, u_slope=u_slope)


class Likelihood(ABC):
    """What both engines need of a likelihood. Its rows need not be independent."""

    theta_size = 0
    """How many parameters the family has."""
    exact = False
    """Whether it is quadratic in (beta, u), and proportional to exp(-2 theta)."""

    def __init__(self, covariates: Floats, offset: Floats, field: Field) -> None:
        self.covariates, self.offset, self.field = np.ascontiguousarray(covariates), offset, field

    def eta(self, beta: Floats, u: Floats) -> Floats:
        eta = self.covariates @ beta + self.offset
        add_loads(self.field.places, self.field.loads, u, eta)
        return eta

    def slopes(self, by_row: Floats) -> tuple[Floats, Floats]:
        """X' by_row and Z' by_row."""
        u_slope = np.zeros(self.field.size)
        add_scores(self.field.places, self.field.loads, by_row, u_slope)
        return by_row @ self.covariates, u_slope

    @abstractmethod
    def expand(self, beta: Floats, u: Floats, theta: Floats) -> Quadratic:
        """Around this point, less the normaliser."""

    def concave(self, beta: Floats, u: Floats, theta: Floats) -> Quadratic:
        """`expand` without any negative curvature, for a Newton step from where that would mislead."""
        return self.expand(beta, u, theta)

    @abstractmethod
    def trace_slopes(self, beta: Floats, u: Floats, theta: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """The gradient in beta and u of trace(covariance `among_u`), for a covariance at the layout's entries."""

    @abstractmethod
    def kernel(self) -> tuple[int, Floats, Floats, Floats]:
        """For the sampler: the address of a kernel (see `families.kernel`), and the y, weight and extra to give it."""

    def kernel_values(self, theta: Floats) -> Floats:
        """For each theta, the values to give the kernel."""
        return np.zeros((len(theta), 1))

    def theta(self, values: Floats) -> Floats:
        """From the family's parameters, which are the last of these in the last axis."""
        return values[..., :0]

    def normaliser(self, theta: Floats) -> Floats:
        """For each theta, the part of the log-likelihood that is free of eta."""
        return np.zeros(len(theta))


class IndependentRows(Likelihood):
    def __init__(self, observations: Observations, covariates: Floats, offset: Floats, field: Field) -> None:
        super().__init__(covariates, offset, field)
        self.observations = observations
        self.theta_size, self.exact = observations.family.size, observations.family.is_normal

    def _expand(self, beta: Floats, u: Floats, theta: Floats, concave: bool = False) -> Quadratic:
        field = self.field
        density, score, bend = self.observations.at(self.eta(beta, u)[None], theta[None])[:, 0]
        bend = np.abs(bend) if concave else bend
        weighted = self.covariates * bend[:, None]
        across, among = np.zeros((len(beta), field.size)), np.zeros(len(field.times))
        _add_curvature((field.places, field.loads, field.row_slots), weighted, bend, across, among)
        return Quadratic(float(density.sum()), *self.slopes(score), weighted.T @ self.covariates, across, among)

    def concave(self, beta: Floats, u: Floats, theta: Floats) -> Quadratic:
        return self._expand(beta, u, theta, concave=True)

    @cached_property
    def _sufficient(self) -> Quadratic:
        return self._expand(np.zeros(self.covariates.shape[1]), np.zeros(self.field.size), np.zeros(1))

    def expand(self, beta: Floats, u: Floats, theta: Floats) -> Quadratic:
        if not self.exact:
            return self._expand(beta, u, theta)
        value, *arrays = recentred(self.field.layout, self._sufficient, beta, u)
        precision = math.exp(-2 * theta[0])
        return Quadratic(value * precision, *(array * precision for array in arrays))

    def trace_slopes(self, beta: Floats, u: Floats, theta: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        eta, leverages = self.eta(beta, u)[None], np.zeros(len(self.offset))
        _leverages(self.field.loads, self.field.row_slots, covariance, leverages)
        below, above = (self.observations.at(eta + step, theta[None])[2, 0] for step in (-_ETA_STEP, _ETA_STEP))
        return self.slopes(leverages * (above - below) / (2 * _ETA_STEP))

    def kernel(self) -> tuple[int, Floats, Floats, Floats]:
        observations = self.observations
        return (
            int(observations.kernels.addresses()[0]),
            observations.y[0],
            observations.weight[0],
            observations.extra[0],
        )

    def kernel_values(self, theta: Floats) -> Floats:
        return np.array(self.observations.family.kernel_values(theta), order="C")

    def theta(self, values: Floats) -> Floats:
        return self.observations.family.theta_from(values[..., values.shape[-1] - self.theta_size :])

    def normaliser(self, theta: Floats) -> Floats:
        if self.exact:  # one formula for all thetas at once
            return self.observations.normaliser(theta)
        if not self.observations.family.constant_varies:
            return np.repeat(self.observations.normaliser(theta[:1]), len(theta))
        return np.concatenate([self.observations.normaliser(value) for value in theta[:, None]])
