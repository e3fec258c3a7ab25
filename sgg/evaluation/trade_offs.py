"""Ranking a batch at many trade-offs of expected-recall decoding, without decoding every pair at each."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from sgg.evaluation.decoding import Decoding, expected_recall_gains
from sgg.evaluation.predictions import Predictions
from sgg.evaluation.ranking import TOP, Ranking
from sgg.evaluation.triplets import likeliest_predicates, pair_scores
from sgg.ragged import offsets_of

# Bounds are widened by these, so that neither rounding nor underflow in float32 can drop a pair that ranks.
_RELATIVE_SLACK, _ABSOLUTE_SLACK = 1e-5, 1e-25


def rankings_at_each(trade_offs: Sequence[float], decoding: Decoding, raw: Predictions) -> Ranking:
    """A stack of the batch's rankings under the graph constraint, without relation NMS."""
    adjusted, prior = replace(decoding, trade_off=0)(raw), decoding.prior
    confidence, offsets = pair_scores(raw.scores, raw.pair_rows), offsets_of(raw.pair_counts)
    _, best_at_one = likeliest_predicates(adjusted.predicate_scores, (1 / (len(prior) * prior)).astype(np.float32))
    at_zero, at_one = adjusted.best_predicates[1] * confidence, best_at_one * confidence
    contenders = _contenders(np.array(trade_offs, np.float32)[:, None], at_zero, at_one, offsets)
    rankings = []
    for trade_off, is_contender in zip(trade_offs, contenders, strict=True):
        pairs, gains = np.flatnonzero(is_contender), expected_recall_gains(prior, trade_off)
        predicates, decoded = likeliest_predicates(adjusted.predicate_scores, gains, pairs)
        rankings.append(Ranking.of(pairs, predicates, decoded * confidence[pairs], offsets))
    return Ranking.stack(rankings)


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
