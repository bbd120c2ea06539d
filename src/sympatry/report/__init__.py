"""One self-contained HTML file for a result or a comparison."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from sympatry.evaluation import Evaluation
from sympatry.files import replacing
from sympatry.report import community, comparison, general
from sympatry.report.blocks import Section
from sympatry.report.page import render
from sympatry.results.base import Result
from sympatry.results.community import CommunityResult
from sympatry.results.sampled import Sampled

SECTIONS: list[tuple[type, Callable[[Any], Iterable[Section]]]] = [
    (Evaluation, comparison.sections),
    (Result, general.overview),
    (Sampled, general.convergence),
    (CommunityResult, community.effects),
    (Result, general.estimates),
    (CommunityResult, community.latent_structure),
]
"""What each kind of subject supplies, in the order of the page."""


def _sections(subject: Result | Evaluation) -> list[Section]:
    return [section for kind, supply in SECTIONS if isinstance(subject, kind) for section in supply(subject)]


def write_report(subject: Result | Evaluation, path: Path, title: str | None = None, introduction: str = "") -> Path:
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
    title = title or (f"Comparison of {len(results)} models" if len(results) > 1 else "Fitted model")
    with replacing(path) as temporary:
        temporary.write_text(render(title, introduction, cautions, parts), encoding="utf-8")
    return path.expanduser()
