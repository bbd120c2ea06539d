"""Where rows lie, and compact blocks of them."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.data.columns import Columns
from sympatry.errors import SympatryError, listing

_USUAL = (("longitude", "latitude"), ("lon", "lat"), ("long", "lat"), ("easting", "northing"), ("x", "y"))
_LONGITUDE = re.compile(r"(?i)(.*[._ ]|decimal)?(lon|long|lng|longitude)([._ ].*)?")
_LATITUDE = re.compile(r"(?i)(.*[._ ]|decimal)?(lat|latitude)([._ ].*)?")


def usual_coordinates(columns: Iterable[object]) -> tuple[str, str] | None:
    """The pair of columns that are named as coordinates usually are."""
    headers = {str(name).lower(): str(name) for name in columns}
    return next(((headers[x], headers[y]) for x, y in _USUAL if x in headers and y in headers), None)


def degree_columns(names: Sequence[str]) -> list[int]:
    """The positions of longitude and latitude, if two columns are named so."""
    named = [[k for k, name in enumerate(names) if kind.fullmatch(name)] for kind in (_LONGITUDE, _LATITUDE)]
    return named[0] + named[1] if len(names) == 2 and sorted(named) == [[0], [1]] else []


def are_degrees(lonlat: Floats) -> bool:
    return bool((np.abs(lonlat) <= [360, 90]).all())


def on_sphere(lonlat: Floats) -> Floats:
    east, north = np.radians(lonlat).T
    return np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])


def positions(table: pd.DataFrame, names: Sequence[str]) -> Floats:
    """(rows, axes). Longitude and latitude become points on a sphere, and dates become numbers."""
    source, axes = Columns(table), []
    for name in names:
        cells = source.cells(name)
        values = (
            (cells - cells.min()).dt.total_seconds().to_numpy() if cells.dtype.kind == "M" else source.numbers(name)
        )
        source.require(name, ~np.isfinite(values))
        axes.append(values)
    points, degrees = np.column_stack(axes), degree_columns(names)
    return on_sphere(points[:, degrees]) if degrees and are_degrees(points[:, degrees]) else points


def compact_blocks(points: Floats, count: int, names: Sequence[str]) -> Ints:
    """Keep cutting across the longest side, into blocks of about equally many rows. Equal points stay together."""
    places, index, rows = np.unique(points, axis=0, return_inverse=True, return_counts=True)
    if not 2 <= count <= len(places):
        raise SympatryError(
            f"There are {len(places)} distinct values of {listing(names)}, so there can be from 2 to that many blocks, "
            f"not {count}."
        )
    block, waiting = np.zeros(len(places), int), [(np.arange(len(places)), 0, count)]
    while waiting:
        members, first, parts = waiting.pop()
        block[members] = first
        if parts > 1:
            members = members[np.argsort(places[members, np.ptp(places[members], axis=0).argmax()], kind="stable")]
            left, through = parts // 2, rows[members].cumsum()
            cut = np.clip(np.abs(through - through[-1] * left / parts).argmin() + 1, left, len(members) - parts + left)
            waiting += [(members[:cut], first, left), (members[cut:], first + left, parts - left)]
    return block[index.ravel()]
