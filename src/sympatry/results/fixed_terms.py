"""Which covariates each term of a formula reads, and which columns of the design it has."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from sympatry.arrays import Ints
from sympatry.formula import Formula
from sympatry.formula.expressions import columns_of
from sympatry.formula.terms import term_name

FixedTerms: TypeAlias = dict[str, tuple[frozenset[str], Ints]]


def terms_of(formula: Formula, owners: Sequence[str], named: str = "{}") -> FixedTerms:
    """All but the intercept. `owners` has the term of each column, written as the pattern `named` says."""
    reads = {term_name(term): columns_of(term) for term in (*formula.fixed.terms, *formula.shared.terms)}
    reads |= {f"per_species({name})": (name,) for name in formula.per_species}
    columns = {term: np.flatnonzero(np.array(owners, str) == named.format(term)) for term in reads}
    return {term: (frozenset(reads[term]), columns[term]) for term in reads if len(columns[term])}
