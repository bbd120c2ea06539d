"""Checks that responses suit their family."""

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.data.columns import Columns
from sympatry.errors import SympatryError, listing
from sympatry.families import FAMILIES, Family, find_family


def shares_of(successes: Floats, trials: Floats, names: list[str], rows: Columns) -> Floats:
    """Tables of responses by rows. A cell of no trials is unobserved."""
    seen = ~np.isnan(successes)
    if (wrong := seen & ~((trials >= 0) & (trials == np.rint(trials)))).any():
        where = rows.rows(wrong.any(0))
        raise SympatryError(
            f"Trials must be a whole number, zero or more, which fails for {where}. Correct those cells."
        )
    whole = (successes >= 0) & (successes <= trials) & (np.abs(successes - np.rint(successes)) < 1e-9)
    if (wrong := seen & ~whole).any():
        first, *others = np.flatnonzero(wrong.any(1))
        also = f" So it does for {listing(names[j] for j in others)}." if others else ""
        raise SympatryError(
            f"{names[first]!r} must count successes, from zero to the number of trials, which fails for "
            f"{rows.rows(wrong[first])}.{also} Correct those cells."
        )
    return np.asarray(np.rint(successes) / np.where(trials > 0, trials, np.nan))


def check_values(family: Family, y: Floats, names: list[str], rows: pd.DataFrame, noun: str) -> None:
    """`y` is rows by responses, with NaN where unobserved."""
    seen = ~np.isnan(y)
    if not seen.any():
        raise SympatryError("Every response is empty, so there is nothing to fit.")
    invalid = seen & ~family.valid(y.T).T
    if not invalid.any():
        return
    columns = np.flatnonzero(invalid.any(0))
    first = columns[0]
    family = family.each(len(names))[first]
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
