"""Photos that belong to no data set, in any of the forms in which a program may hold them, and their objects."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from sgg.data.annotations import BACKGROUND, Annotations, Relations, Vocabulary
from sgg.data.images import opened, read_picture
from sgg.data.readers.validation import validated, with_corners_in_order
from sgg.errors import UserError, blame

Photo = str | PathLike | Image.Image | np.ndarray

_ONE_CLASS = Vocabulary((BACKGROUND, "object"), (BACKGROUND,))

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Objects:
    """One photo's."""

    boxes: np.ndarray  # [N, 4] corners in pixels
    names: np.ndarray  # [N] of their classes
    scores: np.ndarray  # [N]

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros((0, 4)), np.zeros(0, object), np.zeros(0))

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.boxes[rows], self.names[rows], self.scores[rows])


@dataclass(frozen=True)
class PhotoInput:
    """A photo that has been read."""

    source: Photo  # as it was given
    picture: Image.Image  # upright RGB
    size: tuple[float, ...]  # the width and height that its boxes are for
    objects: Objects | None = None  # unless they are still to be found

    @classmethod
    def read(cls, source: Photo, listed_size: tuple[float, ...] = (), ignore_exif: bool = False) -> Self:
        """A file that annotations list is read as in training."""
        if not isinstance(source, str | PathLike):
            picture = as_picture(source)
            return cls(source, picture, picture.size)
        with opened(Path(source)) as stored:
            picture = read_picture(stored, listed_size, ignore_exif=ignore_exif)
            frames = (
                1 if stored.format == "MPO" else getattr(stored, "n_frames", 1)
            )  # a camera's previews are no frames
        if frames > 1:
            logger.warning("%s has %d frames, of which all but the first are skipped", source, frames)
        return cls(source, picture, listed_size or picture.size)

    def in_pixels(self, boxes: np.ndarray) -> np.ndarray:
        """[N, 4] corners for its `size`, scaled to its picture."""
        return boxes * np.tile(np.divide(self.picture.size, self.size), 2)

    @property
    def name(self) -> str:
        return str(self.source) if isinstance(self.source, str | PathLike) else "in memory"

    def with_objects(self, boxes: ArrayLike, names: Sequence[str] | None, scores: ArrayLike | None) -> Self:
        """Check a user's boxes, with their classes if any are to be used, and their scores."""
        with blame(f"the boxes of the image {self.name}", TypeError):
            corners = np.array(boxes, float)
            if corners.size and corners.shape[1:] != (4,):
                raise UserError(f"they must have the shape [N, 4], not {list(corners.shape)}")
            corners = corners.reshape(-1, 4)
            names = [""] * len(corners) if names is None else names
            if isinstance(names, str) or len(names) != len(corners) or not all(isinstance(n, str) for n in names):
                raise UserError("this model needs the name of a class for each box")
            sureness = np.ones(len(corners)) if scores is None else np.array(scores, float).reshape(len(corners))
            if not ((sureness >= 0) & (sureness <= 1)).all():
                raise UserError("a score is not between 0 and 1")
            validated(_split([self], [corners], [np.ones(len(corners), np.int64)], _ONE_CLASS))
        return replace(self, objects=Objects(corners, np.array(list(map(str, names)), object), sureness))


def as_split(
    photos: Sequence[PhotoInput], boxes: Sequence[np.ndarray], labels: Sequence[np.ndarray], vocabulary: Vocabulary
) -> Annotations:
    """The photos as a split that holds their pixels in place of files. A box whose label is 0 is left out."""
    known = [own[numbers > 0] for own, numbers in zip(boxes, labels, strict=True)]
    return with_corners_in_order(_split(photos, known, [numbers[numbers > 0] for numbers in labels], vocabulary))


def _split(
    photos: Sequence[PhotoInput], boxes: Sequence[np.ndarray], labels: Sequence[np.ndarray], vocabulary: Vocabulary
) -> Annotations:
    return Annotations(
        vocabulary=vocabulary,
        image_ids=np.array([photo.name for photo in photos]),
        files=np.fromiter((photo.picture for photo in photos), object),
        sizes=np.array([photo.size for photo in photos], np.float32),
        object_counts=np.array([len(own) for own in boxes]),
        boxes=np.concatenate(boxes).astype(np.float32),
        labels=np.concatenate(labels),
        relations=Relations.hard(np.zeros(0), np.zeros(0)),
    )


def as_picture(photo: Photo) -> Image.Image:
    """As upright RGB. An array is [height, width] or [height, width, 1, 3 or 4], of bytes or of floats from 0 to 1."""
    if isinstance(photo, str | PathLike):
        return read_picture(Path(photo))
    if isinstance(photo, Image.Image):
        with blame("the PIL image"):  # its pixels may not have been read yet
            return read_picture(photo)
    if not hasattr(photo, "__array__"):
        raise UserError(f"an image must be a path, a PIL image or an array, not {type(photo).__name__}")
    return read_picture(Image.fromarray(_as_bytes(np.asarray(photo))))


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    if not pixels.size or pixels.ndim not in (2, 3) or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise UserError(f"an image's array must have the shape [height, width, 3], not {list(pixels.shape)}")
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    white = 255 if pixels.dtype.kind in "iu" else 1
    if pixels.dtype.kind not in "iufb" or not 0 <= pixels.min() <= pixels.max() <= white:
        raise UserError("an image's array must hold whole numbers from 0 to 255, or floats from 0 to 1")
    return pixels.astype(np.uint8) if white == 255 else (255 * pixels.astype(np.float32)).round().astype(np.uint8)
