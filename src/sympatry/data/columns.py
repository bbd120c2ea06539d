"""Take one column from a table as numbers or as a factor.

Every check of a column's content is made here, when the column is used, so unused columns never matter.
"""

import unicodedata
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints, Mask
from sympatry.data.cells import MISSING, NUMBER_LIKE, THOUSANDS, ZERO_PADDED, answer_pair, label, labels_of
from sympatry.data.dates import in_time, iso_dates
from sympatry.errors import SympatryError, listing, suggestion

Cells: TypeAlias = "pd.Series[Any]"

_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


@dataclass(frozen=True)
class Factor:
    codes: Ints
    """The position of each row's level, or -1 where it is missing."""
    labels: list[str]
    """The levels in the spelling by which they are matched."""
    names: list[str]
    """The levels in the spelling by which they are shown."""

    def codes_among(self, labels: list[str]) -> Ints:
        """The position of each row's level in another list; -1 where it is missing or not there."""
        positions, own = {level: i for i, level in enumerate(labels)}, self.labels
        if are_answers(labels) and len(set(map(str.lower, labels))) == len(labels):
            positions, own = {level.lower(): i for level, i in positions.items()}, list(map(str.lower, own))
        return np.array([*(positions.get(level, -1) for level in own), -1])[self.codes]


@dataclass(frozen=True)
class Columns:
    """The columns of a table. `noun` is what its rows are called in messages: "row", "site" or "species"."""

    table: pd.DataFrame
    noun: str = "row"

    def called(self, name: str) -> str:
        return f"{'trait' if self.noun == 'species' else 'column'} {name!r}"

    def rows(self, chosen: Mask) -> str:
        """A phrase that names some rows by the table's index."""
        index = self.table.index[chosen]
        noun = self.noun if len(index) == 1 or self.noun == "species" else f"{self.noun}s"
        counted = " (counting from 0)" if self.table.index.equals(pd.RangeIndex(len(self.table))) else ""
        return f"{noun} {listing(index)}{counted}"

    def cells(self, name: str) -> Cells:
        headers = self.table.columns
        if headers.is_unique and headers.nlevels == 1 and name in headers:
            return self.table[name]
        positions = [i for i, header in enumerate(headers) if label(header) == name]
        if not positions:
            raise SympatryError(f"There is no {self.called(name)}. {suggestion(name, filter(str, headers))}")
        if len(positions) > 1:
            raise SympatryError(
                f"The header {name!r} is repeated, in columns {', '.join(str(i + 1) for i in positions)}. "
                "Rename or remove all but one."
            )
        return self.table.iloc[:, positions[0]]

    def read(self, name: str) -> Floats | Factor:
        """Numbers if the column holds numbers, and a factor if it holds words."""
        cells = self.cells(name)
        if holds_numbers(cells):
            return _floats(cells)
        if cells.dtype.kind in "mMc":
            raise SympatryError(
                f"The {self.called(name)} has type {cells.dtype}, which a model cannot use. "
                f"Convert it to real numbers, such as days, or write C({name}) to make each value a level."
            )
        factor = self._factor(name, cells)
        if not isinstance(cells.dtype, pd.CategoricalDtype) and _meant_as_numbers(factor):
            raise self._not_numbers(name, factor, ", or name it in categorical= if its values are levels")
        return factor

    def numbers(self, name: str) -> Floats:
        """A column that has to hold numbers, even if they are stored as text."""
        cells = self.cells(name)
        if holds_numbers(cells):
            return _floats(cells)
        factor = as_factor(cells)
        words = [level for level in factor.labels if level not in MISSING]
        if are_answers(words) and (pair := answer_pair(words)):
            answers = [np.nan if level in MISSING else pair.index(level.lower()) for level in factor.labels]
            return np.array([*answers, np.nan])[factor.codes]
        pointed = [level for level in factor.labels if "." in level and level not in MISSING]
        if pointed and all(map(THOUSANDS.fullmatch, pointed)):
            raise self._not_numbers(name, factor)
        try:
            values = [np.nan if level in MISSING else float(level) for level in factor.labels]
        except ValueError:
            raise self._not_numbers(name, factor) from None
        return np.array([*values, np.nan])[factor.codes]

    def factor(self, name: str) -> Factor:
        """A column as levels, whatever it holds."""
        return self._factor(name, self.cells(name))

    def missing(self, name: str) -> Mask:
        """Empty cells, and in a column that is meant to hold numbers, cells such as NA."""
        cells = self.cells(name)
        if holds_numbers(cells):
            return np.isnan(_floats(cells))
        factor = as_factor(cells)
        if not isinstance(cells.dtype, pd.CategoricalDtype) and _meant_as_numbers(factor):
            return np.array([*(level in MISSING for level in factor.labels), True])[factor.codes]
        return factor.codes < 0

    def require(self, name: str, missing: Mask) -> None:
        if missing.any():
            way_on = "keep_species()" if self.noun == "species" else f"Survey.drop_missing({name!r}) or dropna()"
            raise SympatryError(
                f"The {self.called(name)} has no value for {self.rows(missing)}. "
                f"Fill in the values, or remove those rows with {way_on}."
            )

    def _factor(self, name: str, cells: Cells) -> Factor:
        factor = as_factor(cells)
        if isinstance(cells.dtype, pd.CategoricalDtype):
            return factor
        seen: dict[str, int] = {}
        for i, level in enumerate(factor.labels):
            first = seen.setdefault(unicodedata.normalize("NFKC", level).casefold().rstrip("."), i)
            if first != i:
                rarer = min(factor.codes == i, factor.codes == first, key=np.count_nonzero)
                raise SympatryError(
                    f"The {self.called(name)} has the levels {factor.labels[first]!r} and {level!r}, which differ "
                    f"only by case, width or a final dot: see {self.rows(rarer)}. Spell them alike, "
                    "or name the column in categorical= if they are different levels."
                )
        return factor

    def _not_numbers(self, name: str, factor: Factor, way_on: str = "") -> SympatryError:
        words = [i for i, level in enumerate(factor.labels) if not (NUMBER_LIKE.fullmatch(level) or level in MISSING)]
        unclear = [i for i, level in enumerate(factor.labels) if not level.replace(".", "", 1).lstrip("-").isdigit()]
        shown = words or unclear or [i for i, level in enumerate(factor.labels) if not level.isdigit()]
        advice = (
            "Correct those cells or leave them empty"
            if words
            else "Store plain numbers, with no thousands separator or unit (1,234 could mean 1234 or 1.234), "
            "or give the file's decimal mark with decimal="
        )
        if words and np.flatnonzero(np.isin(factor.codes, words)).tolist() == [0]:
            advice = "Correct that cell or leave it empty. If its row holds units, remove the row"
        return SympatryError(
            f"The {self.called(name)} should hold numbers but has the text "
            f"{listing(factor.labels[i] for i in shown)} for {self.rows(np.isin(factor.codes, shown))}. "
            f"{advice}{way_on}."
        )


def holds_numbers(cells: Cells) -> bool:
    return cells.dtype.kind in "iufb" or (cells.dtype == object and pd.api.types.infer_dtype(cells) in _NUMERIC_OBJECTS)


def as_factor(cells: "Cells | Floats | pd.Index[Any]") -> Factor:
    """Levels in a Categorical's own order, else sorted; those that no row has are dropped."""
    ordered = isinstance(cells.dtype, pd.CategoricalDtype)
    source: Any = cells if ordered or cells.dtype.kind in "mM" else np.asarray(cells)
    try:
        codes, distinct = pd.factorize(source, sort=ordered)
    except TypeError as error:
        raise SympatryError(f"The column {getattr(cells, 'name', '')!r} must hold one value in each cell.") from error
    values = distinct.tolist()
    spelt = labels_of(values)
    labels = iso_dates(spelt)
    dated = labels != spelt or cells.dtype.kind == "M"
    shown = labels if dated or spelt is values else [str(value).strip() for value in values]
    # Beside yes and no, NA is no third answer.
    answers = ["" if level in MISSING and level != "None" else level for level in labels[:20]]
    if not ordered and len(labels) <= 20 and are_answers(answers):
        shown = labels = _commonest_spellings(answers, np.bincount(codes + 1)[1:])
    order = list(range(len(values)))
    if not ordered:
        numeric = all(isinstance(value, int | float) for value in values)
        words = list(map(str.lower, labels)) if are_answers(labels) else labels
        keys: list[Any] = values if numeric else in_time(labels) or words
        order.sort(key=keys.__getitem__)
    names = {labels[i]: shown[i] for i in order if labels[i]}
    return Factor(Factor(codes, labels, labels).codes_among(list(names)), list(names), list(names.values()))


def are_answers(labels: list[str]) -> bool:
    """Whether these are yes and no. Single letters count only if both occur, since t and T may be two alleles."""
    pair = answer_pair(labels)
    return pair is not None and (len(pair[0]) > 1 or len(set(map(str.lower, labels)) - {""}) > 1)


def _commonest_spellings(labels: list[str], counts: Ints) -> list[str]:
    spellings = {labels[i].lower(): labels[i] for i in np.argsort(counts, kind="stable")}
    return [spellings[text.lower()] for text in labels]


def _floats(cells: Cells) -> Floats:
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind != "O":
        return np.asarray(cells.values, dtype=np.float64)
    return cells.to_numpy(dtype=np.float64, na_value=np.nan)


def _meant_as_numbers(factor: Factor) -> bool:
    """Whether at least half of the cells look like numbers, other than codes such as 007."""
    numeric = np.array([bool(NUMBER_LIKE.fullmatch(level)) for level in factor.labels])
    if not numeric.any() or all(map(str.isdigit, factor.labels)) or any(map(ZERO_PADDED.fullmatch, factor.labels)):
        return False
    if numeric.sum() > 2:  # measurements, however many of them are below a limit of detection
        numeric |= [level.startswith(("<", ">")) for level in factor.labels]
    counts = np.bincount(factor.codes + 1)[1:] * [level not in MISSING for level in factor.labels]
    return bool(2 * counts[numeric].sum() >= counts.sum())
