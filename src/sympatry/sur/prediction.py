"""Predictions of one fitted system: on the scale of the equations first, and then on that of the responses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from sympatry.arrays import Floats
from sympatry.errors import SympatryError, within
from sympatry.sur.compression import patterns_of, upper_factor
from sympatry.sur.covariance import chosen, dependent, precisions
from sympatry.sur.system import read_weights
from sympatry.sur.transforms import Transform

if TYPE_CHECKING:
    from sympatry.sur.fit import SURFit

TYPES = ("expected", "observation", "median", "link")
TARGETS = ("mean", "plot")


@dataclass(frozen=True)
class Linear:
    """One equation at some rows. All is NaN where a covariate is missing."""

    transform: Transform
    df: float
    x: Floats
    centre: Floats
    error: Floats
    """The variance of `centre`."""
    noise: Floats
    """The variance of a new row about the true centre."""

    def _on_scale(self, type: str) -> Transform:
        return Transform(self.transform.response) if type == "link" else self.transform

    def _correction(self, type: str) -> Floats:
        return self.noise * (type == "expected")

    def correction_error(self, type: str = "expected") -> Floats:
        """The standard error that the estimated variance adds to a corrected mean, as a shift of `centre`."""
        return np.asarray(self._correction(type) * self.transform.shift_per_variance * np.sqrt(2 / self.df))

    def value(self, type: str, shift: Floats | float = 0.0) -> Floats:
        if type == "expected":
            return self.transform.moments(self.centre + shift, self.noise)[0]
        return self._on_scale(type).inverse(self.centre + shift)

    def slope(self, type: str) -> Floats:
        """Of `value`, in `centre`."""
        # A sliver of variance lets the quadrature for unusual powers find the slope of a median too.
        return self._on_scale(type).moments(self.centre, self.noise * (1 if type == "expected" else 1e-12))[1]

    def se(self, type: str, of: str) -> Floats:
        if of == "plot":
            return np.sqrt(self._on_scale(type).moments(self.centre, self.noise + self.error)[2])
        return np.asarray(np.abs(self.slope(type)) * np.sqrt(self.error + self.correction_error(type) ** 2))

    def limits(self, type: str, of: str, level: float) -> Floats:
        """Found on the scale of the equation, where errors are symmetric, and carried back."""
        extra = self.noise if of == "plot" else self.correction_error(type) ** 2
        reach = stdtrit(self.df, (1 + level) / 2) * np.sqrt(self.error + extra)
        kind = "median" if of == "plot" and type == "expected" else type
        return np.sort([self.value(kind, -reach), self.value(kind, reach)], axis=0)


def _relative_variance(fit: "SURFit", table: pd.DataFrame) -> Floats:
    """One over the weight. Rows that have none are like the average fitted row."""
    column, weights = fit.model.weights, fit.system.weights
    if column is None or weights is None:
        return np.ones(len(table))
    relative = np.full(len(table), np.mean(1 / weights))
    if column in table:
        known = table[column].notna().to_numpy()
        relative[known] = 1 / read_weights(column, table.loc[known])
    return relative


def _unconditional(fit: "SURFit", i: int, table: pd.DataFrame, relative: Floats, on_map: bool) -> Linear:
    equation, span = fit.system.equations[i], fit.system.spans[i]
    with within("equation", equation.name):
        known = equation.has_covariates(table)
        if on_map:
            known &= equation.computable(table)
        x, centre = np.full((len(table), span.stop - span.start), np.nan), np.full(len(table), np.nan)
        if known.any():
            rows = table if known.all() else table.loc[known]
            x[known] = values = fit.system.designs[i].matrix(rows)
            centre[known] = values @ fit.estimate.coefficients[span] + equation.offset(rows)
    spread = x @ upper_factor(fit.root[span].T).T
    noise = np.where(known, fit.error_covariance[i, i] * relative, np.nan)
    error = np.where(known, np.einsum("ij,ij->i", spread, spread), np.nan)
    return Linear(equation.transform, fit.df[i], x, centre, error, noise)


def linear_predictions(
    fit: "SURFit", table: pd.DataFrame, given: Sequence[str] = (), on_map: bool = False
) -> list[Linear]:
    """`on_map`, an undefined term gives NaN in place of an error."""
    relative = _relative_variance(fit, table)
    parts = [_unconditional(fit, i, table, relative, on_map) for i in range(len(fit.system.names))]
    return _conditional(fit, table, parts, given, relative) if given else parts


def _conditional(
    fit: "SURFit", table: pd.DataFrame, parts: list[Linear], given: Sequence[str], relative: Floats
) -> list[Linear]:
    """The normal law of each error, given those of the responses that were measured on the row."""
    system, covariance = fit.system, fit.error_covariance
    residuals = np.full((len(table), len(parts)), np.nan)
    for i in map(system.names.index, given):
        residuals[:, i] = system.equations[i].measured(table) - parts[i].centre
    centre, error, noise = np.array([[part.centre, part.error, part.noise] for part in parts]).transpose(1, 0, 2)
    for pattern, rows in zip(*patterns_of(~np.isnan(residuals)), strict=True):
        if dependent(covariance[np.ix_(pattern, pattern)]).any():
            raise SympatryError(f"The errors of {chosen(system.names, pattern)} determine one another. Give fewer.")
        (inverse,) = precisions(covariance, pattern[None])
        gain, seen = covariance @ inverse, np.nan_to_num(residuals[rows])
        left = np.maximum(np.diag(covariance - gain @ covariance), 0) * ~pattern
        centre[:, rows] += gain @ seen.T
        noise[:, rows] *= (left / np.diag(covariance))[:, None]
        x = np.nan_to_num(np.hstack([part.x[rows] for part in parts]))
        for i, multiples in enumerate(np.eye(len(parts)) - gain):
            # The coefficients of the given equations are estimates too, and so is the gain.
            own = (((x * multiples[system.owner]) @ fit.root) ** 2).sum(1) * ~pattern[i]
            error[i, rows] = own + left[i] * ((seen @ inverse) * seen).sum(1) / fit.df[i]
    return [Linear(p.transform, p.df, p.x, *values) for p, *values in zip(parts, centre, error, noise, strict=True)]
