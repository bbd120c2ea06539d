"""Fits a model again without each fold, and predicts that fold."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from sympatry.arrays import Mask
from sympatry.errors import SympatryError
from sympatry.numerics.threads import one_blas_thread
from sympatry.results.base import Result
from sympatry.results.sampled import Sampled
from sympatry.sur.result import SURResult


@dataclass(frozen=True)
class Refit:
    fold: str
    predicted: pd.DataFrame
    converged: bool
    seconds: float
    transformed: pd.DataFrame | None
    """For SUR, the predictions on the scale on which the equations are fitted."""


@contextmanager
def explaining_fold(name: str, fold: str) -> Iterator[None]:
    try:
        yield
    except SympatryError as error:
        raise SympatryError(
            f"{name!r} cannot be cross-validated without fold {fold!r}, so try more folds, or other ones. {error}"
        ) from error


def _without(result: Result, name: str, fold: str, held_out: Mask) -> Refit:
    with explaining_fold(name, fold):
        started = time.perf_counter()
        trained = result.refit(np.flatnonzero(~held_out))
        seconds = time.perf_counter() - started
        rows = result.table.iloc[held_out]
        transformed = trained.predict(rows, "link") if isinstance(trained, SURResult) else None
        return Refit(fold, trained.predict(rows), trained.converged, seconds, transformed)


def refit_folds(result: Result, name: str, held_out: dict[str, Mask], jobs: int | None) -> list[Refit]:
    # A sampler's chains already fill the cores, and a SUR is fitted before a thread would start.
    if jobs is None and not isinstance(result, Sampled | SURResult):
        jobs = -1
    # The limit on BLAS is the whole process's, so threads that each set and undid it would undo one another's.
    with one_blas_thread():
        tasks = (delayed(_without)(result, name, fold, rows) for fold, rows in held_out.items())
        return list(Parallel(jobs, prefer="threads")(tasks))
