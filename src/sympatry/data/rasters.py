"""Rasters as tables of cells, read and written a strip at a time so that memory does not grow with the map."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sympatry.errors import SympatryError, from_extra, listing, suggestion
from sympatry.files import replacing

File: TypeAlias = str | PathLike[str]
RasterSource: TypeAlias = File | Sequence[File] | Mapping[Any, Any]
"""Files whose bands are named, or named as the file; or files or arrays by name, which an xarray Dataset is."""

CELLS_AT_ONCE = 2**17
_CACHE_BYTES = 2**27
_SUFFIXES = (".tif", ".tiff", ".vrt", ".img", ".asc")


def is_raster(source: object) -> bool:
    """Whether this is meant as rasters, where a table would also do."""
    if isinstance(source, str | PathLike):
        return Path(source).suffix.lower() in _SUFFIXES
    return isinstance(source, Mapping | list | tuple)


@dataclass(frozen=True)
class Rasters:
    """Bands on one grid, each a lazy array of rows by columns."""

    bands: dict[str, Any]
    files: list[Path]

    @property
    def _grid(self) -> Any:
        return next(iter(self.bands.values())).rio

    def hectares(self) -> float:
        """The area of one cell."""
        crs = self._grid.crs
        if crs is None or not crs.is_projected:
            raise SympatryError("The rasters are not projected, so the area of a cell is unknown. Give area=.")
        return float(abs(self._grid.transform().determinant) * crs.linear_units_factor[1] ** 2 / 10_000)

    def centres(self, cells: "pd.Index[int]") -> tuple[Any, Any]:
        """The x and y of cells, numbered as `strips` numbers them."""
        rows, columns = np.divmod(cells.to_numpy(), self._grid.shape[1])
        a, b, c, d, e, f = self._grid.transform()[:6]
        return a * (columns + 0.5) + b * (rows + 0.5) + c, d * (columns + 0.5) + e * (rows + 0.5) + f

    def strips(self) -> Iterator[pd.DataFrame]:
        """Whole rows of cells from the top, with a column for each band and NaN for no data."""
        height, width = self._grid.shape
        step = max(1, CELLS_AT_ONCE // width)
        for top in range(0, height, step):
            try:
                cells = {name: np.asarray(band[top : top + step], float).ravel() for name, band in self.bands.items()}
            except OSError as error:
                raise SympatryError(f"One of {listing(self.files)} is damaged at or after row {top}.") from error
            yield pd.DataFrame(cells, pd.RangeIndex(top * width, min(top + step, height) * width), copy=False)

    def write(self, path: File, names: Sequence[str], compute: Callable[[pd.DataFrame], pd.DataFrame]) -> Path:
        """Write a GeoTIFF on this grid, whose bands are the columns `names` of what `compute` makes of each strip."""
        import rasterio

        path, (height, width) = Path(path).expanduser(), self._grid.shape
        if path.exists() and any(map(path.samefile, self.files)):
            raise SympatryError(f"{str(path)!r} is one of the rasters being read. Write the map to another file.")
        layout = {"height": height, "width": width, "crs": self._grid.crs, "transform": self._grid.transform()}
        storage = {"dtype": "float32", "nodata": np.nan, "compress": "deflate", "predictor": 3, "BIGTIFF": "IF_SAFER"}
        with (
            replacing(path) as temporary,
            rasterio.open(temporary, "w", "GTiff", count=len(names), interleave="band", **layout, **storage) as out,
        ):
            out.descriptions = tuple(names)
            for strip in self.strips():
                with np.errstate(over="ignore"):  # what single precision cannot hold is stored as infinite
                    layers = compute(strip)[list(names)].to_numpy(np.float32).T.reshape(len(names), -1, width)
                top = strip.index[0] // width
                out.write(layers, window=((top, top + layers.shape[1]), (0, width)))
        return path


@contextmanager
def open_rasters(source: RasterSource, names: Iterable[str], optional: Iterable[str] = ()) -> Iterator[Rasters]:
    """The bands with these names, and those of the `optional` ones that there are."""
    with from_extra("raster"):
        import rasterio
        import rioxarray  # noqa: F401  (it also gives arrays their .rio)

    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES), ExitStack() as opened:
        found, files = [], []
        for name, item in _items(source):
            if isinstance(item, str | PathLike):
                files.append(Path(item).expanduser())
                found += _bands(opened.enter_context(_open(files[-1])), files[-1], name)
            else:
                found.append((str(name), _as_band(name, item)))
        known = [name for name, _ in found]
        wanted = list(dict.fromkeys([*names, *(name for name in optional if name in known)])) or known[:1]
        for name in wanted:
            if name not in known:
                raise SympatryError(
                    f"The rasters have no band {name!r}. {suggestion(name, known)} A band goes by its description, "
                    "or by its file's name; a dict of files by name overrides both."
                )
            if known.count(name) > 1:
                raise SympatryError(f"More than one band is called {name!r}. Leave out or rename all but one.")
        bands = {name: found[known.index(name)][1] for name in wanted}
        _check_one_grid(bands)
        yield Rasters(bands, files)


def _items(source: RasterSource) -> list[tuple[Any, Any]]:
    if isinstance(source, Mapping) and source:
        return list(source.items())
    files = [source] if isinstance(source, str | PathLike) else source
    if not isinstance(files, Sequence) or not files or not all(isinstance(file, str | PathLike) for file in files):
        raise SympatryError("Rasters are given as a file, a list of files, a dict of files by name, or a Dataset.")
    return [(None, file) for file in files]


def _open(path: Path) -> Any:
    import rioxarray

    if not path.is_file():
        raise SympatryError(f"There is no file {str(path)!r}.")
    try:
        array = rioxarray.open_rasterio(path, mask_and_scale=True, cache=False)
    except OSError as error:
        raise SympatryError(f"{str(path)!r} is not a raster, or it is damaged. Save it as a GeoTIFF.") from error
    if getattr(array, "ndim", None) != 3:
        raise SympatryError(f"{str(path)!r} holds several data sets. Open it with xarray and pass the Dataset.")
    return array


def _bands(array: Any, path: Path, name: str | None) -> list[tuple[str, Any]]:
    described = array.attrs.get("long_name")
    if len(array) == 1:
        names = [name] if name is not None else dict.fromkeys([described or path.stem, path.stem])
        return [(str(one), array[0]) for one in names]
    if name is not None:
        raise SympatryError(f"{str(path)!r} has {len(array)} bands, so it cannot be {name!r}. Pass it in a list.")
    names = list(described) if isinstance(described, tuple) else [described] * len(array)
    return [(one or f"{path.stem}_{i + 1}", array[i]) for i, one in enumerate(names)]


def _as_band(name: object, array: Any) -> Any:
    from rioxarray.exceptions import RioXarrayError

    try:
        band = array.squeeze([d for d in array.dims if array.sizes[d] == 1 and d == "band"])
        band = band.transpose(band.rio.y_dim, band.rio.x_dim)
    except (AttributeError, ValueError, RioXarrayError) as error:
        raise SympatryError(f"The raster {name!r} must be a file, or a DataArray of y by x.") from error
    nodata = band.rio.nodata
    return band if nodata is None or np.isnan(nodata) else band.where(band != nodata)


def _check_one_grid(bands: dict[str, Any]) -> None:
    (first, grid), *others = ((name, band.rio) for name, band in bands.items())
    near = 1e-6 * abs(grid.transform().determinant) ** 0.5
    for name, other in others:
        same = {
            "projection": other.crs == grid.crs,
            "number of cells": other.shape == grid.shape,
            "origin or cell size": other.transform().almost_equals(grid.transform(), near),
        }
        if differences := [what for what, equal in same.items() if not equal]:
            raise SympatryError(
                f"The rasters {first!r} and {name!r} differ in {' and '.join(differences)}. "
                "Put them on one grid first, as rioxarray's reproject_match does."
            )
