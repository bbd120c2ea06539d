"""The kinds of model that a study file can describe."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from sympatry.api import Model
from sympatry.cli.study.keys import SWITCH, TABLE, TEXT, TEXTS, WHOLE, Value, check_keys
from sympatry.data.survey import Survey
from sympatry.errors import SympatryError, suggestion
from sympatry.results.base import Result
from sympatry.selection.model import Selection
from sympatry.sur.model import SUR

Fitter: TypeAlias = Callable[[Survey | pd.DataFrame, int, int | None, Path], Result]
"""From the data, the seed, the number of jobs and the checkpoint to a result."""


@dataclass(frozen=True)
class Kind:
    keys: Mapping[str, Value]
    needed: tuple[str, ...]
    prepare: Callable[[dict[str, Any]], Fitter]
    """Builds the model, so that a mistake in the last one shows before the first is fitted."""


_SAMPLING = {"chains": WHOLE, "draws": WHOLE, "warmup": WHOLE}


def _take_method(options: dict[str, Any]) -> tuple[str, dict[str, int]]:
    method = options.pop("method", "auto")
    sampling = {key: options.pop(key) for key in _SAMPLING if key in options}
    if sampling and method != "mcmc":
        raise SympatryError(f'{next(iter(sampling))} is for sampling. Add method = "mcmc".')
    return method, sampling


def _model(options: dict[str, Any]) -> Fitter:
    method, sampling = _take_method(options)
    model = Model(**options)
    if method == "mcmc":
        return lambda data, seed, jobs, checkpoint: model.sample(
            data, seed=seed, jobs=jobs, checkpoint=checkpoint, **sampling
        )
    return lambda data, seed, jobs, checkpoint: model.fit(data, method, jobs)


def _sur(options: dict[str, Any]) -> Fitter:
    method = options.pop("method", "auto")
    model = SUR(**options)
    return lambda data, seed, jobs, checkpoint: model.fit(data, method)


def _selection(options: dict[str, Any]) -> Fitter:
    method, sampling = _take_method(options)
    if method not in ("auto", "mcmc"):
        raise SympatryError(f"A selection function has no method {method!r}. {suggestion(method, ['auto', 'mcmc'])}")
    model = Selection(**options)
    if method == "mcmc":
        return lambda data, seed, jobs, checkpoint: model.sample(
            data, seed=seed, jobs=jobs, checkpoint=checkpoint, **sampling
        )
    return lambda data, seed, jobs, checkpoint: model.fit(data)


KINDS = {
    "model": Kind(
        dict.fromkeys(["formula", "traits", "presence", "visits", "detection", "weights", "method"], TEXT)
        | dict.fromkeys(["family", "link", "dispersion", "cutoffs"], Value((str, dict), "a name or a table"))
        | {"phylogeny": Value((bool, str), 'true, false or "per_covariate"'), "pooling": SWITCH, **_SAMPLING}
        | {
            "priors": Value((str, dict), "a name or a table"),
            "trials": Value((str, int, dict), "a column or a number"),
        },
        ("formula",),
        _model,
    ),
    "sur": Kind(
        dict.fromkeys(["method", "weights", "divisor", "errors", "cluster", "by"], TEXT)
        | {"equations": TABLE, "restrictions": TEXTS, "covariance": Value((list,), "a list of rows of numbers")},
        ("equations",),
        _sur,
    ),
    "selection": Kind(
        dict.fromkeys(["formula", "choice_set", "animal", "errors", "method"], TEXT)
        | {"census": SWITCH, "priors": TABLE, "weights": Value((str, int, float), "a column or a number"), **_SAMPLING}
        | {"sampling_fractions": Value((list,), "a list of two numbers")},
        ("formula",),
        _selection,
    ),
}


def selections_among(tables: Iterable[dict[str, Any]]) -> list[Selection]:
    """The selection functions among models that `prepare` has accepted. Their ids decide how the table is read."""
    arguments = [field.name for field in fields(Selection)]
    chosen = (table for table in tables if table.get("kind") == "selection")
    return [Selection(**{key: table[key] for key in arguments if key in table}) for table in chosen]


def prepare(table: object) -> Fitter:
    if not isinstance(table, dict):
        raise SympatryError("Each model needs a heading of its own, such as [models.first].")
    options = dict(table)
    name = options.pop("kind", "sur" if "equations" in table else "model")
    if not isinstance(name, str) or name not in KINDS:
        raise SympatryError(f"There is no kind {name!r}. {suggestion(str(name), KINDS)}")
    check_keys(table, {"kind": TEXT, **KINDS[name].keys}, KINDS[name].needed)
    return KINDS[name].prepare(options)
