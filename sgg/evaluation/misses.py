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
    seen_as: np.ndarray  # [R, 2] `classes_seen` of its subject and its object; -1 in the files of earlier releases

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = read_arrays(path)
        with blame(path, KeyError):
            unknown = np.full((len(arrays["said"]), 2), -1)
            return cls(arrays["outcomes"], arrays["said"], arrays.get("seen_as", unknown))


def explain_misses(
    truth: Annotations,
    ranks: np.ndarray,
    seen_as: np.ndarray,
    best: Triplets,
    best_counts: np.ndarray,
    iou_threshold: float,
) -> Misses:
    """`ranks` [R] are the relations' hit ranks, and `seen_as` [N] comes from `classes_seen`.

    `best` holds each image's best triplets in order, `best_counts` [B] of them.
    """
    relations, is_found = truth.relations, seen_as == truth.labels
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
    return Misses(outcomes.astype(np.uint8), said, seen_as[relations.pairs].astype(np.int32))


def classes_seen(truth: Annotations, predictions: Predictions, task: Task, iou_threshold: float) -> np.ndarray:
    """[N] the class predicted at each true object's box: its own if any, else the surest, or 0 if no box is there."""
    if task is Task.PREDCLS:
        return truth.labels
    counts, boxes = predictions.object_counts, predictions.boxes
    if task is Task.SGCLS:
        boxes = truth.clipped_boxes[counts[truth.object_images] > 0]
    true, found = pairs_within(truth.object_images, counts)
    is_there = (predictions.scores[found] > 0) & (box_ops.iou(truth.clipped_boxes[true], boxes[found]) >= iou_threshold)
    true, found = true[is_there], found[is_there]
    labels = predictions.labels[found]
    best_first = np.lexsort((-predictions.scores[found], labels != truth.labels[true]))
    objects, best = np.unique(true[best_first], return_index=True)
    seen = np.zeros_like(truth.labels)
    seen[objects] = labels[best_first[best]]
    return seen
