"""Independent groups, each with an intercept and slopes that may be correlated: lme4's (1 + x | g)."""

from collections.abc import Collection
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.errors import SympatryError
from sympatry.formula import Design, RandomTerm, Units, check_rank
from sympatry.model.distributions import Distribution
from sympatry.model.rows import find_units
from sympatry.model.scaling import standardiser
from sympatry.model.structures.base import Parameter, Structure, entries, sd_parameter
from sympatry.numerics.batched import inverses, log_determinants, triangle


class Groups(Structure):
    def __init__(self, term: RandomTerm, table: pd.DataFrame, scale: float) -> None:
        self.grouping, self.design = Units.learn(term.grouping, table), Design.learn(term.slopes, table)
        self.label, self.units, self.effects = term.label, self.grouping.labels, self.design.names
        self.index, self.slopes, self.width = self.grouping.index, self.design.values, len(self.design.names)
        self.scale, self._combination = scale, np.eye(self.width)
        if len(self.units) < 2:
            raise SympatryError(f"{term.label} has only the group {self.units[0]!r}. Leave the term out.")
        if self.width > 1 or not term.slopes.intercept:
            check_rank(self.slopes, self.effects)

        # Where a slope's covariate is far from zero, the intercept's sd must be large to offset it.
        spreads = np.linalg.norm(standardiser(self.slopes, term.slopes.intercept, whiten=True), axis=1)
        group, self.unit_sd = ":".join(term.grouping), float(spreads[0])
        self.parameters = [
            sd_parameter(f"sd({name} | {group})", scale * s) for name, s in zip(self.effects, spreads, strict=True)
        ]
        self.pairs = list(combinations(range(self.width), 2)) if term.correlated else []
        for a, b in self.pairs:
            name = f"cor({self.effects[a]}, {self.effects[b]} | {group})"
            self.parameters.append(
                Parameter(name, Distribution("lkj", (1.0,)), 0.0, -1.0, 1.0, (self.width - 2 - a) / 2)
            )
        block, starts = triangle(self.width), np.arange(len(self.units)) * self.width
        self.entries = entries(
            *(
                (starts + a, starts + b, block.position[a, b], 1.0)
                for a, b in zip(block.first, block.second, strict=True)
            )
        )

    def adapt(self, named: Collection[str]) -> None:
        """Take the intercept at the covariates' means. At year zero, its correlation with a slope is all but -1."""
        affected = [0, *range(self.width, len(self.parameters))]
        if not self.pairs or self.effects[0] != "Intercept" or any(self.parameters[k].name in named for k in affected):
            return
        self._combination[1:, 0] = -self.slopes[:, 1:].mean(0)
        self.parameters[0] = sd_parameter(self.parameters[0].name, self.scale)
        for k in affected[: self.width]:
            self.parameters[k] = replace(self.parameters[k], note=", at the covariates' means")

    @property
    def combination(self) -> Floats:
        return self._combination

    def decode(self, values: Floats) -> Floats:
        values = self._with_correlations(values)
        if not self._combination[1:, 0].any():
            return values
        covariance = self._combination.T @ self.covariance(values) @ self._combination
        sds, (first, second) = np.sqrt(np.einsum("see->se", covariance)), zip(*self.pairs, strict=True)
        return np.hstack([sds, covariance[:, first, second] / (sds[:, first] * sds[:, second])])

    def _with_correlations(self, values: Floats) -> Floats:
        """Correlations from partial correlations, which can take any values (Lewandowski, Kurowicka and Joe 2009)."""
        if len(self.pairs) < 2:
            return values
        root, left = np.zeros((len(values), self.width, self.width)), np.ones((len(values), self.width))
        for (a, b), partial in zip(self.pairs, values[:, self.width :].T, strict=True):
            root[:, b, a] = partial * np.sqrt(left[:, b])
            left[:, b] *= 1 - partial**2
        np.einsum("see->se", root)[:] = np.sqrt(left)
        first, second = zip(*self.pairs, strict=True)
        return np.hstack([values[:, : self.width], (root @ root.swapaxes(1, 2))[:, first, second]])

    def covariance(self, values: Floats) -> Floats:
        matrices = values[:, : self.width, None] * values[:, None, : self.width]
        correlations = np.zeros_like(matrices) + np.eye(self.width)
        for number, (a, b) in enumerate(self.pairs):
            correlations[:, a, b] = correlations[:, b, a] = values[:, self.width + number]
        return np.asarray(matrices * correlations)

    def coefficients(self, values: Floats) -> Floats:
        if self.width == 1:
            return values**-2.0
        return triangle(self.width).pack(inverses(self.covariance(self._with_correlations(values))))

    def log_determinant(self, values: Floats) -> Floats:
        if self.width == 1:
            return np.asarray(-2 * len(self.units) * np.log(values[:, 0]))
        return -len(self.units) * log_determinants(self.covariance(self._with_correlations(values)))

    def locate(self, table: pd.DataFrame) -> tuple[Ints, Floats]:
        return find_units(self.grouping, table), self.design.matrix(table)

    def prior_variance(self, slopes: Floats, values: Floats) -> Floats:
        return np.asarray(np.einsum("sab,ia,ib->si", self.covariance(values), slopes, slopes))
