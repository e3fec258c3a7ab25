"""Training and running the detector by itself."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sgg.data.annotations import Annotations
from sgg.data.batch import Regions
from sgg.data.loading import FileOrder, TrainingOrder, prefetch, with_progress
from sgg.detector.detector import Detector
from sgg.detector.pixels import Resizer
from sgg.engine.runtime import Runtime
from sgg.evaluation.predictions import Predictions


class DetectorLosses(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, item: tuple[Tensor, Regions]) -> dict[str, Tensor]:
        return self.detector(*item)


def detector_batches(
    order: TrainingOrder, resizer: Resizer, runtime: Runtime, steps: Sequence[int]
) -> Iterator[tuple[Tensor, Regions]]:
    for scenes, loaded in prefetch(order, steps, resizer.load, runtime):
        yield loaded["pixels"], Regions.annotated(scenes.annotations, runtime.device).resized(loaded["sizes"])


def detect(
    detector: Detector, split: Annotations, resizer: Resizer, runtime: Runtime
) -> Iterator[tuple[Annotations, Predictions]]:
    """Image by image, so that no padding moves a result: its annotations, and its detections without pairs."""
    detector.eval()
    for scenes, loaded in with_progress(FileOrder(split, 1), resizer.load, runtime, "detecting"):
        images, sizes = scenes.annotations, loaded["sizes"]
        with torch.no_grad(), runtime.autocast():
            found = detector.detect(detector.feature_maps(loaded["pixels"], sizes), sizes)
        regions = Regions.found(found.boxes, found.images, sizes).resized(sizes.new_tensor(images.sizes))
        predictions = Predictions(
            object_counts=regions.counts,
            pair_counts=np.zeros_like(regions.counts),
            boxes=regions.boxes.cpu().numpy(),
            labels=found.labels.cpu().numpy(),
            scores=found.scores.cpu().numpy(),
            pairs=np.zeros((0, 2), np.int64),
            predicate_scores=np.zeros((0, len(split.vocabulary.predicates)), np.float32),
        )
        yield images, predictions
