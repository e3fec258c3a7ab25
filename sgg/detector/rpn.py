"""The region proposal network (RPN) and its anchors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg import boxes as box_ops
from sgg.data.batch import Regions
from sgg.detector.box_coder import BoxCoder
from sgg.detector.matching import BalancedSampler, match
from sgg.detector.nms import nms


@dataclass(frozen=True)
class ProposalLimits:
    before_nms: int  # of each level
    after_nms: int  # of each level
    per_image: int


@dataclass(frozen=True)
class AnchorScores:
    """One tensor for each level."""

    anchors: list[Tensor]  # [A, 4]
    logits: list[Tensor]  # [B, A]
    offsets: list[Tensor]  # [B, A, 4]


class RegionProposalNetwork(nn.Module):
    cell_anchors: Tensor

    def __init__(
        self,
        *,
        input_width: int,
        width: int,
        strides: Sequence[int],
        sizes: Sequence[int],
        aspect_ratios: Sequence[float],
        nms_threshold: float,
        min_size: float,
    ) -> None:
        super().__init__()
        self.strides, self.nms_threshold, self.min_size = strides, nms_threshold, min_size
        levels = [cell_anchors(stride, size, aspect_ratios) for stride, size in zip(strides, sizes, strict=True)]
        self.register_buffer("cell_anchors", torch.stack(levels))
        self.conv = nn.Conv2d(input_width, width, 3, padding=1)
        self.objectness = nn.Conv2d(width, len(aspect_ratios), 1)
        self.regress = nn.Conv2d(width, 4 * len(aspect_ratios), 1)
        for layer in (self.conv, self.objectness, self.regress):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, maps: Sequence[Tensor]) -> AnchorScores:
        scores = AnchorScores([], [], [])
        for level, cell, stride in zip(maps, self.cell_anchors, self.strides, strict=True):
            hidden = self.conv(level).relu_()
            scores.anchors.append(tile_anchors(cell, stride, *level.shape[2:]))
            scores.logits.append(self.objectness(hidden).movedim(1, 3).flatten(1).float())
            scores.offsets.append(self.regress(hidden).movedim(1, 3).reshape(len(level), -1, 4).float())
        return scores

    @torch.no_grad()
    def propose(self, scores: AnchorScores, image_sizes: Tensor, limits: ProposalLimits) -> tuple[Tensor, Tensor]:
        """Each image's boxes [B, K, 4], best first, and [B, K] which of those places hold a proposal.

        The shapes do not depend on how many survive, so the host need not wait to learn that.
        """
        batch = torch.arange(len(image_sizes), device=image_sizes.device)[:, None]
        candidates = []
        for anchors, logits, offsets in zip(scores.anchors, scores.logits, scores.offsets, strict=True):
            best, places = logits.sigmoid().topk(min(limits.before_nms, len(anchors)))
            moved = box_ops.clip(BoxCoder().decode(offsets[batch, places], anchors[places]), image_sizes[:, None])
            candidates.append((moved, best, self._survivors(moved, best, limits.after_nms)))
        boxes, objectness, kept = (torch.cat(parts, dim=1) for parts in zip(*candidates, strict=True))
        boxes = boxes.where(kept[:, :, None], 0)
        most = min(limits.per_image, limits.after_nms * len(candidates))
        places = objectness.where(kept, -1).argsort(dim=1, descending=True, stable=True)[:, :most]
        return boxes[batch, places], kept[batch, places]

    def _survivors(self, boxes: Tensor, objectness: Tensor, limit: int) -> Tensor:
        """[B, K] each image's best `limit` after NMS, among one level's boxes [B, K, 4], which come best first."""
        # A box that is too small goes last, where it suppresses none that counts.
        usable = (box_ops.sides(boxes) >= self.min_size).all(dim=2)
        kept = torch.zeros_like(usable)
        for image, scores in enumerate(objectness.where(usable, -1)):
            kept[image].index_fill_(0, nms(boxes[image], scores, self.nms_threshold)[:limit], True)
        return kept & usable


def proposal_losses(scores: AnchorScores, truth: Regions, sampler: BalancedSampler, margin: float) -> dict[str, Tensor]:
    """The RPN's two losses. Anchors that reach over `margin` past the image are left out; a negative one keeps all."""
    anchors, logits, offsets = torch.cat(scores.anchors), torch.cat(scores.logits, 1), torch.cat(scores.offsets, 1)
    matches = match(anchors, truth)
    inside = (anchors[:, :2] >= -margin) & (anchors[:, 2:] < truth.image_sizes[:, None] + margin)
    usable = inside.all(dim=2) | (margin < 0)
    foreground = (matches.ious >= sampler.foreground_iou) | matches.low_quality
    images, places = sampler(foreground & usable, (matches.ious < sampler.background_iou) & ~foreground & usable)

    objects, count = foreground[images, places], max(len(images), 1)
    objectness_loss = functional.binary_cross_entropy_with_logits(
        logits[images, places], objects.float(), reduction="sum"
    )
    images, places = torch.stack([images, places])[:, objects]  # one mask for both, since each waits for a GPU
    targets = BoxCoder().encode(truth.boxes[matches.targets[images, places]], anchors[places])
    box_loss = functional.smooth_l1_loss(offsets[images, places], targets, beta=1 / 9, reduction="sum")
    return {"loss_objectness": objectness_loss / count, "loss_rpn_box_reg": box_loss / count}


def cell_anchors(stride: int, size: int, aspect_ratios: Sequence[float]) -> Tensor:
    """[A, 4] the anchors of a map's first cell. As in the reference, sides are rounded before they are scaled up."""
    widths = np.round(np.sqrt(stride**2 / np.array(aspect_ratios)))
    half = (np.stack([widths, np.round(widths * aspect_ratios)], axis=1) * size / stride - 1) / 2
    return torch.tensor((stride - 1) / 2 + np.concatenate([-half, half], axis=1), dtype=torch.float32)


def tile_anchors(cell: Tensor, stride: int, rows: int, columns: int) -> Tensor:
    """[rows * columns * A, 4]"""
    x, y = (stride * torch.arange(count, device=cell.device) for count in (columns, rows))
    shifts = box_ops.per_corner(torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=2))
    return (shifts[:, :, None] + cell).flatten(0, 2)
