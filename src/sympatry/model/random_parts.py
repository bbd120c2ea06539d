"""Joins each random term of a community to the sites: its units, its structures, and where new rows fall in them."""

from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy.linalg import orth

from sympatry.arrays import Floats, Ints
from sympatry.data.survey import Survey
from sympatry.errors import SympatryError
from sympatry.formula import Design, RandomTerm, Units, check_rank
from sympatry.model.distributions import Distribution
from sympatry.model.lattice import Lattice
from sympatry.model.level import Level
from sympatry.model.rows import find_units, number_groups
from sympatry.model.scaling import standardiser
from sympatry.model.structures import Parameter, Structure, build_structure
from sympatry.model.structures.canonical import Canonical

Located: TypeAlias = tuple[Ints, Ints, list[Floats]]
"""Each row's unit or -1; numbers that are alike within a unit; and each structure's index beside its slopes."""

_WIDE_SD = 5.0  # of fixed canonical coefficients when sampling, beside a residual of one


def _held(parameter: Parameter, value: float) -> Parameter:
    return replace(parameter, prior=Distribution("fixed", (value,)))


class RandomPart:
    """`design_rows` lend the coding of covariates. `fixed` makes a shared group effect a fixed one.

    In a `hurdle`, a latent term's loadings also vary by the part, which is zero for the amounts.
    """

    def __init__(
        self,
        term: RandomTerm,
        survey: Survey,
        design_rows: pd.DataFrame,
        pooled: bool,
        fixed: bool = False,
        hurdle: bool = False,
    ) -> None:
        self.term, self.fixed, sites = term, fixed, survey.sites
        self.by_part = hurdle and term.loadings == "latent"
        self.structures: list[Structure] = []
        self.units = Units.learn(term.unit_columns, sites)
        if term.loadings == "own" or term.structure != "independent" or str(term.slopes) != "1" or term.on or fixed:
            self.structures = [build_structure(term, sites, survey.neighbours, 1.0)] if term.residual else []
            for structure in self.structures:
                structure.adapt(())
        if term.on:
            canonical = Canonical(term, design_rows)
            canonical.index, canonical.slopes = canonical.locate(sites)
            self.structures.append(canonical)
            self.fixed = (term.canonical or ("random" if pooled else "fixed")) == "fixed"
        self.varying: tuple[Design, Floats] | None = None
        if term.varying:
            design = Design.learn(term.varying, design_rows, "site")
            check_rank(design.values, design.names)
            self.varying = design, standardiser(design.values, intercept=True, whiten=True)[:, 1:]
        self.labels = self.structures[0].units if self._has_own_units else self.units.labels
        if self.structures and not self._has_own_units and term.loadings != "own":
            self.labels = Units.learn((), sites).labels
        self._check(survey.species.shape[1])

    @property
    def _has_own_units(self) -> bool:
        return len(self.structures) == 1 and self.structures[0].effects == ["Intercept"]

    def _check(self, species: int) -> None:
        term, count = self.term, len(self.units.labels)
        if count <= max(term.rank, 1):
            raise SympatryError(f"{term.label} has only {count} unit(s), too few to estimate it. Leave the term out.")
        if term.rank >= species:
            raise SympatryError(
                f"{term.label} needs more species than factors, and there are {species}. Use fewer factors."
            )
        if not term.residual and term.rank > (covariates := self.structures[0].width):
            raise SympatryError(f"{term.label} has {covariates} covariate(s), and can have no more factors than that.")

    def varying_in(self, table: pd.DataFrame) -> Floats:
        """(rows, covariates), whitened."""
        part = np.zeros((len(table), int(self.by_part)))
        return part if self.varying is None else np.c_[self.varying[0].matrix(table) @ self.varying[1], part]

    def locate(self, table: pd.DataFrame) -> Located:
        located = [np.c_[*structure.locate(table)] for structure in self.structures]
        units = located[0][:, 0].astype(int) if located else find_units(self.units, table)
        return units, number_groups(table, self.term.unit_columns, units), located

    def trained(self) -> Located:
        """`locate` for the fitted rows."""
        units = self.structures[0].index if self.structures else self.units.index
        return units, units, [np.c_[structure.index, structure.slopes] for structure in self.structures]

    def _lattice(self, covariates: Floats, gridded: bool) -> Lattice:
        """The first sd is held, as the loadings carry the scale."""
        first, *rest = (parameter for structure in self.structures for parameter in structure.parameters)
        if self.fixed and self.term.on and self.term.residual:
            rest[-1] = _held(rest[-1], _WIDE_SD)
        parameters = [_held(first, self.structures[0].unit_sd), *rest]
        lattice = Lattice(
            self.structures, parameters, len(covariates), (len(self.structures) - 1,) * self.fixed, gridded=gridded
        )
        if self.fixed and not self.term.on:
            # What the covariates can explain of a fixed row effect is theirs, or the two could not be told apart.
            lattice.constraints = orth(lattice.mimics(covariates)[1])
            lattice.forget_systems()
        return lattice

    def level(self, start: int, sites: pd.DataFrame, covariates: Floats, gridded: bool) -> Level:
        term, varying = (
            self.term,
            np.ascontiguousarray(self.varying_in(sites).T) if self.varying or self.by_part else None,
        )
        lattice = self._lattice(covariates, gridded) if self.structures else None
        index, size = (lattice.index, lattice.units) if lattice else (self.units.index, len(self.labels))
        return Level(index, size, start, max(term.rank, 1), term.loadings == "shared", lattice, varying, term.quadratic)


def own_lattice(parts: list[RandomPart], rows: int, gridded: bool) -> Lattice | None:
    """All terms that give each species effects of its own, as one system, so that nested ones are told apart."""
    structures = [part.structures[0] for part in parts if part.term.loadings == "own"]
    parameters = [parameter for structure in structures for parameter in structure.parameters]
    return Lattice(structures, parameters, rows, merged=True, gridded=gridded) if structures else None
