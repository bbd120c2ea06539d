"""Ranks candidate equations for one response of a system."""

from collections.abc import Sequence

import pandas as pd

from sympatry.errors import SympatryError, check_choice, within
from sympatry.evaluation.comparing import compare
from sympatry.evaluation.folds import FoldChoice
from sympatry.evaluation.systems import SystemEvaluation
from sympatry.results.base import Result
from sympatry.sur.model import SUR
from sympatry.sur.result import SURResult


def rank_equations(
    fit: SURResult,
    response: str,
    candidates: Sequence[str],
    folds: FoldChoice = 5,
    by: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Put each candidate formula in the place of one equation, and rank them by cross-validated RMSE in each block.

    RMSE is on the response's own scale, so candidates may transform it differently. The options are `compare`'s.
    """
    if not isinstance(fit, SURResult):
        raise SympatryError("rank_equations takes a fitted SUR, such as SUR({'volume': 'volume ~ p80'}).fit(table).")
    check_choice("equation", response, fit.responses)
    if not isinstance(candidates, list | tuple) or not candidates or not all(isinstance(c, str) for c in candidates):
        raise SympatryError("The candidates are a list of formulas, such as ['volume ~ p80', 'sqrt(volume) ~ p80'].")
    if folds is None:
        raise SympatryError("Ranking needs folds: on the fitted rows, the longest equation always wins.")
    results: dict[str, Result] = {}
    for candidate in candidates:
        texts = {block: own | {response: candidate} for block, own in fit.model.texts().items()}
        with within("candidate", candidate):
            arguments = fit.model.arguments()
            arguments["equations"] = texts.get("", texts)
            model = SUR(**arguments)
            results[candidate] = model.estimated(fit.table, fit.estimator)
    evaluation = compare(results, folds, by, seed)
    assert isinstance(evaluation, SystemEvaluation)
    table = evaluation.accuracy().rename(columns={"model": "equation"})
    table = table[(table["response"] == response) & (table["scale"] == "original")]
    cases = table.groupby(evaluation.case, sort=False)
    table.insert(len(evaluation.case), "rank", cases["rmse"].rank(method="first").astype(int))
    table = table.assign(case=cases.ngroup()).sort_values(["case", "rank"])
    return table.drop(columns=["case", "scale"]).reset_index(drop=True)
