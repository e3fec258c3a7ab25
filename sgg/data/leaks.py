"""Finding the test images that a model was trained on, whatever split or data set they came from."""

import base64
import os
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.data.images import content_marks
from sgg.errors import UserError
from sgg.ragged import owners_of, spans

TRAINING = "the images of the training split"

# Many sets number each split's files from 0, so a name alone proves nothing. `name` is a CRC of the file's stem, seeded
# with the number of boxes, so both must agree. `layout` is the mean of the boxes, in 255ths of the image, and so
# survives resizing. `contents` is 0 for a file that is not there. Checkpoints store these bytes.
_MARK = np.dtype([("name", "<u4"), ("layout", "u1", 4), ("contents", "<u8")])
_LAYOUT_TOLERANCE = 2
_MOST_COPIES = 3  # a file that training has more often is a placeholder, and such a name a frame's number
_STRANGERS, _RARE_LAYOUT, _TIMES_CHANCE = 256, 0.02, 10
_FEWEST_SHARED_BOXES = 2
_FEWEST_RENAMED = 5  # images. A tiny made-up set reuses its ids and boxes without copying any image


@dataclass(frozen=True)
class ImageMarks:
    """Sixteen bytes an image, by which it can be known again."""

    marks: np.ndarray
    split: Annotations | None = None  # where it is at hand, it tells more than a checkpoint has room for

    @classmethod
    def of(cls, split: Annotations) -> Self:
        marks, counts = np.zeros(len(split), _MARK), split.object_counts
        stems = (os.path.splitext(os.path.basename(file))[0] for file in split.files)
        marks["name"] = [
            zlib.crc32(os.fsencode(stem), count) for stem, count in zip(stems, counts.tolist(), strict=True)
        ]
        shares = split.clipped_boxes / box_ops.per_corner(split.sizes)[split.object_images]
        sums = np.stack([np.bincount(split.object_images, column, len(split)) for column in shares.T], axis=1)
        marks["layout"] = np.rint(255 * sums / counts.clip(min=1)[:, None])
        marks["contents"] = content_marks(split)
        return cls(marks, split)

    @classmethod
    def union(cls, parts: Iterable[Self]) -> Self:
        return cls(np.unique(np.concatenate([np.zeros(0, _MARK), *(part.marks for part in parts)])))

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(np.frombuffer(base64.b64decode(text), _MARK))

    def to_text(self) -> str:
        return base64.b64encode(self.marks.tobytes()).decode()

    def among(self, seen: "ImageMarks") -> np.ndarray:
        """[I] whether each image is one of `seen`: by its bytes, its name and boxes, its path, or its id and boxes."""
        contents, copies = np.unique(seen.marks["contents"], return_counts=True)
        found = np.isin(self.marks["contents"], contents[(contents > 0) & (copies <= _MOST_COPIES)])
        found |= _has_same_name_and_layout(self.marks, seen.marks)
        if self.split is not None and seen.split is not None:
            found |= _has_same_path(self.split, seen.split) | _has_same_id_and_boxes(self.split, seen.split)
        return found


def count_leaked(split: Annotations, leaked: np.ndarray, name: str, trained_on: str, most: float) -> int:
    """The number of the split's images that are `leaked` [I]. More than the share `most` is refused."""
    count = int(leaked.sum())
    if count > most * len(split):
        raise UserError(
            f"{count:,} of the {len(split):,} {name} images, such as {split.path(int(leaked.argmax()))}, are among "
            f"{trained_on}; score on images that the model never saw, or set DATASETS.MAX_LEAKED_SHARE 1 to score these"
        )
    return count


def _has_same_name_and_layout(marks: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """[I] whether each image has a namesake in `seen` with its layout, where that cannot be chance.

    A fixed camera's frames have like layouts whatever their names. So each image is also compared with some images of
    other names, and its layout counts only if they hardly ever have it.
    """
    seen = seen[np.argsort(seen["name"])]
    first, after = (np.searchsorted(seen["name"], marks["name"], side) for side in ("left", "right"))
    namesakes = np.where((after - first <= _MOST_COPIES) & marks["layout"].any(axis=1), after - first, 0)
    own = owners_of(namesakes)
    layouts = marks["layout"][own].astype(np.int16)

    def have_layout(rows: np.ndarray | int) -> np.ndarray:
        return (np.abs(layouts - seen["layout"][rows]) <= _LAYOUT_TOLERANCE).all(axis=1)

    strangers = range(0, len(seen), len(seen) // _STRANGERS + 1)
    chances = np.zeros(len(own))
    for row in strangers:
        chances += (have_layout(row) & (seen["name"][row] != marks["name"][own])) / len(strangers)
    is_rare = chances <= _RARE_LAYOUT
    matches = own[have_layout(spans(first, namesakes)) & is_rare]
    # Among thousands of frames that are numbered alike, a few have even a rare layout by chance.
    return np.isin(np.arange(len(marks)), matches) & (len(matches) > _TIMES_CHANCE * chances[is_rare].sum())


def _has_same_path(split: Annotations, seen: Annotations) -> np.ndarray:
    """[I] whether each image's file is one that `seen` lists, even if it is not there."""
    copies = Counter(map(os.path.abspath, seen.files))
    return np.array([0 < copies[os.path.abspath(file)] <= _MOST_COPIES for file in split.files], bool)


def _has_same_id_and_boxes(split: Annotations, seen: Annotations) -> np.ndarray:
    """[I] whether the image of `seen` with the same id has most of each image's boxes, to the pixel."""
    _, own, theirs = np.intersect1d(split.image_ids, seen.image_ids, return_indices=True)
    if not len(own):
        return np.zeros(len(split), bool)
    namesakes = np.full(len(split), -1)
    namesakes[own] = theirs
    # A box that several images have, as a fixed camera's do, says nothing about any of them.
    known, rows, copies = np.unique(_box_hashes(seen), return_index=True, return_counts=True)
    _, boxes, matches = np.intersect1d(_box_hashes(split), known[copies == 1], return_indices=True)
    images = split.object_images[boxes]
    is_shared = namesakes[images] == seen.object_images[rows[copies == 1][matches]]
    shared = np.bincount(images[is_shared], minlength=len(split))
    found = (shared >= _FEWEST_SHARED_BOXES) & (shared > split.object_counts / 2)
    return found & (found.sum() >= _FEWEST_RENAMED)


def _box_hashes(split: Annotations) -> np.ndarray:
    """[N] a number that differs for any two boxes within 65,536 pixels."""
    return np.rint(split.boxes).astype(np.int64).astype(np.uint16, order="C").view(np.uint64).ravel()
