"""Where the parts of a drawn scene graph go. Lengths are in points, and y grows downwards."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pygraphviz

from sgg import boxes as box_ops

_POINTS_PER_INCH = 72


@dataclass(frozen=True)
class Route:
    curve: np.ndarray  # [3k + 1, 2] the control points of a cubic Bézier spline
    tip: np.ndarray | None  # [2] where an arrowhead that starts at the curve's last point ends

    @property
    def arrowhead(self) -> np.ndarray | None:
        """[3, 2] its corners."""
        if self.tip is None:
            return None
        base = self.curve[-1]
        across = 0.36 * (self.tip - base)[::-1] * (1, -1)
        return np.array([self.tip, base + across, base - across])


@dataclass(frozen=True)
class Layout:
    size: np.ndarray  # [2]
    centres: np.ndarray  # [nodes, 2]
    node_sizes: np.ndarray  # [nodes, 2]
    routes: list[Route]

    def moved(self, offset: np.ndarray) -> "Layout":
        routes = [Route(one.curve + offset, None if one.tip is None else one.tip + offset) for one in self.routes]
        return Layout(self.size, self.centres + offset, self.node_sizes, routes)


def lay_out(sizes: np.ndarray, pairs: Sequence[tuple[int, int]], direction: str) -> Layout:
    """Graphviz's layered layout, whose edges go round the nodes and seldom cross.

    `sizes` [nodes, 2] are those of the objects, and then of each pair's predicate: it is a node too, so that no edge
    runs over its text. `direction` is LR (left to right) or TB (top to bottom). Graphviz is given only numbers, so no
    name can be read as its markup.
    """
    graph = pygraphviz.AGraph(directed=True, strict=False, rankdir=direction, nodesep=0.14, ranksep=0.26)
    for node, (width, height) in enumerate(sizes / _POINTS_PER_INCH):
        graph.add_node(node, label="", shape="box", fixedsize=True, width=f"{width:.3f}", height=f"{height:.3f}")
    object_count = len(sizes) - len(pairs)
    leads_to = np.eye(object_count, dtype=bool)
    for predicate, (subject, object_) in enumerate(pairs, start=object_count):
        # A relation that would close a cycle runs against the flow. Left to Graphviz, it would make a detour.
        backwards = leads_to[object_, subject]
        first, last = (object_, subject) if backwards else (subject, object_)
        leads_to |= np.outer(leads_to[:, first], leads_to[last])
        graph.add_edge(first, predicate, arrowsize=0.7, dir="back" if backwards else "none")
        graph.add_edge(predicate, last, arrowsize=0.7, dir="none" if backwards else "forward")
    graph.layout("dot")
    size = np.array(graph.graph_attr["bb"].split(",")[2:], float)
    centres = np.vstack([_points(graph.get_node(node).attr["pos"], size[1]) for node in range(len(sizes))])
    return Layout(size, centres, sizes, [_route(edge.attr["pos"], size[1]) for edge in graph.edges()])


def _route(position: str, height: float) -> Route:
    """Graphviz lists an arrow's tip first, marked s if it is at the curve's start and e if it is at the end."""
    if position[0] not in "se":
        return Route(_points(position, height), None)
    points = _points(position[2:], height)
    return Route(points[1:] if position[0] == "e" else points[:0:-1], points[0])


def _points(text: str, height: float) -> np.ndarray:
    """[n, 2] from Graphviz's "x,y x,y", whose y grows upwards."""
    return np.array([point.split(",") for point in text.split()], float) * (1, -1) + (0, height)


def place_tags(boxes: np.ndarray, sizes: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """[N, 2] the centres of name tags of `sizes` [N, 2], each at a corner of its box [N, 4] and inside `frame` [2].

    Small boxes choose first. Each takes the corner where its tag hides least of other tags and of small boxes.
    """
    tags = np.zeros((len(boxes), 4))
    order = np.argsort(box_ops.area(boxes), kind="stable")
    for turn, index in enumerate(order):
        (left, top, right, bottom), (width, height) = boxes[index], sizes[index]
        corners = [(x, y) for y in (top - height, top, bottom, bottom - height) for x in (left, right - width)]
        corners += [(x, y) for y in (top, bottom - height) for x in (right, left - width)]
        near = np.array(corners).clip(max=frame - sizes[index]).clip(min=0)
        options = np.hstack([near, near + sizes[index]])[:, None]
        hidden_tags = box_ops.intersection(options, tags[order[:turn]]) / (width * height)
        hidden_boxes = box_ops.intersection(options, boxes) / box_ops.area(boxes)
        cost = 10 * hidden_tags.sum(axis=1) + hidden_boxes.sum(axis=1) + 0.03 * np.arange(len(options))
        tags[index] = options[cost.argmin(), 0]
    return (tags[:, :2] + tags[:, 2:]) / 2
