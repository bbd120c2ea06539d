"""The curves and contrasts of a `Model`, from draws of its predictions."""

from functools import partial

import numpy as np
import pandas as pd

from sympatry.results.additive import Additive
from sympatry.results.effects import contrasts, curves
from sympatry.results.predictor import Predictor
from sympatry.results.scenarios import At, read_rows
from sympatry.results.targets import find_target
from sympatry.results.uncertain import Drawn


def _predicted(result: Additive, of: str, table: pd.DataFrame, type: str) -> tuple[list[str], Drawn]:
    target, sizes = find_target(result, of, type), set(result.size_columns)
    rows = read_rows(result, table, bool(sizes) and sizes <= set(table))
    _, estimates, draws = zip(*Predictor(result, target).chunks(rows, seed=0), strict=True)
    return target.names, Drawn(np.concatenate(estimates, axis=-1), np.concatenate(draws, axis=-1))


def gradient(
    result: Additive,
    covariate: str | None = None,
    second: str | None = None,
    *,
    of: str = "species",
    type: str = "expected",
    others: str = "mean",
    at: At = None,
    points: int | None = None,
) -> pd.DataFrame:
    """Response curves with 95 % intervals, over the fitted range or the levels of one or two covariates.

    The last columns hold the other covariates' values, and `.attrs["held"]` says the same in words.

    of, type: as in `predict`.
    others: "mean" holds them at their means or commonest levels; "follow" lets them change as they do in the data.
    at: values for some of the others, or a group to use.
    points: how many along each continuous covariate.
    """
    return curves(result, partial(_predicted, result, of), covariate, second, type, others, at, points)


def contrast(
    result: Additive,
    factor: str | None = None,
    second: str | None = None,
    *,
    of: str = "species",
    type: str | None = None,
    reference: At = None,
    at: At = None,
) -> pd.DataFrame:
    """Each level of a factor less its reference, with a 95 % interval and `support`, the chance that it is positive.

    With a second factor it is the difference of those differences, as in a before-after-control-impact design.
    The last columns hold the other covariates' values, and `.attrs["held"]` says the same in words.

    of, type: as in `predict`. Species are compared on the link scale unless type="expected".
    reference: levels to compare with, by factor, in place of the model's own.
    at: values for other covariates, in place of their means or commonest levels.
    """
    type = type or ("link" if of == "species" else "expected")
    return contrasts(result, partial(_predicted, result, of), factor, second, type, reference, at)
