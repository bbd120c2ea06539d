"""The structures that a random term can have."""

from dataclasses import replace

import pandas as pd

from sympatry.data.neighbours import Neighbours
from sympatry.formula import RandomTerm
from sympatry.model.structures.areas import Areal, Bym2, Intrinsic, Proper
from sympatry.model.structures.base import Parameter, Structure, take_options
from sympatry.model.structures.groups import Groups
from sympatry.model.structures.places import GaussianProcess
from sympatry.model.structures.products import Product
from sympatry.model.structures.times import Autoregression, RandomWalk, Temporal

__all__ = ["Parameter", "Structure", "build_structure"]


def _single(
    term: RandomTerm, table: pd.DataFrame, neighbours: Neighbours | None, scale: float, alone: bool
) -> Structure:
    if term.structure == "gp":
        return GaussianProcess(term, table, scale, alone)
    if term.structure == "car":
        kind = take_options(term, type=("intrinsic", "proper", "leroux"))["type"]
        if kind == "intrinsic":
            return Intrinsic(term, table, neighbours, scale)
        return Proper(term, table, neighbours, scale, leroux=kind == "leroux")
    take_options(term)
    if term.structure == "bym2":
        return Bym2(term, table, neighbours, scale)
    if term.structure == "rw":
        return RandomWalk(term, table, scale, centred=alone)
    return Autoregression(term, table, scale) if term.structure == "ar1" else Groups(term, table, scale)


def build_structure(term: RandomTerm, table: pd.DataFrame, neighbours: Neighbours | None, scale: float) -> Structure:
    """`scale` is the size of a large effect on eta, which sets the default priors."""
    if term.crossed is None:
        return _single(term, table, neighbours, scale, alone=True)
    parts = [_single(replace(part, label=term.label), table, neighbours, scale, alone=False) for part in term.parts]
    parts.sort(key=lambda part: (not isinstance(part, Areal), isinstance(part, Temporal)))
    return Product(term.label, parts[0], parts[1], table)
