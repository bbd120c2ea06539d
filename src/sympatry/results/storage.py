"""Saved fits: one netCDF file of arrays, tables and JSON. Opening one runs no code."""

import io
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from sympatry import __version__
from sympatry.data.columns import Columns, as_factor, holds_numbers
from sympatry.errors import SympatryError
from sympatry.files import replacing

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1

Labelled: TypeAlias = tuple[tuple[str, ...], Any]
"""The names of an array's dimensions, and the array."""


@dataclass(frozen=True)
class Stored:
    kind: str
    """Says which class restores it: see `sympatry.loading`."""
    facts: dict[str, Any]
    """Anything that JSON can hold."""
    tables: dict[str, pd.DataFrame]
    groups: dict[str, dict[str, Labelled]]
    labels: dict[str, list[Any]] = field(default_factory=dict)
    """The labels along named dimensions."""

    def arrays(self, group: str) -> dict[str, Any]:
        return {name: values for name, (_, values) in self.groups.get(group, {}).items()}


def unlabelled(arrays: dict[str, Any]) -> dict[str, Labelled]:
    """Arrays whose dimensions need no shared names."""
    return {name: (tuple(f"{name}_axis{n}" for n in range(np.ndim(values))), values) for name, values in arrays.items()}


def used_columns(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Only what a model reads is saved: the other columns may be large, or private."""
    return pd.DataFrame({name: Columns(table).cells(name).array for name in names}, table.index)


def dataset(arrays: dict[str, Labelled], labels: dict[str, list[Any]]) -> "xr.Dataset":
    import xarray as xr

    used = {dimension for dimensions, _ in arrays.values() for dimension in dimensions}
    return xr.Dataset(arrays, {name: values for name, values in labels.items() if name in used})


def _fits_a_double(column: "pd.Series[Any]") -> bool:
    """Long whole numbers are ids, and would be rounded into each other."""
    return holds_numbers(column) and not (column.dtype.kind in "iu" and (column.abs() > 2**53).any())


def _encode(table: pd.DataFrame) -> "xr.Dataset":
    """Numbers in one block, and the rest as codes. Names and levels go in JSON, where any text is safe."""
    cells = [column for _, column in table.items()]
    factors = {i: as_factor(column) for i, column in enumerate(cells) if not _fits_a_double(column)}
    values = [factors[i].codes if i in factors else c.to_numpy(float, na_value=np.nan) for i, c in enumerate(cells)]
    layout = {
        "index": None if table.index.equals(pd.RangeIndex(len(table))) else table.index.tolist(),
        "index_name": table.index.name,
        "columns": table.columns.tolist(),
        "levels": [factors[i].names if i in factors else None for i in range(len(cells))],
        "types": [pd.api.types.infer_dtype(column) for column in cells],
    }
    block = np.array(values, float).reshape(len(cells), len(table))
    text = np.frombuffer(json.dumps(layout, default=str).encode(), np.uint8)
    return dataset({"cells": (("column", "row"), block), "layout": (("byte",), text)}, {})


def _decode(group: "xr.Dataset") -> pd.DataFrame:
    layout, block = json.loads(group["layout"].values.tobytes()), group["cells"].values
    columns: dict[Any, Any] = {}
    for name, values, levels, kind in zip(layout["columns"], block, layout["levels"], layout["types"], strict=True):
        if levels is not None:
            values = pd.Categorical.from_codes(values.astype(int), levels)
        elif kind in ("integer", "boolean") and not np.isnan(values).any():
            values = values.astype(int if kind == "integer" else bool)
        columns[name] = values
    index = pd.RangeIndex(block.shape[1]) if layout["index"] is None else pd.Index(layout["index"])
    return pd.DataFrame(columns, index.rename(layout["index_name"]))


def write(stored: Stored, path: Path) -> None:
    import h5netcdf  # type: ignore[import-untyped]
    import xarray as xr

    groups = {name: dataset(arrays, stored.labels) for name, arrays in stored.groups.items()}
    groups |= {f"tables/{name}": _encode(table) for name, table in stored.tables.items()}
    facts = json.dumps(stored.facts)
    header = {"sympatry_format": FORMAT_VERSION, "sympatry_version": __version__, "kind": stored.kind, "facts": facts}
    # Built in memory, because HDF5 does not recover from a disk that fills while it writes.
    with h5netcdf.File(content := io.BytesIO(), "w") as file:
        for name, group in [(None, xr.Dataset(attrs=header)), *groups.items()]:
            # With no lock, since xarray would ask any Dask cluster for one.
            store = xr.backends.H5NetCDFStore(file, group=name, mode="w", lock=False)
            group.dump_to_store(store, encoding=_checksums(group))
    with replacing(path) as temporary:
        temporary.write_bytes(content.getbuffer())


def _checksums(group: "xr.Dataset") -> dict[Any, dict[str, Any]]:
    """So that a damaged number is an error, and not a wrong estimate."""
    arrays = group.data_vars.items()
    return {
        name: {"fletcher32": True} for name, array in arrays if array.ndim and array.size and array.dtype.kind in "iuf"
    }


def damaged(path: Path) -> SympatryError:
    return SympatryError(f"{str(path)!r} is not a fit saved by sympatry, or it is damaged.")


def read(path: Path) -> Stored:
    import xarray as xr

    if not path.is_file():
        raise SympatryError(f"There is no file {str(path)!r}.")
    try:
        with xr.open_datatree(path, engine="h5netcdf", phony_dims="access") as opened:
            tree = opened.load()
        version = int(tree.attrs["sympatry_format"])
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise damaged(path) from error
    if version > FORMAT_VERSION:
        raise SympatryError(
            f"{str(path)!r} was saved by sympatry {tree.attrs.get('sympatry_version')}. Upgrade to open it."
        )
    nodes = dict(tree.children)
    tables = {name: _decode(node.to_dataset()) for name, node in nodes.pop("tables").children.items()}
    groups = {
        group: {str(name): (tuple(map(str, array.dims)), array.values) for name, array in node.data_vars.items()}
        for group, node in nodes.items()
    }
    return Stored(tree.attrs["kind"], json.loads(tree.attrs["facts"]), tables, groups)
