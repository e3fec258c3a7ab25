"""Running a trained model over a split."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.data.batch import Regions
from sgg.data.loading import FileOrder, with_progress
from sgg.data.scenes import Scenes
from sgg.engine.runtime import Runtime
from sgg.evaluation.predictions import Predictions
from sgg.features.sources import RegionSource
from sgg.models.context import Contextual
from sgg.models.heads import PairScores
from sgg.models.labelling import settle_classes
from sgg.models.model import RelationModel
from sgg.ragged import offsets_of, owners_of


@dataclass(frozen=True)
class Inference:
    """A model, with the source of one split's regions."""

    model: RelationModel
    source: RegionSource
    runtime: Runtime
    nms_threshold: float  # among the classes of detections
    require_overlap: bool  # of the detections in a pair

    def predict(self, split: Annotations) -> Iterator[tuple[Annotations, Predictions]]:
        """Batch by batch: the images' annotations, and scores for every ordered pair of their objects."""
        for scenes, regions in self._batches(split, "predicting"):
            images, pairs = scenes.annotations, regions.grid.distinct_pairs
            if self.source.detects and self.require_overlap:
                pairs = pairs[box_ops.intersection(*regions.boxes.cpu().numpy()[pairs.T]) > 0]
            contextual, probabilities = self._run(regions, pairs, lambda scores: scores.logits.softmax(dim=1))
            boxes, labels, scores = self._objects(contextual, regions)
            boxes = replace(regions, boxes=boxes).resized(regions.tensor(images.sizes)).boxes
            owners = owners_of(regions.counts)[pairs[:, 0]]
            predictions = Predictions(
                object_counts=regions.counts,
                pair_counts=np.bincount(owners, minlength=len(images)),
                boxes=boxes.cpu().numpy() if self.source.detects else images.clipped_boxes,
                labels=labels.cpu().numpy(),
                scores=scores.cpu().numpy(),
                pairs=pairs - offsets_of(regions.counts)[owners, None],
                predicate_scores=probabilities,
            )
            yield images, predictions

    def read_pairs(
        self,
        split: Annotations,
        choose: Callable[[Annotations], np.ndarray],
        read: Callable[[PairScores], Tensor],
        *,
        flip: bool = False,
        start: int = 0,
    ) -> Iterator[tuple[Scenes, np.ndarray, np.ndarray]]:
        """Batch by batch: the scenes, the pairs [P, 2] that `choose` picks, and their `read` values [P, ...]."""
        for scenes, regions in self._batches(split, "reading", flip, start):
            pairs = choose(scenes.annotations)
            yield scenes, pairs, self._run(regions, pairs, read)[1]

    def _objects(self, contextual: Contextual, regions: Regions) -> tuple[Tensor, Tensor, Tensor]:
        """Each object's final box, class and score. A detection's box follows its class."""
        if contextual.class_logits is None:
            scores = regions.boxes.new_ones(len(regions)) if regions.scores is None else regions.scores
            return regions.boxes, contextual.labels, scores
        labels = settle_classes(contextual.class_logits, regions, self.nms_threshold)
        rows = torch.arange(len(labels), device=labels.device)
        boxes = regions.boxes if regions.class_boxes is None else regions.class_boxes[rows, labels]
        return boxes, labels, contextual.class_logits.softmax(dim=1)[rows, labels] * (labels > 0)

    def _batches(
        self, split: Annotations, title: str, flip: bool = False, start: int = 0
    ) -> Iterator[tuple[Scenes, Regions]]:
        self.model.eval()
        order = FileOrder(split, 1 if self.source.pads else self.runtime.test_batch_size, flip, start)
        for scenes, loaded in with_progress(order, self.source.load, self.runtime, title):
            yield scenes, self.source.regions(scenes, loaded)

    @torch.no_grad()
    def _run(
        self, regions: Regions, pairs: np.ndarray, read: Callable[[PairScores], Tensor]
    ) -> tuple[Contextual, np.ndarray]:
        with self.runtime.autocast():
            contextual = self.model.contextualise(regions)
            chunks = self.model.score_in_chunks(contextual, regions, regions.tensor(pairs))
            return contextual, torch.cat([read(scores).float() for scores in chunks]).cpu().numpy()
