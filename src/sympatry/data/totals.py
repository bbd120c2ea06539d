"""Refuse a row of totals, which would pass for one more observation."""

import re

import numpy as np
import pandas as pd

from sympatry.errors import SympatryError

_TOTAL = re.compile(
    r"(grand |sub)?(totals?|sum|summa|summe|soma|gesamt|totalt|totalsumma|total geral"
    r"|(kaikki )?yhteensä|合計|総計|計|mean|average|keskiarvo|medelvärde|média|平均):?",
    re.IGNORECASE,
)
_STEMS = ("total", "sum", "soma", "gesamt", "yhteensä", "計", "mean", "average", "keskiarvo", "medel", "média", "平均")


def names_a_total(name: str) -> bool:
    # A few capitals are as likely to be the code of a site or a species.
    return name not in ("SUM", "MEAN") and bool(_TOTAL.fullmatch(name))


def totals_among(names: list[str]) -> list[str]:
    whole = "\n".join(names).lower()
    suspect = any(word in whole for word in _STEMS)
    return [name for name in names if names_a_total(name)] if suspect else []


def check_no_totals_row(table: pd.DataFrame, name: str) -> None:
    if len(table) > 2 and (_labelled_total(table) or _sums_the_rest(table)):
        start = ", ".join(str(cell) for cell in table.iloc[-1, :3])
        raise SympatryError(f"The last row of {name} ({start}, ...) holds totals, not an observation. Remove it.")


def _labelled_total(table: pd.DataFrame) -> bool:
    for i in range(min(2, table.shape[1])):
        cell = table.iat[-1, i]
        if isinstance(cell, str) and names_a_total(cell):
            return bool((table.iloc[:, i] == cell).sum() == 1)
    return False


def _sums_the_rest(table: pd.DataFrame) -> bool:
    # In a handful of small counts, the last row can equal the sum of the others by chance.
    if len(table) < 6:
        return False
    convincing = 0
    for _, cells in table.items():
        if cells.dtype.kind in "iuf" and pd.notna(cells.iat[-1]):
            values = cells.to_numpy(dtype=float, na_value=np.nan)
            with np.errstate(all="ignore"):
                if not np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-4, atol=0):
                    return False
            convincing += int(np.count_nonzero(values[:-1]) > 2)
    return convincing > 1
