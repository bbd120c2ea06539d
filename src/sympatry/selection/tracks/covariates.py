"""Reads rasters at the locations of a table."""

import warnings
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.data.columns import Columns
from sympatry.data.rasters import Rasters, RasterSource, open_rasters
from sympatry.data.tables import TableSource, as_names, load_table
from sympatry.errors import SympatryError, SympatryWarning, check_choice, listing

_SUFFIXES = {"end": [""], "start": ["_start"], "both": ["", "_start"]}


def _values_at(rasters: Rasters, x: Floats, y: Floats) -> Floats:
    """Points by bands, NaN beyond the edge."""
    grid = next(iter(rasters.bands.values())).rio
    height, width = grid.shape
    column, row, _ = np.floor(np.reshape(tuple(~grid.transform()), (3, 3)) @ [x, y, np.ones(len(x))])
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    if not inside.any():
        raise SympatryError(
            f"No location is on the rasters, whose bounds are {grid.bounds()}. Give both one projection."
        )
    cells = np.where(inside, row * width + column, -1).astype(int)
    order, values = np.argsort(cells), np.full((len(x), len(rasters.bands)), np.nan)
    cells = cells[order]
    for strip in rasters.strips():
        part = slice(*np.searchsorted(cells, [strip.index[0], strip.index[-1] + 1]))
        values[order[part]] = strip.to_numpy()[cells[part] - strip.index[0]]
    return values


def add_covariates(
    table: TableSource, rasters: RasterSource, names: str | Iterable[str] | None = None, at: str = "end"
) -> pd.DataFrame:
    """The table with a column for each band: the value of the cell that holds each location.

    names: the bands to read. For a dict or a Dataset, all by default.
    at: "end" reads at x and y. "start" reads at x_start and y_start, into NAME_start. "both" does both.
    """
    check_choice("place", at, _SUFFIXES)
    if names is None and not isinstance(rasters, Mapping):
        raise SympatryError("Say which bands to read with names=, or give the files by name: {'forest': 'forest.tif'}.")
    table = load_table(table, ["animal"]).copy(deep=False)
    source, wanted = Columns(table), list(dict.fromkeys(as_names(rasters if names is None else names)))  # type: ignore[arg-type]
    added = [name + suffix for suffix in _SUFFIXES[at] for name in wanted]
    if taken := [name for name in added if name in table]:
        raise SympatryError(f"The table already has {listing(taken)}. Remove that column, or rename the raster.")
    x, y = (np.concatenate([source.numbers(axis + suffix) for suffix in _SUFFIXES[at]]) for axis in "xy")
    with open_rasters(rasters, wanted) as opened:
        table[added] = np.hstack(np.split(_values_at(opened, x, y)[:, : len(wanted)], len(_SUFFIXES[at])))
    if (empty := table[added].isna().any(axis=1).to_numpy()).any():
        message = (
            f"{empty.sum()} locations are beyond the rasters or on cells with no data: {source.rows(empty)}. "
            "Their covariates are empty; remove them with dropna() before fitting."
        )
        warnings.warn(message, SympatryWarning, stacklevel=2)
    return table
