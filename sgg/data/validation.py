"""Checks that every reader's output passes, whatever file it came from."""

from dataclasses import replace

import numpy as np

from sgg.data.annotations import Annotations
from sgg.errors import UserError

MAX_BOXES_PER_IMAGE = 1_000
MAX_COORDINATE = 1_000_000
MAX_TRIPLET_TYPES = 1_000_000_000  # classes x classes x predicates: the size of the frequency bias

MALFORMED = (KeyError, IndexError, TypeError, AttributeError, OverflowError)  # what a file of the wrong shape raises


def validated(split: Annotations) -> Annotations:
    """Refuse what no run could use, and put each box's corners in order."""
    classes, predicates = len(split.vocabulary.classes), len(split.vocabulary.predicates)
    if min(classes, predicates) < 2:
        raise UserError("at least one class and one predicate must be listed")
    if classes**2 * predicates > MAX_TRIPLET_TYPES:
        raise UserError(f"{classes} classes and {predicates} predicates give over {MAX_TRIPLET_TYPES:,} triplet types")

    usable_boxes = (np.abs(split.boxes) <= MAX_COORDINATE).all(axis=1)
    usable_sizes = ((split.sizes >= 1) & (split.sizes <= MAX_COORDINATE)).all(axis=1)
    known_classes = (split.labels > 0) & (split.labels < classes)
    known_predicates = (split.relations.predicates > 0) & (split.relations.predicates < predicates)
    for images, fault in (
        (split.object_images[~known_classes], f"a class that is not between 1 and {classes - 1}"),
        (split.relation_images[~known_predicates], f"a predicate that is not between 1 and {predicates - 1}"),
        (np.flatnonzero(~usable_sizes), f"a width or height that is not between 1 and {MAX_COORDINATE:,}"),
        (split.object_images[~usable_boxes], f"a box corner that is not a number within ±{MAX_COORDINATE:,}"),
        (np.flatnonzero(split.object_counts > MAX_BOXES_PER_IMAGE), f"more than {MAX_BOXES_PER_IMAGE:,} boxes"),
    ):
        if len(images):
            raise UserError(f"image {split.image_ids[images[0]]} has {fault}")
    if len(split.boxes) and 0 < split.boxes.max() <= 2 and split.sizes.min() > 16:
        raise UserError("no box reaches past 2 pixels; give boxes in pixels, not as shares of the image")
    return replace(split, boxes=np.sort(split.boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4))


def require_own_boxes(pairs: np.ndarray, images: np.ndarray, object_counts: np.ndarray, image_ids: np.ndarray) -> None:
    """Refuse relations whose `pairs` [R, 2], counted from the first box of their `images` [R], lie beyond it."""
    for image in images[((pairs < 0) | (pairs >= object_counts[images, None])).any(axis=1)][:1]:
        raise UserError(f"a relation of image {image_ids[image]} names a box that the image does not have")
