"""The mean of a feature map over boxes, as a matrix product."""

import numpy as np
import torch
from torch import Tensor

_BOXES_AT_ONCE = 1024


def box_means(features: Tensor, edges: Tensor, counts: np.ndarray) -> Tensor:
    """[N, width] what aligned RoIAlign gives with one bin, but without interpolating again for every channel.

    `features` is [B, width, rows, columns]. `edges` [N, 4] are in cells and within the map, `counts` [B] to an image.
    """
    rows, columns = features.shape[2:]
    means = []
    with torch.autocast(features.device.type, enabled=False):
        for image, own_edges in zip(features, edges.split(counts.tolist()), strict=True):
            for boxes in own_edges.split(_BOXES_AT_ONCE):
                down, across = _shares(boxes[:, 1], boxes[:, 3], rows), _shares(boxes[:, 0], boxes[:, 2], columns)
                means.append((down[:, :, None] * across[:, None]).flatten(1) @ image.flatten(1).T)
    return torch.cat(means)


def _shares(starts: Tensor, ends: Tensor, cells: int) -> Tensor:
    """[N, cells] each cell's share of spans along one axis, which are sampled about once a cell and interpolated."""
    starts, ends = starts[:, None] - 0.5, ends[:, None] - 0.5  # cell 0 is now centred on 0
    samples = (ends - starts).ceil().clamp(min=1)
    steps = torch.arange(cells + 1, device=starts.device)  # rounding may take a whole side just past `cells`
    points = (starts + (steps + 0.5) * (ends - starts) / samples).clamp(0, cells - 1)
    nearness = (1 - (points[:, :, None] - steps[:cells]).abs()).clamp(min=0)
    return (nearness * (steps < samples)[:, :, None]).sum(dim=1) / samples
