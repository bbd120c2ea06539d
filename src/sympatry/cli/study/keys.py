"""Checks the keys of one table of a study file."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from sympatry.errors import SympatryError, suggestion


class Value(NamedTuple):
    types: tuple[type, ...]
    meaning: str


TEXT = Value((str,), "text in quotes")
WHOLE = Value((int,), "a whole number")
SWITCH = Value((bool,), "true or false")
TEXTS = Value((str, list), "text in quotes, or a list of texts")
TABLE = Value((dict,), "a table, under its own [heading]")


def check_keys(table: Mapping[str, Any], allowed: Mapping[str, Value], needed: Iterable[str] = ()) -> None:
    for key, value in table.items():
        if key not in allowed:
            raise SympatryError(
                f"There is no key {key!r} here. {suggestion(key, allowed)} A key belongs to the [heading] above it."
            )
        if type(value) not in allowed[key].types:
            raise SympatryError(f"{key} must be {allowed[key].meaning}, not {value!r}.")
    for key in needed:
        if key not in table:
            raise SympatryError(f"{key} is missing. It must be {allowed[key].meaning}.")
