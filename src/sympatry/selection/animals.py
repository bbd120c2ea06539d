"""Each animal's own estimates, from its points alone."""

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.errors import SympatryError
from sympatry.results.estimated import wald
from sympatry.results.modelled import COLUMNS
from sympatry.selection.estimation import check_estimable, maximise, separation_cause
from sympatry.selection.locations import Locations
from sympatry.selection.points import Points


def _own(locations: Locations, points: Points) -> tuple[Floats, list[str]]:
    """The statistics of each term, and why it has none."""
    names = np.array(locations.design.names)
    statistics, reasons = np.full((4, len(names)), np.nan), np.full(len(names), "", object)
    if len(np.unique(points.used)) < 2:
        return statistics, ["It does not have both used and available points to compare."] * len(names)
    values = points.take(locations.design.values)
    kept = np.ptp(values, axis=1) > 0
    kept[np.flatnonzero(~kept & (values[:, 0] != 0))[:1]] = True  # the intercept, or a column that stands for it
    reasons[~kept] = "The term does not vary among this animal's alternatives."
    values, fitted = values[kept], names[kept].tolist()
    try:
        check_estimable(points, values, fitted)
    except SympatryError as error:
        reasons[kept] = str(error)
        return statistics, list(reasons)
    found = maximise(points, values, locations.intercept)
    statistics[:, kept] = wald(found.beta, np.sqrt(found.covariance.diagonal()))
    if found.unbounded.any():
        reasons[np.flatnonzero(kept)[found.unbounded]] = separation_cause(points, values, fitted, found.unbounded)
    elif not found.converged:
        reasons[kept] = "The fit did not converge."
    statistics[:, reasons != ""] = np.nan
    return statistics, list(reasons)


def own_estimates(locations: Locations) -> pd.DataFrame:
    if not locations.animals:
        raise SympatryError(
            "The model does not know the animals. Name their column, as in Selection(..., animal='id')."
        )
    tables = []
    for number, animal in enumerate(locations.animals):
        points = locations.points.of_animal(number)
        statistics, reasons = _own(locations, points)
        keys = {"animal": animal, "term": locations.design.names, "used": int(points.used.sum())}
        tables.append(pd.DataFrame(keys | dict(zip(COLUMNS, statistics, strict=False)) | {"reason": reasons}))
    return pd.concat(tables, ignore_index=True)
