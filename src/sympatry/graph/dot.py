"""A graph in the DOT language of Graphviz."""

from sympatry.graph.nodes import Graph, Node

_STYLES = {
    "data": "shape=square, style=filled, fillcolor=lightgrey",
    "constant": "shape=square",
    "unknown": "shape=circle",
    "derived": "shape=circle, style=dashed",
}


def _quoted(text: str) -> str:
    """Graphviz expands backslash sequences and HTML entities even within quotes."""
    escapes = {"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"}
    return f'"{text.translate(str.maketrans(escapes))}"'


def to_dot(graph: Graph) -> str:
    names = {node: f"n{number}" for number, node in enumerate(graph.nodes)}

    # Clusters cannot cross, so a plate that crosses another is drawn once inside it and once outside.
    def cluster(nodes: list[Node], depth: int) -> list[str]:
        here, deeper = [n for n in nodes if len(n.plates) == depth], [n for n in nodes if len(n.plates) > depth]
        lines = [f"{names[node]} [label={_quoted(node.label)}, {_STYLES[node.kind]}];" for node in here]
        for plate in dict.fromkeys(node.plates[depth] for node in deeper):
            members = [node for node in deeper if node.plates[depth] is plate]
            opening = f"subgraph cluster_{names[members[0]]}_{depth} {{"
            lines += [opening, f"  label={_quoted(plate.title)}; labelloc=b;", *cluster(members, depth + 1), "}"]
        return [f"  {line}" for line in lines]

    edges = [f"  {names[parent]} -> {names[node]};" for node in graph.nodes for parent in node.parents]
    return "\n".join(["digraph model {", *cluster(graph.nodes, 0), *edges, "}", ""])
