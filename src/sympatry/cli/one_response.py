"""What the commands need for priors, neighbours and the table of one response."""

from pathlib import Path
from typing import TYPE_CHECKING

from sympatry.cli.reading import Reading
from sympatry.cli.terminal import typed
from sympatry.errors import SympatryError

if TYPE_CHECKING:
    import pandas as pd

    from sympatry.api import Model
    from sympatry.data.survey import Survey
    from sympatry.results.base import Result


def named_priors(arguments: list[str]) -> dict[str, str]:
    priors: dict[str, str] = {}
    for argument in map(typed, arguments):
        # The last sign, because a name such as sd(car(plot, type="proper")) has one too.
        name, _, text = (part.strip() for part in argument.rpartition("="))
        if not name or not text or name.count("(") != name.count(")"):
            raise SympatryError(f'--prior takes NAME=DISTRIBUTION, such as "month=normal(0, 1)", not {argument!r}.')
        if name in priors:
            raise SympatryError(f"--prior is given twice for {name!r}. Keep one.")
        priors[name] = text
    return priors


def check_neighbours(model: "Model", neighbours: Path | None) -> None:
    areal = [term.label for term in model.parsed.random if term.areal]
    if areal and neighbours is None:
        raise SympatryError(f"{areal[0]} needs to know which areas touch. Add --neighbours, with an edge list.")
    if neighbours is not None and not areal:
        raise SympatryError("--neighbours is for a formula with car(area) or bym2(area). Add one, or leave it out.")


def read_rows(
    model: "Model", path: Path, neighbours: Path | None, factors: list[str], reading: Reading
) -> "Survey | pd.DataFrame":
    from sympatry.data.sources import with_options
    from sympatry.data.survey import read_survey
    from sympatry.data.tables import load_table, with_categories

    formula = model.parsed
    table = with_categories(load_table(with_options(path, **reading.of_files()), [*factors, *formula.labels]), factors)
    return table if neighbours is None else read_survey(sites=table, neighbours=neighbours, **reading.of_files())


def units_of(result: "Result") -> list[str]:
    """The columns that say which group, area or time a row is in."""
    from sympatry.results.hierarchy import HierarchyResult

    terms = result.model.parsed.random if isinstance(result, HierarchyResult) else ()
    return [name for term in terms for name in term.grouping]
