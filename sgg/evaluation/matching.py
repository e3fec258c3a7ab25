"""Ranking predicted triplets, and finding how early in that ranking each true relation is hit."""

from dataclasses import dataclass

import numpy as np

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.evaluation.predictions import Predictions
from sgg.ragged import offsets_of, owners_of, rank_within
from sgg.tasks import Task

TOP = 100  # no metric looks further down a ranking


@dataclass(frozen=True)
class HitRanks:
    """[R] for each true relation, the rank from 0 of the first triplet that matches it, or TOP."""

    constrained: np.ndarray  # each pair offers its best predicate
    unconstrained: np.ndarray  # each pair offers every predicate
    annotated: np.ndarray | None  # as constrained, among the annotated pairs alone; None when boxes are detected


def hit_ranks(truth: Annotations, predictions: Predictions, task: Task, iou_threshold: float) -> HitRanks:
    """With given boxes, an image's predicted objects must be its annotated ones in their order, or none at all."""
    if not len(predictions.pairs):
        missed = np.full(len(truth.relations), TOP)
        return HitRanks(missed, missed, None if task is Task.SGDET else missed)

    images = owners_of(predictions.pair_counts)
    rows = predictions.pairs + offsets_of(predictions.object_counts)[images, None]
    if task is Task.SGDET:
        pairs, boxes, labels = rows, predictions.boxes, predictions.labels
    else:
        pairs, boxes, labels = predictions.pairs + truth.object_offsets[images, None], truth.clipped_boxes, truth.labels
    if task is Task.SGCLS:
        labels = np.zeros_like(labels)
        labels[pairs] = predictions.labels[rows]
    confidence = np.ones(len(rows), np.float32) if task is Task.PREDCLS else predictions.scores[rows].prod(axis=1)

    def first_hits(ranked: np.ndarray, predicates: np.ndarray) -> np.ndarray:
        """`ranked` and `predicates` [B, TOP] list each image's triplets. A row of -1 is padding."""
        offered = np.where(ranked < 0, -1, predicates)[truth.relation_images]
        relation, rank = np.nonzero(offered == truth.relations.predicates[:, None])
        true, found = truth.relations.pairs[relation], pairs[ranked[truth.relation_images[relation], rank]]
        same = (truth.labels[true] == labels[found]).all(axis=1)
        relation, rank, true, found = relation[same], rank[same], true[same], found[same]
        hit = (box_ops.iou(truth.clipped_boxes[true], boxes[found]) >= iou_threshold).all(axis=1)
        ranks = np.full(len(truth.relations), TOP)
        np.minimum.at(ranks, relation[hit], rank[hit])
        return ranks

    foreground = predictions.predicate_scores[:, 1:]
    best = foreground.argmax(axis=1)
    scores = foreground[np.arange(len(best)), best] * confidence
    ranked = _top_rows(np.arange(len(best)), images, scores, len(truth))

    # No triplet outscores its pair's best, so the top triplets all belong to the top pairs.
    # The reference leaves ties to an unstable sort. Here the better pair wins, and then the later predicate.
    candidates = foreground[ranked, ::-1] * confidence[ranked][..., None]
    candidates[ranked < 0] = -1
    slots, from_last = np.divmod(_top_columns(candidates.reshape(len(truth), -1)), foreground.shape[1])
    unconstrained = first_hits(np.take_along_axis(ranked, slots, axis=1), foreground.shape[1] - from_last)

    annotated = None
    if task is not Task.SGDET:
        is_annotated = np.zeros(truth.grid.size, dtype=bool)
        is_annotated[truth.grid.cells(truth.relations.pairs)] = True
        among = _top_rows(np.flatnonzero(is_annotated[truth.grid.cells(pairs)]), images, scores, len(truth))
        annotated = first_hits(among, best[among] + 1)
    return HitRanks(first_hits(ranked, best[ranked] + 1), unconstrained, annotated)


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
