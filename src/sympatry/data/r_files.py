"""Data frames, matrices and trees in R's .rds and .RData files. They are parsed as data, and no R code runs."""

import io
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from sympatry.data.frames import with_row_names
from sympatry.data.parts import choose_part
from sympatry.data.sources import File
from sympatry.errors import SympatryError

SUFFIXES = (".rds", ".rda", ".rdata")


def r_table(file: File, content: bytes, role: str | None) -> pd.DataFrame:
    table = _chosen(file, content, role, _is_table, "data frame or matrix")
    if hasattr(table, "dims"):  # a matrix with names
        table = table.to_pandas()
    table = pd.DataFrame(table)
    if isinstance(table.columns, pd.RangeIndex):
        table.columns = pd.Index([f"V{i + 1}" for i in table.columns])
    if isinstance(table.index, pd.RangeIndex):
        table.index = pd.RangeIndex(1, len(table) + 1)
    return with_row_names(table.rename(columns=str).rename_axis(index=None, columns=None))


def r_tree(file: File, content: bytes) -> Any:
    """ape's phylo as a dictionary, or a matrix."""
    return _chosen(
        file, content, "tree", lambda thing: _is_tree(thing) or _is_square(thing), "phylo tree or square matrix"
    )


def _is_table(thing: Any) -> bool:
    return getattr(thing, "ndim", None) == 2


def _is_square(thing: Any) -> bool:
    return _is_table(thing) and thing.shape[0] == thing.shape[1]


def _is_tree(thing: Any) -> bool:
    return isinstance(thing, dict) and {"edge", "tip.label"} <= thing.keys()


def _chosen(file: File, content: bytes, role: str | None, suits: Callable[[Any], bool], wanted: str) -> Any:
    import rdata

    classes = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "Date": lambda days, _: pd.to_datetime(np.ma.filled(days.astype(float), np.nan), unit="D").array,
        "POSIXct": lambda seconds, _: pd.to_datetime(np.ma.filled(seconds.astype(float), np.nan), unit="s").array,
    }
    try:
        with warnings.catch_warnings(action="ignore"):  # of classes, such as tibble, that are read as their base
            parsed = rdata.parser.parse_file(io.BytesIO(content), extension=file.suffix.replace(".rdata", ".rda"))
            top = rdata.conversion.convert(parsed, classes, default_encoding=file.encoding or "utf-8")
    except Exception as error:  # the parser has no error class of its own
        raise SympatryError("it is damaged, or holds R objects that only R can read. Save the table alone.") from error
    objects = dict(_named(top, ""))
    name = choose_part(file, objects, role, lambda name: suits(objects[name]), "object")
    if not suits(objects[name]):
        raise SympatryError(f"{repr(name) if name else 'its object'} is not a {wanted}.")
    return objects[name]


def _named(thing: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The members of lists, by the names that reach them in R."""
    if isinstance(thing, dict) and not _is_tree(thing):
        for key, member in thing.items():
            yield from _named(member, f"{name}${key}" if name else str(key))
    else:
        yield name, thing
