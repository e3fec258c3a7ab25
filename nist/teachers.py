"""Teachers give log-probabilities [P, predicates] for the student's own boxes, pairs and flips."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sgg.data.annotations import Annotations
from sgg.data.batch import Batch
from sgg.engine.inference import PAIR_VALUES, Inference
from sgg.features.sources import RegionSource
from sgg.features.store import Store
from sgg.models.model import RelationModel
from sgg.ragged import offsets_of
from sgg.transfers import to_device, to_host

Teacher = Callable[[Batch], Tensor]


@dataclass(frozen=True)
class OnlineTeacher:
    """Runs at every step on the student's regions. A teacher with another frozen half has its own `source` of them."""

    model: RelationModel
    source: RegionSource | None = None

    def __post_init__(self) -> None:
        self.model.eval()

    @torch.no_grad()
    def __call__(self, batch: Batch) -> Tensor:
        regions = batch.regions
        if self.source:
            device = batch.pairs.device
            loaded = {name: to_device(tensor, device) for name, tensor in self.source.load(batch.scenes).items()}
            regions = self.source.regions(batch.scenes, loaded)
        return self.model(regions, batch.pairs).pairs.logits.log_softmax(dim=1)


@dataclass(frozen=True)
class OfflineTeacher:
    """Looks its outputs up: in the first store for images as they are, and in the second for their mirror images."""

    stores: Sequence[Store]

    def __call__(self, batch: Batch) -> Tensor:
        scenes, pairs = batch.scenes, to_host(batch.pairs)[0].numpy()
        grid, images = scenes.annotations.grid, scenes.annotations.object_images[pairs[:, 0]]
        cells = grid.cells(pairs) - offsets_of(grid.cell_counts)[images]
        outputs = np.empty((len(pairs), len(scenes.annotations.vocabulary.predicates)), np.float32)
        for flipped, store in enumerate(self.stores):
            here = scenes.flipped[images] == flipped
            rows = store.starts(PAIR_VALUES, scenes.indices[images[here]]) + cells[here]
            outputs[here] = store.arrays[PAIR_VALUES][rows]
        return batch.regions.tensor(outputs)


def store_outputs(folder: Path, teacher: Inference, train: Annotations, flip: bool) -> None:
    """Score every cell of every image's pair grid, for an OfflineTeacher."""
    teacher.store_pairs(
        folder,
        train,
        lambda images: images.grid.pairs,
        lambda pairs: pairs.logits.log_softmax(dim=1),
        values=train.grid.size * len(train.vocabulary.predicates),
        title="teacher outputs",
        flip=flip,
    )
