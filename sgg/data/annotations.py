"""A whole split as flat arrays."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property
from itertools import zip_longest
from numbers import Real
from pathlib import Path
from typing import Self

import numpy as np

from sgg import boxes as box_ops
from sgg.data.mirrors import count_sides, mirror_predicates
from sgg.errors import UserError
from sgg.files import fingerprint
from sgg.ragged import PairGrid, offsets_of, owners_of, rows_of

BACKGROUND = "__background__"
MAX_NAMES = 50_000  # of the classes, and of the predicates
MAX_SCORES_PER_BATCH = 25_000_000  # pairs x predicates: 100 MB, of which scoring holds a few copies


def is_name(value: object) -> bool:
    """Text or a number can name a class. null, a list or an empty text is a slip in making the file."""
    if isinstance(value, str):
        return bool(value.strip())
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


@dataclass(frozen=True)
class Vocabulary:
    """The names of a data set's labels. A name's place is its label, and label 0 of each list is the background.

    Attributes:
        classes: The objects' classes.
        predicates: The relations' predicates.
    """

    classes: tuple[str, ...]
    predicates: tuple[str, ...]

    @classmethod
    def of(cls, classes: Iterable[object], predicates: Iterable[object]) -> Self:
        """From a file's lists, which have the background first. Data for a detector may have no other predicate."""
        return cls(_names(classes, "classes", fewest=1), _names(predicates, "predicates", fewest=0))

    def require_same(self, data: "Vocabulary") -> None:
        """Refuse a model of this vocabulary for data of another. Predicates count only if `data` has any."""
        kinds = [
            ("class", self.classes, data.classes),
            ("predicate", self.predicates, data.predicates or self.predicates),
        ]
        for kind, ours, theirs in kinds:
            for label, (own, other) in enumerate(zip_longest(ours, theirs)):
                if own != other:
                    raise UserError(
                        f"its {kind} {label} is {own!r}, but the data set's is {other!r}; "
                        "give data that lists the same names in the same order, or train again"
                    )


def _names(values: Iterable[object], kind: str, fewest: int) -> tuple[str, ...]:
    values = list(values)
    if not fewest <= len(values) - 1 <= MAX_NAMES:
        raise UserError(f"it lists {max(len(values) - 1, 0):,} {kind}, where 1 to {MAX_NAMES:,} are expected")
    for value in values[1:]:
        if not is_name(value):
            raise UserError(f"one of its {kind} has no name, but {value!r}")
    names = tuple(map(str, values))
    name, copies = Counter(names).most_common(1)[0]
    if copies > 1:
        raise UserError(f"{name!r} is listed twice")
    return names


class Origin(IntEnum):
    """Where a relation's label came from. A DROPPED row is trained neither as its label nor as background."""

    ANNOTATED = 0
    MINED = 1
    CORRECTED = 2
    DROPPED = 3  # left out of the loss: neither its label nor background


@dataclass(frozen=True)
class Relations:
    """R labels of pairs, one in each row, so a pair with several labels has several rows.

    Index it with an array of rows or a mask to select some, and join two with `+`.

    Attributes:
        ids: [R] numbers that stay the same through selection and cleaning.
        pairs: [R, 2] the subject and the object, as rows of the split's objects.
        predicates: [R] the labels.
        second_predicates: [R] the other predicate of a soft label.
        second_shares: [R] that predicate's share of the label, which is 0 for a hard one.
        origins: [R] the `Origin` of each.
    """

    ids: np.ndarray
    pairs: np.ndarray
    predicates: np.ndarray
    second_predicates: np.ndarray
    second_shares: np.ndarray
    origins: np.ndarray

    @classmethod
    def hard(
        cls, pairs: np.ndarray, predicates: np.ndarray, origin: Origin = Origin.ANNOTATED, first_id: int = 0
    ) -> Self:
        """Make relations with hard labels.

        Args:
            pairs: [R, 2] the subject and the object, as rows of the split's objects.
            predicates: [R] their labels.
            origin: That of every row.
            first_id: The ids count up from it. To add the result to a split, start above the split's own ids.
        """
        count = len(predicates)
        return cls(
            ids=np.arange(first_id, first_id + count),
            pairs=pairs.astype(np.int64).reshape(count, 2),
            predicates=predicates.astype(np.int64),
            second_predicates=np.zeros(count, np.int64),
            second_shares=np.zeros(count, np.float32),
            origins=np.full(count, origin, np.int8),
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """Give every field by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def label_mass(self, predicates: int, weights: np.ndarray | float = 1) -> np.ndarray:
        """Sum the rows' `weights` into [predicates], with a soft label shared between its two predicates."""
        first = np.bincount(self.predicates, weights * (1 - self.second_shares), predicates)
        return first + np.bincount(self.second_predicates, weights * self.second_shares, predicates)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(**{name: array[rows] for name, array in self.arrays().items()})

    def __add__(self, other: "Relations") -> Self:
        theirs = other.arrays()
        return type(self)(**{name: np.concatenate([ours, theirs[name]]) for name, ours in self.arrays().items()})


@dataclass(frozen=True)
class Annotations:
    """A split, or some of its images: I images with their N objects and R relations, both in the images' order.

    Its length is I. Its arrays are shared, so never write into them: `select` and `with_relations` give new splits.

    Attributes:
        vocabulary: The names of the labels.
        image_ids: [I] strings.
        files: [I] the images' paths, as Python strings.
        sizes: [I, 2] width and height.
        object_counts: [I] the number of objects in each image.
        boxes: [N, 4] inclusive corners in pixels, as annotated, so perhaps past the image's edge.
        labels: [N] the objects' classes.
        relations: The labelled pairs, which index into the N objects.
        mended: The ids of the images in which a box's corners were put in order.
        left_out: The ids of the images that the files list, but that the benchmark does not use.
        ignores_exif: The boxes were drawn on the pixels as they are stored, however a camera marked them.
    """

    vocabulary: Vocabulary
    image_ids: np.ndarray
    files: np.ndarray
    sizes: np.ndarray
    object_counts: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    relations: Relations
    mended: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    ignores_exif: bool = False

    def __len__(self) -> int:
        return len(self.image_ids)

    def __repr__(self) -> str:
        return f"<Annotations of {len(self)} images, {len(self.labels)} objects and {len(self.relations)} relations>"

    @cached_property
    def object_offsets(self) -> np.ndarray:
        """[I + 1] the row of each image's first object, and then N."""
        return offsets_of(self.object_counts)

    @cached_property
    def object_images(self) -> np.ndarray:
        """[N] each object's image."""
        return owners_of(self.object_counts)

    @cached_property
    def relation_images(self) -> np.ndarray:
        """[R] each relation's image."""
        return self.object_images[self.relations.pairs[:, 0]]

    @cached_property
    def relation_counts(self) -> np.ndarray:
        """[I] the number of relations in each image."""
        return np.bincount(self.relation_images, minlength=len(self))

    @cached_property
    def relation_offsets(self) -> np.ndarray:
        """[I + 1] the row of each image's first relation, and then R."""
        return offsets_of(self.relation_counts)

    @cached_property
    def clipped_boxes(self) -> np.ndarray:
        """[N, 4] the boxes clipped to their images, as models and metrics see them. No box is removed."""
        return box_ops.clip(self.boxes, self.sizes[self.object_images])

    @cached_property
    def grid(self) -> PairGrid:
        """Every ordered pair of objects within an image. `grid.cells(pairs)` gives each pair a number of its own."""
        return PairGrid(self.object_counts)

    @cached_property
    def mirrors(self) -> np.ndarray:
        """[predicates] what each becomes in a flipped image, or NO_MIRROR. Only people's labels are asked."""
        relations, names = self.relations[self.relations.origins == Origin.ANNOTATED], self.vocabulary.predicates
        subjects, objects = self.boxes[relations.pairs.T]
        return mirror_predicates(names, count_sides(subjects, objects, relations.predicates, len(names)))

    @cached_property
    def boxes_fingerprint(self) -> str:
        return fingerprint(self.sizes, self.object_counts, self.boxes)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that is annotated. Paths and pixels do not count."""
        names = (self.vocabulary.classes, self.vocabulary.predicates, self.image_ids.tolist())
        return fingerprint(names, self.boxes_fingerprint, self.labels, *self.relations.arrays().values())

    def path(self, image: int) -> Path:
        return Path(self.files[image])

    def with_relations(self, relations: Relations) -> Self:
        """Give the same images and objects with other relations, which it sorts by image."""
        order = np.argsort(self.object_images[relations.pairs[:, 0]], kind="stable")
        return replace(self, relations=relations[order])

    def with_objects(self, counts: np.ndarray, boxes: np.ndarray, labels: np.ndarray) -> Self:
        """Give the same images with other objects, such as detected ones, and no relations."""
        return replace(self, object_counts=counts, boxes=boxes, labels=labels, relations=self.relations[np.arange(0)])

    def select(self, images: np.ndarray | list[int]) -> Self:
        """Give the images with these rows, in that order. Their pairs then index into the new split's objects."""
        images = np.asarray(images)
        objects = rows_of(self.object_offsets, images)
        relations = self.relations[rows_of(self.relation_offsets, images)]
        counts = self.object_counts[images]
        shift = np.repeat(offsets_of(counts)[:-1] - self.object_offsets[images], self.relation_counts[images])
        return replace(
            self,
            image_ids=self.image_ids[images],
            files=self.files[images],
            sizes=self.sizes[images],
            object_counts=counts,
            boxes=self.boxes[objects],
            labels=self.labels[objects],
            relations=replace(relations, pairs=relations.pairs + shift[:, None]),
        )

    def only(self, used: np.ndarray) -> Self:
        """The images that are `used` [I], with the others noted as left out."""
        left_out = (*self.left_out, *self.image_ids[~used].tolist())
        return replace(self.select(np.flatnonzero(used)), left_out=left_out)

    def batches(self, size: int, pair_counts: np.ndarray, start: int = 0) -> list[np.ndarray]:
        """The images' rows in runs of `size`, or in shorter ones where their `pair_counts` [I] would fill memory."""
        most_pairs = MAX_SCORES_PER_BATCH // max(len(self.vocabulary.predicates), 64)
        ends = offsets_of(pair_counts)
        batches = []
        while start < len(self):
            fitting = int(np.searchsorted(ends, ends[start] + most_pairs, side="right")) - 1
            stop = min(start + size, max(fitting, start + 1))
            batches.append(np.arange(start, stop))
            start = stop
        return batches

    def chunks(self, size: int) -> Iterator[Self]:
        """Yield the split in parts of `size` images."""
        for start in range(0, len(self), size):
            yield self.select(np.arange(start, min(start + size, len(self))))
