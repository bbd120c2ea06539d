"""Text to and from the terminal."""

import codecs
import io
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sympatry.errors import SympatryWarning


def print_any_name() -> None:
    """An ASCII locale is nearly always one that was never set, on a terminal that shows UTF-8."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            if codecs.lookup(stream.encoding).name in ("ascii", "utf-8"):
                stream.reconfigure(encoding="utf-8", errors="surrogateescape")
            else:
                stream.reconfigure(errors="backslashreplace")


def typed(argument: str) -> str:
    """A name as it was typed: an ASCII locale leaves the bytes of other letters undecoded."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")


def announce(step: str) -> None:
    print(step, file=sys.stderr, flush=True)


@contextmanager
def cautions_once() -> Iterator[Callable[[str], None]]:
    """Gives a function that prints. Warnings that it has not printed follow as plain lines when the block ends."""
    printed: list[str] = []

    def show(text: str) -> None:
        printed.append(text)
        print(text, end="\n\n", flush=True)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SympatryWarning)
        yield show
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        if not any(message in text for text in printed):
            announce(f"Caution: {message}")
