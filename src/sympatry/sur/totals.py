"""Totals over stands. All cells share the same coefficients, so their errors do not average out."""

import math
import warnings
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from sympatry.arrays import Floats
from sympatry.data.cells import sorted_labels
from sympatry.data.columns import Columns
from sympatry.data.rasters import is_raster, open_rasters
from sympatry.errors import SympatryError, SympatryWarning
from sympatry.results.base import rows_of
from sympatry.sur.prediction import linear_predictions
from sympatry.sur.system import read_weights

if TYPE_CHECKING:
    from sympatry.sur.fit import SURFit
    from sympatry.sur.result import SURResult

_SUMS = ["cells", "missing", "area", "total", "noise"]


def stand_totals(result: "SURResult", source: Any, stand: str | None, area: float | str | None) -> pd.DataFrame:
    if not (area is None or isinstance(area, str) or (isinstance(area, Real) and 0 < float(area) < math.inf)):
        raise SympatryError(f"area is a number above zero or the name of a column, not {area!r}.")
    if is_raster(source):
        bands = [*result.covariates, *(name for name in (stand, area) if isinstance(name, str))]
        with open_rasters(source, bands, filter(None, [result.model.weights])) as rasters:
            strips = (strip.dropna(subset=[stand] if stand else []) for strip in rasters.strips())
            return _add_up(result, strips, stand, area or rasters.hectares(), on_map=True)
    if area is None:
        raise SympatryError("Give area=: what one row stands for, such as 0.0256 (hectares), or a column of areas.")
    table = rows_of(source, result.table)
    for name in filter(None, [stand, result.model.by]):
        Columns(table).require(name, Columns(table).factor(name).codes < 0)
    return _add_up(result, [table], stand, area, on_map=False)


def _cell_sums(
    fit: "SURFit", table: pd.DataFrame, stand: str | None, area: float | str, on_map: bool
) -> Iterator[pd.DataFrame]:
    """For each equation and stand: _SUMS, then the total's derivatives in the variance and in the coefficients."""
    size: Floats = read_weights(area, table, "area") if isinstance(area, str) else np.full(len(table), area)
    factor = Columns(table).factor(stand) if stand else None
    for part in linear_predictions(fit, table, on_map=on_map):
        mean, slope, noise = part.transform.moments(part.centre, part.noise)
        known, slope = ~np.isnan(part.centre), slope * size
        columns = [known, ~known, size * known, size * mean, size**2 * noise, slope * part.correction_error()]
        cells = pd.DataFrame(np.column_stack([*columns, slope[:, None] * part.x]))
        sums = cells.groupby(factor.codes if factor else np.zeros(len(table), int)).sum()
        yield sums.rename(index=dict(enumerate(factor.labels if factor else ["all"])))


def _add_up(
    result: "SURResult", tables: Iterable[pd.DataFrame], stand: str | None, area: float | str, on_map: bool
) -> pd.DataFrame:
    running: dict[tuple[SURFit, int], pd.DataFrame] = {}
    for cells in tables:
        for fit, _, table in result.divide(cells):
            for i, sums in enumerate(_cell_sums(fit, table, stand, area, on_map)):
                running[fit, i] = sums.add(running[fit, i], fill_value=0) if (fit, i) in running else sums
    if not running:
        raise SympatryError("No cell lies in a stand and a block. Check the no-data values of those bands.")
    parts = []
    for (fit, i), sums in running.items():
        values = sums.to_numpy()
        variance = values[:, len(_SUMS)] ** 2 + (
            (values[:, len(_SUMS) + 1 :] @ fit.root[fit.system.spans[i]]) ** 2
        ).sum(1)
        part = pd.DataFrame(values[:, : len(_SUMS)], columns=_SUMS)
        parts.append(part.assign(stand=sums.index, response=fit.system.names[i], variance=variance, df=fit.df[i]))
    return _tabulate(pd.concat(parts, ignore_index=True), result.responses)


def _tabulate(parts: pd.DataFrame, responses: list[str]) -> pd.DataFrame:
    """Blocks are fitted apart, so their variances add."""
    order = pd.MultiIndex.from_product([sorted_labels(parts["stand"].unique().tolist()), responses])
    groups = parts.groupby(["stand", "response"])
    table = groups.sum().assign(df=groups["df"].min()).reindex(order).rename_axis(["stand", "response"])
    if partial := table.index[table["missing"] > 0].unique("stand").tolist():
        message = (
            f"In {len(partial):,} of {len(order) // len(responses):,} stands, cells with no prediction are left out "
            "of the totals and their areas. The column `missing` counts them."
        )
        warnings.warn(message, SympatryWarning, stacklevel=5)
    table.loc[table["cells"] == 0, ["total", "variance"]] = np.nan
    total, se = table["total"], table["variance"] ** 0.5
    reach = se * stdtrit(table["df"], 0.975)
    shown = table[["cells", "missing", "area"]].astype({"cells": int, "missing": int})
    realised = (table["variance"] + table["noise"]) ** 0.5
    return shown.assign(
        mean=total / table["area"], total=total, se=se, lower=total - reach, upper=total + reach, se_realised=realised
    ).reset_index()
