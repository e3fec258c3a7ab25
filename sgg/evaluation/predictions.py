"""What a model says of some images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from sgg.evaluation.triplets import likeliest_predicates, pair_scores
from sgg.ragged import offsets_of, owners_of


@dataclass(frozen=True)
class Predictions:
    """What a model says of B images: their N objects and P scored pairs, both in the order of the images.

    Attributes:
        object_counts: [B] the number of objects in each image.
        pair_counts: [B] the same for pairs.
        boxes: [N, 4] corners in the original image's pixels.
        labels: [N] the objects' classes.
        scores: [N] how sure each class is.
        pairs: [P, 2] the subject and the object, counted from their own image's first object, unlike `pair_rows`.
        predicate_scores: [P, predicates] probabilities, with the background first.
    """

    object_counts: np.ndarray
    pair_counts: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    pairs: np.ndarray
    predicate_scores: np.ndarray

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Put the predictions of several batches one after another."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @property
    def pair_images(self) -> np.ndarray:
        """[P] each pair's image."""
        return owners_of(self.pair_counts)

    @cached_property
    def pair_rows(self) -> np.ndarray:
        """[P, 2] each pair's subject and object, as rows of all N objects."""
        return self.pairs + np.repeat(offsets_of(self.object_counts)[:-1], 2 * self.pair_counts).reshape(-1, 2)

    @cached_property
    def pair_scores(self) -> np.ndarray:
        """[P] the subject's score times the object's."""
        return pair_scores(self.scores, self.pair_rows)

    @cached_property
    def best_predicates(self) -> tuple[np.ndarray, np.ndarray]:
        """[P] each pair's likeliest predicate other than the background, and [P] its probability."""
        return likeliest_predicates(self.predicate_scores)

    def images(self) -> Iterator[dict[str, np.ndarray]]:
        """Yield each image's `boxes`, `labels`, `scores`, `pairs` and `predicate_scores`, by name."""
        object_offsets, pair_offsets = offsets_of(self.object_counts), offsets_of(self.pair_counts)
        for image in range(len(self.object_counts)):
            objects, pairs = slice(*object_offsets[image : image + 2]), slice(*pair_offsets[image : image + 2])
            yield {
                "boxes": self.boxes[objects],
                "labels": self.labels[objects],
                "scores": self.scores[objects],
                "pairs": self.pairs[pairs],
                "predicate_scores": self.predicate_scores[pairs],
            }
