"""Where each layer and edge is drawn. Graphviz decides, and is given numbers only."""

import importlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpurt.support.errors import Error
from gpurt.tools.inspection.layers import Layer

WIDTH, HEIGHT = 168, 44
_POINTS_PER_INCH = 72
_LONGEST_EDGE = 40  # In ranks. Graphviz's time grows with each rank that an edge crosses, and a mask's cross hundreds.


@dataclass(frozen=True)
class Layout:
    size: tuple[float, float]
    box: tuple[int, int]
    centres: dict[int, tuple[float, float]]  # By layer. Shape arithmetic is not drawn.
    edges: list[tuple[int, int, list[tuple[float, float]]]]  # With a cubic spline's points, or none if it is long.


def graphviz() -> Any:
    try:
        return importlib.import_module("pygraphviz")
    except ImportError as error:
        raise Error('Drawing a graph needs pygraphviz. Install it with: pip install "gpurt[inspect]"') from error


def lay_out(layers: Sequence[Layer]) -> Layout:
    graph = graphviz().AGraph(directed=True, ranksep=0.35, nodesep=0.3, nslimit=20, mclimit=0.5)
    graph.node_attr.update(
        shape="box", label="", fixedsize=True, width=WIDTH / _POINTS_PER_INCH, height=HEIGHT / _POINTS_PER_INCH
    )
    graph.edge_attr.update(arrowhead="none")
    ranks: dict[int, int] = {}
    edges: list[tuple[int, int, list[tuple[float, float]]]] = []
    for index, layer in enumerate(layers):
        if layer.runner != "sizes":
            sources = [source for source in dict.fromkeys(each.source for each in layer.inputs) if source in ranks]
            ranks[index] = max((ranks[source] + 1 for source in sources), default=0)
            graph.add_node(index)
            for source in sources:
                if ranks[index] - ranks[source] <= _LONGEST_EDGE:
                    graph.add_edge(source, index)
                else:
                    edges.append((source, index, []))
    drawn = json.loads(graph.draw(format="json0", prog="dot"))
    _, _, width, height = map(float, drawn["bb"].split(","))

    def point(text: str) -> tuple[float, float]:
        x, y = map(float, text.split(","))
        return round(x), round(height - y)

    nodes = drawn.get("objects", [])
    indices = [int(node["name"]) for node in nodes]
    for edge in drawn.get("edges", []):
        edges.append((indices[edge["tail"]], indices[edge["head"]], list(map(point, edge.get("pos", "").split()))))
    centres = {index: point(node["pos"]) for index, node in zip(indices, nodes, strict=True)}
    return Layout((width, height), (WIDTH, HEIGHT), centres, edges)
