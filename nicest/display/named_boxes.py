"""Names, colours and places of a graph's boxes and nodes, for pictures and the report. Lengths are in points."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from nicest.display.canvas import fitted, ignoring_missing_glyphs
from nicest.display.fonts import families_for
from nicest.display.graph_layout import Layout, lay_out, place_tags
from sgg.evaluation.graphs import SceneGraph

_COLOURS = (
    *("#e6194b", "#4363d8", "#3cb44b", "#ffd500", "#f58231", "#911eb4", "#42d4f4", "#f032e6", "#bfef45", "#008080"),
    *("#fabed4", "#9a6324", "#dcbeff", "#800000", "#aaffc3", "#000075", "#808000", "#ffd8b1"),
)
PHOTO_FRAME = np.array([440, 360])
TAG_SIZE, NAME_SIZE = 9.5, 11  # of the writing on a box, and on a node


@dataclass(frozen=True)
class Thing:
    """An object as it is drawn."""

    name: str
    colour: str
    box: list[float]

    @property
    def ink(self) -> str:
        """For writing on its colour."""
        return "black" if np.dot(to_rgb(self.colour), (0.3, 0.59, 0.11)) > 0.5 else "white"


def things_of(graph: SceneGraph, shown: list[dict[str, Any]]) -> dict[int, Thing]:
    """By index in the graph. Those of one class are numbered from left to right."""
    objects = graph.objects
    indices = list(dict.fromkeys(relation[end] for relation in shown for end in ("subject", "object")))
    indices = indices or sorted(range(len(objects)), key=lambda index: -objects[index]["score"])[: len(_COLOURS)]
    names = {index: fitted(objects[index]["label"]) for index in indices}
    copies, numbered = Counter(names.values()), Counter[str]()
    for index in sorted(indices, key=lambda index: objects[index]["box"]):
        name = names[index]
        numbered[name] += 1
        if copies[name] > 1:
            names[index] = f"{name} {numbered[name]}"
    return {
        index: Thing(names[index], _COLOURS[place % len(_COLOURS)], objects[index]["box"])
        for place, index in enumerate(indices)
    }


def drawn_size(image_size: tuple[float, float]) -> np.ndarray:
    """[2] the width and height at which a photo is drawn."""
    return np.array(image_size) * (PHOTO_FRAME / image_size).min()


def boxes_and_tags(things: list[Thing], image_size: tuple[float, float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """On the drawn photo: [N, 4] the boxes, and [N, 2] the centres and [N, 2] the sizes of their name tags."""
    size = drawn_size(image_size)
    boxes = np.reshape([thing.box for thing in things], (-1, 2, 2)) * size / image_size
    boxes = np.sort(boxes, axis=1).clip(1, np.maximum(size - 1, 1)).reshape(-1, 4)
    tag_sizes = np.reshape([badge_size(thing.name, TAG_SIZE, padding=2.5) for thing in things], (-1, 2))
    return boxes, place_tags(boxes, tag_sizes, size), tag_sizes


def badge_size(name: str, font: float, padding: float) -> np.ndarray:
    return np.array([text_width(name, font) + 2 * padding, font + 1.6 * padding])


@lru_cache(maxsize=4096)
def text_width(text: str, size: float) -> float:
    font = FontProperties(family=families_for(text), size=size)
    with ignoring_missing_glyphs():
        return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]


def lay_out_graph(
    things: Sequence[Thing], pairs: Sequence[tuple[int, int]], predicate_sizes: Sequence[np.ndarray]
) -> Layout:
    """Its nodes are the `things`, and then each pair's predicate.

    Left to right reads as sentences do. Long chains of relations fit better from top to bottom.
    """
    sizes = np.array([*(badge_size(thing.name, NAME_SIZE, padding=6) for thing in things), *predicate_sizes])
    across = lay_out(sizes, pairs, "LR")
    if across.size[0] <= 1.2 * PHOTO_FRAME[0]:
        return across
    return min(across, lay_out(sizes, pairs, "TB"), key=lambda layout: (layout.size / PHOTO_FRAME).max())


def predicate_size(predicate: str) -> np.ndarray:
    return np.array([text_width(predicate, NAME_SIZE) + 8, NAME_SIZE + 6])
