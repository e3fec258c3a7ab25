"""Ranking a batch at many trade-offs of expected-recall decoding, without decoding every pair at each."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from sgg.evaluation.decoding import Decoding, expected_recall_gains
from sgg.evaluation.predictions import Predictions
from sgg.evaluation.ranking import TOP, Ranking, take_padded, top_rows
from sgg.evaluation.triplets import likeliest_predicates, rows_in_cache, triplet_scores
from sgg.ragged import offsets_of

# Bounds are widened by these, so that neither rounding nor underflow in float32 can drop a pair that ranks.
_RELATIVE_SLACK, _ABSOLUTE_SLACK = 1e-5, 1e-25


def rankings_at_each(trade_offs: Sequence[float], decoding: Decoding, raw: Predictions) -> Ranking:
    """A stack of the batch's rankings under the graph constraint, without relation NMS."""
    adjusted, prior = replace(decoding, trade_off=0)(raw), decoding.prior
    confidence, offsets = raw.pair_scores, offsets_of(raw.pair_counts)
    _, best_at_one = likeliest_predicates(adjusted.predicate_scores, (1 / (len(prior) * prior)).astype(np.float32))
    at_zero, at_one = adjusted.best_predicates[1] * confidence, best_at_one * confidence
    steps = np.array(trade_offs)[:, None]
    cells = np.flatnonzero(_contenders(steps.astype(np.float32), at_zero, at_one, offsets))  # of [T, P]
    layers, pairs = np.divmod(cells, len(confidence))
    predicates, decoded = _decoded(adjusted.predicate_scores, pairs, expected_recall_gains(prior, steps), layers)
    # Each image at each trade-off is ranked by itself.
    starts = np.searchsorted(cells, np.arange(len(steps))[:, None] * len(confidence) + offsets[:-1])
    scores = triplet_scores(decoded, confidence[pairs])
    top = top_rows(scores, np.append(starts, len(cells))).reshape(*starts.shape, TOP)
    return Ranking(take_padded(pairs, top), take_padded(predicates, top))


def _decoded(
    predicate_scores: np.ndarray, pairs: np.ndarray, gains: np.ndarray, layers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[C] the best predicate of each of the `pairs` [C] under its own row (`layers` [C]) of `gains`, and its score."""
    predicates, with_background = np.empty_like(pairs), np.hstack([np.zeros_like(gains[:, :1]), gains])
    step = rows_in_cache(with_background.shape[1])
    for start in range(0, len(pairs), step):
        rows = slice(start, start + step)
        block = predicate_scores.take(pairs[rows], axis=0) * with_background.take(layers[rows], axis=0)
        block.argmax(axis=1, out=predicates[rows])
    predicates = np.maximum(predicates, 1)  # the background wins only where all scores are 0
    return predicates, predicate_scores[pairs, predicates] * with_background[layers, predicates]


def _contenders(trade_offs: np.ndarray, at_zero: np.ndarray, at_one: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """[T, P] whether each pair may be among its image's TOP best at each of the `trade_offs` [T, 1].

    Up to a factor that all share, a triplet's score at t is (1 - t) times its score at 0 plus t times its score at 1.
    So a pair's best score at t is at least the larger of those two terms for its best scores, and at most their sum.
    """
    contenders = np.ones((len(trade_offs), len(at_zero)), dtype=bool)
    for start, end in pairwise(offsets.tolist()):
        if end - start > TOP:
            from_zero, from_one = (1 - trade_offs) * at_zero[start:end], trade_offs * at_one[start:end]
            cutoffs = np.partition(np.maximum(from_zero, from_one), -TOP)[:, -TOP, None]
            contenders[:, start:end] = from_zero + from_one >= cutoffs * (1 - _RELATIVE_SLACK) - _ABSOLUTE_SLACK
    return contenders
