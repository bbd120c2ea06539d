"""Which areas touch."""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np
import pandas as pd

from sympatry.arrays import Ints
from sympatry.data.cells import label
from sympatry.errors import SympatryError, SympatryWarning, listing, suggestion

_DIGITS = re.compile(r"\d+")
_MOST_COMPARED, _MOST_STEMS = 20, 5000


def _warn_of_misspelt(islands: list[str], areas: list[str]) -> None:
    """A slip in one of an area's rows makes an island. Names that differ only in their digits are no sign of one."""
    stems = {_DIGITS.sub("#", area): area for area in areas} if islands else {}
    for island in islands[:_MOST_COMPARED]:
        stem = _DIGITS.sub("#", island)
        if stem not in stems and (near := get_close_matches(stem, list(stems)[:_MOST_STEMS], 1, 0.75)):
            message = f"No edge names {island!r}, so it is an island. Did you mean {stems[near[0]]!r}?"
            warnings.warn(message, SympatryWarning, stacklevel=5)


@dataclass(frozen=True, eq=False, repr=False)
class Neighbours:
    areas: list[str]
    edges: Ints
    """(pairs, 2) positions among the areas: each pair once, the lower first."""
    declared: bool = True
    """Whether the areas were listed as such. An edge list only mentions them, so a slip there makes a new area."""

    def __repr__(self) -> str:
        return f"<{len(self.areas)} areas with {len(self.edges)} pairs of neighbours>"

    @classmethod
    def of(cls, areas: Iterable[object], first: Ints, second: Ints, declared: bool = True) -> "Neighbours":
        names = [label(area) for area in areas]
        if len(set(names)) < len(names):
            raise SympatryError(
                f"Areas are repeated: {listing(pd.Index(names)[pd.Index(names).duplicated()])}. Name each once."
            )
        if (first == second).any():
            raise SympatryError(
                f"An area cannot be its own neighbour: {listing(names[i] for i in first[first == second])}. "
                "Remove those pairs, or set the matrix's diagonal to zero."
            )
        keys = np.unique(np.minimum(first, second).astype(np.int64) * len(names) + np.maximum(first, second))
        return cls(names, np.c_[keys // len(names), keys % len(names)], declared)

    @classmethod
    def line(cls, areas: int | Iterable[object]) -> "Neighbours":
        """Each area touches the next. A number stands for the areas 1, 2, 3 and so on."""
        if isinstance(areas, str) or not isinstance(areas, Iterable):
            return cls.grid(1, areas)  # type: ignore[arg-type]
        names = list(areas)
        return cls.grid(1, len(names), names)

    @classmethod
    def grid(
        cls, rows: int, columns: int, areas: Iterable[object] | None = None, diagonals: bool = False
    ) -> "Neighbours":
        """Cells that share a side, or with `diagonals` a corner. `areas` names them row by row; by default 1, 2, 3."""
        for count in (rows, columns):
            if not isinstance(count, int | np.integer) or count < 1:
                raise SympatryError(f"A line or a grid needs a whole number of areas, 1 or more, not {count!r}.")
        names = list(range(1, rows * columns + 1) if areas is None else np.ravel(np.array(list(areas), object)))
        if len(names) != rows * columns:
            raise SympatryError(f"A grid of {rows} by {columns} needs {rows * columns} names, not {len(names)}.")
        cells = np.arange(rows * columns).reshape(rows, columns)
        pairs = [(cells[:, :-1], cells[:, 1:]), (cells[:-1], cells[1:])]
        pairs += [(cells[:-1, :-1], cells[1:, 1:]), (cells[:-1, 1:], cells[1:, :-1])] * bool(diagonals)
        first, second = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
        return cls.of(names, first, second)

    @classmethod
    def from_edges(cls, edges: object, areas: Iterable[object]) -> "Neighbours":
        """An edge list among these areas, which need not all have rows or neighbours."""
        from sympatry.data.neighbour_sources import read_source

        names = pd.Index([label(area) for area in areas])
        read = read_source(edges, pd.DataFrame(index=names))
        positions = dict(zip(names, range(len(names)), strict=True))
        if unknown := [area for area in read.areas if area not in positions]:
            raise SympatryError(f"The edges name {listing(unknown)}, which is no area. {suggestion(unknown[0], names)}")
        first, second = np.array([positions[area] for area in read.areas])[read.edges].T
        return cls.of(names, first, second)

    def covering(self, surveyed: Sequence[str], column: str) -> "Neighbours":
        """These neighbours, checked against the areas that have rows. Those that no edge names become islands."""
        known, present = set(self.areas), set(surveyed)
        islands = [area for area in surveyed if area not in known]
        if self.declared:
            if islands:
                raise SympatryError(
                    f"The neighbours do not have {listing(islands)} of {column!r}. "
                    f"{suggestion(islands[0], [area for area in self.areas if area not in present] or self.areas)}"
                )
            return self
        # A slip shows as a name in one edge only, or as a new name while the right one is left with no neighbours.
        degrees = np.bincount(self.edges.ravel(), minlength=len(self.areas))
        unknown = [
            a for a, degree in zip(self.areas, degrees, strict=True) if a not in present and (islands or degree < 2)
        ]
        if unknown:
            raise SympatryError(
                f"The edges name {listing(unknown)}, which {column!r} does not have. "
                f"{suggestion(unknown[0], surveyed)} "
                "If such an area was not surveyed, give it a row with an empty response, or list all the areas with "
                "Neighbours.from_edges(edges, areas)."
            )
        if absent := [area for area in self.areas if area not in present]:
            message = f"The edges name {listing(absent)}, which {column!r} does not have: kept as areas with no rows."
            warnings.warn(message, SympatryWarning, stacklevel=4)
        _warn_of_misspelt(islands, self.areas)
        return replace(self, areas=self.areas + islands, declared=True)
