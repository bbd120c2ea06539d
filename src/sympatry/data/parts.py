"""Chooses among the sheets of a workbook, or the objects of an R file."""

from collections.abc import Callable, Collection

from sympatry.data.cells import tidy
from sympatry.data.sources import File
from sympatry.errors import SympatryError, listing, suggestion


def choose_part(file: File, names: Collection[str], role: str | None, suits: Callable[[str], bool], noun: str) -> str:
    """The one asked for; else the only one that suits; else the one called by its `role`, such as "sites"."""

    def called(wanted: object) -> list[str]:
        exact = [name for name in names if name == wanted]
        loose = tidy(str(wanted)).casefold()
        return exact or [name for name in names if loose in (tidy(name).casefold(), name.casefold().split("$")[-1])]

    if file.sheet is not None:
        if len(found := called(file.sheet)) > 1:
            raise SympatryError(f"{file.sheet!r} could be any of {listing(found)}. Give the whole name.")
        if not found:
            raise SympatryError(f"it has no {noun} {file.sheet!r}. {suggestion(str(file.sheet), names)}")
        return found[0]
    if role is not None and len(found := called(role)) == 1 and suits(found[0]):
        return found[0]
    suitable = list(names) if len(names) == 1 else [name for name in names if suits(name)]
    if not suitable:
        raise SympatryError(f"it has no {noun} that can be used here." + f" It has {listing(names)}." * bool(names))
    if len(suitable) > 1:
        raise SympatryError(f"it has the {noun}s {listing(suitable)}. Name one, as in {f'{file}#{suitable[0]}'!r}.")
    return suitable[0]
