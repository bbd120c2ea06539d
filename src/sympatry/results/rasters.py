"""Predictions over rasters, written as a GeoTIFF."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sympatry.arguments import check_coverage
from sympatry.data.rasters import File, RasterSource, open_rasters
from sympatry.errors import SympatryError, SympatryWarning, check_choice, listing
from sympatry.results.additive import Additive
from sympatry.results.prediction import Request, predicted
from sympatry.results.predictor import Predictor
from sympatry.results.scenarios import At, beyond_range, checked, needed, new_table, predictable
from sympatry.results.targets import find_target

EXTRAPOLATION = "extrapolation"


def predict_raster(
    result: Additive,
    source: RasterSource,
    path: File,
    type: str = "expected",
    interval: float | None = None,
    *,
    of: str = "species",
    at: At = None,
    codes: Mapping[str, Mapping[int, Any]] | None = None,
    skip: bool = False,
    jobs: int | None = None,
) -> Path:
    """Write `predict` for each cell as a GeoTIFF, a strip at a time. A cell with no data gets none.

    Bands are named as the covariates, and the cells' centres serve as the model's coordinates. The map has a band for
    each response, NAME_lower and NAME_upper with an interval, and then the largest `extrapolation` of any covariate.

    codes: what a band's numbers stand for, as in {"habitat": {1: "bog", 2: "fen"}}.
    """
    check_coverage(interval)
    target, fixed, formula = find_target(result, of, type), checked(result, at), result.model.parsed
    layers = [name + end for end in ("", "_lower", "_upper")[: 3 if interval else 1] for name in target.names]
    if len({*layers, EXTRAPOLATION}) <= len(layers):
        raise SympatryError("Two bands would have one name. Rename the species that ends in _lower or _upper.")
    axes = result.coordinates(pd.DataFrame(columns=list(formula.columns))) or ()
    wanted = [name for name in needed(result) if name not in fixed and name not in axes]
    sized = type == "observation" or target.of_presence
    optional = [name for name in (*formula.columns, *result.size_columns * sized) if name not in fixed]
    for name in codes or ():
        check_choice("column of the model called", name, formula.columns)
    predictor, counts = Predictor(result, target, not result.draws_new_units), np.zeros(2, int)

    def compute(cells: pd.DataFrame) -> pd.DataFrame:
        values = pd.DataFrame(
            np.full((len(cells), len(layers) + 1), np.nan, np.float32), cells.index, [*layers, EXTRAPOLATION]
        )
        cells = cells.assign(
            **{n: c for n, c in zip(axes, rasters.centres(cells.index), strict=False) if n not in cells}
        )
        cells = cells.dropna(subset=wanted or list(rasters.bands))
        for name, meanings in (codes or {}).items():
            if name in cells:
                if not skip and len(unknown := np.setdiff1d(cells[name].dropna(), list(meanings))):
                    raise SympatryError(f"codes= does not say what {listing(unknown)} means in {name!r}.")
                cells[name] = cells[name].map(dict(meanings))
        table = new_table(result, cells, fixed) if len(cells) else cells
        table = table[predictable(result, table)] if skip and len(table) else table
        if len(table):
            beyond = beyond_range(result, table).abs().to_numpy().max(1, initial=0)
            answer = predicted(predictor, Request.read(result, table, None, sized=sized), interval, jobs)
            values.loc[table.index] = np.c_[answer.to_numpy(), beyond].astype(np.float32)
            counts[:] += (beyond > 0).sum(), len(table)
        return values

    with open_rasters(source, wanted, optional) as rasters:
        written = rasters.write(path, [*layers, EXTRAPOLATION], compute)
    if counts[0]:
        message = (
            f"{counts[0]:,} of {counts[1]:,} cells lie outside the fitted range of a covariate: see the last band."
        )
        warnings.warn(message, SympatryWarning, stacklevel=2)
    return written
