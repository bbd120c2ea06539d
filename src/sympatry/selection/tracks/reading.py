"""Reads a table of fixes."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from sympatry.data.cells import MISSING
from sympatry.data.columns import Columns, holds_numbers
from sympatry.data.tables import TableSource, load_table
from sympatry.errors import SympatryError, SympatryWarning, listing
from sympatry.selection.locations import read_animals
from sympatry.selection.tracks.track import Track

_DEGREES = ("lon", "long", "longitude", "lat", "latitude")


def _read_times(source: Columns, name: str, time_format: str | None) -> "pd.Series[Any]":
    cells = source.cells(name)
    if cells.dtype.kind == "M":
        return cells
    if holds_numbers(cells) and time_format is None:
        return pd.Series(source.numbers(name), cells.index)
    text = cells.astype(str).str.strip()
    text = text.mask(text.isin(MISSING))
    forms = {time_format or "ISO8601"}
    if time_format is None and text.notna().any() and not (first := text.dropna().iloc[0])[:4].isdigit():
        with warnings.catch_warnings(action="ignore"):
            forms |= {form for day in (True, False) if (form := guess_datetime_format(first, dayfirst=day))}
    readings = []
    for form in sorted(forms):
        with suppress(ValueError):
            readings.append(pd.to_datetime(text, format=form, utc=True, errors="coerce"))
    way_on = "Write times as in 2024-03-31 18:00, or give time_format=, such as '%d/%m/%Y %H:%M'."
    if not readings:
        raise SympatryError(f"{time_format!r} is not a format of times. {way_on}")
    best = max(readings, key=lambda times: int(times.count()))
    if (unread := (best.isna() & text.notna()).to_numpy()).any():
        raise SympatryError(f"Cannot read the time {listing(text[unread], 3)} for {source.rows(unread)}. {way_on}")
    if any(other.count() == best.count() and not other.equals(best) for other in readings):
        raise SympatryError(f"In {name!r}, such as {listing(text.dropna()[:1])}, day or month could be first. {way_on}")
    return best


def read_track(
    source: TableSource,
    x: str = "x",
    y: str = "y",
    time: str = "time",
    animal: str | None = None,
    time_format: str | None = None,
) -> Track:
    """Read fixes in any order, from a file or a DataFrame.

    x, y: columns of projected coordinates, such as metres.
    time: a column of dates with times, or of numbers. Text without a time zone is taken as UTC.
    """
    columns = Columns(load_table(source, [animal] if animal else []))
    names, index = read_animals(columns.table, animal, False)
    fixes = pd.DataFrame(
        {
            "animal": pd.Categorical.from_codes(index, pd.Index(names or ["1"])),
            "time": _read_times(columns, time, time_format).array,
            "x": columns.numbers(x),
            "y": columns.numbers(y),
        }
    )
    failed = ~np.isfinite(fixes[["x", "y"]].to_numpy()).all(1)
    columns.require(time, fixes["time"].isna().to_numpy() & ~failed)
    if failed.all():
        raise SympatryError(f"No fix has both {x!r} and {y!r}. Check those columns.")
    if failed.any():
        message = f"{failed.sum()} fixes have no position and are left out: {columns.rows(failed)}."
        warnings.warn(message, SympatryWarning, stacklevel=2)
    fixes = fixes[~failed]
    if (repeated := fixes.duplicated(["animal", "time"], keep=False)).any():
        rows = columns.rows(np.isin(range(len(failed)), fixes.index[repeated]))
        raise SympatryError(
            f"An animal has two fixes at one time, in {rows}. "
            "Remove the repeats, or give animal= if they are of different animals."
        )
    fixes = fixes.sort_values(["animal", "time"], ignore_index=True)
    named = any(word in _DEGREES for name in (x, y) for word in name.lower().replace("-", "_").split("_"))
    if fixes[["x", "y"]].abs().max().max() <= 180 and (named or fixes[["x", "y"]].diff().abs().mean().max() < 0.1):
        message = (
            f"{x!r} and {y!r} look like degrees, in which lengths and turns are distorted. Project them first, "
            "as GeoDataFrame.to_crs does."
        )
        if named:
            raise SympatryError(message)
        warnings.warn(message, SympatryWarning, stacklevel=2)
    return Track(fixes.assign(burst=fixes["animal"].cat.codes.astype(int) + 1))
