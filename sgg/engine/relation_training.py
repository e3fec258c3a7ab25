"""One training step of a relation model, in the form that the Trainer takes."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import nn

from sgg.data.batch import Batch
from sgg.data.loading import TrainingOrder, prefetch
from sgg.data.sampling import PairSampler
from sgg.engine.runtime import Runtime
from sgg.features.sources import RegionSource
from sgg.models.model import RelationModel
from sgg.objectives import Losses, Objective


class RelationLosses(nn.Module):
    def __init__(self, model: RelationModel, objective: Objective) -> None:
        super().__init__()
        self.model, self.objective = model, objective

    def forward(self, batch: Batch) -> Losses:
        return self.objective(self.model(batch.regions, batch.pairs), batch)


def training_batches(
    order: TrainingOrder, source: RegionSource, sampler: PairSampler, runtime: Runtime, steps: Sequence[int]
) -> Iterator[Batch]:
    loader = prefetch(order, steps, source.load, runtime.workers, runtime.device)
    for step, (scenes, loaded) in zip(steps, loader, strict=True):
        regions = source.regions(scenes, loaded, runtime.device)
        rng = np.random.default_rng([order.seed, step, 1])  # a stream apart from the order's own
        yield Batch.of(scenes, regions, sampler(scenes.annotations, rng))
