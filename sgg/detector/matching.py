"""Matching candidate boxes to the true ones, and drawing those that a step trains on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sgg import boxes as box_ops
from sgg.data.batch import Regions


@dataclass(frozen=True)
class Matches:
    """For A candidates in each of B images."""

    ious: Tensor  # [B, A] with the true box that it overlaps most
    targets: Tensor  # [B, A] that box, as a row of the truth
    low_quality: Tensor  # [B, A] whether it is some true box's best candidate, however low their IoU


def match(candidates: Tensor, truth: Regions) -> Matches:
    """Match `candidates` [B, A, 4], or [A, 4] that all images share, to the true boxes.

    The loop takes each image's first true box, then its second, and so on, which keeps memory at [B, A].
    """
    ious = candidates.new_zeros(len(truth.counts), candidates.shape[-2])
    targets, low_quality = torch.zeros_like(ious, dtype=torch.long), torch.zeros_like(ious, dtype=torch.bool)
    true_rows = truth.pad(torch.arange(len(truth), device=ious.device), -1)  # [B, most boxes]
    for rows in true_rows.T[:, :, None]:  # [B, 1], with -1 for an image that has no more
        overlaps = box_ops.iou(truth.boxes[rows], candidates) * (rows >= 0)
        low_quality |= (overlaps == overlaps.amax(dim=1, keepdim=True)) & (overlaps > 0)
        targets = torch.where(overlaps > ious, rows, targets)
        ious = torch.maximum(ious, overlaps)
    return Matches(ious, targets, low_quality)


@dataclass(frozen=True)
class BalancedSampler:
    """Draws foreground candidates up to their share of `per_image`, and fills up with background ones."""

    foreground_iou: float
    background_iou: float
    per_image: int
    foreground_share: float

    def __call__(self, foreground: Tensor, background: Tensor) -> tuple[Tensor, Tensor]:
        """From two masks [B, A]: the images and the places of the drawn candidates."""
        quota = int(self.per_image * self.foreground_share)
        drawn = _draw(foreground, foreground.new_full((len(foreground), 1), quota, dtype=torch.long), quota)
        drawn |= _draw(background, self.per_image - drawn.sum(dim=1, keepdim=True), self.per_image)
        images, places = drawn.nonzero().T
        return images, places


def _draw(eligible: Tensor, counts: Tensor, most: int) -> Tensor:
    """A mask of up to `counts` [B, 1] eligible places in each row, at random."""
    priorities = torch.rand(eligible.shape, device=eligible.device) + eligible  # the eligible come first
    places = priorities.topk(min(most, eligible.shape[1])).indices
    wanted = torch.arange(places.shape[1], device=places.device) < counts
    return torch.zeros_like(eligible).scatter_(1, places, wanted) & eligible
