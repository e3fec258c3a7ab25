"""Why each true relation is missed by its image's best triplets, under the graph constraint."""

from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import Self

import numpy as np

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.errors import blame
from sgg.evaluation.predictions import Predictions
from sgg.evaluation.ranking import TOP
from sgg.evaluation.triplets import Triplets, find_hits
from sgg.files import read_arrays
from sgg.ragged import pairs_within
from sgg.tasks import Task


class Outcome(IntEnum):
    """A miss has the first of the three causes that applies."""

    FOUND = 0
    OBJECT_NOT_FOUND = 1  # no predicted object has the class and the box of its subject, or none those of its object
    RANKED_TOO_LOW = 2  # no pair of such objects is among the image's TOP best
    WRONG_PREDICATE = 3  # one is, but offers another predicate


@dataclass(frozen=True)
class Misses:
    """One row for each of R true relations."""

    outcomes: np.ndarray  # [R] an Outcome
    said: np.ndarray  # [R] the wrong predicate, or 0 with any other outcome

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = read_arrays(path)
        with blame(path, KeyError):
            return cls(arrays["outcomes"], arrays["said"])


def explain_misses(
    truth: Annotations,
    ranks: np.ndarray,
    is_found: np.ndarray,
    best: Triplets,
    best_counts: np.ndarray,
    iou_threshold: float,
) -> Misses:
    """`ranks` [R] are the relations' hit ranks, and `is_found` [N] comes from `objects_found`.

    `best` holds each image's best triplets in order, `best_counts` [B] of them.
    """
    relations = truth.relations
    outcomes = np.where(is_found[relations.pairs].all(axis=1), Outcome.RANKED_TOO_LOW, Outcome.OBJECT_NOT_FOUND)
    outcomes[ranks < TOP] = Outcome.FOUND

    missed = np.flatnonzero(outcomes == Outcome.RANKED_TOO_LOW)
    places, triplets = pairs_within(truth.relation_images[missed], best_counts)
    candidates = np.stack([missed[places], triplets], axis=1)
    # Under VRD's protocol a pair may offer the right predicate, which another relation has taken.
    candidates = candidates[best.predicates[candidates[:, 1]] != relations.predicates[candidates[:, 0]]]
    true = Triplets.of(truth.labels, truth.clipped_boxes, relations.pairs, np.zeros(len(relations)))
    pairs = replace(best, predicates=np.zeros(len(best)))
    matches = find_hits(true, pairs, candidates, iou_threshold, one_to_one=False)

    confused, first_match = np.unique(matches[:, 0], return_index=True)
    outcomes[confused] = Outcome.WRONG_PREDICATE
    said = np.zeros(len(relations), np.int32)
    said[confused] = best.predicates[matches[first_match, 1]]
    return Misses(outcomes.astype(np.uint8), said)


def objects_found(truth: Annotations, predictions: Predictions, task: Task, iou_threshold: float) -> np.ndarray:
    """[N] whether a predicted object has each true object's class and box."""
    if task is Task.PREDCLS:
        return np.ones(len(truth.labels), dtype=bool)
    counts, boxes = predictions.object_counts, predictions.boxes
    if task is Task.SGCLS:
        boxes = truth.clipped_boxes[counts[truth.object_images] > 0]
    true, found = pairs_within(truth.object_images, counts)
    same_class = (truth.labels[true] == predictions.labels[found]) & (predictions.scores[found] > 0)
    true, found = true[same_class], found[same_class]
    is_close = box_ops.iou(truth.clipped_boxes[true], boxes[found]) >= iou_threshold
    return np.bincount(true[is_close], minlength=len(truth.labels)) > 0
