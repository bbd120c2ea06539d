"""Chooses fixed terms by AIC."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import softmax

from sympatry.data.tables import as_names
from sympatry.errors import SympatryError, check_choice
from sympatry.formula.terms import Term, term_name

if TYPE_CHECKING:
    from sympatry.selection.fit import SelectionFit

METHODS = ("stepwise", "all")
MOST_FREE_TERMS = 12


def removable(terms: Sequence[Term]) -> list[Term]:
    """Those that are part of no interaction among them."""
    return [term for term in terms if not any(set(term) < set(other) for other in terms)]


class TermSelection:
    """`table` has the models that were fitted, best first, with Akaike weights among them; `best` is the first's fit.

    An interaction keeps its main effects, and a term with a random slope or a fixed coefficient is always kept.
    """

    def __init__(self, full: "SelectionFit", method: str, keep: str | Iterable[str]) -> None:
        check_choice("method", method, METHODS)
        self._full, self._terms, self.best = full, full.model.parsed.fixed.terms, full
        self._rows: dict[frozenset[Term], tuple[str, int, float, float]] = {}
        by_name = {term_name(term): term for term in self._terms}
        for name in as_names(keep):
            check_choice("term", name, by_name)
        slopes = [set(term) for random in full.model.parsed.random for term in random.slopes.terms]
        kept = {by_name[name] for name in as_names(keep)} | {term for term in self._terms if set(term) in slopes}
        kept.update(full.held_terms)
        free = [term for term in self._terms if term not in kept]
        if method == "all":
            self._try_all(frozenset(kept), free)
        else:
            self._step(free)
        table = pd.DataFrame(self._rows.values(), columns=["formula", "parameters", "deviance", "aic"])
        weights = softmax(-table["aic"].to_numpy() / 2)
        table = table.assign(delta_aic=table["aic"] - table["aic"].min(), weight=weights)
        self.table = table.sort_values("aic", kind="stable", ignore_index=True)
        sums = {name: weights[[term in subset for subset in self._rows]].sum() for name, term in by_name.items()}
        self.importance = pd.Series(sums, name="weight", dtype=float).rename_axis("term")
        """Each term's sum of weights, which is a fair measure only over all subsets."""

    def _aic(self, subset: frozenset[Term]) -> float:
        if any(set(part) < set(term) for term in subset for part in self._terms if part not in subset):
            return np.inf
        if subset not in self._rows:
            fit = self._full
            if len(subset) < len(self._terms):
                fit = fit.with_terms(term for term in self._terms if term in subset)
            self._rows[subset] = fit.model.formula, fit.parameter_count, fit.deviance, fit.aic
            self.best = min(self.best, fit, key=lambda candidate: candidate.aic)
        return self._rows[subset][-1]

    def _try_all(self, kept: frozenset[Term], free: list[Term]) -> None:
        if len(free) > MOST_FREE_TERMS:
            raise SympatryError(
                f"All subsets of {len(free)} terms are too many; the limit is {MOST_FREE_TERMS}. "
                "Name some in keep=, or use method='stepwise'."
            )
        for size in range(len(free) + 1):
            for chosen in combinations(free, size):
                self._aic(kept.union(chosen))

    def _step(self, free: list[Term]) -> None:
        current, better = None, frozenset(self._terms)
        while better != current:
            current = better
            better = min([current, *(current ^ {term} for term in free)], key=self._aic)

    def __repr__(self) -> str:
        return self.table.to_string(index=False, float_format="{:.6g}".format, max_rows=20)
