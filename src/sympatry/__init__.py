"""Joint species distribution models and their relatives, by likelihood or by MCMC."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sympatry.errors import SympatryError, SympatryWarning

if TYPE_CHECKING:
    from sympatry.api import Model as Model
    from sympatry.data.neighbours import Neighbours as Neighbours
    from sympatry.data.sources import File as File
    from sympatry.data.survey import Survey as Survey
    from sympatry.data.survey import read_survey as read_survey
    from sympatry.data.tables import read_table as read_table
    from sympatry.evaluation import compare as compare
    from sympatry.evaluation import cross_validate as cross_validate
    from sympatry.evaluation.fields import field as field
    from sympatry.evaluation.fields import field_draws as field_draws
    from sympatry.evaluation.likelihood_ratio import likelihood_ratio as likelihood_ratio
    from sympatry.evaluation.predictive_checks import predictive_check as predictive_check
    from sympatry.evaluation.ranking import rank_equations as rank_equations
    from sympatry.evaluation.shrinkage import shrinkage as shrinkage
    from sympatry.loading import load as load
    from sympatry.plots.style import plotted as plotted
    from sympatry.selection.model import Selection as Selection
    from sympatry.selection.tracks.covariates import add_covariates as add_covariates
    from sympatry.selection.tracks.movement import MovementKernel as MovementKernel
    from sympatry.selection.tracks.reading import read_track as read_track
    from sympatry.sur.model import SUR as SUR

__version__ = "0.1.0"

# Loaded on first use, because pandas and Numba take most of a second to import.
_HOMES = {
    "File": "data.sources",
    "Model": "api",
    "SUR": "sur.model",
    "Selection": "selection.model",
    "MovementKernel": "selection.tracks.movement",
    "add_covariates": "selection.tracks.covariates",
    "read_track": "selection.tracks.reading",
    "Neighbours": "data.neighbours",
    "Survey": "data.survey",
    "compare": "evaluation",
    "cross_validate": "evaluation",
    "field": "evaluation.fields",
    "field_draws": "evaluation.fields",
    "likelihood_ratio": "evaluation.likelihood_ratio",
    "plotted": "plots.style",
    "load": "loading",
    "predictive_check": "evaluation.predictive_checks",
    "rank_equations": "evaluation.ranking",
    "read_survey": "data.survey",
    "read_table": "data.tables",
    "shrinkage": "evaluation.shrinkage",
}

__all__ = ["SympatryError", "SympatryWarning"]
__all__.extend(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sympatry' has no attribute {name!r}")
    return getattr(import_module(f"sympatry.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
