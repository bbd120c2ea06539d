"""Gives dates one spelling, so that as levels they match and sort the same from any file."""

import datetime
import re
from contextlib import suppress

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_TIME = r"(?:[ T]0?0:00(?::00)?)?"
_YEAR = re.compile("[12][0-9]{3}")
_EITHER_WAY = re.compile("[0-9]{1,2}[-/ ]+[0-9]{1,2}[-/ ]")
_YEAR_FIRST = re.compile(rf"([12][0-9]{{3}})[-/.年] ?([0-9]{{1,2}})[-/.月] ?([0-9]{{1,2}})日?{_TIME}")
_YEAR_LAST = re.compile(rf"(\w+)([-/. ]) ?(\w+)[-/., ]+([12][0-9]{{3}}){_TIME}")


def iso_dates(labels: list[str]) -> list[str]:
    """With each date as 2024-03-31, except those such as 3/4/2024.

    Only the other rows could say which way round that is, and a label must be the same in any subset of them.
    """
    whole = "\n".join(labels)
    if not any(mark in whole for mark in "-/. 年") or not _YEAR.search(whole):
        return labels
    return [_iso(text) for text in labels]


def _iso(text: str) -> str:
    if not _EITHER_WAY.match(text):
        with suppress(ValueError):
            return _date(text, day_first=True).isoformat()
    return text


def in_time(labels: list[str]) -> list[datetime.date] | None:
    """The labels' dates, if all are dates and some show whether the day or the month is first."""
    readings = []
    for day_first in (True, False):
        with suppress(ValueError):
            readings.append([_date(text, day_first) if text else datetime.date.min for text in labels])
    return readings[0] if len(readings) == 1 else None


def _date(text: str, day_first: bool) -> datetime.date:
    if match := _YEAR_FIRST.fullmatch(text):
        return datetime.date(*map(int, match.groups()))
    if not (match := _YEAR_LAST.fullmatch(text)):
        raise ValueError(text)
    day, mark, month, year = match.groups()
    # No country writes the month first with dots.
    if day.isalpha() or not (day_first or mark == "." or month.isalpha()):
        day, month = month, day
    if len(day) > 2 or (len(month) > 2 and not month.isalpha()):
        raise ValueError(text)
    return datetime.date(int(year), _MONTHS.index(month[:3].lower()) + 1 if month.isalpha() else int(month), int(day))
