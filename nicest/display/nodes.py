"""A graph as nodes and arrows, for pictures and the report. Lengths are in points."""

from collections.abc import Sequence

import numpy as np

from nicest.display.graph_layout import Layout, lay_out
from nicest.display.named_boxes import PHOTO_FRAME, Thing, badge_size, text_width

NAME_SIZE = 11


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
