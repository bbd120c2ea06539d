"""`compare` and `cross_validate`: line results up on one table, and refit them on the same folds."""

import warnings
from collections.abc import Mapping
from typing import Any, Protocol, overload, runtime_checkable

import numpy as np
import pandas as pd

from sympatry.arguments import checked_jobs
from sympatry.arrays import Ints
from sympatry.data.survey import Survey
from sympatry.data.tables import TableSource, as_names
from sympatry.errors import SympatryError, SympatryWarning, listing
from sympatry.evaluation.folds import Blocks, FoldChoice, Folds, make_folds
from sympatry.evaluation.one_response import OneResponseEvaluation
from sympatry.evaluation.outcome import Entry, Evaluation
from sympatry.evaluation.refitting import refit_folds
from sympatry.evaluation.selection import SelectionEvaluation
from sympatry.evaluation.systems import SystemEvaluation, beside_ols, blocks_of
from sympatry.results.base import Result
from sympatry.results.community import CommunityResult
from sympatry.results.hierarchy import HierarchyResult
from sympatry.selection.result import SelectionResult
from sympatry.sur.result import SURResult


@runtime_checkable
class Fittable(Protocol):
    def fit(self, data: Any, /) -> Result: ...


def compare(
    results: Mapping[str, Result],
    folds: FoldChoice = 5,
    by: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
    *,
    blocks: Blocks = (),
    conditional: bool = False,
) -> Evaluation:
    """Explanatory and predictive power of several results on the same data, with the same folds for all.

    folds: a number of random folds, a column name, a label for each row, or None for explanatory power only.
    by: a column whose groups stay whole in the random folds.
    jobs: how many folds are fitted at once. It does not change the answer.
    blocks: two columns of coordinates, or one of times. The folds are then compact blocks, or periods, and not random.
    conditional: True also predicts each held-out cell given the other species at the held-out sites.
    """
    if not isinstance(results, Mapping) or not results:
        raise SympatryError("compare takes fitted models by name, such as compare({'small': fit1, 'large': fit2}).")
    return _evaluate(
        {str(name): result for name, result in results.items()}, folds, by, seed, jobs, blocks, conditional
    )


@overload
def cross_validate(
    result: Result,
    /,
    folds: FoldChoice = 5,
    by: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
    *,
    blocks: Blocks = (),
    conditional: bool = False,
) -> Evaluation: ...


@overload
def cross_validate(
    model: Fittable,
    /,
    data: Survey | TableSource,
    folds: FoldChoice = 5,
    by: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
    *,
    blocks: Blocks = (),
    conditional: bool = False,
) -> Evaluation: ...


def cross_validate(subject: Result | Fittable, /, *arguments: Any, **options: Any) -> Evaluation:
    """Explanatory and predictive power of a result, or of a model and the data to fit it to.

    The options are those of `compare`.
    A SUR is compared with the same equations fitted one by one.
    """
    if isinstance(subject, Fittable):
        if not arguments and "data" not in options:
            raise SympatryError("A model needs data: cross_validate(model, data). Or pass the result of its fit.")
        subject, arguments = subject.fit(arguments[0] if arguments else options.pop("data")), arguments[1:]
    results = beside_ols(subject) if isinstance(subject, SURResult) else {"model": subject}
    return _evaluate(results, *arguments, **options)


def _evaluate(
    results: dict[str, Result],
    folds: FoldChoice = 5,
    by: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
    blocks: Blocks = (),
    conditional: bool = False,
) -> Evaluation:
    checked_jobs(jobs)
    for name, result in results.items():
        if not isinstance(result, Result):
            raise SympatryError(f"{name!r} is a {type(result).__name__}, not a fitted model. Call fit or sample first.")
    first = next(iter(results))
    observed = results[first].observed()
    places = {name: places_among(first, results[first], name, result) for name, result in results.items()}
    if conditional and (folds is None or not all(isinstance(one, CommunityResult) for one in results.values())):
        raise SympatryError(
            "conditional=True predicts species from one another, so it needs a species table and folds."
        )
    names = as_names(blocks)
    if any(isinstance(result, SelectionResult) for result in results.values()):
        if names:
            raise SympatryError(
                "A selection function's folds keep animals or sets whole. Give blocks as a column in folds=."
            )
        return _cautioned(SelectionEvaluation(results, places, folds, by, seed))
    if by is None and isinstance(folds, int | np.integer):  # a site's visits share whether it is occupied
        by = next(
            (one.model.visits for one in results.values() if isinstance(one, CommunityResult) and one.model.visits),
            None,
        )
    # A loaded fit has only the columns that its own formula reads.
    column = folds if isinstance(folds, str) else by or next(iter(names), None)
    owner = next((name for name in results if isinstance(column, str) and column in results[name].table), first)
    own = next((b.iloc[places[name]] for name in results if (b := blocks_of(results[name])) is not None), None)
    strata = None if own is None else own.cat.codes.to_numpy()
    split = make_folds(results[owner].table.iloc[places[owner]], folds, by, seed, strata, names)

    entries = {
        name: _entry(name, result, observed, places[name], split, jobs, conditional) for name, result in results.items()
    }
    systems = all(isinstance(result, SURResult) for result in results.values())
    kind = OneResponseEvaluation if all(isinstance(one, HierarchyResult) for one in results.values()) else Evaluation
    return _cautioned(SystemEvaluation(entries, split, own) if systems else kind(entries, split))


def _cautioned(evaluation: Evaluation) -> Evaluation:
    for caution in evaluation.cautions():
        warnings.warn(caution, SympatryWarning, stacklevel=4)
    return evaluation


def _entry(
    name: str,
    result: Result,
    observed: pd.DataFrame,
    places: Ints,
    split: Folds | None,
    jobs: int | None,
    conditional: bool,
) -> Entry:
    def aligned(table: pd.DataFrame, rows: Ints = places) -> pd.DataFrame:
        return table.iloc[rows][observed.columns].set_axis(observed.index)

    predicted, transformed, refits = {"explanatory": aligned(result.predict())}, {}, []
    if isinstance(result, SURResult):
        transformed["observed"] = aligned(result.observed(transformed=True))
        transformed["explanatory"] = aligned(result.predict(type="link"))
    if split is not None:
        own = split.index[np.argsort(places)]
        refits = refit_folds(result, name, {fold: own == i for i, fold in enumerate(split.names)}, jobs, conditional)
        unstacked = np.argsort(np.argsort(own, kind="stable"))[places]
        predicted["predictive"] = aligned(pd.concat([refit.predicted for refit in refits]), unstacked)
        if conditional:
            predicted["conditional"] = aligned(pd.concat([refit.conditional for refit in refits]), unstacked)
        if transformed:
            transformed["predictive"] = aligned(pd.concat([refit.transformed for refit in refits]), unstacked)
    return Entry(result, predicted, refits, transformed)


def places_among(first: str, reference: Result, name: str, result: Result) -> Ints:
    """Where each of the reference's rows is in another result, which must have been fitted to the same data."""

    def different(how: str) -> SympatryError:
        return SympatryError(f"{first!r} and {name!r} were fitted to different data: {how}. Fit both to the same data.")

    wanted, found = reference.observed(), result.observed()
    for noun, ours, theirs in (("responses", wanted.columns, found.columns), ("rows", wanted.index, found.index)):
        if len(unmatched := ours.symmetric_difference(theirs, sort=False)):
            raise different(f"only one has the {noun} {listing(unmatched)}")
    if wanted.index.equals(found.index):
        places: Ints = np.arange(len(wanted))
    elif wanted.index.is_unique and found.index.is_unique:
        places = found.index.get_indexer(wanted.index)
    else:
        raise different("their rows are in another order and have no ids")
    same = np.isclose(wanted, found.iloc[places][wanted.columns], rtol=1e-9, atol=0, equal_nan=True).all(0)
    if not same.all():
        raise different(f"the values of {listing(wanted.columns[np.flatnonzero(~same)])} differ")
    if not np.allclose(reference.weights(), result.weights()[..., places]):
        raise different("their weights or trials differ")
    return places
