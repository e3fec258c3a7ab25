"""Non-maximum suppression (NMS) and top-k over scored boxes."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torchvision import ops

from sgg.transfers import constant


def top_k_per_group(groups: Tensor, scores: Tensor, limit: int) -> Tensor:
    """The rows of each group's `limit` best scores: group by group, best first."""
    by_score = scores.argsort(descending=True, stable=True)
    ordered, by_group = groups[by_score].sort(stable=True)
    places = torch.arange(len(groups), device=groups.device) - torch.searchsorted(ordered, ordered)
    return by_score[by_group][places < limit]


def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """The rows that survive NMS, best first. It waits for a GPU."""
    edges = _edges(boxes)
    return ops.nms(edges, scores.to(edges.dtype), threshold)


def nms_per_class(boxes: Tensor, scores: Tensor, labels: Tensor, counts: Sequence[int], threshold: float) -> Tensor:
    """The rows that survive NMS within their image and class. The boxes come image by image, with `counts` in each.

    A GPU compares every two boxes of a call, so each image has its own.
    """
    edges = _edges(boxes)
    scores, images = scores.to(edges.dtype), [slice(*ends) for ends in pairwise(accumulate(counts, initial=0))]
    kept = [ops.batched_nms(edges[rows], scores[rows], labels[rows], threshold) + rows.start for rows in images]
    return torch.cat(kept)


def _edges(boxes: Tensor) -> Tensor:
    """torchvision's widths have no +1. Most GPUs are slow in float64, but it costs a CPU little and spares rounding."""
    return boxes.to(torch.float64 if boxes.is_cpu else torch.float32) + constant([0, 0, 1, 1], boxes)
