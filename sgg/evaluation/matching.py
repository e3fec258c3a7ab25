"""Ranking predicted triplets, and finding how early in that ranking each true relation is hit."""

import numpy as np

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.evaluation.predictions import Predictions
from sgg.ragged import offsets_of, owners_of, rank_within
from sgg.tasks import Task

TOP = 100  # no metric looks further down a ranking


class HitRanks:
    """[R] for each true relation, the rank from 0 of the first triplet that matches it, or TOP.

    With given boxes, an image's predicted objects must be its annotated ones in their order, or none at all.
    """

    def __init__(self, truth: Annotations, predictions: Predictions, task: Task, iou_threshold: float) -> None:
        self._truth, self._iou_threshold = truth, iou_threshold
        self._images = images = owners_of(predictions.pair_counts)
        rows = predictions.pairs + offsets_of(predictions.object_counts)[images, None]
        self._pairs, self._boxes, self._labels = rows, predictions.boxes, predictions.labels
        if task is not Task.SGDET:
            self._pairs = predictions.pairs + truth.object_offsets[images, None]
            self._boxes, self._labels = truth.clipped_boxes, truth.labels
        if task is Task.SGCLS:
            self._labels = np.zeros_like(truth.labels)
            self._labels[self._pairs] = predictions.labels[rows]
        self._confidence = np.ones(len(rows), np.float32) if task is Task.PREDCLS else predictions.scores[rows].prod(1)

        self._foreground = predictions.predicate_scores[:, 1:]
        self._best = self._foreground.argmax(axis=1)
        self._scores = self._foreground[np.arange(len(rows)), self._best] * self._confidence
        self._ranked = _top_rows(np.arange(len(rows)), images, self._scores, len(truth))

    def constrained(self) -> np.ndarray:
        """Each pair offers its best predicate."""
        return self._first_hits(self._ranked)

    def unconstrained(self) -> np.ndarray:
        """Each pair offers every predicate. No triplet outscores its pair's best, so only the top pairs matter."""
        if not len(self._pairs):
            return self.constrained()
        # The reference leaves ties to an unstable sort. Here the better pair wins, and then the later predicate.
        ranked, count = self._ranked, self._foreground.shape[1]
        candidates = self._foreground[ranked, ::-1] * self._confidence[ranked][..., None]
        candidates[ranked < 0] = -1
        slots, from_last = np.divmod(_top_columns(candidates.reshape(len(ranked), -1)), count)
        return self._first_hits(np.take_along_axis(ranked, slots, axis=1), count - from_last)

    def annotated(self) -> np.ndarray:
        """As constrained, among the annotated pairs alone. It needs given boxes."""
        grid = self._truth.grid
        is_annotated = np.zeros(grid.size, dtype=bool)
        is_annotated[grid.cells(self._truth.relations.pairs)] = True
        rows = np.flatnonzero(is_annotated[grid.cells(self._pairs)])
        return self._first_hits(_top_rows(rows, self._images, self._scores, len(self._truth)))

    def _first_hits(self, ranked: np.ndarray, predicates: np.ndarray | None = None) -> np.ndarray:
        """`ranked` [B, TOP] lists each image's pairs, padded with -1. They offer their best, or else `predicates`."""
        truth, ranks = self._truth, np.full(len(self._truth.relations), TOP)
        if not len(self._pairs):
            return ranks
        offered = np.where(ranked < 0, -1, self._best[ranked] + 1 if predicates is None else predicates)
        relation, rank = np.nonzero(offered[truth.relation_images] == truth.relations.predicates[:, None])
        true, found = truth.relations.pairs[relation], self._pairs[ranked[truth.relation_images[relation], rank]]
        same = (truth.labels[true] == self._labels[found]).all(axis=1)
        relation, rank, true, found = relation[same], rank[same], true[same], found[same]
        hit = (box_ops.iou(truth.clipped_boxes[true], self._boxes[found]) >= self._iou_threshold).all(axis=1)
        np.minimum.at(ranks, relation[hit], rank[hit])
        return ranks


def _top_rows(rows: np.ndarray, images: np.ndarray, scores: np.ndarray, image_count: int) -> np.ndarray:
    """[B, TOP] each image's best `rows`, best first, padded with -1."""
    ranks = rank_within(images[rows], -scores[rows])
    rows, ranks = rows[ranks < TOP], ranks[ranks < TOP]
    table = np.full((image_count, TOP), -1)
    table[images[rows], ranks] = rows
    return table


def _top_columns(scores: np.ndarray) -> np.ndarray:
    """[B, TOP] the columns of each row's best scores, best first. Of equal scores the earlier column wins."""
    cutoff = np.partition(scores, -TOP, axis=1)[:, -TOP, None]
    rows, columns = np.nonzero((scores >= cutoff) & (scores >= 0))
    top = _top_rows(np.arange(len(rows)), rows, scores[rows, columns], len(scores))
    return np.where(top < 0, scores.shape[1] - 1, columns[top])  # a row that falls short ends in padding
