"""A model as a directed acyclic graph: drawn with matplotlib, or written as DOT."""

from matplotlib.axes import Axes

from sympatry.errors import SympatryError, suggestion
from sympatry.graph.community import community_graph
from sympatry.graph.dot import to_dot
from sympatry.graph.drawing import draw
from sympatry.graph.hierarchy import hierarchy_graph
from sympatry.model.community_setup import CommunitySetup
from sympatry.model.hierarchy_setup import HierarchySetup
from sympatry.model.specification import Specification

_FORMATS = ("matplotlib", "dot")


def show_graph(
    model: Specification, setup: CommunitySetup | HierarchySetup | None, format: str, ax: Axes | None
) -> Axes | str:
    if format not in _FORMATS:
        raise SympatryError(f"There is no graph format {format!r}. {suggestion(str(format), _FORMATS)}")
    if isinstance(setup, HierarchySetup) or (setup is None and model.parsed.response is not None):
        graph = hierarchy_graph(model, setup)
    else:
        graph = community_graph(model, setup)
    return to_dot(graph) if format == "dot" else draw(graph, ax)
