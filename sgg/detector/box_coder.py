"""Boxes as regression offsets from anchors or proposals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sgg import boxes as box_ops
from sgg.transfers import constant

_MAX_LOG_GROWTH = math.log(1000 / 16)


@dataclass(frozen=True)
class BoxCoder:
    """R-CNN's offsets (dx, dy, dw, dh): the shift of the centre in anchor sizes, and the log of each side's growth."""

    weights: Sequence[float] = (1.0, 1.0, 1.0, 1.0)

    def encode(self, targets: Tensor, anchors: Tensor) -> Tensor:
        """[..., 4] the offsets that take `anchors` to `targets`."""
        sides = box_ops.sides(anchors)
        shift = (box_ops.centres(targets) - box_ops.centres(anchors)) / sides
        growth = torch.log(box_ops.sides(targets) / sides)
        return torch.cat([shift, growth], dim=-1) * constant(self.weights, anchors)

    def decode(self, offsets: Tensor, anchors: Tensor) -> Tensor:
        """[..., 4] the boxes that `offsets` make of `anchors`."""
        shift, growth = (offsets.float() / constant(self.weights, anchors)).chunk(2, dim=-1)
        sides = box_ops.sides(anchors)
        centres = box_ops.centres(anchors) + shift * sides
        half = growth.clamp(max=_MAX_LOG_GROWTH).exp() * sides / 2
        return torch.cat([centres - half, centres + half - 1], dim=-1)
