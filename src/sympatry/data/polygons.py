"""Polygons, which need geopandas."""

from collections.abc import Hashable, Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from sympatry.data.ids import id_column, indexed
from sympatry.errors import SympatryError, from_extra, listing

_FILES = (".shp", ".gpkg", ".geojson")


def polygons_in(source: object) -> Any:
    """A GeoDataFrame if the source is one, a GeoSeries or a file of polygons; else None."""
    if isinstance(source, str | PathLike) and Path(source).suffix.lower() in _FILES:
        source = _read(Path(source).expanduser())
    if not hasattr(type(source), "sindex"):
        return None
    return source.to_frame("geometry") if isinstance(source, pd.Series) else source


def _read(path: Path) -> Any:
    if not path.is_file():
        raise SympatryError(f"Cannot read polygons from {str(path)!r}: there is no such file.")
    with from_extra("polygons"):
        import geopandas
    try:
        return geopandas.read_file(path)
    except (OSError, RuntimeError) as error:
        raise SympatryError(f"Cannot read polygons from {str(path)!r}: {error}") from error


def named_polygons(polygons: Any, likely: Iterable[Hashable]) -> Any:
    """A GeoSeries indexed by the areas' names, which are in a `likely` column or else found as a table's ids are."""
    table, shapes = pd.DataFrame(polygons).drop(columns=polygons.geometry.name), polygons.geometry
    if not table.shape[1] and isinstance(table.index, pd.RangeIndex) and table.index.name is None:
        raise SympatryError("The polygons have no names. Give them a column with the names of the areas.")
    names = indexed(table, table, id_column(table, None, likely), "polygons").index
    if (wrong := (shapes.is_empty | ~shapes.geom_type.isin(["Polygon", "MultiPolygon"])).to_numpy()).any():
        raise SympatryError(f"The shapes of {listing(names[wrong])} are empty or are not polygons. Correct them.")
    return shapes.set_axis(names)
