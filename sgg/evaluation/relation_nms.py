"""Relation NMS (Lin et al., 2022): pairs of near-identical boxes must offer different predicates."""

from itertools import pairwise

import numpy as np

from sgg import boxes as box_ops
from sgg.ragged import offsets_of


def predicates_after_nms(
    predicate_scores: np.ndarray, ends: np.ndarray, classes: np.ndarray, pair_counts: np.ndarray, iou_threshold: float
) -> np.ndarray:
    """[P] the predicate that each pair offers, or 0 if its rivals have taken them all.

    `ends` [P, 2, 4] and `classes` [P, 2] are those of each pair's subject and object. Two pairs of an image are rivals
    if both classes agree and both boxes reach `iou_threshold`. The best score chooses first.
    """
    predicates = predicate_scores[:, 1:].argmax(axis=1) + 1
    class_pairs = classes[:, 0] * (int(classes.max(initial=0)) + 1) + classes[:, 1]
    for start, end in pairwise(offsets_of(pair_counts)):
        kinds = class_pairs[start:end]
        order = np.argsort(kinds, kind="stable")
        for alike in np.split(start + order, np.flatnonzero(np.diff(kinds[order])) + 1):
            if len(alike) > 1:
                _choose_in_turn(predicates, alike, predicate_scores, ends, iou_threshold)
    return predicates


def _choose_in_turn(
    predicates: np.ndarray, pairs: np.ndarray, predicate_scores: np.ndarray, ends: np.ndarray, iou_threshold: float
) -> None:
    """Among `pairs`, which have the same classes. Only the rivals of a pair that has chosen look for a new best."""
    scores = predicate_scores[pairs].astype(float)
    scores[:, 0] = 0
    best = scores.max(axis=1)
    for _ in pairs:
        chooser = best.argmax()
        predicates[pairs[chooser]] = taken = scores[chooser].argmax()
        best[chooser] = -1
        rivals = (box_ops.iou(ends[pairs[chooser]], ends[pairs]) >= iou_threshold).all(axis=1) & (best >= 0)
        scores[rivals, taken] = 0
        best[rivals] = scores[rivals].max(axis=1)
