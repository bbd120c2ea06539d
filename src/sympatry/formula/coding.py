"""Decide which factors of each term lose their reference level, so that no column repeats another.

A term with factors spans one piece for each subset of them, in which those factors are contrasts against their
reference. Pieces that earlier terms span are left out. The rest are merged again where possible, because a piece
with a factor's contrasts and the same piece without that factor together span all its levels.
"""

from collections.abc import Collection
from itertools import combinations
from typing import TypeAlias

from sympatry.errors import SympatryError
from sympatry.formula.expressions import Expr
from sympatry.formula.terms import Term, term_name

Block: TypeAlias = dict[Expr, bool]
"""Variables whose columns are multiplied, each with whether its reference level is dropped."""

MAX_FACTORS = 8


def code_term(term: Term, factors: Collection[Expr], spanned: set[frozenset[Expr]]) -> list[Block]:
    """The blocks of columns that a term adds. Its pieces are added to `spanned`."""
    own = [variable for variable in term if variable in factors]
    if len(own) > MAX_FACTORS:
        raise SympatryError(f"{term_name(term)} is an interaction of more than {MAX_FACTORS} factors. Use fewer.")
    blocks: list[Block] = []
    for size in range(len(own) + 1):
        for subset in combinations(own, size):
            piece = {variable: variable in subset for variable in term if variable in subset or variable not in own}
            if frozenset(piece) not in spanned:
                spanned.add(frozenset(piece))
                blocks = _merged(blocks, piece)
    return blocks


def _merged(blocks: list[Block], new: Block) -> list[Block]:
    for block in blocks:
        extra = [variable for variable in new if variable not in block]
        if len(extra) == 1 and new[extra[0]] and block.items() <= new.items():
            merged: list[Block] = []
            for other in sorted([*(other for other in blocks if other is not block), new | {extra[0]: False}], key=len):
                merged = _merged(merged, other)
            return merged
    return [*blocks, new]
