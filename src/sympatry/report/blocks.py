"""What sections are made of. All text is plain: the page escapes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Lines:
    """Lines that keep their indentation, as in a terminal."""

    lines: list[str]


@dataclass(frozen=True)
class Table:
    title: str
    frame: pd.DataFrame
    """Its index is not shown. A long table starts folded."""


@dataclass(frozen=True)
class Chart:
    caption: str
    draw: Callable[..., object]
    """Called with `ax=`."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[str | Lines | Table | Chart]
    """A string is a paragraph."""
