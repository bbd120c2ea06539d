"""The errors and warnings that users see, and the phrases they are built from."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class SympatryError(ValueError):
    """Base of every error that a user's input can cause."""


class SympatryWarning(UserWarning):
    """A result was produced, but something about it needs the user's attention."""


@contextmanager
def within(noun: str, name: str) -> Iterator[None]:
    """Say in which equation, block or model an error arose. One with no name is the only one."""
    try:
        yield
    except SympatryError as error:
        if not name:
            raise
        raise SympatryError(f"In the {noun} {name!r}: {error}") from error


@contextmanager
def from_extra(extra: str) -> Iterator[None]:
    """Around the import of an optional dependency. The command names this Python, whose pip may not be on the PATH."""
    try:
        yield
    except ImportError as error:
        raise SympatryError(
            f"This needs the package {error.name}, from the extra {extra!r}. Install it with: "
            f'{sys.executable} -m pip install "sympatry[{extra}]"'
        ) from error


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: str, known: Iterable[object]) -> str:
    """A sentence that offers the near matches of a name, or else lists what is known."""
    spellings = {str(candidate).casefold(): str(candidate) for candidate in known}
    near = [spellings[match] for match in get_close_matches(name.casefold(), spellings)]
    if near:
        return f"Did you mean {listing(near)}?"
    return f"Choose from {listing(spellings.values(), 20)}." if spellings else "There are none to choose from."


def check_choice(noun: str, value: object, choices: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise SympatryError(f"There is no {noun} {value!r}. {suggestion(str(value), choices)}")
