"""The parts of a graph, and where they stand: branches side by side, which meet in the linear predictor below."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from sympatry.model.specification import Specification

EFFECTS, PREDICTOR, RESPONSE = 2, 1, 0
"""Levels, counted upwards."""
_BESIDE_PLATE = 0.25


@dataclass(frozen=True, eq=False)
class Plate:
    title: str


@dataclass(eq=False)
class Node:
    label: str
    kind: Literal["data", "constant", "unknown", "derived"]
    parents: list["Node"] = field(default_factory=list)
    plates: tuple[Plate, ...] = ()
    column: float = 0.0
    level: int = 0


def plate(noun: str, count: int | None) -> Plate:
    return Plate(noun if count is None else f"{noun} ({count:,})")


def unknown(name: str, prior: object = None, plates: tuple[Plate, ...] = ()) -> Node:
    return Node(name, "unknown", [] if prior is None else [Node(str(prior), "constant")], plates)


def columns_node(names: Sequence[str], plates: tuple[Plate, ...]) -> Node:
    shown = [*names[:3], f"and {len(names) - 3} more"] if len(names) > 4 else names
    return Node("\n".join(shown), "data", plates=plates)


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.width = 0.0

    def put(self, node: Node, column: float, level: int) -> Node:
        node.column, node.level = column, level
        self.nodes.append(node)
        return node

    def branch(self, node: Node) -> Node:
        """Adds an effect to the right of the others, beneath those of its ancestors that have no place yet."""
        self.width += _BESIDE_PLATE * bool(node.plates)
        self._grow(node, EFFECTS)
        self.width += _BESIDE_PLATE * bool(node.plates)
        return node

    def _grow(self, node: Node, level: int) -> float:
        above = [self._grow(parent, level + 1) for parent in node.parents if parent not in self.nodes]
        column = (above[0] + above[-1]) / 2 if above else self.width
        self.width += not above
        return self.put(node, column, level).column

    def respond(self, model: Specification, name: str, effects: list[Node], column: float, *plates: Plate) -> Node:
        """The mean that the effects give, and the response drawn around it."""
        link = model.law.link.name
        mean = Node("mean" if link == "identity" else f"mean\n{link} link", "derived", effects, plates)
        response = Node(f"{name}\n{model.law.name.replace('_', ' ')}", "data", [mean], plates)
        self.put(mean, column, PREDICTOR)
        return self.put(response, column, RESPONSE)

    @property
    def plates(self) -> list[Plate]:
        return list(dict.fromkeys(plate for node in self.nodes for plate in node.plates))
