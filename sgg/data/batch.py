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
    """The N objects of B images, as the frozen half of a model hands them over. Its length is N.

    Attributes:
        counts: [B] the number of objects in each image. It is on the host, so reading it waits for no device.
        image_sizes: [B, 2] width and height.
        boxes: [N, 4] corners inside those sizes.
        labels: [N] the classes that are given, or that training aims at. A false detection has 0.
        scores: [N] how sure a given class is, or None.
        class_logits: [N, classes] a first guess if the model is to predict the classes, and otherwise None.
        class_boxes: [N, classes, 4] a detection's box for each class, or None.
        features: Stored arrays, for the region encoder alone.
        maps: The detector's feature maps, for the region encoder alone.
        scored_pairs: [P, 2] the pairs that the head will score. If it is None, the model fills it in.
    """

    counts: np.ndarray
    image_sizes: Tensor
    boxes: Tensor
    labels: Tensor
    scores: Tensor | None = None
    class_logits: Tensor | None = None
    class_boxes: Tensor | None = None
    features: dict[str, Tensor] = field(default_factory=dict)
    maps: Sequence[Tensor] = ()
    scored_pairs: Tensor | None = None

    @classmethod
    def annotated(cls, images: Annotations, device: torch.device) -> Self:
        """Make the regions of some images' annotated boxes, clipped to the image, with their true classes."""
        arrays = (images.sizes, images.clipped_boxes, images.labels)
        sizes, boxes, labels = (to_device(array, device) for array in arrays)
        return cls(images.object_counts, sizes, boxes, labels)

    @classmethod
    def found(cls, boxes: Tensor, images: Tensor, image_sizes: Tensor) -> Self:
        """Make regions of boxes [N, 4] without classes, which are given in the order of their `images` [N]."""
        counts = np.bincount(to_host(images)[0].numpy(), minlength=len(image_sizes))
        return cls(counts, image_sizes, boxes, torch.zeros_like(images))

    def resized(self, image_sizes: Tensor) -> Self:
        """Give the same boxes on images of other sizes [B, 2]."""
        scale = box_ops.per_corner(image_sizes / self.image_sizes)
        class_boxes = None if self.class_boxes is None else self.class_boxes * scale[self.images, None]
        return replace(self, image_sizes=image_sizes, boxes=self.boxes * scale[self.images], class_boxes=class_boxes)

    def to(self, device: torch.device) -> Self:
        """Give a copy with every tensor but the maps on `device`."""
        tensors = {field.name: getattr(self, field.name) for field in fields(self)}
        moved: dict[str, Any] = {name: to_device(one, device) for name, one in tensors.items() if torch.is_tensor(one)}
        return replace(self, **moved, features={name: to_device(one, device) for name, one in self.features.items()})

    def __len__(self) -> int:
        return len(self.boxes)

    def tensor(self, array: np.ndarray) -> Tensor:
        """Copy an array to the device of these regions, without waiting for that device."""
        return to_device(array, self.boxes.device)

    @cached_property
    def images(self) -> Tensor:
        """[N] each object's image."""
        return self.tensor(owners_of(self.counts))

    @cached_property
    def grid(self) -> PairGrid:
        """Every ordered pair of objects within an image, self-pairs included. A pair's place in it is its cell."""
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
        """Turn [N, ...] into [B, most objects in an image, ...], with `fill` where `present` is false."""
        return values.new_full((*self.present.shape, *values.shape[1:]), fill).index_put(
            (self.images, self.places), values
        )

    def unpad(self, padded: Tensor) -> Tensor:
        """Turn [B, most objects in an image, ...] back into [N, ...]."""
        return padded[self.images, self.places]

    def cells(self, pairs: Tensor) -> Tensor:
        """Give [P] the row in `self.pairs` of each of `pairs` [P, 2]."""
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
        """Average [P] values over the step's pairs. If they are weighted by predicate, give those `weights` too."""
        due = self.due_labels if weights is None else self.due_labels * weights
        if self.row_weights is not None:
            values = values.movedim(0, -1) * self.row_weights
        return values.sum() / due.sum().clamp(min=1e-12)

    def by_shares(self, of_labels: Callable[[Tensor], Tensor]) -> Tensor:
        """Extend a function from hard labels [P] to values [P] to soft labels, by mixing its two results."""
        if not self.has_soft_labels:
            return of_labels(self.predicates)
        return of_labels(self.predicates).lerp(of_labels(self.second_predicates), self.second_shares)

    def label_sums(self, of_labels: Callable[[Tensor], Tensor]) -> Tensor:
        """Sum such a function's values into [predicates]. Over `due_labels`, that gives the step's mean for each."""
        sums, weights = torch.zeros_like(self.due_labels), 1 if self.row_weights is None else self.row_weights
        for labels, shares in ((self.predicates, 1 - self.second_shares), (self.second_predicates, self.second_shares)):
            sums = sums.index_add(0, labels, of_labels(labels) * shares * weights)
        return sums

    def object_mean(self, values: Tensor) -> Tensor:
        """Average [N] values over the step's objects."""
        return values.sum() / (self.due_objects or 1)
