"""Checks of the numbers that users pass to many functions."""

from numbers import Integral

from sympatry.errors import SympatryError


def whole_number(name: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise SympatryError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def checked_jobs(jobs: int | None) -> int | None:
    """None is the default, and -1 all cores."""
    return jobs if jobs in (None, -1) else whole_number("jobs", jobs, 1)


def check_coverage(interval: object) -> None:
    if interval is not None and not (isinstance(interval, float) and 0 < interval < 1):
        raise SympatryError(f"interval is a coverage between 0 and 1, such as 0.95, not {interval!r}.")
