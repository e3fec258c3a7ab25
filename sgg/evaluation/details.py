"""What a test pass keeps beside its metrics: a byte for each relation and trade-off, and a few images' graphs."""

from dataclasses import replace

import numpy as np

from sgg.data.annotations import Annotations
from sgg.evaluation.decoding import Decoding
from sgg.evaluation.graphs import SceneGraph
from sgg.evaluation.matching import HitRanks
from sgg.evaluation.predictions import Predictions
from sgg.evaluation.recalls import Hits
from sgg.tasks import Task

TRADE_OFFS = [step / 10 for step in range(11)]
_SAMPLE_IMAGES, _SAMPLE_TRIPLETS = 6, 10


class Details:
    """Feed it the whole split in order, before any decoding."""

    def __init__(self, split: Annotations, task: Task, iou_threshold: float, decoding: Decoding) -> None:
        self._split, self._task, self._iou_threshold, self._decoding = split, task, iou_threshold, decoding
        self._ranks: dict[float, list[np.ndarray]] = {t: [] for t in (*TRADE_OFFS, decoding.trade_off)}
        rich = np.flatnonzero(split.relation_counts >= min(split.relation_counts.max(), 3))
        self._sampled = split.image_ids[rich[:: -(-len(rich) // _SAMPLE_IMAGES)]]
        self.samples: dict[str, SceneGraph] = {}  # by image id

    def add(self, truth: Annotations, raw: Predictions) -> None:
        for trade_off, ranks in self._ranks.items():
            decoded = replace(self._decoding, trade_off=trade_off)(raw)
            ranks.append(HitRanks(truth, decoded, self._task, self._iou_threshold).constrained().astype(np.uint8))
        if np.isin(truth.image_ids, self._sampled).any():
            for image_id, arrays in zip(truth.image_ids.tolist(), self._decoding(raw).images(), strict=True):
                if image_id in self._sampled:
                    self.samples[image_id] = SceneGraph.predicted(arrays, truth.vocabulary, _SAMPLE_TRIPLETS)

    def hits(self, trade_off: float) -> Hits:
        _, images = np.unique(self._split.relation_images, return_inverse=True)
        predicates, count = self._split.relations.predicates, len(self._split.vocabulary.predicates) - 1
        return Hits(images, predicates, np.concatenate(self._ranks[trade_off]), count)

    def curve(self) -> list[dict[str, float]]:
        """The main metrics at each trade-off of expected-recall decoding."""
        points = []
        for trade_off in TRADE_OFFS:
            hits = self.hits(trade_off)
            values = hits.headline(np.ones((1, hits.image_count)))
            points.append({"trade_off": trade_off} | {name: value.item() for name, value in values.items()})
        return points
