"""Checks that responses suit their family."""

import numpy as np
import pandas as pd

from sympatry.arrays import Floats
from sympatry.data.columns import Columns
from sympatry.errors import SympatryError, listing
from sympatry.families import Family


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


def _advice(family: Family, y: Floats, one_response: bool) -> str:
    """What else to do with these observed values, and the families that suit them best."""
    whole, zeros, top = bool((y == np.rint(y)).all()), bool((y == 0).any()), y.max()
    cover = "ordered_beta" if zeros or top in (1, 100) else "beta"
    if y.min() < 0:
        return "or choose a family that takes them: 'gaussian' or 'student_t'."
    if family.values.startswith("a proportion") and 1 < top <= 100:
        return f"or, if they are percentages, divide them by 100 and use {cover!r}."
    if whole and top <= 1:
        suitable = ["binomial"]
    elif whole:
        suitable = [
            "poisson",
            "negative_binomial",
            *["hurdle_negative_binomial"] * (zeros and not one_response),
            "ordinal",
        ]
    elif top <= 1:
        suitable = [cover, *["hurdle_beta"] * (zeros and top < 1 and not one_response)]
    else:
        suitable = ["tweedie", *["hurdle_gamma"] * (not one_response)] if zeros else ["gamma", "lognormal"]
    recode = ""
    if family.values == "0 or 1":
        recode = "give trials= for counts of successes, " * family.has_trials + "use survey.presence(), " * (
            not one_response
        )
    return f"{recode}or choose a family that takes them: {listing(suitable + ['gaussian'] * (not whole))}."


def check_values(family: Family, y: Floats, names: list[str], rows: pd.DataFrame, noun: str) -> None:
    """`y` is rows by responses, with NaN where unobserved."""
    seen = ~np.isnan(y)
    if not seen.any():
        raise SympatryError("Every response is empty, so there is nothing to fit.")
    invalid = seen & ~family.valid(y.T).T
    if not invalid.any():
        return
    columns, families = np.flatnonzero(invalid.any(0)), family.each(len(names))
    first, family = columns[0], families[columns[0]]
    values = ", ".join(f"{value:g}" for value in pd.unique(y[invalid[:, first], first])[:5])
    others = f" So do {listing(names[j] for j in columns[1:])}." if len(columns) > 1 else ""
    alike = seen & [other is family for other in families]
    raise SympatryError(
        f"{'An' if family.name[0] in 'eo' else 'A'} {family.name} response must be {family.values}, but "
        f"{names[first]!r} has other values ({values}) at {Columns(rows, noun).rows(invalid[:, first])}.{others} "
        f"Correct those cells (an empty cell is unobserved), {_advice(family, y[alike], noun == 'row')}"
    )


def check_trials(family: Family, trials: Floats) -> None:
    if np.nanmax(trials, initial=0) < family.least_trials and family.least_trials > 1:
        raise SympatryError(
            f"The {family.name} family needs cells of at least {family.least_trials} trials, or it cannot be told from "
            "the binomial. Give trials=, or use family='binomial'."
        )
