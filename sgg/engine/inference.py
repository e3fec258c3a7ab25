"""Running a trained model over a split."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from sgg.data.annotations import Annotations
from sgg.data.batch import Regions
from sgg.data.loading import FileOrder, prefetch
from sgg.data.scenes import Scenes
from sgg.engine.runtime import Runtime
from sgg.evaluation.predictions import Predictions
from sgg.features.sources import RegionSource
from sgg.models.context import Contextual
from sgg.models.heads import PairScores
from sgg.models.model import RelationModel


@dataclass(frozen=True)
class Inference:
    """A model, with the source of one split's regions."""

    model: RelationModel
    source: RegionSource
    runtime: Runtime

    def predict(self, split: Annotations) -> Iterator[tuple[Annotations, Predictions]]:
        """Batch by batch: the images' annotations, and scores for every ordered pair of their objects."""
        for scenes, regions in self._batches(FileOrder(split, self.runtime.test_batch_size), "predicting"):
            images, pairs = scenes.annotations, regions.grid.distinct_pairs
            contextual, probabilities = self._run(regions, pairs, lambda scores: scores.logits.softmax(dim=1))
            owners = images.object_images[pairs[:, 0]]
            predictions = Predictions(
                object_counts=regions.counts,
                pair_counts=np.bincount(owners, minlength=len(images)),
                boxes=images.boxes,
                labels=contextual.labels.cpu().numpy(),
                scores=np.ones(len(regions), np.float32),
                pairs=pairs - images.object_offsets[owners, None],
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
        for scenes, regions in self._batches(FileOrder(split, self.runtime.test_batch_size, flip, start), "reading"):
            pairs = choose(scenes.annotations)
            yield scenes, pairs, self._run(regions, pairs, read)[1]

    def _batches(self, order: FileOrder, title: str) -> Iterator[tuple[Scenes, Regions]]:
        self.model.eval()
        loader = prefetch(order, order.steps, self.source.load, self.runtime.workers, self.runtime.device)
        for scenes, loaded in tqdm(loader, title, len(order.steps), unit="batch", leave=False, disable=None):
            yield scenes, self.source.regions(scenes, loaded, self.runtime.device)

    @torch.no_grad()
    def _run(
        self, regions: Regions, pairs: np.ndarray, read: Callable[[PairScores], Tensor]
    ) -> tuple[Contextual, np.ndarray]:
        with self.runtime.autocast():
            contextual = self.model.contextualise(regions)
            chunks = self.model.score_in_chunks(contextual, regions, regions.tensor(pairs))
            return contextual, torch.cat([read(scores).float() for scores in chunks]).cpu().numpy()
