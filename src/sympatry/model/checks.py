"""Checks that responses suit their family."""

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.data.columns import Columns
from sympatry.errors import SympatryError, listing
from sympatry.families import FAMILIES, Family, find_family


def check_values(family: Family, y: Floats, names: list[str], rows: pd.DataFrame, noun: str) -> None:
    """`y` is rows by responses, with NaN where unobserved."""
    seen = ~np.isnan(y)
    if not seen.any():
        raise SympatryError("Every response is empty, so there is nothing to fit.")
    invalid = seen & ~family.valid(y)
    if not invalid.any():
        return
    columns = np.flatnonzero(invalid.any(0))
    first = columns[0]
    values = ", ".join(f"{value:g}" for value in pd.unique(y[invalid[:, first], first])[:5])
    others = f" So do {listing(names[j] for j in columns[1:])}." if len(columns) > 1 else ""
    suitable = listing(name for name in FAMILIES if find_family(name).valid(y[seen]).all())
    recode = ""
    if family.has_trials and (y[seen] >= 0).all():
        recode = " give trials= for counts of successes," if len(names) == 1 else " use survey.presence(),"
    raise SympatryError(
        f"A {family.name} response must be {family.values}, but {names[first]!r} has other values ({values}) at "
        f"{Columns(rows, noun).rows(invalid[:, first])}.{others} Correct those cells (an empty cell is unobserved),"
        f"{recode} or choose a family that takes them: {suitable}."
    )
