"""The scale on which a community is fitted and its priors are stated, and the way back to the user's."""

import numpy as np

from sympatry.arrays import Floats
from sympatry.model.covariate_columns import CovariateColumns
from sympatry.model.presence import HurdleColumns
from sympatry.model.rows import Rows
from sympatry.model.scaling import constant_in, standardiser
from sympatry.model.species_table import SpeciesTable
from sympatry.model.specification import Specification

_ALIKE = 3.0  # species whose sds are within this factor of the median's are pooled as equals


class WorkingScale:
    """A species' eta, less the offset and its entry of `centres`, is its entry of `units` times its working eta.

    Units are one unless the response has units of its own. They are then the typical species' `unit` times
    `multiples`, so that a species a thousand times larger than the rest may deviate a thousand times further.
    Among species of other families, one with units is pooled as if it had been standardised.
    """

    def __init__(
        self,
        model: Specification,
        whiten: bool,
        design: Floats,
        columns: CovariateColumns,
        traits: Floats,
        responses: SpeciesTable,
        rows: Rows,
    ) -> None:
        specific = columns.plain
        self.covariates = columns.standardiser(design, whiten, together=model.phylogeny != "per_covariate")
        self.traits = np.c_[constant_in(traits), standardiser(traits, model.trait_terms.intercept, whiten)]
        self.trait_values = np.c_[np.ones(len(traits)), traits @ self.traits[:, 1:]]
        self.constant = np.r_[constant_in(design[:, :specific]), np.zeros(design.shape[1] - specific)]

        self.centre, self.unit, self.multiples = 0.0, 1.0, np.ones(len(traits))
        self.origins = np.zeros(len(traits))
        """What each species' centre adds to the common `centre`."""
        if whiten:
            self._follow(responses, rows.offset)
        self.presence_centre, self.base = 0.0, self.centre * self.constant
        """A hurdle's presences have a centre of their own. `base` is the coefficients at working effects of zero."""
        if (
            whiten
            and rows.presence
            and isinstance(columns, HurdleColumns)
            and columns.constant.any()
            and self.traits[:, 0].any()
        ):
            self.presence_centre = float(responses.presence_levels().mean() - rows.presence.offset.mean())
            self.base = self.base + self.presence_centre * columns.constant
        self.units, self.centres = self.unit * self.multiples, self.centre + self.origins
        self.working_traits = self.trait_values / self.multiples[:, None]
        if not responses.measured.all():
            self.working_traits[:, 1:] = self.trait_values[:, 1:]

    def _follow(self, responses: SpeciesTable, offset: Floats) -> None:
        recorded, measured = ~np.isnan(responses.y).all(1), responses.measured
        levels, theta = responses.start(offset)
        if measured.any() and not measured.all():
            self.multiples, self.origins = np.exp(responses.alike(theta)), levels * measured * self.constant.any()
            return
        if self.constant.any() and self.traits[:, 0].any():
            weights = recorded * np.exp(2 * (theta.min() - theta))
            self.centre = float(np.average(levels, weights=weights) - offset.mean() * (not measured.any()))
        if measured.any():
            self.unit = float(np.exp(np.median(theta[recorded])))
            excess = responses.alike((theta - np.log(self.unit)) * recorded)
            self.multiples = np.exp(excess - np.clip(excess, -np.log(_ALIKE), np.log(_ALIKE)))
            # Species' levels may lie many sds apart, so the constant gets a unit of its own.
            apart = np.sqrt(np.mean(((levels - self.centre) / (self.unit * self.multiples))[recorded] ** 2))
            if self.constant.any() and apart > 1:
                direction = np.linalg.solve(self.covariates, self.constant)
                self.covariates += (apart - 1) * np.outer(self.constant, direction) / (direction @ direction)

    def species_coefficients(self, effects: Floats) -> Floats:
        """The user's, from (species, columns) effects that have been multiplied by `multiples`."""
        own = self.coefficients(effects)
        return own + np.outer(self.origins, self.constant) if self.origins.any() else own

    def coefficients(self, effects: Floats) -> Floats:
        """The user's coefficients, from a typical species' effects in the last axis."""
        return np.asarray(self.slopes(effects) + self.base)

    def slopes(self, changes: Floats) -> Floats:
        """The change in the user's coefficients, from a change of those effects."""
        return changes[..., : len(self.covariates)] @ (self.unit * self.covariates.T)

    def gamma(self, gamma: Floats) -> Floats:
        return np.asarray(self.slopes(self.traits @ gamma) + np.outer(self.traits[:, 0], self.base))
