"""A scene graph as a picture: named boxes on the photo, and beside it the graph. Lengths are in points."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon, Rectangle
from matplotlib.path import Path as Curve
from PIL import Image

from nicest.display.canvas import canvas, fitted, rendered
from nicest.display.graph_layout import Layout, Route
from nicest.display.named_boxes import (
    NAME_SIZE,
    TAG_SIZE,
    Thing,
    boxes_and_tags,
    drawn_size,
    lay_out_graph,
    predicate_size,
    text_width,
    things_of,
)
from sgg import boxes as box_ops
from sgg.data.photos import Photo, as_picture
from sgg.evaluation.graphs import SceneGraph

_INK, _FAINT_INK = "#30343b", "#757b85"
_MARGIN, _GAP = 6, 20
_SCORE_SIZE = 8


def graph_picture(image: Photo, graph: SceneGraph, relations: int = 10) -> Figure:
    """Draw the best `relations` of `graph` beside its `image`, which is a path, a PIL image or an array.

    Relations that score under a tenth of the best are left out, and so is the weaker direction of a pair. An
    object has one colour and one name on both sides, with a number if others share its class. With no relation to
    show, the surest objects are drawn alone. The figure's `savefig` writes PNG, PDF or SVG.
    """
    picture = as_picture(image)
    shown = graph.likeliest(relations)
    things = things_of(graph, shown)
    photo_size = drawn_size(picture.size)
    nodes = {index: node for node, index in enumerate(things)}
    pairs = [(nodes[relation["subject"]], nodes[relation["object"]]) for relation in shown]
    layout = lay_out_graph(list(things.values()), pairs, list(map(_predicate_size, shown))) if shown else None
    graph_size = layout.size + np.array([_GAP, 0]) if layout else np.zeros(2)
    size = np.array([photo_size[0] + graph_size[0], max(photo_size[1], graph_size[1])]) + 2 * _MARGIN

    with canvas(*size / 72) as figure:
        figure.set_layout_engine(None)
        axes = figure.add_axes((0, 0, 1, 1), autoscale_on=False, xticks=[], yticks=[])
        axes.set_axis_off()
        top = (photo_size[1] - size[1]) / 2  # the photo's corner is the origin, and both halves are centred in height
        axes.set(xlim=(-_MARGIN, size[0] - _MARGIN), ylim=(top + size[1], top))
        _draw_photo(axes, picture, photo_size, list(things.values()))
        if layout:
            corner = np.array([photo_size[0] + _GAP, (photo_size[1] - layout.size[1]) / 2])
            _draw_graph(axes, layout.moved(corner), list(things.values()), shown)
    # A notebook shows a figure by itself only once pyplot is in use.
    figure._repr_png_ = partial(rendered, figure, "png")  # type: ignore[attr-defined]
    return figure


def _draw_photo(axes: Axes, picture: Image.Image, size: np.ndarray, things: list[Thing]) -> None:
    # Pillow scales it to the PNG's pixels several times as fast as matplotlib would.
    width, height = np.ceil(size / 72 * axes.figure.dpi).astype(int)
    scaled = picture.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2)
    axes.imshow(scaled, extent=(0, size[0], size[1], 0), aspect="auto", interpolation="none")
    boxes, tag_centres, tag_sizes = boxes_and_tags(things, picture.size)
    for index in np.argsort(-box_ops.area(boxes)):  # small boxes on top
        near, far = boxes[index].reshape(2, 2)
        axes.add_artist(Rectangle(near, *(far - near), fill=False, edgecolor=things[index].colour, linewidth=1.8))
    for thing, centre, tag_size in zip(things, tag_centres, tag_sizes, strict=True):
        _draw_badge(axes, thing, centre, tag_size, TAG_SIZE, rounding=1)


def _draw_graph(axes: Axes, layout: Layout, things: list[Thing], shown: list[dict[str, Any]]) -> None:
    for route in layout.routes:
        _draw_route(axes, route)
    nodes = list(zip(layout.centres, layout.node_sizes, strict=True))
    for thing, (centre, size) in zip(things, nodes[: len(things)], strict=True):
        _draw_badge(axes, thing, centre, size, NAME_SIZE, rounding=5)
    for relation, (centre, size) in zip(shown, nodes[len(things) :], strict=True):
        _draw_box(axes, centre, size, "#eef0f3", rounding=3)
        predicate, score = _predicate_texts(relation)
        left, right, baseline = centre[0] - size[0] / 2 + 4, centre[0] + size[0] / 2 - 4, centre[1] + 0.3 * NAME_SIZE
        axes.text(left, baseline, predicate, size=NAME_SIZE, color=_INK)
        axes.text(right, baseline, score, size=_SCORE_SIZE, color=_FAINT_INK, ha="right")


def _draw_route(axes: Axes, route: Route) -> None:
    codes = [Curve.MOVETO] + [Curve.CURVE4] * (len(route.curve) - 1)
    axes.add_artist(PathPatch(Curve(route.curve, codes), fill=False, edgecolor=_INK, linewidth=1.1))
    if route.arrowhead is not None:
        axes.add_artist(Polygon(route.arrowhead, color=_INK, linewidth=0.5))


def _draw_badge(axes: Axes, thing: Thing, centre: np.ndarray, size: np.ndarray, font: float, rounding: float) -> None:
    _draw_box(axes, centre, size, thing.colour, rounding)
    axes.text(centre[0], centre[1] + 0.3 * font, thing.name, size=font, color=thing.ink, ha="center")


def _draw_box(axes: Axes, centre: np.ndarray, size: np.ndarray, colour: str, rounding: float) -> None:
    (left, top), style = centre - size / 2, f"round,pad=0,rounding_size={rounding}"
    axes.add_artist(FancyBboxPatch((left, top), size[0], size[1], style, facecolor=colour, linewidth=0, zorder=2))


def _predicate_texts(relation: dict[str, Any]) -> tuple[str, str]:
    score = relation["score"]
    return fitted(relation["predicate"]), f"{score:.2f}" if score >= 0.01 else f"{score:.1g}"


def _predicate_size(relation: dict[str, Any]) -> np.ndarray:
    predicate, score = _predicate_texts(relation)
    return predicate_size(predicate) + np.array([text_width(score, _SCORE_SIZE) + 5, 0])
