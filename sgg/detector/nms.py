"""Non-maximum suppression (NMS) and top-k, over the scored boxes of a whole batch at once."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torchvision.ops import batched_nms, nms

from sgg.transfers import constant

BOXES_PER_CALL = 25_000  # a GPU compares every two boxes of a call, and keeps one bit for each pair
_MOST_IN_AN_IMAGE = 100_000  # whose bits take 1.25 GB; beyond that, waiting for each group is the lesser evil


def top_k_per_group(groups: Tensor, scores: Tensor, limit: int) -> Tensor:
    """The rows of each group's `limit` best scores: group by group, best first."""
    by_score = scores.argsort(descending=True, stable=True)
    ordered, by_group = groups[by_score].sort(stable=True)
    places = torch.arange(len(groups), device=groups.device) - torch.searchsorted(ordered, ordered)
    return by_score[by_group][places < limit]


def nms_per_group(boxes: Tensor, scores: Tensor, groups: Tensor, counts: Sequence[int], threshold: float) -> Tensor:
    """The rows that survive NMS within their group. The boxes come image by image, with `counts` in each.

    Each call of torchvision's NMS waits for a GPU, and its `batched_nms` makes one for each group once there are many
    boxes. So a GPU gets whole images, as many at once as fit.
    """
    # torchvision's widths have no +1. Groups are kept apart by adding large offsets, which float32 would round.
    edges, scores = boxes.double() + constant([0, 0, 1, 1], boxes), scores.double()
    if boxes.is_cpu or not 0 < max(counts) <= _MOST_IN_AN_IMAGE:
        return batched_nms(edges, scores, groups, threshold)
    edges = edges.nan_to_num()
    apart = edges + groups[:, None] * (edges.max() - edges.min() + 1)
    return torch.cat([nms(apart[rows], scores[rows], threshold) + rows.start for rows in _calls(counts)])


def _calls(counts: Sequence[int]) -> Iterator[slice]:
    start = stop = 0
    for count in counts:
        if stop > start and stop - start + count > BOXES_PER_CALL:
            yield slice(start, stop)
            start = stop
        stop += count
    yield slice(start, stop)
