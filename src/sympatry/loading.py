"""Opens saved fits."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path

from sympatry.api import Model
from sympatry.data.survey import Survey
from sympatry.data.trees import Relatedness
from sympatry.errors import SympatryError
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.hierarchy_setup import HierarchySetup
from sympatry.results.base import Result
from sympatry.results.community_fit import CommunityFit
from sympatry.results.community_posterior import CommunityPosterior
from sympatry.results.hierarchy_fit import HierarchyFit
from sympatry.results.hierarchy_posterior import HierarchyPosterior
from sympatry.results.storage import Stored, damaged, read
from sympatry.results.stored_neighbours import neighbours_of
from sympatry.selection.model import restore as restore_selection
from sympatry.sur.model import restore as restore_sur


def _community(stored: Stored) -> tuple[Model, CommunitySetup, Stored]:
    model, tables = Model(**stored.facts["model"]), stored.tables
    tree = Relatedness(**stored.arrays("tree")) if "tree" in stored.groups else None
    survey = Survey(tables["species"], tables["sites"], tables.get("traits"), neighbours_of(stored), tree)
    return model, CommunitySetup(model, survey, ranks=stored.facts["ranks"]), stored


def _hierarchy(stored: Stored) -> tuple[Model, HierarchySetup, Stored]:
    model, neighbours = Model(**stored.facts["model"]), neighbours_of(stored)
    return model, HierarchySetup(model, stored.tables["rows"], neighbours, stored.arrays("fold").get("hidden")), stored


_RESTORERS: dict[str, Callable[[Stored], Result]] = {
    "one-response fit": lambda stored: HierarchyFit.restore(*_hierarchy(stored)),
    "one-response posterior": lambda stored: HierarchyPosterior.restore(*_hierarchy(stored)),
    "selection function": restore_selection,
    "SUR fit": restore_sur,
    "community fit": lambda stored: CommunityFit.restore(*_community(stored)),
    "community posterior": lambda stored: CommunityPosterior.restore(*_community(stored)),
}


def load(path: str | PathLike[str]) -> Result:
    """Open a file written by a result's `save`. It needs none of the original files."""
    path = Path(path).expanduser()
    try:
        stored = read(path)
        if stored.kind not in _RESTORERS:
            raise SympatryError(
                f"{str(path)!r} holds a {stored.kind}, which this version cannot open. Upgrade sympatry."
            )
        result = _RESTORERS[stored.kind](stored)
        result.seconds = stored.facts["seconds"]
    except SympatryError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise damaged(path) from error
    return result
