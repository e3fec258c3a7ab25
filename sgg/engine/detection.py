"""Training and running the detector by itself."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from sgg.data.annotations import Annotations
from sgg.data.batch import Regions
from sgg.data.batching.loading import Loaded, Microbatch, over_split, training_microbatches
from sgg.data.batching.order import FileOrder, TrainingOrder
from sgg.data.scenes import Scenes
from sgg.detector.detector import Detector
from sgg.detector.pixels import Resizer
from sgg.engine.trainer import Step, TrainingModule
from sgg.evaluation.predictions import Predictions
from sgg.process.runtime import Runtime
from sgg.transfers import to_host

T = TypeVar("T")


class DetectorLosses(TrainingModule):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, item: tuple[Tensor, Regions]) -> dict[str, Tensor]:
        return self.detector(*item)


def detector_batches(
    order: TrainingOrder, resizer: Resizer, runtime: Runtime, steps: Sequence[int]
) -> Iterator[Step[tuple[Tensor, Regions]]]:
    """Microbatches are weighed by their images, since each image gives as many anchors and proposals as any other."""

    def truth(microbatch: Microbatch) -> Regions:
        return Regions.annotated(microbatch.scenes.annotations, runtime.device).resized(microbatch.loaded["sizes"])

    for microbatches in training_microbatches(order, steps, resizer.load, runtime):
        yield [((microbatch.loaded["pixels"], truth(microbatch)), microbatch.share) for microbatch in microbatches]


def detect(
    detector: Detector,
    split: Annotations,
    resizer: Resizer,
    runtime: Runtime,
    measure: Callable[[Annotations, Predictions], T],
) -> Iterator[T]:
    """On rank 0, what `measure` makes of each image's annotations and detections on the rank that detected them.

    Images go one at a time, so that no padding moves a result.
    """

    def work(scenes: Scenes, loaded: Loaded) -> T:
        images, sizes = scenes.annotations, loaded["sizes"]
        with torch.no_grad(), runtime.autocast():
            found = detector.detect(detector.feature_maps(loaded["pixels"], sizes), sizes)
        regions = Regions.found(found.boxes, found.images, *to_host(sizes)).resized(torch.as_tensor(images.sizes))
        detections = Predictions(
            object_counts=regions.counts,
            pair_counts=np.zeros_like(regions.counts),
            boxes=regions.boxes.numpy(),
            labels=found.labels.numpy(),
            scores=found.scores.numpy(),
            pairs=np.zeros((0, 2), np.int64),
            predicate_scores=np.zeros((0, len(split.vocabulary.predicates)), np.float32),
        )
        return measure(images, detections)

    detector.eval()
    return over_split(FileOrder(split, 1), resizer.load, work, runtime, "detecting")
