"""One training step of a relation model, in the form that the Trainer takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sgg import distributed
from sgg.data.annotations import Annotations, Relations
from sgg.data.batch import Batch, Regions
from sgg.data.batching.loading import Microbatch, training_microbatches
from sgg.data.batching.order import TrainingOrder
from sgg.data.batching.sampling import PairSampler, PerImageRNG
from sgg.engine.trainer import Step, TrainingModule
from sgg.features.sources import RegionSource
from sgg.losses import CrossEntropy
from sgg.models.heads import Head
from sgg.models.model import RelationModel
from sgg.objectives import Losses, Objective
from sgg.process.runtime import Runtime
from sgg.ragged import owners_of
from sgg.transfers import to_host


class RelationLosses(TrainingModule):
    """The objective's losses, and those that the model's own parts bring whatever the objective is."""

    def __init__(self, model: RelationModel, objective: Objective, class_smoothing: float = 0) -> None:
        super().__init__()
        self.model, self.objective, self.class_smoothing = model, objective, class_smoothing

    def forward(self, batch: Batch) -> Losses:
        def class_loss(logits: Tensor) -> Tensor:
            labels, smoothing = batch.regions.labels, self.class_smoothing
            return batch.object_mean(
                functional.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
            )

        outputs = self.model(batch.regions, batch.pairs)
        objects, scores = outputs.objects, outputs.pairs
        losses = self.objective(outputs, batch)
        losses |= {name: batch.pair_mean(CrossEntropy()(logits, batch)) for name, logits in scores.branches.items()}
        if scores.mixture:  # the weights can collapse onto one expert
            betas = scores.mixture.weights.detach().T
            losses |= {f"beta_{expert}": batch.pair_mean(weights) for expert, weights in enumerate(betas)}
        if objects.class_logits is not None:
            losses["loss_refine_obj"] = class_loss(objects.class_logits)
        if objects.first_guess is not None and objects.first_guess.requires_grad:
            losses["loss_classifier"] = class_loss(objects.first_guess)
        of_context = self.model.context.losses(objects, batch) if len(batch.regions) else {}
        for name, value in [*of_context.items(), *self.model.head.losses(scores, batch).items()]:
            losses[name] = losses[name] + value if name in losses else value
        return losses

    def after_step(self, losses: dict[str, Any]) -> None:
        self.objective.after_step(losses)
        for head in self.model.head.modules():
            if isinstance(head, Head):
                head.after_step(losses)

    @torch.no_grad()
    def size_lazy_layers(self, batch: Batch) -> None:
        """Run the objective once, so that layers such as `nn.LazyLinear` take the widths of the model's outputs."""
        self.eval()
        self.objective(self.model(batch.regions, batch.pairs), batch)


@dataclass(frozen=True)
class TrainingLoader:
    """The batches of a whole training. Each depends on the seed and its step alone, so a run resumes exactly."""

    order: TrainingOrder
    source: RegionSource
    sampler: PairSampler
    runtime: Runtime
    steps: int

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Batch]:
        """One batch for each step, on the device. With several processes it is this rank's share."""
        whole = replace(self, runtime=replace(self.runtime, microbatch_size=0))
        return (batch for ((batch, _),) in whole.microbatches(range(self.steps)))

    def microbatches(self, steps: Sequence[int]) -> Iterator[Step[Batch]]:
        """The given steps, each in passes of at most SOLVER.IMS_PER_PASS images."""
        source, seed = self.source, self.order.seed
        for step, parts in zip(steps, training_microbatches(self.order, steps, source.load, self.runtime), strict=True):
            drawn = [_Drawn(part, source, self.sampler, PerImageRNG(seed, step, places=part.places)) for part in parts]
            own = sum((one.counts for one in drawn if one.share), np.zeros_like(drawn[0].counts))
            whole = distributed.all_reduce(own)
            yield [(one.batch(whole, step / max(self.steps, 1)), one.share) for one in drawn]


def draw_pairs(
    sampler: PairSampler, truth: Annotations, regions: Regions, rng: PerImageRNG, *, detected: bool
) -> tuple[Relations, np.ndarray]:
    """What `sampler` draws among the regions of `truth`'s images, which are its objects unless they are `detected`."""
    if not detected:
        return sampler(truth, rng)
    sizes, boxes, labels = (tensor.numpy() for tensor in to_host(regions.image_sizes, regions.boxes, regions.labels))
    return sampler.among_detections(truth, replace(truth.with_objects(regions.counts, boxes, labels), sizes=sizes), rng)


class _Drawn:
    """A part of a step with its pairs chosen. It becomes a Batch once the other parts' counts are known."""

    def __init__(self, part: Microbatch, source: RegionSource, sampler: PairSampler, rng: PerImageRNG) -> None:
        self.scenes, self.share, self.regions = part.scenes, part.share, source.regions(part.scenes, part.loaded)
        truth = part.scenes.annotations
        self.sampled, self.related = draw_pairs(sampler, truth, self.regions, rng, detected=source.detects)
        self.draws = rng(owners_of(self.regions.counts)[self.sampled.pairs[:, 0]]).astype(np.float32)
        self.weights = None
        if sampler.all_labels:
            self.weights = sampler.row_weights(self.sampled)
            # A context that passes messages along the pairs must not see how many labels each has.
            distinct = self.regions.tensor(np.unique(self.sampled.pairs, axis=0))
            self.regions = replace(self.regions, scored_pairs=distinct)
        labels = self.sampled.label_mass(len(truth.vocabulary.predicates), 1 if self.weights is None else self.weights)
        self.counts = np.append(labels, len(self.regions))

    def batch(self, whole: np.ndarray, progress: float) -> Batch:
        """`whole` counts the step's pairs of each predicate, and then its objects."""
        sampled, due = self.sampled, whole * self.share if self.share else self.counts
        labels = (sampled.predicates, sampled.second_predicates, sampled.second_shares)
        arrays = (sampled.pairs, *labels, self.draws, self.related, due[:-1].astype(np.float32))
        pairs, first, second, shares, draws, related, due_labels = map(self.regions.tensor, arrays)
        return Batch(
            self.scenes,
            self.regions,
            pairs,
            first,
            second,
            shares,
            draws,
            related,
            due_labels,
            float(due[-1]),
            progress,
            None if self.weights is None else self.regions.tensor(self.weights.astype(np.float32)),
            has_soft_labels=bool(sampled.second_shares.any()),
        )
