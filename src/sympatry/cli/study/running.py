"""Fits a study's models, evaluates them and writes the results."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from sympatry.cli.outputs import CHECKPOINT, check_outputs, resuming
from sympatry.cli.study.extras import Extras
from sympatry.cli.study.reading import Study
from sympatry.cli.terminal import announce
from sympatry.data.columns import Columns
from sympatry.data.survey import Survey
from sympatry.data.tables import load_table
from sympatry.errors import within
from sympatry.evaluation import Evaluation, compare, cross_validate
from sympatry.evaluation.folds import make_folds
from sympatry.report import write_joint_report
from sympatry.report.spreadsheet import write_csv
from sympatry.results.base import Result
from sympatry.results.community import CommunityResult
from sympatry.selection.result import SelectionResult

_MODEL_FILES = ("fit.nc", "coefficients.csv", "parameters.csv")


def run_study(study: Study, out: Path, force: bool, show: Callable[[str], None]) -> Path:
    report = out / "report.html"
    files = {name: [out / "models" / folder / file for file in _MODEL_FILES] for name, folder in study.folders.items()}
    check_outputs([report, *(path for paths in files.values() for path in paths)], force)
    data = study.read_data()
    _check_folds(study, data.sites if isinstance(data, Survey) else data)
    if study.predict:
        load_table(study.predict["table"], [])  # fails before a long fit
    results = {}
    for name, fitter in study.models.items():
        announce(f"Fitting {name}.")
        with within("model", name):
            checkpoint = files[name][0].with_name(CHECKPOINT)
            results[name] = resuming(partial(fitter, data, study.seed, study.jobs), checkpoint, force)
    groups, extras = _comparable(results), Extras(study, out)
    extras.add(groups)
    subjects = {", ".join(group): _evaluate(study, group) for group in groups}

    tables = extras.tables
    for number, subject in enumerate(subjects.values(), 1):
        folder = out / ("comparison" if len(subjects) == 1 else f"comparison-{number}")
        if isinstance(subject, Evaluation):
            tables |= {folder / f"{name}.csv": table for name, table in subject.tables().items()}
    check_outputs(list(tables), force)
    for name, result in results.items():
        saved, coefficients, parameters = files[name]
        result.save(saved)
        tables |= {coefficients: result.coefficients(), parameters: result.parameters().reset_index()}
        show(f"{name}\n{result.summary()}")
    for path, table in tables.items():
        write_csv(table, path)
    for subject in subjects.values():
        if isinstance(subject, Evaluation):
            show(subject.summary())
    return write_joint_report(
        subjects if len(subjects) > 1 else {"": next(iter(subjects.values()))},
        report,
        study.title,
        further=extras.sections,
    )


def _check_folds(study: Study, table: pd.DataFrame) -> None:
    """Before any slow fit. Available points that belong to no animal are in every fold, so they need none."""
    for animal in {model.animal for model in study.selections if model.animal}:
        if not (pooled := Columns(table).missing(animal)).all():
            table = table.loc[~pooled]
    make_folds(table, study.folds, _fold_groups(study), study.seed, blocks=study.blocks)


def _fold_groups(study: Study) -> str | None:
    """Without folds, `by` may still serve the tests and PSIS-LOO."""
    return None if study.folds is None and (study.tests or study.loo) else study.by


def _comparable(results: dict[str, Result]) -> list[dict[str, Result]]:
    """Models of the same responses, in groups."""
    groups: list[dict[str, Result]] = []
    for name, result in results.items():
        for group in groups:
            first = next(iter(group.values()))
            same = first.observed().sort_index(axis=1).equals(result.observed().sort_index(axis=1))
            same &= isinstance(first, SelectionResult) == isinstance(result, SelectionResult)
            if same and (first.weights() == result.weights()).all():
                group[name] = result
                break
        else:
            groups.append({name: result})
    return groups


def _evaluate(study: Study, group: dict[str, Result]) -> Result | Evaluation:
    options = study.folds, _fold_groups(study), study.seed, study.jobs
    conditional = study.conditional and all(isinstance(result, CommunityResult) for result in group.values())
    if study.folds is not None:
        announce(f"Cross-validating {', '.join(group)}.")
    if len(group) > 1:
        return compare(group, *options, blocks=study.blocks, conditional=conditional)
    (result,) = group.values()
    return (
        result
        if study.folds is None
        else cross_validate(result, *options, blocks=study.blocks, conditional=conditional)
    )
