"""Running a trained model over a split."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.data.batch import Regions
from sgg.data.batching.loading import Loaded, over_split
from sgg.data.batching.order import FileOrder
from sgg.data.scenes import Scenes
from sgg.errors import UserError
from sgg.evaluation.predictions import Predictions
from sgg.features.sources import RegionSource, detection_counts
from sgg.features.store import Record, Store, write_store
from sgg.models.context import Contextual
from sgg.models.heads import PairScores
from sgg.models.layers.labelling import classes_after_nms
from sgg.models.model import RelationModel
from sgg.process.runtime import Runtime
from sgg.ragged import offsets_of, owners_of

PAIR_VALUES = "values"

T = TypeVar("T")


@dataclass(frozen=True)
class Inference:
    """A model, with the source of one split's regions."""

    model: RelationModel
    source: RegionSource
    runtime: Runtime
    nms_threshold: float  # among the classes of detections
    require_overlap: bool  # of the detections in a pair

    def predict(self, split: Annotations) -> Iterator[tuple[Annotations, Predictions]]:
        """Batch by batch, on rank 0: the images' annotations, and scores for every ordered pair of their objects."""
        return self.measure(split, lambda truth, predictions: (truth, predictions))

    def measure(self, split: Annotations, measure: Callable[[Annotations, Predictions], T]) -> Iterator[T]:
        """As `predict`, but the rank that predicts a batch calls `measure` on it, and only that result travels."""
        return self._over(
            split, lambda scenes, regions: measure(scenes.annotations, self._predict(scenes, regions)), "predicting"
        )

    def store_pairs(
        self,
        folder: Path,
        split: Annotations,
        choose: Callable[[Annotations], np.ndarray],
        read: Callable[[PairScores], Tensor],
        *,
        values: int,
        title: str,
        flip: bool = False,
    ) -> np.ndarray:
        """Write one row for each chosen pair of `split` into a store, under PAIR_VALUES, and map them from disk.

        `choose` gives some images' pairs [P, 2], in the order of the images. `read` gives the rows [P, ...] from the
        head's outputs. `values` estimates how many numbers are written, for the check of free disk space.
        """

        def work(scenes: Scenes, regions: Regions) -> list[Record]:
            images = scenes.annotations
            pairs = choose(images)
            ends = offsets_of(np.bincount(images.object_images[pairs[:, 0]], minlength=len(images)))
            return [{PAIR_VALUES: block} for block in np.split(self._run(regions, pairs, read)[1], ends[1:-1])]

        batches_from = partial(self._over, split, work, title, flip)
        write_store(folder, len(split), batches_from, expected_bytes=4 * values, title=title)
        return Store(folder).arrays[PAIR_VALUES]

    def _predict(self, scenes: Scenes, regions: Regions) -> Predictions:
        images, pairs = scenes.annotations, regions.grid.distinct_pairs
        if self.source.detects and self.require_overlap:
            pairs = pairs[box_ops.intersection(*regions.boxes.cpu().numpy()[pairs.T]) > 0]
        contextual, probabilities = self._run(regions, pairs, lambda scores: scores.logits.softmax(dim=1))
        if not np.isfinite(probabilities).all():
            raise UserError("the model gives scores that are not finite: its weights are damaged, or DTYPE overflows")
        boxes, labels, scores = self._objects(contextual, regions)
        boxes = replace(regions, boxes=boxes).resized(regions.tensor(images.sizes)).boxes
        owners = owners_of(regions.counts)[pairs[:, 0]]
        return Predictions(
            object_counts=regions.counts,
            pair_counts=np.bincount(owners, minlength=len(images)),
            boxes=boxes.cpu().numpy() if self.source.detects else images.clipped_boxes,
            labels=labels.cpu().numpy(),
            scores=scores.cpu().numpy(),
            pairs=pairs - offsets_of(regions.counts)[owners, None],
            predicate_scores=probabilities,
        )

    def _objects(self, contextual: Contextual, regions: Regions) -> tuple[Tensor, Tensor, Tensor]:
        """Each object's final box, class and score. A detection's box follows its class."""
        if contextual.class_logits is None:
            scores = regions.boxes.new_ones(len(regions)) if regions.scores is None else regions.scores
            return regions.boxes, contextual.labels, scores
        labels = classes_after_nms(contextual.class_logits, regions, self.nms_threshold)
        rows = torch.arange(len(labels), device=labels.device)
        boxes = regions.boxes if regions.class_boxes is None else regions.class_boxes[rows, labels]
        return boxes, labels, contextual.class_logits.softmax(dim=1)[rows, labels] * (labels > 0)

    def _over(
        self, split: Annotations, work: Callable[[Scenes, Regions], T], title: str, flip: bool = False, start: int = 0
    ) -> Iterator[T]:
        def on_regions(scenes: Scenes, loaded: Loaded) -> T:
            return work(scenes, self.source.regions(scenes, loaded))

        self.model.eval()
        batch_size = 1 if self.source.pads else self.runtime.test_batch_size
        order = FileOrder(split, batch_size, flip, start, detection_counts(self.source))
        return over_split(order, self.source.load, on_regions, self.runtime, title)

    @torch.no_grad()
    def _run(
        self, regions: Regions, pairs: np.ndarray, read: Callable[[PairScores], Tensor]
    ) -> tuple[Contextual, np.ndarray]:
        # A pair and its reverse have one union box, which is pooled once if they share a chunk.
        order = np.argsort(np.minimum(*pairs.T) * len(regions) + np.maximum(*pairs.T), kind="stable")
        with self.runtime.autocast():
            ordered = regions.tensor(pairs[order])
            contextual = self.model.contextualise(regions, ordered)
            chunks = map(read, self.model.score_in_chunks(contextual, regions, ordered))
            first = next(chunks)
            # Each chunk goes straight to its rows: a crowded image's scores are too large to copy.
            values = first.new_empty(len(pairs), *first.shape[1:], dtype=torch.float32)
            for rows, chunk in zip(regions.tensor(order).split(len(first) or 1), chain([first], chunks), strict=True):
                values[rows] = chunk.float()
        return contextual, values.cpu().numpy()
