"""The predictions file: an .npz archive with five arrays for each image, named `<image id>/<array>`."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.data.readers.box_forms import require_plausible
from sgg.data.readers.ids import Id, as_id
from sgg.data.readers.validation import MAX_BOXES_PER_IMAGE, MAX_SCORE
from sgg.errors import UserError, blame
from sgg.evaluation.predictions import Predictions
from sgg.files import ARCHIVE_DAMAGE, atomically
from sgg.tasks import Task

_IMAGES_PER_CHUNK = 16
_IMAGES_CHECKED = 200  # for boxes that cannot be corners in pixels
_PIXEL_TOLERANCE = 2.0  # a given box may come back rounded, or through a resized image
_PROTOCOL_PREFIX = b'{"protocol": '
_NPY_PREFIX = 12  # bytes before the text of a header, which ends with a newline


@contextmanager
def predictions_writer(
    path: Path, protocol: Mapping[str, Any] | None = None
) -> Iterator[Callable[[Annotations, Predictions], None]]:
    """Yield a function that appends a batch, so that no more than a batch is ever in memory.

    `protocol` says how the scores were decoded. It becomes the archive's comment, which `np.load` ignores.
    """
    with atomically(path) as scratch, ZipFile(scratch, "w") as archive:
        archive.comment = json.dumps({"protocol": protocol}).encode() if protocol else b""

        def append(images: Annotations, predictions: Predictions) -> None:
            for image_id, arrays in zip(images.image_ids, predictions.images(), strict=True):
                for name, array in arrays.items():
                    with archive.open(f"{image_id}/{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)

        yield append


def read_protocol(path: Path) -> dict[str, Any] | None:
    """The `protocol` that the file was written with, if any."""
    with blame(path, *ARCHIVE_DAMAGE), ZipFile(path) as archive:
        return json.loads(archive.comment)["protocol"] if archive.comment.startswith(_PROTOCOL_PREFIX) else None


def read_predictions(path: Path, split: Annotations, task: Task) -> Iterator[tuple[Annotations, Predictions]]:
    """The split and its predictions, a few images at a time. An image that the file lacks has no prediction."""
    with blame(path, *ARCHIVE_DAMAGE), ZipFile(path) as archive:
        file = _File(archive, split)
        if task is Task.SGDET:
            file.require_plausible_boxes(split.sizes)
        for chunk in map(split.select, split.batches(_IMAGES_PER_CHUNK, file.pair_counts())):
            yield chunk, Predictions.join([file.predictions(chunk, image, task) for image in range(len(chunk))])


class _File:
    def __init__(self, archive: ZipFile, split: Annotations) -> None:
        self._archive, self._vocabulary = archive, split.vocabulary
        self._is_of_a_run = archive.comment.startswith(_PROTOCOL_PREFIX)
        self._image_ids = list(map(as_id, split.image_ids.tolist()))
        prefixes = sorted({name.rpartition("/")[0] for name in archive.namelist() if "/" in name})
        self._prefixes = {as_id(prefix): prefix for prefix in prefixes}
        if not prefixes:
            raise UserError("it has no array named like '<image id>/boxes'")
        for prefix in prefixes:
            if self._prefixes[as_id(prefix)] != prefix:
                raise UserError(f"it has image {as_id(prefix)} twice")
        strays = self._prefixes.keys() - {*self._image_ids, *map(as_id, split.left_out)}
        if strays:
            raise UserError(f"image {min(map(str, strays))} is not in the split that is being scored")

    def pair_counts(self) -> np.ndarray:
        """[I] about how many pairs each image has, going by the size of its scores."""
        sizes = [self._size(key, "predicate_scores") or 0 for key in self._image_ids]
        return np.array(sizes) // (4 * len(self._vocabulary.predicates))

    def require_plausible_boxes(self, sizes: np.ndarray) -> None:
        """`sizes` [I, 2] are those of the split's images."""
        listed = np.flatnonzero([key in self._prefixes for key in self._image_ids])
        images = listed[:: len(listed) // _IMAGES_CHECKED + 1]
        boxes = [self._boxes(self._image_ids[image]) for image in images]
        if boxes and not self._is_of_a_run:
            require_plausible(np.concatenate(boxes), sizes[images].repeat(list(map(len, boxes)), axis=0))

    def predictions(self, truth: Annotations, image: int, task: Task) -> Predictions:
        key = as_id(truth.image_ids[image])
        boxes = self._boxes(key)
        with blame(f"image {key}", TypeError):
            labels = _indices(self._array(key, "labels", (len(boxes),)), "labels", len(self._vocabulary.classes))
            scores = _as_floats(self._array(key, "scores", (len(boxes),)))
            pairs = _indices(self._array(key, "pairs", (-1, 2)), "pairs", len(boxes))
            predicate_scores = self._array(key, "predicate_scores", (len(pairs), len(self._vocabulary.predicates)))
            if not (_is_within(scores, MAX_SCORE) and _is_within(predicate_scores, MAX_SCORE)):
                raise UserError("a score is not between 0 and 1; give probabilities, not logits")
            if task is not Task.SGDET and len(boxes):
                order = _annotated_order(boxes, labels, truth, image, in_order=self._is_of_a_run)
                boxes, labels, scores, pairs = boxes[order], labels[order], scores[order], np.argsort(order)[pairs]
            if task is Task.PREDCLS and not scores.any():  # zeros only stand in for the scores of given objects
                scores = np.ones_like(scores)
            # One fixed order, so that tied scores rank the same however the file lists its pairs.
            _, rows = np.unique(pairs[:, 0] * len(boxes) + pairs[:, 1], return_index=True)
            if len(rows) < len(pairs):
                raise UserError("pairs lists a pair twice")
        counts = np.array([len(boxes)]), np.array([len(pairs)])
        return Predictions(*counts, boxes, labels, scores, pairs[rows], _as_floats(predicate_scores[rows]))

    def _boxes(self, key: Id) -> np.ndarray:
        with blame(f"image {key}", TypeError):
            boxes = self._array(key, "boxes", (-1, 4))
            if len(boxes) > MAX_BOXES_PER_IMAGE:
                raise UserError(f"it has more than {MAX_BOXES_PER_IMAGE:,} boxes")
            return boxes.astype(np.float32)

    def _size(self, key: Id, name: str) -> int | None:
        member = self._archive.NameToInfo.get(f"{self._prefixes.get(key)}/{name}.npy")
        return member.file_size if member else None

    def _array(self, key: Id, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """A first side of -1 in `shape` stands for any number of rows."""
        if key not in self._prefixes:
            return np.zeros((0, *shape[1:]), np.float32)
        size = self._size(key, name)
        if size is None:
            raise UserError(f"the array {name} is missing")
        if size > 8 * MAX_BOXES_PER_IMAGE**2 * (len(self._vocabulary.predicates) + 1):
            raise UserError(f"{name} is larger than {MAX_BOXES_PER_IMAGE:,} boxes could make it")
        array = _from_npy(self._archive.read(f"{self._prefixes[key]}/{name}.npy"))
        shape = (len(array) if shape[0] < 0 else shape[0], *shape[1:])
        if array.shape != shape and (array.size or shape[0]):
            raise UserError(f"{name} has the shape {array.shape}, not {shape}")
        if not np.isfinite(array).all():
            raise UserError(f"{name} holds a value that is not finite")
        return array.reshape(shape)


def _from_npy(contents: bytes) -> np.ndarray:
    """As `np.load`, which spends more on parsing a small array's header than on all else. Here headers repeat."""
    header = contents[: contents.find(b"\n", _NPY_PREFIX) + 1]
    shape, fortran_order, dtype = _parsed(header)
    if dtype.kind not in "biuf":
        raise UserError(f"an array holds {'pickled objects' if dtype.hasobject else dtype}, and not real numbers")
    values = np.frombuffer(contents, dtype, math.prod(shape), len(header))
    return values.reshape(shape, order="F" if fortran_order else "C")


@lru_cache(1024)
def _parsed(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    stream = BytesIO(header)
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0)(stream)


def _is_within(array: np.ndarray, most: float) -> bool:
    return not array.size or bool(array.min() >= 0 and array.max() <= most)


def _indices(array: np.ndarray, name: str, limit: int) -> np.ndarray:
    if not _is_within(array, limit - 1) or (array.dtype.kind == "f" and (array % 1).any()):
        raise UserError(f"{name} must be whole numbers from 0 to {limit - 1}")
    return array.astype(np.int64)


def _as_floats(scores: np.ndarray) -> np.ndarray:
    """Of at least 32 bits, since the product of three halves underflows."""
    return scores.astype(np.promote_types(scores.dtype, np.float32), copy=False)


def _annotated_order(
    boxes: np.ndarray, labels: np.ndarray, truth: Annotations, image: int, *, in_order: bool
) -> np.ndarray:
    """The file's row for each annotated box, in the tasks whose boxes are given.

    Classes tell apart the objects that share a box. They outweigh a pixel or two only if they are the true ones.
    A run saves its objects `in_order`, even where its model has swapped two classes.
    """
    objects = slice(*truth.object_offsets[image : image + 2])
    given, classes, boxes = truth.clipped_boxes[objects], truth.labels[objects], box_ops.clip(boxes, truth.sizes[image])
    if len(given) != len(boxes):
        raise UserError(f"this task gives {len(given)} boxes, but {len(boxes)} are predicted")
    has_true_classes = not in_order and np.array_equal(np.sort(labels), np.sort(classes))
    if np.abs(given - boxes).max() < 0.1 and (not has_true_classes or np.array_equal(labels, classes)):
        return np.arange(len(boxes))

    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    distances = np.abs(given[:, None] - boxes).max(axis=2).astype(float)
    too_far, other_class = distances > _PIXEL_TOLERANCE, classes[:, None] != labels
    rows, order = linear_sum_assignment(1e6 * too_far + (10 if has_true_classes else 0.01) * other_class + distances)
    if too_far[rows, order].any():
        raise UserError("the boxes are not the annotated ones, as corners in original pixels, that this task gives")
    return order
