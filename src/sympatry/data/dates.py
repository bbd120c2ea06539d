"""Gives dates one spelling, so that as levels they match and sort the same from any file."""

import datetime
import re

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_TIME = r"(?:[ T]0?0:00(?::00)?)?"
_YEAR_FIRST = re.compile(rf"([12][0-9]{{3}})[-/.年] ?([0-9]{{1,2}})[-/.月] ?([0-9]{{1,2}})日?{_TIME}")
_YEAR_LAST = re.compile(rf"(\w+)([-/. ]) ?(\w+)[-/., ]+([12][0-9]{{3}}){_TIME}")


def iso_dates(labels: list[str]) -> list[str]:
    """The labels as 2024-03-31 if all are dates whose day and month can be told apart, and else as they are."""
    readings = []
    for day_first in (True, False):
        try:
            readings.append([text and _date(text, day_first).isoformat() for text in labels])
        except ValueError:
            continue
    return readings[0] if readings and readings[0] == readings[-1] else labels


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
