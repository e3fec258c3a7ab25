"""What every pretrained detector shares: its interface, and choosing detections among its candidates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from PIL.Image import Image
from torch import Tensor, nn
from torchvision.ops import batched_nms, nms

from sgg import boxes as box_ops

_CLASSES_PER_BOX = 3  # the likeliest ones, which go on to NMS


@dataclass(frozen=True)
class Candidates:
    """The Q boxes that a detector proposes for one photo, before any threshold or NMS.

    Attributes:
        boxes: [Q, 4] corners, as shares of the photo's width and height.
        scores: [Q, classes] from 0 to 1, with no column for the background.
        vectors: [Q, width] what describes each box.
    """

    boxes: Tensor
    scores: Tensor
    vectors: Tensor

    def surest(self, count: int) -> "Candidates":
        rows = self.scores.amax(dim=1).argsort(descending=True, stable=True)[:count]
        return Candidates(self.boxes[rows], self.scores[rows], self.vectors[rows])


@dataclass(frozen=True)
class Detections:
    """One photo's objects, surest first."""

    boxes: Tensor  # [N, 4] corners in the photo's pixels
    labels: Tensor  # [N] places in the detector's `classes`, from 0
    scores: Tensor  # [N]
    vectors: Tensor  # [N, width]


@dataclass(frozen=True)
class Selection:
    """Which candidates become detections, and with what scores.

    People name large things and common things first. So a detection's score is the detector's own, times its box's
    share of the photo to the power `size_prior`, times its class's weight, and all that to the power `score_power`.
    """

    per_image: int = 30
    min_score: float = 0.0  # of the detector's own scores
    nms_iou: float = 0.3  # of two boxes of one class that overlap by more, the surer one stays
    merge_iou: float = 0.8  # the same for boxes of any classes; at 1, a box may be found under several names
    size_prior: float = 0.0
    class_weights: Tensor | None = None  # [classes] at most 1
    score_power: float = 1.0

    def __call__(self, candidates: Candidates, size: tuple[float, float]) -> Detections:
        """Choose among the candidates of a photo of `size`."""
        scores = self._rescored(candidates)
        scores, labels = scores.topk(min(_CLASSES_PER_BOX, scores.shape[1]), dim=1)
        rows, ranks = (scores > 0).nonzero().T
        scores, labels = scores[rows, ranks], labels[rows, ranks]
        extent = scores.new_tensor(size)
        boxes = box_ops.clip(candidates.boxes[rows].float() * box_ops.per_corner(extent), extent)

        kept = (boxes[:, 2:] > boxes[:, :2]).all(dim=1).nonzero()[:, 0]
        kept = kept[batched_nms(boxes[kept], scores[kept], labels[kept], self.nms_iou)]
        if self.merge_iou < 1:
            kept = kept[nms(boxes[kept], scores[kept], self.merge_iou)]
        kept = kept[: self.per_image]
        return Detections(boxes[kept], labels[kept], scores[kept], candidates.vectors[rows[kept]].float())

    def _rescored(self, candidates: Candidates) -> Tensor:
        """[Q, classes] with 0 for those that are out."""
        own, corners = candidates.scores.float(), candidates.boxes.float().clamp(0, 1)
        shares = (corners[:, 2:] - corners[:, :2]).clamp(min=0).prod(dim=1, keepdim=True)
        scores = torch.where(own > self.min_score, own, 0) * shares**self.size_prior
        if self.class_weights is not None:
            scores = scores * self.class_weights
        return scores**self.score_power


def weights_by_count(counts: Tensor, power: float) -> Tensor:
    """[classes] a Selection's `class_weights`, which favour the classes with more boxes in some data set."""
    return (counts / counts.max()) ** power


class PretrainedDetector(nn.Module, ABC):
    """Find objects of the named `classes`, and describe each with a vector.

    A subclass writes `candidates`. Keep its network in an attribute, so that it moves to the device and its weights
    count in the cache. Call the detector on a list of RGB photos to get their detections.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__()
        self.classes = tuple(classes)

    @abstractmethod
    def candidates(self, photos: Sequence[Image]) -> list[Candidates]:
        """Propose boxes for each of some RGB photos. A photo's boxes must not depend on the other photos."""

    @torch.no_grad()
    def forward(self, photos: Sequence[Image], selection: Selection | None = None) -> list[Detections]:
        select = selection or Selection()
        return [select(found, photo.size) for found, photo in zip(self.candidates(photos), photos, strict=True)]
