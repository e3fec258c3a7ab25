"""The images of one step, some of them mirrored."""

from dataclasses import dataclass, replace

import numpy as np

from sgg.data.annotations import Annotations
from sgg.data.mirrors import NO_MIRROR


@dataclass(frozen=True)
class Scenes:
    """The B images of one step, some of them mirrored.

    Attributes:
        annotations: Of these images alone, with boxes and predicates such as "left of" mirrored where `flipped`.
        indices: [B] their rows in the whole split.
        flipped: [B] whether each is mirrored.
        batch_sizes: The sizes of all the step's images, so that padding does not depend on how the step is cut.
    """

    annotations: Annotations
    indices: np.ndarray
    flipped: np.ndarray
    batch_sizes: np.ndarray | None = None


def take_scenes(split: Annotations, indices: np.ndarray, flip: np.ndarray | bool = False) -> Scenes:
    """Select images, and mirror those that `flip` asks for, unless one of their predicates has no mirror image."""
    chosen = split.select(indices)
    flipped = np.broadcast_to(flip, len(indices)).copy()
    if not flipped.any():
        return Scenes(chosen, indices, flipped)

    relations, mirrors = chosen.relations, split.mirrors
    first, second = mirrors[relations.predicates], mirrors[relations.second_predicates]
    flipped[chosen.relation_images[(first == NO_MIRROR) | (second == NO_MIRROR)]] = False
    swap = flipped[chosen.relation_images]
    relations = replace(
        relations,
        predicates=np.where(swap, first, relations.predicates),
        second_predicates=np.where(swap, second, relations.second_predicates),
    )
    return Scenes(replace(mirror_boxes(chosen, flipped), relations=relations), indices, flipped)


def mirror_boxes(split: Annotations, flipped: np.ndarray) -> Annotations:
    """Mirror the boxes of the images that `flipped` [I] marks."""
    rows = np.flatnonzero(flipped[split.object_images])
    boxes = split.boxes.copy()
    boxes[rows, 0::2] = split.sizes[split.object_images[rows], :1] - 1 - boxes[rows, 2::-2]
    return replace(split, boxes=boxes)
