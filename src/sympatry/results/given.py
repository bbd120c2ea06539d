"""Reads the partly filled species table on which a prediction is conditional."""

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Mask
from sympatry.data.cells import label
from sympatry.data.columns import Columns
from sympatry.data.survey import Survey
from sympatry.data.tables import TableSource, load_table
from sympatry.errors import SympatryError, listing, suggestion
from sympatry.model.rows import Rows
from sympatry.results.additive import Additive


def _ids(table: pd.DataFrame, column: object) -> "pd.Index[str] | None":
    """A table's ids, if it has any: that column, or an index that does not only count the rows."""
    if column is not None and column in table.columns:
        return pd.Index([label(cell) for cell in Columns(table).cells(str(column))])
    counts = table.index.name is None and table.index.equals(pd.RangeIndex(len(table)))
    return None if counts else table.index.map(label)


def _matched(given: pd.DataFrame, table: pd.DataFrame, column: object) -> pd.DataFrame:
    """By id if both have ids, and a row that is not there is unobserved. Otherwise in order."""
    theirs, ours = _ids(given, column), _ids(table, column)
    if theirs is None or ours is None or theirs.equals(ours):
        if len(given) != len(table):
            raise SympatryError(
                f"given= has {len(given)} rows for {len(table)} to predict. Give it one for each, or give both ids."
            )
        return given
    if theirs.has_duplicates:
        raise SympatryError(f"given= has the rows {listing(theirs[theirs.duplicated()])} more than once.")
    if len(stray := theirs.difference(ours, sort=False)):
        raise SympatryError(f"given= has the rows {listing(stray)}, which are not among those to predict.")
    return given.set_axis(theirs).reindex(ours)


def given_table(result: Additive, table: pd.DataFrame, source: TableSource | Survey, rows: Rows, kept: Mask) -> Floats:
    """(species, kept rows), with NaN for what is not given."""
    column = result.table.index.name
    given = source.species if isinstance(source, Survey) else load_table(source, [str(column)])
    headers = [label(header) for header in given.columns]
    if headers and headers[0] not in result.responses and given.columns[0] in table.columns:
        column = given.columns[0]
    others = {*result.responses, label(column), *map(label, table.columns)}
    if unknown := [header for header in headers if header not in others]:
        raise SympatryError(
            f"given= has {listing(unknown)}, which is no species. {suggestion(unknown[0], result.responses)}"
        )
    if not set(headers) & set(result.responses):
        raise SympatryError(f"given= has no column of a species, such as {listing(result.responses, 3)}.")
    cells = Columns(_matched(given, table, column)[kept])
    empty = np.full(int(kept.sum()), np.nan)
    y = np.array([cells.numbers(name) if name in headers else empty for name in result.responses])
    for name, values, family in zip(result.responses, y, result.family.each(len(y)), strict=True):
        seen = ~np.isnan(values)
        shares = family.has_trials and (rows.weight != 1).any()
        valid = (
            (values >= 0) & (values <= 1) if shares else family.valid(np.where(seen, values, family.example)[None])[0]
        )
        if (wrong := seen & ~(valid & np.isfinite(values))).any():
            kind = "a share of the trials" if shares else family.values
            raise SympatryError(f"In given=, {name!r} must be {kind}, which fails for {cells.rows(wrong)}.")
    return y
