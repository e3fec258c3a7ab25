"""Anchors, and boxes as offsets from other boxes."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sgg import boxes as box_ops
from sgg.detector.constants import constant

UNWEIGHTED = (1.0, 1.0, 1.0, 1.0)
_MAX_LOG_GROWTH = math.log(1000 / 16)


def encode(targets: Tensor, anchors: Tensor, weights: Sequence[float] = UNWEIGHTED) -> Tensor:
    """[..., 4] the shift of the centre in anchor sizes, and the log of the growth."""
    sides = box_ops.sides(anchors)
    shift = (box_ops.centres(targets) - box_ops.centres(anchors)) / sides
    return torch.cat([shift, torch.log(box_ops.sides(targets) / sides)], dim=-1) * constant(weights, anchors)


def decode(offsets: Tensor, anchors: Tensor, weights: Sequence[float] = UNWEIGHTED) -> Tensor:
    shift, growth = (offsets.float() / constant(weights, anchors)).chunk(2, dim=-1)
    sides = box_ops.sides(anchors)
    centres, half = box_ops.centres(anchors) + shift * sides, growth.clamp(max=_MAX_LOG_GROWTH).exp() * sides / 2
    return torch.cat([centres - half, centres + half - 1], dim=-1)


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
