"""Worked studies on simulated data."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import pandas as pd

from sympatry.errors import SympatryError, suggestion
from sympatry.evaluation import Evaluation
from sympatry.results.base import Result

DEMOS = ("peatland", "forest", "habitat", "schools", "stress", "spatial")
"""Each is a module here that defines `DEMO`."""


@dataclass(frozen=True)
class Demo:
    title: str
    introduction: str
    simulate: Callable[[], dict[str, pd.DataFrame]]
    """Tables by name, each of which is also written as a CSV file."""
    analyse: Callable[[dict[str, pd.DataFrame], Callable[[str], None]], Result | Evaluation]
    """From those tables, and a function that announces each step, to the subject of the report."""
    conclude: Callable[[Any], str] = lambda subject: ""
    """From that subject to what was found, which follows the introduction."""


def find_demo(name: str) -> Demo:
    if name not in DEMOS:
        raise SympatryError(f"There is no demo {name!r}. {suggestion(name, DEMOS)}")
    demo: Demo = import_module(f"sympatry.demos.{name}").DEMO
    return demo
