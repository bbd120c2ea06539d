"""Divides the rows of a table into folds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sympatry.arrays import Ints
from sympatry.data.columns import Columns, as_factor
from sympatry.data.coordinates import compact_blocks, positions
from sympatry.data.tables import as_names
from sympatry.errors import SympatryError, listing
from sympatry.formula import Units

FoldChoice: TypeAlias = int | str | Iterable[Any] | None
Blocks: TypeAlias = str | Iterable[str]


@dataclass(frozen=True)
class Folds:
    index: Ints
    """The fold of each row."""
    names: list[str]
    description: str


def make_folds(
    table: pd.DataFrame,
    folds: FoldChoice,
    by: str | None = None,
    seed: int = 0,
    strata: Ints | None = None,
    blocks: Blocks = (),
) -> Folds | None:
    """Rows of the same `strata` are spread evenly over random folds."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise SympatryError(f"seed must be a whole number, 0 or more, not {seed!r}.")
    if names := as_names(blocks):
        if not isinstance(folds, int | np.integer):
            raise SympatryError(
                "blocks= cuts the rows into a number of folds. Give folds a number, or leave blocks out."
            )
        return _compact(table, int(folds), by, names)
    if isinstance(folds, int | np.integer):
        return _dealt(table, int(folds), by, seed, strata)
    if by is not None:
        raise SympatryError(f"by={by!r} deals groups into a number of folds. Give folds a number, or leave by out.")
    return None if folds is None else _given(table, folds)


def _compact(table: pd.DataFrame, count: int, by: str | None, names: list[str]) -> Folds:
    points = positions(table, names)
    if by is not None:
        points = pd.DataFrame(points).groupby(Units.learn([by], table).index).transform("mean").to_numpy()
    description = f"{count} blocks of {' and '.join(names)}" + f", with groups of {by} whole" * (by is not None)
    return Folds(compact_blocks(points, count, names), [str(fold + 1) for fold in range(count)], description)


def _dealt(table: pd.DataFrame, count: int, by: str | None, seed: int, strata: Ints | None) -> Folds:
    units: Ints
    # Units are numbered in the order of their labels, so the order of the rows changes nothing.
    if by is None:
        ids = table.index if table.index.dtype.kind in "iuf" else table.index.map(str)
        units, noun = np.argsort(np.argsort(ids.to_numpy(), kind="stable")), "rows"
    elif isinstance(by, str):
        units, noun = Units.learn([by], table).index, f"groups of {by}"
    else:
        raise SympatryError(f"by is the name of one column, not {by!r}.")
    size = int(units.max()) + 1
    if not 2 <= count <= size:
        raise SympatryError(f"There are {size} {noun}, so folds must be from 2 to {size}, not {count}.")
    turn = np.random.default_rng(seed).permutation(size)
    if strata is not None:
        block = np.zeros(size, int)
        np.maximum.at(block, units, strata)
        turn = np.argsort(np.lexsort((turn, block)))
    dealt = turn % count
    return Folds(dealt[units], [str(fold + 1) for fold in range(count)], f"{count} folds of {noun}, seed {seed}")


def _given(table: pd.DataFrame, folds: str | Iterable[Any]) -> Folds:
    factor = Columns(table).factor(folds) if isinstance(folds, str) else as_factor(_labels(table, folds))
    if (factor.codes < 0).any():
        raise SympatryError(f"There is no fold for {Columns(table).rows(factor.codes < 0)}. Give every row one.")
    if len(factor.names) < 2:
        raise SympatryError(f"Every row is in the fold {listing(factor.names)}. There must be at least two folds.")
    source = f"the column {folds}" if isinstance(folds, str) else "labels"
    return Folds(factor.codes, factor.names, f"{len(factor.names)} folds given by {source}")


def _labels(table: pd.DataFrame, folds: Iterable[Any]) -> "pd.Series[Any]":
    if not isinstance(folds, Iterable):
        raise SympatryError(f"folds is a whole number, a column name, a label for each row or None, not {folds!r}.")
    if not isinstance(folds, pd.Series):
        labels = pd.Series(list(folds), name="folds")
        if len(labels) != len(table):
            raise SympatryError(f"folds has {len(labels)} labels for {len(table)} rows. Give one for each row.")
        return labels
    if folds.index.equals(table.index):
        return folds
    by_id, ids = folds.set_axis(folds.index.map(str)), table.index.map(str)
    if by_id.index.has_duplicates or not ids.isin(by_id.index).all():
        raise SympatryError(
            f"A Series of folds is matched by id, and this one does not have exactly one label for each row "
            f"({listing(ids, 3)}). Index it by those ids, or pass a list in their order."
        )
    return by_id.reindex(ids)
