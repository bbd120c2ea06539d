"""Say how a formula reads a table, so that a column read the wrong way is noticed in the summary."""

from itertools import combinations

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Ints
from sympatry.data.cells import MISSING
from sympatry.data.columns import Columns, Factor, holds_numbers
from sympatry.errors import listing
from sympatry.formula.evaluation import Evaluator
from sympatry.formula.expressions import Expr, columns_of
from sympatry.formula.formulas import Formula
from sympatry.formula.functions import FACTORS
from sympatry.formula.units import Units

_MOST_CODES = 12


def describe_columns(formula: Formula, table: pd.DataFrame) -> list[str]:
    """One line for each covariate and random term, then notes on what may have been read the wrong way."""
    source = Columns(table)
    evaluator = Evaluator(source, {})
    parts = [
        formula.fixed,
        formula.shared,
        *(terms for term in formula.random for terms in (term.slopes, term.on, term.varying)),
    ]
    variables = list(dict.fromkeys(variable for terms in parts for variable in terms.variables))
    computed = [expr for expr in [*variables, *formula.offsets] if not expr.is_call(*FACTORS)]
    columns = [Expr("column", name) for name in columns_of(computed)]
    lines, notes = [], []
    for expr in [*columns, *(expr for expr in variables if expr.is_call(*FACTORS))]:
        if expr.kind == "column" and holds_numbers(source.cells(expr.name)):
            values = source.numbers(expr.name)
            lines.append(f"{expr}: numeric, {np.fmin.reduce(values):.6g} to {np.fmax.reduce(values):.6g}")
            if expr in variables and _looks_like_codes(values):
                notes.append(
                    f"{expr} holds a few whole numbers and is fitted as one slope. "
                    f"If they are codes of categories, write C({expr.code})."
                )
            continue
        with np.errstate(all="ignore"):
            factor = evaluator.factor(expr)
        reference = f", reference {factor.names[0]!r}" if expr in variables else ""
        lines.append(f"{expr}: factor with {len(factor.labels)} levels ({listing(factor.names)}){reference}")
        notes += _missing_as_level(str(expr), factor)

    groupings = {term.unit_columns: Units.learn(term.unit_columns, table) for term in formula.random if term.grouping}
    for term in formula.random:
        if term.grouping:
            sizes = np.bincount(groupings[term.unit_columns].index)
            span = f"{sizes.min()}" if sizes.min() == sizes.max() else f"{sizes.min()} to {sizes.max()}"
            lines.append(f"{term.label}: {len(sizes)} units, with {span} row{'s' if sizes.max() > 1 else ''} each")
        elif term.residual:
            lines.append(f"{term.label}: {len(table)} units, one for each row")
    places = {term.unit_columns for term in formula.random if term.structure == "gp" or term.crossed}
    groupings = {grouping: units for grouping, units in groupings.items() if grouping not in places}
    for name in dict.fromkeys(name for grouping in groupings for name in grouping):
        notes += _missing_as_level(name, source.factor(name))
    for pair in combinations(groupings.values(), 2):
        outer, inner = sorted(pair, key=lambda units: len(units.labels))
        if not set(inner.grouping) & set(outer.grouping) and _labels_reused(inner.index, outer.index):
            inside, outside = ":".join(inner.grouping), ":".join(outer.grouping)
            notes.append(
                f"Labels of {inside} recur across {outside}, so the two are fitted as crossed. If one is nested "
                f"in the other and only its labels are reused, group by {outside}:{inside} in its place."
            )
    return lines + [f"Note: {note}" for note in notes]


def _looks_like_codes(values: Floats) -> bool:
    low, high = values.min(), values.max()
    if low not in (0, 1) or not low + 2 <= high <= _MOST_CODES or (values != np.round(values)).any():
        return False
    return bool(np.bincount((values - low).astype(np.intp)).all() and len(values) >= 2 * (high - low + 1))


def _labels_reused(inner: Ints, outer: Ints) -> bool:
    """Whether neither grouping is nested in the other."""
    pairs = len(pd.unique(inner * (int(outer.max()) + 1) + outer))
    return bool(pairs > inner.max() + 1 and pairs > outer.max() + 1)


def _missing_as_level(name: str, factor: Factor) -> list[str]:
    return [
        f"{name} has a level {level!r}. If that means a missing value, leave those cells empty."
        for level in factor.labels
        if level in MISSING and level != "None"
    ]
