"""The batches and the losses of a whole model, in the form that the Trainer takes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgg.data.annotations import Annotations, Origin
from sgg.data.batch import Regions
from sgg.data.batching.loading import Microbatch, training_microbatches
from sgg.data.batching.order import TrainingOrder
from sgg.engine.trainer import Step, TrainingModule
from sgg.engine.whole.model import Images, Target, WholeModel, by_image
from sgg.errors import UserError
from sgg.features.sources import RegionSource
from sgg.process.runtime import Runtime
from sgg.tasks import Task


class ImageBatch(NamedTuple):
    """The arguments of `WholeModel.losses`."""

    images: Images
    targets: list[Target]


class WholeLosses(TrainingModule):
    def __init__(self, model: WholeModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: ImageBatch) -> dict[str, Tensor]:
        losses, method = self.model.losses(*batch), f"{type(self.model).__name__}.losses"
        if not (isinstance(losses, Mapping) and losses):
            raise UserError(f'{method} must give its losses by name, as in {{"loss": loss}}')
        for name, loss in losses.items():
            if not torch.is_tensor(loss) or loss.ndim:
                raise UserError(f"{method}: {name} must be a tensor of one number, such as a mean over the images")
        if torch.is_grad_enabled() and not any(loss.requires_grad for loss in losses.values()):
            raise UserError(f"{method}: none of {', '.join(losses)} has a gradient, so nothing would train")
        return dict(losses)


@dataclass(frozen=True)
class ImageLoader:
    """The batches of a whole training. Each depends on the seed and its step alone, so a run resumes exactly."""

    order: TrainingOrder
    source: RegionSource
    task: Task
    runtime: Runtime
    steps: int

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[ImageBatch]:
        """One batch for each step, on the device. With several processes it is this rank's share."""
        uncut = replace(self, runtime=replace(self.runtime, microbatch_size=0))
        return (batch for ((batch, _),) in uncut.microbatches(range(self.steps)))

    def microbatches(self, steps: Sequence[int]) -> Iterator[Step[ImageBatch]]:
        """The given steps, each in passes of at most SOLVER.IMS_PER_PASS images."""
        for parts in training_microbatches(self.order, steps, self.source.load, self.runtime):
            yield [(self._batch(part), part.share) for part in parts]

    def _batch(self, part: Microbatch) -> ImageBatch:
        regions = self.source.regions(part.scenes, part.loaded)
        return ImageBatch(Images.of(regions, self.task), _targets(part.scenes.annotations, regions))


def _targets(truth: Annotations, regions: Regions) -> list[Target]:
    relations, rows = truth.relations, np.arange(len(truth.relations))
    pairs = relations.pairs - truth.object_offsets[truth.relation_images, None]
    shares = np.zeros((len(rows), len(truth.vocabulary.predicates)), np.float32)
    shares[rows, relations.predicates] += 1 - relations.second_shares
    shares[rows, relations.second_predicates] += relations.second_shares
    dropped = relations.origins == Origin.DROPPED

    def of_relations(values: np.ndarray, chosen: np.ndarray) -> list[Tensor]:
        counts = np.bincount(truth.relation_images[chosen], minlength=len(truth))
        return by_image(regions.tensor(values[chosen]), counts.tolist())

    objects = (by_image(values, regions.counts.tolist()) for values in (regions.boxes, regions.labels))
    labelled = (of_relations(values, ~dropped) for values in (pairs, relations.predicates, shares))
    return list(map(Target, *objects, *labelled, of_relations(pairs, dropped)))
