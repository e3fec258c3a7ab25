"""The papers' region encoder, which pools the detector's feature maps at every step."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from sgg import boxes as box_ops
from sgg.data.batch import Regions
from sgg.detector.box_head import BoxHead
from sgg.models.layers.encoders import RegionEncoder, union_boxes
from sgg.ops.linear import kaiming_linear


def box_masks(regions: Regions, side: int) -> Tensor:
    """[N, side, side] each box drawn on its image, squeezed to a square."""
    scale = box_ops.per_corner(side / regions.image_sizes.double()).float()
    corners, ticks = (regions.boxes * scale[regions.images])[..., None], torch.arange(side, device=scale.device)
    columns, rows = ((ticks >= corners[:, :2].floor()) & (ticks <= corners[:, 2:].ceil())).unbind(dim=1)
    return (rows[:, :, None] & columns[:, None]).float()


def _trainable_copy(module: nn.Module) -> nn.Module:
    """A model that is built on the meta device, only to be inspected, copies no weights."""
    is_sketch = torch.get_default_device().type == "meta"
    in_their_place = {id(weight): nn.Parameter(weight.to("meta")) for weight in module.parameters() if is_sketch}
    return deepcopy(module, in_their_place).requires_grad_(True)


class PooledEncoder(RegionEncoder):
    pairs_per_chunk = 1024

    def __init__(self, box_head: BoxHead, channels: int, *, every_level: bool, separate_layout: bool) -> None:
        """Both of its fc6 and fc7 start as copies of `box_head`'s.

        With `separate_layout` a pair's vector has two halves, visual and layout features, in place of their sum.
        """
        super().__init__()
        self.pooler, fc6 = box_head.pooler, box_head.mlp.fc6
        self.object_mlp, self.union_mlp = _trainable_copy(box_head.mlp), _trainable_copy(box_head.mlp)
        self.merge_levels = None
        if every_level:
            self.merge_levels = nn.Conv2d(channels * len(self.pooler.scales), channels, 3, padding=1)
            nn.init.kaiming_normal_(self.merge_levels.weight, mode="fan_out", nonlinearity="relu")
            nn.init.zeros_(self.merge_levels.get_parameter("bias"))
        self.layout = nn.Sequential(
            nn.Conv2d(2, channels // 2, 7, stride=2, padding=3),
            nn.ReLU(inplace=True),
            nn.BatchNorm2d(channels // 2, momentum=0.01),
            nn.MaxPool2d(3, stride=2, padding=1),
            nn.Conv2d(channels // 2, channels, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.BatchNorm2d(channels, momentum=0.01),
        )
        self.layout_mlp = None
        if separate_layout:
            first = kaiming_linear(fc6.in_features, fc6.out_features // 2)
            second = kaiming_linear(fc6.out_features // 2, fc6.out_features)
            self.layout_mlp = nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

    def objects(self, regions: Regions) -> Tensor:
        return self.object_mlp(self.pooler.own_level(regions.maps, regions.boxes, regions.images))

    def pairs(self, regions: Regions, pairs: Tensor, labels: Tensor) -> Tensor:
        masks = box_masks(regions, 4 * self.pooler.resolution - 1)[pairs]
        layout = self.layout(masks.contiguous(memory_format=torch.channels_last))
        visual = self._union_features(regions, pairs)
        if self.layout_mlp:
            return torch.cat([self.union_mlp(visual), self.layout_mlp(layout.flatten(1))], dim=1)
        return self.union_mlp(visual + layout)

    def _union_features(self, regions: Regions, pairs: Tensor) -> Tensor:
        """Most pairs share their union box with another, so each is pooled once."""
        boxes, images, rows = map(regions.tensor, union_boxes(regions, pairs))
        if self.merge_levels:
            pooled = self.pooler.every_level(regions.maps, boxes, images)
            return self.merge_levels(pooled).relu_().contiguous().index_select(0, rows)
        return self.pooler.own_level(regions.maps, boxes, images).index_select(0, rows)
