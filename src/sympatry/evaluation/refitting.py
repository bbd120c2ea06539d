"""Fits a model again without each fold, and predicts that fold."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from sympatry.arrays import Ints, Mask
from sympatry.errors import SympatryError
from sympatry.numerics.threads import one_blas_thread
from sympatry.parallel import run_all
from sympatry.results.base import Result
from sympatry.results.community_fit import CommunityFit
from sympatry.results.community_fold import FitFold, PosteriorFold
from sympatry.results.community_posterior import CommunityPosterior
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
    conditional: pd.DataFrame | None = None
    """Each cell given the other species."""


@contextmanager
def explaining_fold(name: str, fold: str) -> Iterator[None]:
    try:
        yield
    except SympatryError as error:
        raise SympatryError(
            f"{name!r} cannot be cross-validated without fold {fold!r}, so try more folds, or other ones. {error}"
        ) from error


def _trained(result: Result, rows: Ints) -> Result:
    if isinstance(result, CommunityFit):
        return FitFold.started_from(result, rows)
    return PosteriorFold.started_from(result, rows) if isinstance(result, CommunityPosterior) else result.refit(rows)


def _without(result: Result, name: str, fold: str, held_out: Mask, conditional: bool) -> Refit:
    with explaining_fold(name, fold):
        started, kept = time.perf_counter(), np.flatnonzero(~held_out)
        trained = _trained(result, kept)
        seconds = time.perf_counter() - started
        rows = result.table.iloc[held_out]
        transformed = trained.predict(rows, "link") if isinstance(trained, SURResult) else None
        given = trained.held_out(rows, result.observed().iloc[held_out]) if conditional else None
        return Refit(fold, trained.held_out(rows), trained.converged, seconds, transformed, given)


def refit_folds(
    result: Result, name: str, held_out: dict[str, Mask], jobs: int | None, conditional: bool = False
) -> list[Refit]:
    # A sampler's chains already fill the cores, and a SUR is fitted before a thread would start.
    if jobs is None and not isinstance(result, Sampled | SURResult):
        jobs = -1
    # The limit on BLAS is the whole process's, so threads that each set and undid it would undo one another's.
    with one_blas_thread():
        return run_all((partial(_without, result, name, *fold, conditional) for fold in held_out.items()), jobs)
