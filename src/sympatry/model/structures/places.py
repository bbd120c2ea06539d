"""Gaussian processes over coordinates: exact for few places, and by nearest neighbours for many."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import lapack
from scipy.spatial import KDTree, distance

from sympatry.arrays import Floats, Ints
from sympatry.data.cells import label
from sympatry.data.columns import Columns
from sympatry.data.coordinates import are_degrees, degree_columns, on_sphere
from sympatry.errors import SympatryError
from sympatry.formula import RandomTerm
from sympatry.model.distributions import Distribution
from sympatry.model.structures.base import Entries, Kriging, Parameter, Structure, entries, sd_parameter, take_options
from sympatry.numerics.batched import triangle
from sympatry.numerics.vecchia import Regressions, coarse_to_fine, correlations, nearest_later

MOST_EXACT = 80
NEIGHBOURS = (10, 20, 25)  # for each kernel, since a smoother one reaches past its nearest places
_MOST_EXACT_CROSSED, _MOST_NEIGHBOURS, _MOST_DENSE = 20, 60, 1500
_KERNELS = ("exponential", "matern32", "matern52")
_NUGGETS = (1e-8, 1e-5, 1e-4)  # smooth kernels make close places all but collinear
_EARTH_KM = 6371.0
_RANGE_STEP = 0.04  # draws whose log ranges round to the same multiple share their kriging weights


class GaussianProcess(Structure):
    """Stationary with this sd. The exponential kernel's correlation is exp(-distance / range).

    Longitude and latitude become points in space, so distances are chords in kilometres. Units run from fine to
    coarse, the order in which a precision can be factorised with next to no fill.
    """

    def __init__(self, term: RandomTerm, table: pd.DataFrame, scale: float, alone: bool) -> None:
        count = term.options.get("neighbours")
        if count is not None and (type(count) is not int or count < 1):
            raise SympatryError(f"In {term.label}, neighbours= is a whole number from 1.")
        options = take_options(term, kernel=_KERNELS, lonlat=(None, True, False), neighbours=(count,))
        self.label, self.columns, self.effects = term.label, list(term.grouping), ["Intercept"]
        self.smoothness = _KERNELS.index(str(options["kernel"]))
        coordinates = self._read(table)
        self.degrees = self._degrees(options["lonlat"], coordinates)
        coordinates = np.unique(coordinates, axis=0)
        if len(coordinates) < 3:
            raise SympatryError(f"{term.label} needs three or more different places.")
        self.coordinates = coordinates[coarse_to_fine(self._points(coordinates))[::-1]]
        self.points, size = self._points(self.coordinates), len(coordinates)
        self.units = [", ".join(map(label, place)) for place in self.coordinates.tolist()]
        self.incomplete = size > (MOST_EXACT if alone else _MOST_EXACT_CROSSED) if count is None else count < size - 1
        self.neighbours = min(int(count or NEIGHBOURS[self.smoothness]), size - 1) if self.incomplete else size
        if self.neighbours > (_MOST_NEIGHBOURS if self.incomplete else _MOST_DENSE):
            raise SympatryError(
                f"{term.label} may have up to {_MOST_NEIGHBOURS} neighbours; or all, with up to {_MOST_DENSE} places."
            )
        self.tree = KDTree(self.points)
        self.index, self.slopes = self.locate(table)

        self.extent = float(np.linalg.norm(np.ptp(self.points, axis=0)))
        spacing = max(float(np.quantile(self.tree.query(self.points, [2])[0], 0.1)), 1e-6 * self.extent)
        prior = Distribution("lognormal", (float(f"{np.log(self.extent / 10):.3g}"), 1.5))
        reach = Parameter(f"range({self.label})", prior, self.extent / 10, spacing / 20, 2 * self.extent)
        self.parameters = [sd_parameter(f"sd({self.label})", scale), replace(reach, note=", km" * bool(self.degrees))]
        self.entries = self._lay_out()
        self._recent: dict[float, tuple[Floats, float]] = {}
        self._kriged: tuple[Floats, dict[float, tuple[Floats, Floats]]] = (self.slopes[:0], {})

    def _read(self, table: pd.DataFrame) -> Floats:
        source = Columns(table)
        values = [source.numbers(name) for name in self.columns]
        for name, column in zip(self.columns, values, strict=True):
            source.require(name, ~np.isfinite(column))
        return np.column_stack(values) + 0.0

    def _degrees(self, lonlat: object, coordinates: Floats) -> list[int]:
        """The columns of longitude and latitude: by their names, or else in that order. Empty if projected."""
        by_name = degree_columns(self.columns)
        order = by_name or [0, 1]
        if lonlat and len(self.columns) != 2:
            raise SympatryError(f"{self.label} must name two columns: longitude, then latitude.")
        inferred = lonlat is None and by_name and are_degrees(coordinates[:, order])
        return order if lonlat or inferred else []

    def _points(self, coordinates: Floats) -> Floats:
        if not self.degrees:
            return coordinates
        if not are_degrees(coordinates[:, self.degrees]):
            names = " and ".join(repr(self.columns[k]) for k in self.degrees)
            raise SympatryError(f"{self.label} takes {names} as degrees of longitude and latitude, but some are not.")
        return _EARTH_KM * on_sphere(coordinates[:, self.degrees])

    def _regressions(self, targets: Floats, nearest: Ints) -> Regressions:
        return Regressions(targets, self.points, nearest, self.smoothness, _NUGGETS[self.smoothness])

    def _lay_out(self) -> Entries:
        size = len(self.points)
        if not self.incomplete:
            return entries((triangle(size).first, triangle(size).second, np.arange(len(triangle(size).first)), 1.0))
        nearest = nearest_later(self.points, self.neighbours)
        self.regressions = self._regressions(self.points, nearest)
        members = np.c_[np.where(nearest < 0, np.arange(size)[:, None], nearest), np.arange(size)]
        a, b = members[:, triangle(members.shape[1]).first], members[:, triangle(members.shape[1]).second]
        slots, keys = pd.factorize((np.minimum(a, b) * size + np.maximum(a, b)).ravel(), sort=True)
        self.slots = slots.reshape(a.shape).astype(np.uint32)
        return entries((keys // size, keys % size, np.arange(len(keys)), 1.0))

    @cached_property
    def _distances(self) -> Floats:
        return np.asarray(distance.cdist(self.points, self.points))

    def _correlations(self, reach: float) -> Floats:
        matrix = correlations(self._distances / reach, self.smoothness)
        matrix.flat[:: len(matrix) + 1] += _NUGGETS[self.smoothness]
        return matrix

    def _precision(self, reach: float) -> tuple[Floats, float]:
        """The entries at unit sd, and the log determinant."""
        if (known := self._recent.get(reach)) is not None:
            return known
        if self.incomplete:
            known = self.regressions.precision(max(reach, 1e-90), self.slots, len(self.entries.which))
        else:
            root = lapack.dpotrf(self._correlations(max(reach, 1e-90)))[0]
            known = triangle(len(root)).pack(lapack.dpotri(root)[0]), -2 * float(np.log(root.diagonal()).sum())
        self._recent = dict([*list(self._recent.items())[-7:], (reach, known)])
        return known

    def coefficients(self, values: Floats) -> Floats:
        return np.array([self._precision(reach)[0] / sd**2 for sd, reach in values.tolist()])

    def log_determinant(self, values: Floats) -> Floats:
        unscaled = [self._precision(reach)[1] for reach in values[:, 1].tolist()]
        return np.asarray(unscaled - 2 * len(self.units) * np.log(values[:, 0]))

    def locate(self, table: pd.DataFrame) -> tuple[Ints, Floats]:
        """The slopes go on with the point, and then the nearest units."""
        points = self._points(self._read(table))
        gaps, index = self.tree.query(points)
        index = np.where(gaps < 1e-9 * bool(self.degrees) + 1e-300, index, -1)
        wanted = self.neighbours if self.incomplete and (index < 0).any() else 0
        nearest = self.tree.query(points, range(1, wanted + 1))[1] if wanted else np.empty((len(points), 0))
        return index, np.c_[np.ones(len(points)), points, nearest]

    def _weights(self, targets: Floats, nearest: Ints, reaches: list[float]) -> list[tuple[Floats, Floats]]:
        if self.incomplete:
            regressions = self._regressions(targets, nearest)
            return [(w[:, :-1] / -w[:, -1:], w[:, -1] ** -2) for w in map(regressions.whiteners, reaches)]
        apart, found = distance.cdist(targets, self.points), []
        for reach in reaches:
            shared = correlations(apart / reach, self.smoothness)
            weights = np.linalg.solve(self._correlations(reach), shared.T).T
            found.append((weights, np.maximum(1 - np.einsum("im,im->i", weights, shared), 0)))
        return found

    def kriging(self, slopes: Floats, values: Floats) -> Kriging:
        targets, listed = np.split(slopes[:, 1:], [self.points.shape[1]], axis=1)
        nearest = listed.astype(int) if self.incomplete else np.indices((len(slopes), len(self.units)))[1]
        reaches = np.maximum(values[:, 1], 1e-90)
        if (reaches != reaches[0]).any():
            reaches = np.exp(np.round(np.log(reaches) / _RANGE_STEP) * _RANGE_STEP)
        # Draws come in small batches for the same rows, and ranges recur among them.
        rows, known = self._kriged
        if rows.shape != slopes.shape or (rows != slopes).any() or len(known) * nearest.size > 3e7:
            known = {}
        if missing := sorted(set(reaches.tolist()) - set(known)):
            known = known | dict(zip(missing, self._weights(targets, nearest, missing), strict=True))
        self._kriged = slopes, known
        distinct, which = np.unique(reaches, return_inverse=True)
        weights, variances = zip(*(known[reach] for reach in distinct.tolist()), strict=True)
        return Kriging(nearest, list(weights), which, values[:, :1] ** 2 * np.array(variances)[which])
