"""What a test pass keeps beside its metrics: a few bytes for each true relation, and a few images' graphs."""

import math
from dataclasses import dataclass, replace

import numpy as np

from sgg.data.annotations import Annotations
from sgg.evaluation.decoding import Decoding
from sgg.evaluation.graphs import SceneGraph
from sgg.evaluation.matching import HitRanks
from sgg.evaluation.metric import ParallelMetric
from sgg.evaluation.misses import Misses, classes_seen, explain_misses
from sgg.evaluation.predictions import Predictions
from sgg.evaluation.protocols import ScoringRules
from sgg.evaluation.ranking import Ranking
from sgg.evaluation.recalls import Hits
from sgg.evaluation.trade_offs import rankings_at_each

TRADE_OFFS = [step / 10 for step in range(11)]
_SAMPLE_IMAGES, _SAMPLE_TRIPLETS = 6, 10


@dataclass(frozen=True)
class _Batch:
    ranks: np.ndarray  # [trade-offs, R]
    misses: Misses  # at the decoding's own trade-off
    samples: dict[str, SceneGraph]


class Details(ParallelMetric):
    """Feed it the whole split in order, before any decoding."""

    def __init__(self, split: Annotations, rules: ScoringRules, decoding: Decoding) -> None:
        self._split, self._rules, self._decoding = split, rules, decoding
        self._trade_offs = sorted({*TRADE_OFFS, decoding.trade_off})
        self._batches: list[_Batch] = []
        rich = np.flatnonzero(split.relation_counts >= min(split.relation_counts.max(), 3))
        self._sampled = set(split.image_ids[rich[:: math.ceil(len(rich) / _SAMPLE_IMAGES)]].tolist())

    def measure(self, truth: Annotations, raw: Predictions) -> _Batch:
        rules, rankings = self._rules, self._rankings(truth, raw)
        own = self._trade_offs.index(self._decoding.trade_off)
        hit_ranks = HitRanks(truth, raw, rules)
        ranks = hit_ranks.in_ranking(rankings)
        seen_as = classes_seen(truth, raw, rules.task, rules.iou_threshold)
        misses = explain_misses(truth, ranks[own], seen_as, *hit_ranks.triplets_of(rankings[own]), rules.iou_threshold)
        return _Batch(ranks, misses, self._samples(truth, raw))

    def record(self, measured: _Batch) -> None:
        self._batches.append(measured)

    @property
    def samples(self) -> dict[str, SceneGraph]:
        """By image id."""
        return {image_id: graph for batch in self._batches for image_id, graph in batch.samples.items()}

    def hits(self, trade_off: float) -> Hits:
        _, images = np.unique(self._split.relation_images, return_inverse=True)
        predicates, count = self._split.relations.predicates, len(self._split.vocabulary.predicates) - 1
        row = self._trade_offs.index(trade_off)
        ranks = np.concatenate([batch.ranks[row] for batch in self._batches])
        return Hits(images, predicates, ranks, count, self._rules.protocol.pooled)

    def misses(self) -> Misses:
        columns = zip(*(vars(batch.misses).values() for batch in self._batches), strict=True)
        return Misses(*map(np.concatenate, columns))

    def curve(self) -> list[dict[str, float]]:
        """The main metrics at each trade-off of expected-recall decoding."""
        points = []
        for trade_off in TRADE_OFFS:
            values = self.hits(trade_off).headline()
            points.append({"trade_off": trade_off} | {name: value.item() for name, value in values.items()})
        return points

    def _rankings(self, truth: Annotations, raw: Predictions) -> Ranking:
        if not self._rules.suppresses_relations:
            return rankings_at_each(self._trade_offs, self._decoding, raw)
        # Any pair may take a predicate from another, so all must be decoded.
        decodings = [replace(self._decoding, trade_off=trade_off) for trade_off in self._trade_offs]
        return Ranking.stack([HitRanks(truth, decoding(raw), self._rules).constrained for decoding in decodings])

    def _samples(self, truth: Annotations, raw: Predictions) -> dict[str, SceneGraph]:
        image_ids = truth.image_ids.tolist()
        if self._sampled.isdisjoint(image_ids):
            return {}
        return {
            image_id: SceneGraph.predicted(arrays, truth.vocabulary, _SAMPLE_TRIPLETS)
            for image_id, arrays in zip(image_ids, self._decoding(raw).images(), strict=True)
            if image_id in self._sampled
        }
