"""R's formula language: from text to terms, and from terms and a table to design matrices and units."""

from sympatry.formula.describe import describe_columns
from sympatry.formula.design import Design
from sympatry.formula.evaluation import evaluate
from sympatry.formula.expressions import Expr
from sympatry.formula.formulas import Formula, parse_formula
from sympatry.formula.random_terms import RandomTerm
from sympatry.formula.rank import check_rank
from sympatry.formula.terms import Terms
from sympatry.formula.units import Units

__all__ = [
    "Design",
    "Expr",
    "Formula",
    "RandomTerm",
    "Terms",
    "Units",
    "check_rank",
    "describe_columns",
    "evaluate",
    "parse_formula",
]
