"""How a triplet is scored, and when two triplets match. The metrics, the graphs and the report share these rules."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sgg import boxes as box_ops


def pair_scores(object_scores: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """[P] the subject's score times the object's. A triplet's score is this times its predicate's probability."""
    return object_scores[pairs[:, 0]] * object_scores[pairs[:, 1]]


def triplet_scores(probabilities: np.ndarray, of_pairs: np.ndarray) -> np.ndarray:
    """Their product, which is 0 only if one of them is. Such a triplet is no prediction, but an unlikely one is."""
    scores = probabilities * of_pairs
    if scores.min(initial=1) == 0:
        scores[(scores == 0) & (probabilities > 0) & (of_pairs > 0)] = np.finfo(scores.dtype).smallest_subnormal
    return scores


def best_predicates(predicate_scores: np.ndarray, of_pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The graph constraint: each pair offers only its likeliest predicate other than the background.

    `predicate_scores` is [P, predicates] with the background first, and `of_pairs` [P] comes from `pair_scores`.
    Returns [P] those predicates and [P] the scores of their triplets.
    """
    predicates, probabilities = likeliest_predicates(predicate_scores)
    return predicates, triplet_scores(probabilities, of_pairs)


def likeliest_predicates(
    predicate_scores: np.ndarray, gains: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """[P] each pair's best predicate other than the background, and [P] its score.

    With `gains` [predicates - 1], the scores are multiplied by those first.
    """
    count, width = predicate_scores.shape
    predicates, step = np.empty(count, np.int64), rows_in_cache(width)
    # The background gets a factor of 0, and each row its own copy: numpy is far quicker on whole, like-shaped arrays.
    factors = np.zeros((min(step, count) or 1, width), np.float32)
    factors[:, 1:] = 1 if gains is None else gains
    for start in range(0, count, step):
        block = predicate_scores[start : start + step]
        (block * factors[: len(block)]).argmax(axis=1, out=predicates[start : start + step])
    predicates = np.maximum(predicates, 1)  # the background wins only where all scores are 0
    return predicates, predicate_scores[np.arange(count), predicates] * factors[0, predicates]


def rows_in_cache(width: int) -> int:
    """How many rows of scores stay in the processor's cache between two operations."""
    return 2**15 // width + 1


@dataclass(frozen=True)
class Triplets:
    """T triplets with their boxes. Classes and predicates may be labels or names."""

    classes: np.ndarray  # [T, 2] of the subject and the object
    predicates: np.ndarray  # [T]
    boxes: np.ndarray  # [T, 2, 4]

    @classmethod
    def of(cls, classes: np.ndarray, boxes: np.ndarray, pairs: np.ndarray, predicates: np.ndarray) -> Self:
        """From N objects' `classes` and `boxes`, and T `pairs` of them."""
        return cls(classes[pairs], predicates, boxes[pairs])

    def __len__(self) -> int:
        return len(self.predicates)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.classes[rows], self.predicates[rows], self.boxes[rows])

    def as_phrases(self) -> Self:
        """For phrase detection: the union box stands for both ends."""
        unions = box_ops.union(self.boxes[:, :1], self.boxes[:, 1:])
        return replace(self, boxes=unions.repeat(2, axis=1))


def find_hits(
    true: Triplets, found: Triplets, candidates: np.ndarray, iou_threshold: float, *, one_to_one: bool
) -> np.ndarray:
    """[H, 2] those `candidates` [C, 2], each a row of `true` and a row of `found`, in which the second hits the first.

    They match if the predicate and both classes agree and both boxes reach `iou_threshold`. Every match is a hit,
    unless it is `one_to_one`: then the `found` triplets choose in their order, and each takes the one true triplet
    that is still free and that it overlaps most.
    """
    first, second = candidates.T
    agree = true.predicates[first] == found.predicates[second]
    for end in (0, 1):
        agree &= true.classes[first, end] == found.classes[second, end]
    overlaps = box_ops.iou(true.boxes[first[agree]], found.boxes[second[agree]]).min(axis=1)
    close = overlaps >= iou_threshold
    matches = candidates[agree][close]
    return greedy_assignment(matches, overlaps[close]) if one_to_one else matches


def greedy_assignment(matches: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    """[H, 2] those `matches` [M, 2] of a true and a found thing that remain if the found ones choose in their order.

    Each takes the free true one that it overlaps most, and of equal ones the first.
    """
    finder_of: dict[int, int] = {}
    used = set()
    for true, found in matches[np.lexsort((matches[:, 0], -overlaps, matches[:, 1]))].tolist():
        if true not in finder_of and found not in used:
            finder_of[true] = found
            used.add(found)
    return np.array(list(finder_of.items()), np.int64).reshape(-1, 2)
