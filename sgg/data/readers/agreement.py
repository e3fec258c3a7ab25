"""Telling a misread file of detections or predictions from a weak model's.

Both agree little with the annotations. But only the misread file agrees much better once it is read another way.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.data.readers.box_forms import BoxForm, frames, other_readings, require_pixel_boxes
from sgg.data.readers.ids import Id, as_id
from sgg.errors import UserError
from sgg.ragged import offsets_of, owners_of, pairs_within

_SAMPLE_IMAGES = 200
_SAMPLE_BOXES = 50  # of each image, the surest
_MATCH_IOU = 0.5
FAR_FETCHED = 0.9  # the weight of a reading that assumes more, so that a simpler one as good is named as the cause

_WELL_MATCHED = 0.25  # of the annotated boxes. Boxes under wrong ids find far fewer
_TRACED_IMAGES = 50  # whose boxes are looked for in the whole split
_OWNER_FIT = 2.0  # summed IoU, which takes three boxes or two exact ones
_OWNER_LEAD = 1.5  # over the image that fits next best

_COMMONEST_SHARE = 0.8  # of the commonest class's objects, which a model gets right by nearly always saying it
_NUMBERING_LEAD = 1.5  # of another numbering, over that model and over the given numbering
_REORDERED_SHARE = 2 / 3  # of the objects, which an order that is fitted to them must explain
_FREE_OBJECTS = 1  # of each class: its first object would fit any order

# The boxes [N, 4], labels [N] and scores [N] that a file has under an image id. N is 0 if it has none.
ObjectsOf = Callable[[Id], tuple[np.ndarray, np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class _Found:
    """A file's surest objects in each image of a sample."""

    counts: np.ndarray  # [I]
    boxes: np.ndarray  # [N, 4]
    labels: np.ndarray  # [N]

    @classmethod
    def under(cls, image_ids: list[Id], objects_of: ObjectsOf) -> Self:
        boxes, labels = [], []
        for own_boxes, own_labels, scores in map(objects_of, image_ids):
            surest = np.argsort(-scores.astype(float), kind="stable")[:_SAMPLE_BOXES]
            boxes.append(own_boxes[surest].astype(float))
            labels.append(own_labels[surest].astype(np.int64))
        return cls(np.array(list(map(len, labels))), np.concatenate(boxes), np.concatenate(labels))


@dataclass(frozen=True)
class _Reading:
    """Something else that the file may have meant."""

    cause: str  # what to tell the user
    matched: int  # true boxes that the file then finds
    weight: float = 1


def sample_of(split: Annotations) -> Annotations:
    """A few hundred of the images with boxes, from all over the split."""
    images = np.flatnonzero(split.object_counts)
    return split.select(images[:: len(images) // _SAMPLE_IMAGES + 1])


def require_agreement(split: Annotations, objects_of: ObjectsOf, form: BoxForm) -> None:
    """Refuse a file whose boxes, read in `form`, or whose image ids or classes were probably meant otherwise."""
    truth = sample_of(split)
    if not len(truth):
        return
    found = _Found.under(list(map(as_id, truth.image_ids)), objects_of)
    require_pixel_boxes(found.boxes, truth.sizes[owners_of(found.counts)], form)
    matched = _matched(truth, found)
    best = max(_readings(truth, found, objects_of, form), key=lambda reading: reading.weight * reading.matched)
    if is_clearly_more(best.matched, matched, len(truth.labels)):
        before, after = (count / len(truth.labels) for count in (matched, best.matched))
        raise UserError(f"its boxes find {before:.0%} of the annotated ones, but would find {after:.0%}: {best.cause}")
    if matched < _WELL_MATCHED * len(truth.labels):
        _require_own_images(split, truth.image_ids, found)
    true, rows = _closest(truth, found)
    require_same_numbering(truth.labels[true], found.labels[rows], truth.vocabulary.classes)


def require_same_numbering(true: np.ndarray, given: np.ndarray, names: tuple[str, ...]) -> None:
    """Refuse the classes `given` [N] to objects whose `true` classes [N] they name in another numbering."""
    if not len(true):
        return
    right = (true == given).sum()
    to_beat = _NUMBERING_LEAD * max(right, _COMMONEST_SHARE * np.bincount(true).max())
    for shift, side in ((1, "low"), (-1, "high")):
        shifted = (true == given + shift).sum()
        if is_clearly_more(shifted, right, len(true)) and shifted > to_beat:
            raise UserError(
                f"its classes seem to be numbered one too {side}: {shifted:,} of {len(true):,} objects say so"
            )

    said, meant, counts = counterparts(given, true)
    explained = (counts - _FREE_OBJECTS).sum()
    if is_clearly_more(explained, right, len(true)) and explained > max(to_beat, _REORDERED_SHARE * len(true)):
        first = (said != meant).argmax()
        wrong, name = (names[label] if 0 <= label < len(names) else label for label in (said[first], meant[first]))
        raise UserError(f"its classes seem to be numbered in another order: it says {wrong!r} for {name!r}")


def counterparts(given: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The given and true labels that each meet the other most, and how often they do. The commonest come first."""
    cells, counts = np.unique(np.stack([given, true], axis=1), axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    cells, counts = cells[order], counts[order]
    best_of_given, best_of_true = (np.unique(column, return_index=True)[1] for column in cells.T)
    mutual = np.intersect1d(best_of_given, best_of_true)
    return cells[mutual, 0], cells[mutual, 1], counts[mutual]


def is_clearly_more(other: int, given: int, cases: int) -> bool:
    """Whether another reading gets far more of the `cases` right than the given one, and not by chance."""
    gain = other - given
    is_large = (other >= 1.5 * given and gain >= 0.15 * cases) or (other >= 4 * given and gain >= 0.05 * cases)
    return is_large and gain > 2.5 * (other + given) ** 0.5  # standard deviations, were both counts Poisson


def _require_own_images(split: Annotations, image_ids: np.ndarray, found: _Found) -> None:
    """Refuse what was `found` under `image_ids` if it is clearly the objects of other images of the split."""
    offsets, by_class = offsets_of(found.counts), np.argsort(split.labels, kind="stable")
    traced = np.flatnonzero(found.counts)
    traced = traced[:: len(traced) // _TRACED_IMAGES + 1]
    own = 0
    strays = {}  # by owner, so that a detector which says the same of every image has only one
    for image in traced:
        rows = slice(*offsets[image : image + 2])
        owner = _owner(split, by_class, found.boxes[rows], found.labels[rows])
        if owner == image_ids[image]:
            own += 1
        elif owner is not None:
            strays[owner] = image_ids[image]
    if is_clearly_more(len(strays), own, len(traced)):
        owner, listed = next(iter(strays.items()))
        raise UserError(
            f"its image ids or file names seem to be mixed up: what it has for image {listed} fits image {owner}, and "
            f"so for {len(strays)} of {len(traced)} images tried"
        )


def _owner(split: Annotations, by_class: np.ndarray, boxes: np.ndarray, labels: np.ndarray) -> str | None:
    """The id of the image that one image's objects fit far better than any other. `by_class` sorts `split.labels`."""
    first, after = (np.searchsorted(split.labels, labels, side, by_class) for side in ("left", "right"))
    best = np.zeros(len(split.labels))
    for box, start, stop in zip(boxes, first, after, strict=True):
        true = by_class[start:stop]  # the split's objects of this box's class
        best[true] = np.fmax(best[true], _ious(split.clipped_boxes[true], box[None]))
    matches = np.flatnonzero(best >= _MATCH_IOU)
    fits = np.bincount(split.object_images[matches], best[matches], minlength=2)
    second, most = np.sort(fits)[-2:]
    return split.image_ids[fits.argmax()] if most >= max(_OWNER_FIT, _OWNER_LEAD * second) else None


def _readings(truth: Annotations, found: _Found, objects_of: ObjectsOf, form: BoxForm) -> Iterator[_Reading]:
    """With the boxes in another form, another frame or both, and then with other image ids."""
    if len(found.boxes):
        forms = other_readings(found.boxes, form)
        for cause, boxes in (forms | _other_frames(truth, found)).items():
            yield _Reading(cause, _matched(truth, replace(found, boxes=boxes)))
        for form_cause, reformed in forms.items():
            for frame_cause, boxes in _other_frames(truth, replace(found, boxes=reformed)).items():
                cause = f"{form_cause}, and {frame_cause}"
                yield _Reading(cause, _matched(truth, replace(found, boxes=boxes)), FAR_FETCHED)
    stems = [as_id(truth.path(image).stem) for image in range(len(truth))]
    cause = "its image ids seem to be the files' names, not the annotations' ids"
    yield _Reading(cause, _matched(truth, _Found.under(stems, objects_of)))
    for shift, side in ((1, "high"), (-1, "low")):
        shifted = [key + shift if isinstance(key, int) else key for key in map(as_id, truth.image_ids)]
        yield _Reading(f"its image ids seem to be one too {side}", _matched(truth, _Found.under(shifted, objects_of)))


def _other_frames(truth: Annotations, found: _Found) -> dict[str, np.ndarray]:
    """The boxes in original pixels, were they in the frame of a resized image."""
    readings, images = {}, owners_of(found.counts)
    reach = max(np.quantile(found.boxes, 0.99), 1e-6)
    for cause, frame in frames(truth.sizes).items():
        unit, padding = map(box_ops.per_corner, frame)
        expected = truth.clipped_boxes / unit[truth.object_images] + padding[truth.object_images]
        # Found and true boxes reach about equally far, which gives the frame's side.
        side = reach / max(np.quantile(expected, 0.99), 1e-6)
        readings[cause.format(side)] = (found.boxes / side - padding[images]) * unit[images]
    return readings


def _matched(truth: Annotations, found: _Found) -> int:
    """How many true boxes a found one of their class matches."""
    true, rows = pairs_within(truth.object_images, found.counts)
    alike = truth.labels[true] == found.labels[rows]
    true, rows = true[alike], rows[alike]
    return len(np.unique(true[_ious(truth.clipped_boxes[true], found.boxes[rows]) >= _MATCH_IOU]))


def _closest(truth: Annotations, found: _Found) -> tuple[np.ndarray, np.ndarray]:
    """The true boxes that a found one of any class matches, and for each the one that overlaps it most."""
    true, rows = pairs_within(truth.object_images, found.counts)
    ious = _ious(truth.clipped_boxes[true], found.boxes[rows])
    close = np.flatnonzero(ious >= _MATCH_IOU)
    close = close[np.argsort(-ious[close], kind="stable")]
    closest = close[np.unique(true[close], return_index=True)[1]]
    return true[closest], rows[closest]


def _ious(true: np.ndarray, found: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # a reading may give boxes of negative area
        return box_ops.iou(true, found)
