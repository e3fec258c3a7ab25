"""Checks that every reader's output passes, whatever file it came from."""

from dataclasses import replace

import numpy as np

from sgg.data.annotations import Annotations
from sgg.data.readers.box_forms import CORNERS_ADVICE, is_inverted, require_plausible
from sgg.errors import UserError
from sgg.ragged import offsets_of, owners_of

MAX_BOXES_PER_IMAGE = 1_000
MAX_COORDINATE = 1_000_000
MAX_SCORE = 1.001  # rounding can carry a probability past 1
# What a file of the wrong shape raises.
MALFORMED = (KeyError, IndexError, TypeError, AttributeError, OverflowError, MemoryError, RuntimeError)


def validated(split: Annotations, advice: str = CORNERS_ADVICE) -> Annotations:
    """Refuse what no run could use. `advice` says how the layout wants its boxes."""
    require_usable(split)
    require_plausible(split.boxes, split.sizes[split.object_images], advice)
    return with_corners_in_order(split)


def require_usable(split: Annotations) -> None:
    classes, predicates = len(split.vocabulary.classes), len(split.vocabulary.predicates)
    image_ids, copies = np.unique(split.image_ids, return_counts=True)
    if (copies > 1).any():
        raise UserError(f"image {image_ids[copies.argmax()]} is listed twice")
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


def with_corners_in_order(split: Annotations) -> Annotations:
    near, far = split.boxes[:, :2], split.boxes[:, 2:]
    mended = tuple(split.image_ids[split.object_images[is_inverted(split.boxes)]].tolist())
    return replace(split, boxes=np.hstack([np.minimum(near, far), np.maximum(near, far)]), mended=mended)


def as_object_rows(
    pairs: np.ndarray, relation_counts: np.ndarray, object_counts: np.ndarray, image_ids: np.ndarray
) -> np.ndarray:
    """[R, 2] as rows of all objects, from `pairs` that count from their image's first. Each must stay in its image."""
    images = owners_of(relation_counts)
    faulty = images[((pairs < 0) | (pairs >= object_counts[images, None])).any(axis=1)]
    if len(faulty):
        raise UserError(f"a relation of image {image_ids[faulty[0]]} names a box that the image does not have")
    return pairs + offsets_of(object_counts)[images, None]


def whole_numbers(values: object, what: str) -> np.ndarray:
    """As int64. A plain cast would read 0.9 as 0."""
    numbers = np.asarray(values, np.float64)
    if not (np.abs(numbers) < 2**53).all() or (numbers % 1).any():
        raise UserError(f"{what} must be whole numbers")
    return numbers.astype(np.int64)
