"""Canonical coefficients: the slopes by which a latent factor follows some covariates."""

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.formula import Design, RandomTerm, check_rank
from sympatry.model.scaling import standardiser
from sympatry.model.structures.base import Structure, entries, sd_parameter


class Canonical(Structure):
    """One unit holds them all. The covariates are whitened, so `sd` is that of the part of a factor that they give."""

    def __init__(self, term: RandomTerm, table: pd.DataFrame) -> None:
        self.design = Design.learn(term.on, table, "site")
        check_rank(self.design.values, self.design.names)
        self.label, self.units, self.effects = term.label, ["all"], self.design.names[1:]
        self.width = len(self.effects)
        self.change = standardiser(self.design.values, intercept=True, whiten=True)[:, 1:] / np.sqrt(self.width)
        self.parameters = [sd_parameter(f"sd(on | {term.label})", 2.0)]
        self.entries = entries((np.arange(self.width), np.arange(self.width), 0, 1.0))
        self.index, self.slopes = self.locate(table)

    def coefficients(self, values: Floats) -> Floats:
        return values**-2.0

    def log_determinant(self, values: Floats) -> Floats:
        return np.asarray(-2 * self.width * np.log(values[:, 0]))

    def locate(self, table: pd.DataFrame) -> tuple[Ints, Floats]:
        return np.zeros(len(table), int), self.design.matrix(table) @ self.change
