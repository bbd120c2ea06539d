"""Maps of the predictions, their errors and their distance from the fitted plots."""

import warnings
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sympatry.data.rasters import File, RasterSource, open_rasters
from sympatry.errors import SympatryError, SympatryWarning
from sympatry.sur.prediction import linear_predictions

if TYPE_CHECKING:
    from sympatry.sur.result import SURResult

LAYERS = ("", "_se", "_extrapolation")


def write_map(result: "SURResult", source: RasterSource, path: File, of: str) -> Path:
    names = [name + layer for name in result.responses for layer in LAYERS]
    if len(set(names)) < len(names):
        raise SympatryError("Two layers would have one name. Rename the equation that ends in _se or _extrapolation.")
    undefined: Counter[str] = Counter()

    def layers(cells: pd.DataFrame) -> pd.DataFrame:
        values = np.full((len(result.responses), len(LAYERS), len(cells)), np.nan)
        for fit, rows, table in result.divide(cells):
            for i, part in enumerate(linear_predictions(fit, table, on_map=True)):
                equation = fit.system.equations[i]
                values[i][:, rows] = part.value("expected"), part.se("expected", of), fit.extrapolation(i, part.x)
                undefined[equation.name] += int((equation.has_covariates(table) & np.isnan(part.centre)).sum())
        return pd.DataFrame(values.reshape(len(names), -1).T, columns=names, copy=False)

    with open_rasters(source, result.covariates, filter(None, [result.model.weights])) as rasters:
        written = rasters.write(path, names, layers)
    for name, count in (+undefined).items():
        message = (
            f"{count:,} cells with data have no prediction of {name!r}, because a term is undefined there, "
            "as a logarithm is at zero."
        )
        warnings.warn(message, SympatryWarning, stacklevel=3)
    return written
