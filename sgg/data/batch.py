"""What a model is fed. Everything is flat: all objects in one tensor, and all pairs indexing into it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.data.scenes import Scenes
from sgg.ragged import PairGrid, owners_of, spans
from sgg.transfers import to_device, to_host


@dataclass(frozen=True)
class Regions:
    """The N objects of B images, as the frozen half of a model hands them over."""

    counts: np.ndarray  # [B] on the host, so that shapes are known without waiting for a device
    image_sizes: Tensor  # [B, 2]
    boxes: Tensor  # [N, 4] inside those sizes
    labels: Tensor  # [N] the classes that are given, or that training aims at; 0 for a detection of nothing
    scores: Tensor | None = None  # [N] how sure a given class is
    class_logits: Tensor | None = None  # [N, classes] a first guess, where the model is to name the objects
    class_boxes: Tensor | None = None  # [N, classes, 4] a detection's box, were it of each class
    features: dict[str, Tensor] = field(default_factory=dict)  # stored arrays, for the region encoder alone
    maps: Sequence[Tensor] = ()  # the detector's feature maps, for the region encoder alone
    scored_pairs: Tensor | None = None  # [P, 2] those that the head will score; if None, the model fills it in

    @classmethod
    def annotated(cls, images: Annotations, device: torch.device) -> Self:
        arrays = (images.sizes, images.clipped_boxes, images.labels)
        sizes, boxes, labels = (to_device(array, device) for array in arrays)
        return cls(images.object_counts, sizes, boxes, labels)

    @classmethod
    def found(cls, boxes: Tensor, images: Tensor, image_sizes: Tensor) -> Self:
        """Boxes without classes, given in the order of their `images` [N]."""
        counts = np.bincount(to_host(images)[0].numpy(), minlength=len(image_sizes))
        return cls(counts, image_sizes, boxes, torch.zeros_like(images))

    def resized(self, image_sizes: Tensor) -> Self:
        """The same boxes on images of other sizes [B, 2]."""
        scale = box_ops.per_corner(image_sizes / self.image_sizes)
        class_boxes = None if self.class_boxes is None else self.class_boxes * scale[self.images, None]
        return replace(self, image_sizes=image_sizes, boxes=self.boxes * scale[self.images], class_boxes=class_boxes)

    def to(self, device: torch.device) -> Self:
        """With every tensor but the maps on `device`."""
        tensors = {field.name: getattr(self, field.name) for field in fields(self)}
        moved: dict[str, Any] = {name: to_device(one, device) for name, one in tensors.items() if torch.is_tensor(one)}
        return replace(self, **moved, features={name: to_device(one, device) for name, one in self.features.items()})

    def __len__(self) -> int:
        return len(self.boxes)

    def tensor(self, array: np.ndarray) -> Tensor:
        """`array` on the device of these regions."""
        return to_device(array, self.boxes.device)

    @cached_property
    def images(self) -> Tensor:
        """[N] each object's image."""
        return self.tensor(owners_of(self.counts))

    @cached_property
    def grid(self) -> PairGrid:
        return PairGrid(self.counts)

    @cached_property
    def pairs(self) -> Tensor:
        """[cells, 2] the subject and object of each cell of `grid`."""
        return self.tensor(self.grid.pairs)

    @cached_property
    def present(self) -> Tensor:
        """[B, most objects in an image] which places of a padded tensor hold an object."""
        return self.tensor(np.arange(self.counts.max()) < self.counts[:, None])

    @cached_property
    def places(self) -> Tensor:
        """[N] each object's place within its image."""
        return self.tensor(spans(np.zeros_like(self.counts), self.counts))

    def pad(self, values: Tensor, fill: float = 0) -> Tensor:
        """[N, ...] -> [B, most objects in an image, ...]"""
        return values.new_full((*self.present.shape, *values.shape[1:]), fill).index_put(
            (self.images, self.places), values
        )

    def unpad(self, padded: Tensor) -> Tensor:
        return padded[self.images, self.places]

    def cells(self, pairs: Tensor) -> Tensor:
        """[P] the place of each pair in `grid`."""
        return self.tensor(self.grid.row_bases)[pairs[:, 0]] + pairs[:, 1]


@dataclass(frozen=True)
class Batch:
    """The P pairs that one microbatch of a training step learns from, with their labels.

    A step may be cut into microbatches, for several ranks or for gradient accumulation. Average a loss with `pair_mean`
    or `object_mean`, and not with `mean`: they make the gradient that of the whole step, however it is cut.

    Attributes:
        scenes: The images, with all their annotations.
        regions: Their N objects.
        pairs: [P, 2] the subject's and the object's row among those.
        predicates: [P] each pair's label. 0 is the background.
        second_predicates: [P] the other predicate of a soft label.
        second_shares: [P] that predicate's share of the label, which is 0 for a hard one.
        draws: [P] uniform random numbers, the same however the step is cut.
        related: [R, 2] every pair that has a label, whether it was drawn for this step or not.
        due_labels: [predicates] the whole step's count of each label, times this microbatch's share of the images.
        due_objects: The same for its count of objects.
        progress: The share of the schedule that is done.
        row_weights: [P] if a pair has a row for each of its labels: how much of the pair each row stands for.
        has_soft_labels: False if every one of `second_shares` is known to be 0.
    """

    scenes: Scenes
    regions: Regions
    pairs: Tensor
    predicates: Tensor
    second_predicates: Tensor
    second_shares: Tensor
    draws: Tensor
    related: Tensor
    due_labels: Tensor
    due_objects: float
    progress: float = 0
    row_weights: Tensor | None = None
    has_soft_labels: bool = True

    def pair_mean(self, values: Tensor, weights: Tensor | None = None) -> Tensor:
        """Average [P] values over the step's pairs. Name any `weights` [predicates] that they were multiplied by."""
        due = self.due_labels if weights is None else self.due_labels * weights
        if self.row_weights is not None:
            values = values.movedim(0, -1) * self.row_weights
        return values.sum() / due.sum().clamp(min=1e-12)

    def by_shares(self, of_labels: Callable[[Tensor], Tensor]) -> Tensor:
        """[P] a function of hard labels [P]. A soft label's value is that of its two predicates, by their shares."""
        if not self.has_soft_labels:
            return of_labels(self.predicates)
        return of_labels(self.predicates).lerp(of_labels(self.second_predicates), self.second_shares)

    def label_sums(self, of_labels: Callable[[Tensor], Tensor]) -> Tensor:
        """[predicates] the same values, summed for each label. Over `due_labels`, that is the step's mean for each."""
        sums, weights = torch.zeros_like(self.due_labels), 1 if self.row_weights is None else self.row_weights
        for labels, shares in ((self.predicates, 1 - self.second_shares), (self.second_predicates, self.second_shares)):
            sums = sums.index_add(0, labels, of_labels(labels) * shares * weights)
        return sums

    def object_mean(self, values: Tensor) -> Tensor:
        """Average [N] values over the step's objects."""
        return values.sum() / (self.due_objects or 1)
