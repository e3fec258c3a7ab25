"""What a model is fed. Everything is flat: all objects in one tensor, and all pairs indexing into it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sgg.data.annotations import Annotations, Relations
from sgg.data.scenes import Scenes
from sgg.ragged import PairGrid, owners_of


@dataclass(frozen=True)
class Regions:
    """The N objects of B images, as the frozen half of a model hands them over."""

    counts: np.ndarray  # [B] on the host, so that shapes are known without waiting for a device
    image_sizes: Tensor  # [B, 2]
    boxes: Tensor  # [N, 4] inside those sizes
    labels: Tensor  # [N] the true classes, or zeros where the model may not know them
    features: dict[str, Tensor] = field(default_factory=dict)  # for the region encoder alone

    @classmethod
    def annotated(cls, images: Annotations, device: torch.device) -> Self:
        arrays = (images.sizes, images.clipped_boxes, images.labels)
        sizes, boxes, labels = (torch.as_tensor(array, device=device) for array in arrays)
        return cls(images.object_counts, sizes, boxes, labels)

    def __len__(self) -> int:
        return len(self.boxes)

    def tensor(self, array: np.ndarray) -> Tensor:
        """`array` on the device of these regions."""
        return torch.as_tensor(array, device=self.boxes.device)

    @cached_property
    def images(self) -> Tensor:
        """[N] each object's image."""
        return self.tensor(owners_of(self.counts))

    @cached_property
    def grid(self) -> PairGrid:
        return PairGrid(self.counts)

    def cells(self, pairs: Tensor) -> Tensor:
        """[P] the place of each pair in `grid`."""
        return self.tensor(self.grid.row_bases)[pairs[:, 0]] + pairs[:, 1]


@dataclass(frozen=True)
class Batch:
    """The P pairs of one training step, with their labels. Predicate 0 is background."""

    scenes: Scenes
    regions: Regions
    pairs: Tensor  # [P, 2] subject and object
    predicates: Tensor  # [P]
    second_predicates: Tensor  # [P]
    second_shares: Tensor  # [P]

    @classmethod
    def of(cls, scenes: Scenes, regions: Regions, sampled: Relations) -> Self:
        arrays = (sampled.pairs, sampled.predicates, sampled.second_predicates, sampled.second_shares)
        return cls(scenes, regions, *map(regions.tensor, arrays))

    def soft_labels(self, predicate_count: int) -> Tensor:
        """[P, predicates] each pair's label as a distribution."""
        shares = self.second_shares[:, None]
        labels = shares.new_zeros(len(shares), predicate_count).scatter_(1, self.predicates[:, None], 1 - shares)
        return labels.scatter_add_(1, self.second_predicates[:, None], shares)
