"""From feature maps and boxes to one vector for each box."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torchvision.ops import roi_align

from sgg import boxes as box_ops
from sgg.ops.linear import kaiming_linear

_OFF_THE_MAP = -1e4


@dataclass(frozen=True)
class Pooler:
    """RoIAlign without the half-pixel shift, as in the reference. Boxes [N, 4] lie in `images` [N]."""

    resolution: int
    scales: Sequence[float]  # of the first levels
    sampling_ratio: int

    def own_level(self, maps: Sequence[Tensor], boxes: Tensor, images: Tensor) -> Tensor:
        """[N, channels, resolution, resolution] from the level that suits each box's size (the FPN paper's Eq. 1)."""
        wanted = torch.floor(4 + torch.log2(box_ops.area(boxes).clamp(min=0).sqrt() / 224 + 1e-6))
        levels = (wanted + round(math.log2(self.scales[0]))).clamp(0, len(self.scales) - 1)
        shape = len(boxes), maps[0].shape[1], self.resolution, self.resolution
        if boxes.is_cpu:
            pooled = boxes.new_empty(shape)
            for level in range(len(self.scales)):
                rows = (levels == level).nonzero().squeeze(1)
                pooled[rows] = self._align(maps, level, boxes[rows], images[rows])
            return pooled
        # Picking each level's rows would wait for a GPU. Instead the other boxes go off the map, where they pool zeros.
        pooled = boxes.new_zeros(shape)
        for level in range(len(self.scales)):
            pooled += self._align(maps, level, boxes.where(levels[:, None] == level, _OFF_THE_MAP), images)
        return pooled

    def every_level(self, maps: Sequence[Tensor], boxes: Tensor, images: Tensor) -> Tensor:
        """[N, levels * channels, resolution, resolution], in channels-last memory, for a faster convolution."""
        levels = [self._align(maps, level, boxes, images).movedim(1, 3) for level in range(len(self.scales))]
        return torch.cat(levels, dim=3).movedim(3, 1)

    def _align(self, maps: Sequence[Tensor], level: int, boxes: Tensor, images: Tensor) -> Tensor:
        regions = torch.cat([images[:, None], boxes], dim=1)
        return roi_align(maps[level], regions, self.resolution, self.scales[level], self.sampling_ratio)


class TwoMLPHead(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.fc6, self.fc7 = kaiming_linear(inputs, width), kaiming_linear(width, width)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.fc7(self.fc6(pooled.flatten(1)).relu_()).relu_()
