"""Reads a table of used and available locations: response, animals, choice sets, weights and design."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints, Mask
from sympatry.data.cells import MISSING, sorted_labels
from sympatry.data.columns import Columns, Factor, are_answers, holds_numbers
from sympatry.errors import SympatryError, listing
from sympatry.formula import Design, Expr, evaluate
from sympatry.model.rows import total_offset
from sympatry.selection.points import NO_ANIMAL, Independent, Matched, Points

if TYPE_CHECKING:
    from sympatry.selection.model import Selection


def read_used(response: Expr, table: pd.DataFrame) -> Floats:
    source = Columns(table)
    words = source.read(response.name) if response.kind == "column" else None
    if isinstance(words, Factor) and not are_answers(words.labels):
        raise SympatryError(
            f"The response {response.name!r} must be 1 (used) or 0 (available), but holds {listing(words.names)}. "
            f"Say which means used, as in I({response.code} == {words.names[-1]!r}) ~ ..."
        )
    used = evaluate(response, table)
    if (wrong := (used != 0) & (used != 1)).any():
        raise SympatryError(
            f"The response {str(response)!r} must be 1 (used) or 0 (available), but is "
            f"{listing(f'{value:g}' for value in pd.unique(used[wrong]))} for {source.rows(wrong)}. "
            "Recode it, with one row for each location."
        )
    return used


def read_animals(table: pd.DataFrame, name: str | None, may_lack: Mask | bool) -> tuple[list[str], Ints]:
    """The sorted animals and each row's. Without a column, all rows are of one."""
    if name is None:
        return [], np.zeros(len(table), int)
    factor = Columns(table).factor(name)
    names = sorted_labels(level for level in factor.labels if level not in MISSING)
    index = factor.codes_among(names)
    Columns(table).require(name, (index == NO_ANIMAL) & np.logical_not(may_lack))
    return names, index


def sort_into_sets(table: pd.DataFrame, name: str, animal: Ints) -> tuple[Ints, Ints]:
    """The rows in order of animal and set, and where each set starts. An id counts within its animal."""
    source = Columns(table)
    cells = source.cells(name)
    if holds_numbers(cells):  # there may be millions, too many to spell each as a label
        codes: Ints = pd.factorize(cells)[0]
    else:
        factor = source.factor(name)
        codes = factor.codes_among([level for level in factor.labels if level not in MISSING])
    source.require(name, codes < 0)
    keys = animal * (int(codes.max()) + 1) + codes
    rows = np.argsort(keys, kind="stable")
    keys = keys[rows]
    return rows, np.flatnonzero(np.r_[True, keys[1:] != keys[:-1], True])


class Locations:
    def __init__(self, model: "Selection", table: pd.DataFrame) -> None:
        self.model, self.table = model, table
        self.used = read_used(model.response, table)
        self.counts = {"rows": len(table), "used": int(self.used.sum()), "available": int((self.used == 0).sum())}
        for kind, value in (("used", 1), ("available", 0)):
            if not self.counts[kind]:
                raise SympatryError(f"No row is {kind}: {model.response} is never {value}. Selection needs both kinds.")
        may_share = model.choice_set is None and not model.census and self.used == 0
        self.animals, self.animal = read_animals(table, model.animal, may_share)
        if model.animal:
            self.counts |= {"animals": len(self.animals), "shared available": int((self.animal == NO_ANIMAL).sum())}
        # Within a set an intercept cancels, but factors are coded as if it were there.
        terms = replace(model.parsed.fixed, intercept=False, beside=((),)) if model.choice_set else model.parsed.fixed
        self.design = Design.learn(terms, table)
        self.intercept = terms.intercept
        self.cautions: list[str] = []
        self.points: Points = self._matched(model.choice_set) if model.choice_set else self._independent()

    def _matched(self, name: str) -> Matched:
        rows, starts = sort_into_sets(self.table, name, self.animal)
        offset = total_offset(self.model.parsed, self.table)
        offset = offset[rows] if self.model.parsed.offsets else offset
        points = Matched(rows, self.used[rows], np.broadcast_to(1.0, len(rows)), offset, self.animal[rows], starts)
        used = np.add.reduceat(points.used, starts[:-1])
        lacking = {"used": used == 0, "available": used == np.diff(starts)}
        kept = ~(lacking["used"] | lacking["available"])
        self.counts |= {"sets": len(used), "sets with several used": int((used[kept] > 1).sum())}
        self.counts |= {f"sets with no {kind}": int(sets.sum()) for kind, sets in lacking.items()}
        if not kept.any():
            raise SympatryError(
                f"No choice set of {name!r} has both a used and an available point. Give a used point and its "
                "alternatives the same id, or leave choice_set out."
            )
        for kind, sets in lacking.items():
            if sets.any():
                ids = Columns(self.table).cells(name).iloc[rows[starts[:-1][sets]]]
                self.cautions.append(
                    f"{sets.sum()} of {len(sets)} choice sets have no {kind} point ({name} {listing(ids)}). "
                    "They say nothing of selection and are left out."
                )
        return points if kept.all() else points.of_sets(np.flatnonzero(kept))

    def _independent(self) -> Independent:
        rows = np.argsort(self.animal, kind="stable")
        offset = total_offset(self.model.parsed, self.table)[rows]
        points = Independent(rows, self.used[rows], self._weights()[rows], offset, self.animal[rows])
        if self.model.sampling_fractions:
            used, available = self.model.sampling_fractions
            shift = np.log((1 - available) * used / available) - points.log_weight_ratio
            points = replace(points, offset=offset + shift)
        if self.animals and not self.model.census and not self.counts["shared available"]:
            alone = np.setdiff1d(self.animal[self.used == 1], self.animal[self.used == 0])
            text = (
                f"The animals {listing(self.animals[i] for i in alone)} have used points but no available ones. "
                f"If availability is the same for all, leave {self.model.animal!r} empty in the available rows."
            )
            if len(alone) == len(np.unique(self.animal[self.used == 1])):
                raise SympatryError(text)
            self.cautions += [text] * bool(len(alone))
        return points

    def _weights(self) -> Floats:
        given, source = self.model.weights, Columns(self.table)
        if not isinstance(given, str):
            return np.where(self.used == 1, 1.0, given or 1.0)
        weights = source.numbers(given)
        if (wrong := ~((weights > 0) & np.isfinite(weights))).any():
            raise SympatryError(
                f"The weight {given!r} must be a number above zero, which fails for {source.rows(wrong)}. "
                "Correct those cells; a used point's weight is usually 1."
            )
        return weights

    def description(self) -> list[str]:
        counts, other = self.counts, "unused" if self.model.census else "available"
        lines = [f"Data: {counts['used']} used and {counts['available']} {other} points"]
        if self.animals:
            lines[0] += f" of {len(self.animals)} animal{'s' * (len(self.animals) > 1)}"
        if counts.get("shared available"):
            lines.append(f"  {counts['shared available']} available points belong to no animal, and all share them")
        if "sets" in counts:
            within = f" within {self.model.animal}" if self.animals else ""
            lines.append(
                f"  {counts['sets']} choice sets ({self.model.choice_set}{within}): "
                f"{counts['sets with several used']} with several used points, {counts['sets with no used']} with no "
                f"used point, {counts['sets with no available']} with no available point"
            )
            if counts["sets with several used"] and not self.animals:
                lines.append("  Note: if set ids are reused between animals, give animal= to keep those sets apart.")
        return lines
