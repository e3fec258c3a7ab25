"""The base class of a whole model, and what its two methods are given."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from sgg.data.annotations import Annotations
from sgg.data.batch import Regions
from sgg.evaluation.predictions import Predictions
from sgg.tasks import Task


@dataclass(frozen=True)
class Images:
    """B resized images on the model's device, with what the task gives of their objects.

    Every box that a whole model takes or gives is its corners (x1, y1, x2, y2) in these resized pixels.

    Attributes:
        pixels: [B, 3, H, W] RGB from 0 to 1. Zeros pad each image below and to the right.
        sizes: [B, 2] each image's width and height without the padding.
        boxes: For each image, its given boxes [N, 4]. None under SGDet.
        labels: For each image, the classes [N] of those boxes. None unless the task is PredCls.
    """

    pixels: Tensor
    sizes: Tensor
    boxes: list[Tensor] | None = None
    labels: list[Tensor] | None = None

    @classmethod
    def of(cls, regions: Regions, task: Task) -> Self:
        """From the regions of a PixelSource, without the annotations that `task` keeps from a model."""
        return cls(
            regions.features["pixels"] / 255,
            regions.image_sizes.clone(),
            None if task is Task.SGDET else by_image(regions.boxes, regions.counts.tolist()),
            by_image(regions.labels, regions.counts.tolist()) if task is Task.PREDCLS else None,
        )

    def __len__(self) -> int:
        return len(self.pixels)


@dataclass(frozen=True)
class Target:
    """One training image's N objects and R relations, resized and mirrored as its pixels are.

    Attributes:
        boxes: [N, 4] corners.
        labels: [N] classes, from 1.
        pairs: [R, 2] each relation's subject and object, as rows of `boxes`. A pair with two labels comes twice.
        predicates: [R] each relation's predicate, from 1.
        shares: [R, predicates] the same labels as probabilities, background first. NICE's soft labels show only here.
        ignored_pairs: [D, 2] pairs from which a cleaner has dropped a label. Do not train them as background.
    """

    boxes: Tensor
    labels: Tensor
    pairs: Tensor
    predicates: Tensor
    shares: Tensor
    ignored_pairs: Tensor


class WholeModel(nn.Module, ABC):
    """A scene graph model in one piece, such as a one-stage model: pixels in, and losses or predictions out.

    A subclass writes `losses` and `predict`, and `nicest.register_model` names it. Its `state_dict` is all that a
    checkpoint keeps and that a resumed run restores. Draw random numbers from torch, which each step seeds.
    """

    def start_from(self, train: Annotations) -> None:
        """Set the weights that training starts from, such as a backbone's pretrained ones. By default it does nothing.

        The constructor also runs whenever a checkpoint is loaded, so downloads and slow work belong here. It is not
        called if MODEL.WEIGHT gives the weights.

        Args:
            train: The training split, with the labels of the stage.
        """

    @abstractmethod
    def losses(self, images: Images, targets: list[Target]) -> dict[str, Tensor]:
        """Give the losses of some training images by name. Each is one number, and training lowers their sum.

        It runs under DTYPE's autocast. A step may be cut into parts, for several ranks or for gradient accumulation,
        and each part then counts by its share of the images. So a loss that is a mean over the images is the same
        however the step is cut.

        Args:
            images: The pixels, and what the task gives.
            targets: One for each image.
        """

    @abstractmethod
    def predict(self, images: Images) -> Predictions:
        """Give the objects and the scored pairs of some images, as `predictions_of` builds them from tensors.

        It runs in eval mode, without gradients and under DTYPE's autocast. Boxes lie inside `images.sizes`, and are
        scaled to the original images afterwards. Where `images` has boxes or labels, give them back in their order.

        Args:
            images: The pixels, and what the task gives. Images of different sizes never come together.
        """


def by_image(rows: Tensor, counts: list[int]) -> list[Tensor]:
    """Each image's rows. They are copies, so that a model cannot edit the annotations that it is scored on."""
    return list(torch.split(rows.clone(), counts))
