"""Telling an incomplete file of detections or predictions from that of a model which often finds nothing."""

import numpy as np

from sgg.data.annotations import Annotations
from sgg.errors import UserError

_FEWEST_MISSING = 5  # images, for a file to look incomplete
_TELLING_SHARE = 0.1  # of the images: to cover no more, or to lack a run of so many
_CHANCE = 1e-4  # a run that is less likely than this is no accident


def require_some_images(split: Annotations, covered: np.ndarray, what: str) -> None:
    """Refuse a file that has `what` for hardly any of the images with boxes. `covered` [I] marks those."""
    covered = covered[split.object_counts > 0]
    is_sparse = (~covered).sum() >= _FEWEST_MISSING and covered.mean() <= _TELLING_SHARE
    if is_sparse or (len(covered) and not covered.any()):
        raise UserError(f"only {covered.sum():,} of the split's {len(covered):,} images have {what}")


def require_whole(split: Annotations, covered: np.ndarray, what: str) -> None:
    """Refuse also a file that lacks a long run of images. Those in which a model finds nothing lie scattered."""
    require_some_images(split, covered, what)
    images = np.flatnonzero(split.object_counts)
    total, missing = len(images), int((~covered[images]).sum())
    shortest = max(_FEWEST_MISSING, _TELLING_SHARE * total)
    if missing < shortest:
        return
    ids = split.image_ids[images]
    by_id = images[np.lexsort((ids, np.strings.str_len(ids)))]  # the shorter first, so that 9 comes before 10
    by_file = images[np.argsort(split.files[images])]
    for order in (images, by_id, by_file):  # in which the file may have been written
        start, length = _longest_gap(covered[order])
        if length >= shortest and _chance_of_gap(length, missing, total) < _CHANCE:
            raise UserError(
                f"it seems cut short: {length:,} images in a row are missing, from image "
                f"{split.image_ids[order[start]]} on, and only {total - missing:,} of the split's "
                f"{total:,} images have {what}"
            )


def _longest_gap(covered: np.ndarray) -> tuple[int, int]:
    """The start and the length of the longest run of False."""
    bounds = np.flatnonzero(np.r_[True, covered, True])
    lengths = np.diff(bounds) - 1
    return int(bounds[lengths.argmax()]), int(lengths.max())


def _chance_of_gap(length: int, missing: int, total: int) -> float:
    """At most how likely so long a run is, if the `missing` images are a random choice of the `total`."""
    starts, steps = total - missing + 1, np.arange(length)  # a run starts at the front, or after a covered image
    return starts * float(np.prod((missing - steps) / (total - steps)))
