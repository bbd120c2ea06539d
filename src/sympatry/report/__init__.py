"""One self-contained HTML file for a result or a comparison."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sympatry.evaluation import Evaluation
from sympatry.evaluation.one_response import OneResponseEvaluation
from sympatry.evaluation.selection import SelectionEvaluation
from sympatry.evaluation.systems import SystemEvaluation
from sympatry.files import replacing
from sympatry.report import answers, community, comparison, general, hierarchy, selection, systems
from sympatry.report.blocks import Section
from sympatry.report.page import render
from sympatry.results.answers import Answers
from sympatry.results.base import Result
from sympatry.results.community import CommunityResult
from sympatry.results.hierarchy import HierarchyResult
from sympatry.results.sampled import Sampled
from sympatry.selection.mixed import SelectionPosterior
from sympatry.selection.result import SelectionResult
from sympatry.sur.result import SURResult

SECTIONS: list[tuple[type, Callable[[Any], Iterable[Section]]]] = [
    (OneResponseEvaluation, hierarchy.fields_side_by_side),
    (Evaluation, comparison.sections),
    (Result, general.overview),
    (Answers, answers.data),
    (HierarchyResult, hierarchy.model_graph),
    (CommunityResult, community.priors),
    (Sampled, general.convergence),
    (CommunityResult, community.effects),
    (Result, general.estimates),
    (Answers, answers.partition),
    (Answers, answers.curves),
    (CommunityResult, community.latent_structure),
    (CommunityResult, community.special_terms),
    (HierarchyResult, hierarchy.curves),
    (HierarchyResult, hierarchy.variation),
    (HierarchyResult, hierarchy.random_terms),
    (Answers, answers.residuals),
    (HierarchyResult, hierarchy.predictive_checks),
    (CommunityResult, community.predictive_checks),
    (SelectionEvaluation, selection.sections),
    (SelectionPosterior, selection.convergence),
    (SelectionResult, selection.estimates),
    (SelectionResult, selection.habitat),
    (SystemEvaluation, systems.sections),
    (SURResult, systems.estimates),
    (SURResult, systems.system_residuals),
]
"""What each kind of subject supplies, in the order of the page. A later function replaces its namesake."""


def _sections(subject: Result | Evaluation) -> list[Section]:
    suppliers = {supply.__name__: supply for kind, supply in SECTIONS if isinstance(subject, kind)}
    return [section for supply in suppliers.values() for section in supply(subject)]


def _contents(subject: Result | Evaluation) -> tuple[list[tuple[str, list[Section]]], list[str]]:
    """The named parts of the page, and the cautions above them."""
    results = subject.results if isinstance(subject, Evaluation) else {"": subject}
    if len(results) > 1:
        parts = [("Comparison", _sections(subject)), *((name, _sections(one)) for name, one in results.items())]
        cautions = [f"{name}: {caution}" for name, result in results.items() for caution in result.cautions()]
    else:
        (result,) = results.values()
        sections, cautions = _sections(result), result.cautions()
        parts = [("", sections if result is subject else sections + _sections(subject))]
    if isinstance(subject, Evaluation):
        cautions = cautions + subject.cautions()
    return parts, cautions


def write_report(subject: Result | Evaluation, path: Path, title: str | None = None, introduction: str = "") -> Path:
    models = len(subject.results) if isinstance(subject, Evaluation) else 1
    title = title or (f"Comparison of {models} models" if models > 1 else "Fitted model")
    return write_joint_report({"": subject}, path, title, introduction)


def write_joint_report(
    subjects: Mapping[str, Result | Evaluation],
    path: Path,
    title: str,
    introduction: str = "",
    further: Sequence[Section] = (),
) -> Path:
    """One page for subjects that cannot be compared with one another. Their names go before their headings."""
    parts, cautions = [], []
    for name, subject in subjects.items():
        own_parts, own_cautions = _contents(subject)
        parts += [(": ".join(filter(None, [name, part])), sections) for part, sections in own_parts]
        cautions += [f"{name}: {caution}" if name else caution for caution in own_cautions]
    parts += [("Further results" * bool(parts), list(further))] * bool(further)
    with replacing(path) as temporary:
        temporary.write_text(render(title, introduction, cautions, parts), encoding="utf-8")
    return path.expanduser()
