"""How an animal moves when it does not select: gamma step lengths and von Mises turns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from sympatry.arrays import Floats
from sympatry.errors import SympatryError
from sympatry.selection.result import SelectionResult

_MOST_CONCENTRATED = 1e8


def movement_columns(lengths: Floats, turns: Floats) -> dict[str, Floats]:
    return {"step_length": lengths, "turn": turns, "log_step_length": np.log(lengths), "cos_turn": np.cos(turns)}


@dataclass(frozen=True)
class MovementKernel:
    """A step's density is proportional to length**(shape - 1) exp(-length / scale + concentration cos(turn)).

    A negative concentration means a tendency to turn back.
    """

    shape: float
    scale: float
    concentration: float

    def __post_init__(self) -> None:
        if not (0 < self.shape < np.inf and 0 < self.scale < np.inf and np.isfinite(self.concentration)):
            raise SympatryError(f"{self} is no distribution: its shape and scale must be above zero.")

    @classmethod
    def of(cls, lengths: Floats, turns: Floats) -> "MovementKernel":
        from scipy.optimize import brentq
        from scipy.stats import gamma

        lengths, cosines = lengths[lengths > 0], np.cos(turns[~np.isnan(turns)])
        if (
            len(cosines) < 2
            or lengths.std() < 1e-6 * lengths.mean()
            or abs(cosines.mean()) > 1 - 1 / _MOST_CONCENTRATED
        ):
            raise SympatryError(
                "A movement kernel needs steps whose lengths and turns vary. Use more fixes, or state one with "
                "MovementKernel(shape, scale, concentration)."
            )
        shape, _, scale = gamma.fit(lengths, floc=0)
        mean = cosines.mean()
        concentration = brentq(
            lambda k: special.i1e(k) / special.i0e(k) - mean, -_MOST_CONCENTRATED, _MOST_CONCENTRATED
        )
        return cls(float(shape), float(scale), float(concentration))

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        lengths = np.maximum(rng.gamma(self.shape, self.scale, count), np.finfo(float).tiny)
        return lengths, rng.vonmises(np.pi * (self.concentration < 0), abs(self.concentration), count)

    def updated(self, fit: SelectionResult, at: Mapping[str, Any] | None = None) -> "MovementKernel":
        """The kernel free of habitat selection (Avgar et al. 2016), from a fit to steps that this kernel drew.

        The fit's terms in step_length, its log and cos(turn) multiply this density, however they are written.
        at: the animal, or values of covariates that interact with those terms. Others are typical.
        """
        if not isinstance(fit, SelectionResult) or not isinstance(at, Mapping | None):
            raise SympatryError(
                "updated takes a fitted Selection, and optionally a dict, as in updated(fit, {'x': 1})."
            )
        lengths, turns = (grid.ravel() for grid in np.meshgrid([0.3, 0.7, 1, 1.6, 3], [-2.0, 0.1, 1, 3]))
        mean = self.shape * self.scale
        probes = {name: v for name, v in movement_columns(lengths * mean, turns).items() if name in fit.typical}
        if not probes:
            raise SympatryError("The fit has no movement terms. Add step_length + log_step_length + cos_turn to it.")
        log_w = fit.log_w(fit.completed({**(at or {}), **probes}))
        basis = np.c_[np.ones(len(turns)), np.log(lengths), lengths, np.cos(turns)]
        _, by_log, by_length, by_cosine = found = np.linalg.lstsq(basis, log_w)[0]
        if not np.allclose(basis @ found, log_w, rtol=0, atol=1e-7):
            raise SympatryError(
                "The fit's movement terms do not keep lengths gamma and turns von Mises. Use only step_length, "
                "log_step_length and cos_turn, with no products among them."
            )
        shape, rate = self.shape + by_log, 1 / self.scale - by_length / mean
        if not (shape > 0 and rate > 0):
            raise SympatryError(
                f"The updated step lengths are no gamma distribution (shape {shape:.3g}, rate {rate:.3g}). Draw more "
                "available steps, or leave out step_length or its log."
            )
        return MovementKernel(float(shape), float(1 / rate), float(self.concentration + by_cosine))
