"""One training step of a relation model, in the form that the Trainer takes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from sgg.data.batch import Batch, Regions
from sgg.data.loading import TrainingOrder, prefetch
from sgg.data.sampling import PairSampler
from sgg.data.scenes import Scenes
from sgg.engine.runtime import Runtime
from sgg.features.sources import RegionSource
from sgg.losses import CrossEntropy
from sgg.models.model import RelationModel
from sgg.objectives import Losses, Objective, mean


class RelationLosses(nn.Module):
    """The objective's losses, and those that the model's own parts bring whatever the objective is."""

    def __init__(self, model: RelationModel, objective: Objective, class_smoothing: float = 0) -> None:
        super().__init__()
        self.model, self.objective, self.class_smoothing = model, objective, class_smoothing

    def forward(self, batch: Batch) -> Losses:
        def class_loss(logits: Tensor) -> Tensor:
            return mean(
                functional.cross_entropy(
                    logits, batch.regions.labels, reduction="none", label_smoothing=self.class_smoothing
                )
            )

        outputs = self.model(batch.regions, batch.pairs)
        objects = outputs.objects
        losses = self.objective(outputs, batch)
        losses |= {name: mean(CrossEntropy()(logits, batch)) for name, logits in outputs.pairs.branches.items()}
        if mixture := outputs.pairs.mixture:  # the weights can collapse onto one expert
            losses |= {f"beta_{expert}": mean(weights) for expert, weights in enumerate(mixture.weights.detach().T)}
        if objects.class_logits is not None:
            losses["loss_refine_obj"] = class_loss(objects.class_logits)
        if objects.first_guess is not None and objects.first_guess.requires_grad:
            losses["loss_classifier"] = class_loss(objects.first_guess)
        return losses | (self.model.context.losses(objects, batch) if len(batch.regions) else {})


def training_batches(
    order: TrainingOrder, source: RegionSource, sampler: PairSampler, runtime: Runtime, total: int, steps: Sequence[int]
) -> Iterator[Batch]:
    for step, (scenes, loaded) in zip(steps, prefetch(order, steps, source.load, runtime), strict=True):
        rng = np.random.default_rng([order.seed, step, 1])  # a stream apart from the order's own
        batch = draw_batch(scenes, source.regions(scenes, loaded), sampler, rng, detected=source.detects)
        yield replace(batch, progress=step / total)


def draw_batch(
    scenes: Scenes, regions: Regions, sampler: PairSampler, rng: np.random.Generator, *, detected: bool
) -> Batch:
    truth = scenes.annotations
    if not detected:
        return Batch.of(scenes, regions, *sampler(truth, rng))
    sizes, boxes, labels = (tensor.cpu().numpy() for tensor in (regions.image_sizes, regions.boxes, regions.labels))
    detections = replace(truth.with_objects(regions.counts, boxes, labels), sizes=sizes)
    return Batch.of(scenes, regions, *sampler.among_detections(truth, detections, rng))
