"""What `.plot` offers. Each plot is a function of its subject that takes and returns matplotlib axes."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

from matplotlib.axes import Axes

from sympatry.errors import SympatryError, listing
from sympatry.evaluation import Evaluation
from sympatry.evaluation.one_response import OneResponseEvaluation
from sympatry.evaluation.selection import SelectionEvaluation
from sympatry.evaluation.systems import SystemEvaluation
from sympatry.plots import (
    checks,
    community,
    comparison,
    convergence,
    curves,
    effects,
    fields,
    groups,
    maps,
    one_response,
    predictive,
    selection,
    special_terms,
    systems,
)
from sympatry.plots.fonts import in_any_script
from sympatry.results.additive import Additive
from sympatry.results.base import Result
from sympatry.results.community import CommunityResult
from sympatry.results.hierarchy import HierarchyResult
from sympatry.results.sampled import Sampled
from sympatry.selection.mixed import SelectionPosterior
from sympatry.selection.result import SelectionResult
from sympatry.sur.result import SURResult

PLOTS: list[tuple[type, list[Callable[..., Axes]]]] = [
    (Result, [effects.coefficients]),
    (Sampled, [convergence.rhat, convergence.trace]),
    (Additive, [curves.gradient, curves.contrast, curves.partition, maps.map]),
    (Additive, [checks.residuals, checks.qq, checks.worm, checks.moran]),
    (CommunityResult, [checks.predictive_check, special_terms.optima, special_terms.inclusion]),
    (CommunityResult, [effects.community_effects, effects.trait_effects, community.associations, community.ordination]),
    (Evaluation, [comparison.prevalence, comparison.calibration, comparison.coefficients, comparison.signs]),
    (HierarchyResult, [groups.group_effects, groups.shrinkage, fields.field, fields.field_draws, fields.exceedance]),
    (HierarchyResult, [fields.fitted, predictive.prior_predictive, predictive.posterior_predictive]),
    (OneResponseEvaluation, [one_response.coefficients, fields.fields]),
    (SelectionResult, [selection.curve, checks.worm, checks.qq, selection.by_animal]),
    (SelectionResult, [curves.gradient, curves.contrast, selection.partition]),
    (SelectionPosterior, [selection.rhat]),
    (SelectionEvaluation, [one_response.coefficients, selection.curve, selection.log_w, selection.calibration]),
    (SURResult, [systems.coefficients, systems.residual_correlation, systems.diagnostics, *systems.PANELS]),
    (SURResult, [curves.gradient, curves.contrast, curves.partition]),
    (SystemEvaluation, [systems.rmse, systems.standard_errors]),
]
"""The plots of each kind of subject, offered under their functions' names. A later one replaces its namesake."""


class Plots:
    def __init__(self, subject: Result | Evaluation) -> None:
        self._subject = subject
        self._offered = {plot.__name__: plot for kind, plots in PLOTS if isinstance(subject, kind) for plot in plots}

    def __getattr__(self, name: str) -> Callable[..., Axes]:
        if not any(plot.__name__ == name for _, plots in PLOTS for plot in plots):
            raise AttributeError(f"There is no plot {name!r}.")
        if name not in self._offered:
            return partial(self._refuse, name)
        return update_wrapper(partial(in_any_script, self._offered[name], self._subject), self._offered[name])

    def _refuse(self, name: str, /, *arguments: Any, **options: Any) -> Axes:
        raise SympatryError(f"This kind of result has no plot {name!r}. It has {listing(self._offered, 20)}.")

    def __dir__(self) -> list[str]:
        return list(self._offered)

    def __repr__(self) -> str:
        return f"<Plots: {', '.join(self._offered)}>"
