"""Evaluates a comparison of named parameters on their draws, with the formula language's own safe arithmetic."""

import re

import numpy as np
import pandas as pd

from sympatry.arrays import Floats, Mask
from sympatry.errors import SympatryError, listing
from sympatry.formula import evaluate, parse_formula


def holds(hypothesis: str, draws: dict[str, Floats]) -> Mask:
    aliases = {"".join(name.split()): f"p{number}" for number, name in enumerate(draws)}
    known = "|".join(map(re.escape, sorted(aliases, key=len, reverse=True)))
    text = re.sub(
        rf"`?(?<![\w.])({known})(?![\w.\[])`?", lambda match: aliases[match[1]], "".join(str(hypothesis).split())
    )
    advice = f"Compare {listing(draws, 20)}, as in '{next(reversed(draws))} < 0'."
    if not re.search("[<>]", text):
        raise SympatryError(f"The hypothesis {hypothesis!r} has no < or >. {advice}")
    try:
        expression = parse_formula(f"I({text.replace('<-', '< -')}) ~ 1").response
        assert expression is not None
        if unknown := [name for name in expression.columns if name not in aliases.values()]:
            raise SympatryError(f"There is no parameter {listing(unknown)}.")
        values = evaluate(expression, pd.DataFrame(dict(zip(aliases.values(), draws.values(), strict=True))))
    except SympatryError as error:
        raise SympatryError(f"Cannot read the hypothesis {hypothesis!r}. {error} {advice}") from error
    return np.asarray(values > 0)
