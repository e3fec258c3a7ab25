"""How a triplet is scored, and when two triplets match. The metrics, the graphs and the report share these rules."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sgg import boxes as box_ops

_SCORES_IN_CACHE = 2**16


def pair_scores(object_scores: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """[P] the subject's score times the object's. A triplet's score is this times its predicate's probability."""
    return object_scores[pairs[:, 0]] * object_scores[pairs[:, 1]]


def best_predicates(predicate_scores: np.ndarray, of_pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The graph constraint: each pair offers only its likeliest predicate other than the background.

    `predicate_scores` is [P, predicates] with the background first, and `of_pairs` [P] comes from `pair_scores`.
    Returns [P] those predicates and [P] the scores of their triplets.
    """
    predicates, probabilities = likeliest_predicates(predicate_scores)
    return predicates, probabilities * of_pairs


def likeliest_predicates(
    predicate_scores: np.ndarray, gains: np.ndarray | None = None, rows: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """[P] each pair's best predicate other than the background, and [P] its score. `rows` chooses some pairs.

    With `gains` [predicates - 1], the scores are multiplied by those first.
    """
    count = len(predicate_scores if rows is None else rows)
    predicates, step = np.empty(count, np.int64), _SCORES_IN_CACHE // predicate_scores.shape[1] + 1
    for start in range(0, count, step):
        chosen = slice(start, start + step)
        block = predicate_scores[chosen] if rows is None else predicate_scores.take(rows[chosen], axis=0)
        foreground = block[:, 1:] if gains is None else block[:, 1:] * gains
        foreground.argmax(axis=1, out=predicates[chosen])
    best = predicate_scores[np.arange(count) if rows is None else rows, predicates + 1]
    return predicates + 1, best if gains is None else best * gains[predicates]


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
    first, second = true[candidates[:, 0]], found[candidates[:, 1]]
    agree = (first.classes == second.classes).all(axis=1) & (first.predicates == second.predicates)
    overlaps = box_ops.iou(first.boxes[agree], second.boxes[agree]).min(axis=1)
    close = overlaps >= iou_threshold
    matches = candidates[agree][close]
    return _greedy_assignment(matches, overlaps[close]) if one_to_one else matches


def _greedy_assignment(matches: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    """Of true triplets that overlap a found one equally, the first is taken."""
    finder_of: dict[int, int] = {}
    used = set()
    for true, found in matches[np.lexsort((matches[:, 0], -overlaps, matches[:, 1]))].tolist():
        if true not in finder_of and found not in used:
            finder_of[true] = found
            used.add(found)
    return np.array(list(finder_of.items()), np.int64).reshape(-1, 2)
