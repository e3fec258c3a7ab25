"""A data set's three splits, and carving a validation split from the training images."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from sgg.data.annotations import Annotations, Vocabulary
from sgg.errors import UserError

DEFAULT_VAL_IMAGES = 5_000
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass(frozen=True)
class Dataset:
    """A split that the files lack has no images."""

    train: Annotations
    val: Annotations
    test: Annotations
    class_ids: Mapping[int | str, int]  # the label of each category id in the files
    spread_over: Annotations | None = None  # all training images, if validation was spread over them
    box_format: str = ""  # as declared for its files, unless the layout fixes it
    image_roots: tuple[str, ...] = ()  # the folders that the listed paths start in; none if they are plain names
    cut_relations: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # by split: so many of so many

    @property
    def vocabulary(self) -> Vocabulary:
        return self.train.vocabulary

    def __getitem__(self, split: str) -> Annotations:
        return {"train": self.train, "val": self.val, "test": self.test}[split]

    def listed_path(self, file: str) -> tuple[str, str]:
        """An image's path as the annotations list it, and the name of the folder that this starts in."""
        for root in self.image_roots or (os.path.dirname(file),):
            if file.startswith(os.path.join(root, "")):
                return file.removeprefix(os.path.join(root, "")), os.path.basename(root)
        return file, ""

    def with_validation(self, count: int, *, from_start: bool) -> Self:
        """With `count` of the training images for validation, in place of any that were carved before."""
        whole = self.spread_over or self.train
        train, val = carve_validation(whole, count, from_start=from_start)
        return replace(self, train=train, val=val, spread_over=None if from_start else whole)


def carve_validation(train: Annotations, count: int, *, from_start: bool = False) -> tuple[Annotations, Annotations]:
    """Split off `count` images that have relations: for -1, VG's 5,000 or a tenth of a smaller set.

    They are spread over the split, unless they are to come `from_start`.
    """
    usable = np.flatnonzero(train.relation_counts if len(train.relations) else train.object_counts)
    if count < 0:
        count = min(DEFAULT_VAL_IMAGES, math.ceil(len(usable) / 10)) if len(usable) > 1 else 0
    if count and count >= len(usable):
        raise UserError(
            f"{len(usable)} training images are labelled, so DATASETS.NUM_VAL_IMAGES {count} leaves none to train on"
        )
    if not from_start:
        # Multiples of the golden ratio fall evenly, and never in step with a file whose labels repeat in a cycle.
        turns = np.arange(len(usable)) * _GOLDEN_RATIO % 1
        first_examples = train.relation_images[np.unique(train.relations.predicates, return_index=True)[1]]
        usable = usable[np.lexsort((turns, np.isin(usable, first_examples)))]
    chosen = np.sort(usable[:count])
    return train.select(np.setdiff1d(np.arange(len(train)), chosen)), train.select(chosen)


def takes_most_of_a_predicate(val: Annotations, train: Annotations) -> bool:
    """Whether carving `val` cost a predicate over half of its examples, and more than twice the split's share."""
    size = len(train.vocabulary.predicates)
    taken, left = (np.bincount(split.relations.predicates, minlength=size) for split in (val, train))
    shares = taken / (taken + left).clip(min=1)
    return bool((shares > max(0.5, 2 * len(val) / max(len(val) + len(train), 1))).any() or (shares == 1).any())
