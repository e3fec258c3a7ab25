"""Each image's objects as a tree, laid out by depth so that one recurrent step serves the whole batch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sgg.data.batch import Regions
from sgg.ragged import offsets_of


@dataclass(frozen=True)
class Forest:
    """Binary trees. A packed tensor has all the roots, then all nodes of depth 1, and so on."""

    order: Tensor  # [N] the object in each packed row
    sizes: list[int]  # the number of nodes at each depth
    parents: Tensor  # [N] packed: the parent's place among the nodes of its depth
    sides: Tensor  # [N] packed: 0 for a left child and 1 for a right one

    def pack(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.order)

    def unpack(self, packed: Tensor) -> Tensor:
        return packed.index_select(0, self._rows)

    @cached_property
    def _rows(self) -> Tensor:
        return self.order.argsort()


def chains(regions: Regions, keys: Tensor) -> Forest:
    """Each image as one chain, from the highest of `keys` [N] to the lowest. It is packed as a PackedSequence is."""
    longest_first = np.argsort(-regions.counts, kind="stable")
    depths, places = np.nonzero(np.arange(regions.counts.max())[:, None] < regions.counts[longest_first])
    by_key = keys.argsort(descending=True, stable=True)
    in_image_order = by_key[regions.images[by_key].argsort(stable=True)]
    order = in_image_order[regions.tensor(offsets_of(regions.counts)[longest_first[places]] + depths)]
    return Forest(order, np.bincount(depths).tolist(), regions.tensor(places), torch.zeros_like(order))


def spanning_trees(regions: Regions, scores: Tensor) -> Forest:
    """Each image's maximum spanning tree under `scores` [B, n, n] of (parent, child), made binary.

    The root has the best mean score. A node's first child is its left one, and each later child is the right one of
    the child before. Saturated scores often tie: then the parent that joined first wins, and then the lowest child.
    """
    counts, weights = regions.counts, scores.detach().cpu().numpy()
    batch, places = np.arange(len(counts)), np.arange(weights.shape[1])
    waiting = places < counts[:, None]
    node = np.where(waiting, (weights * waiting[:, None]).sum(axis=2), -np.inf).argmax(axis=1)

    # Prim's algorithm, on all images at once. Each waiting node has a `best` edge into the tree, from the node `via`.
    # `turn` is the step at which a node joined, and `parent`, `side` and `depth` place it in the binary tree.
    best = np.full(waiting.shape, -np.inf)
    via, turn, parent, side, depth = np.zeros((5, *waiting.shape), np.int64)
    last_child = np.full(waiting.shape, -1)
    for step in range(1, len(places)):
        waiting[batch, node] = False
        better = weights[batch, node] > best
        best, via = np.where(better, weights[batch, node], best), np.where(better, node[:, None], via)
        offers = np.where(waiting, best, -np.inf)
        tied = waiting & (offers == offers.max(axis=1, keepdims=True))
        node = np.where(tied, np.take_along_axis(turn, via, axis=1), len(places)).argmin(axis=1)

        images = np.flatnonzero(counts > step)
        child = node[images]
        adopter = via[images, child]
        sibling = last_child[images, adopter]
        above = np.where(sibling < 0, adopter, sibling)
        parent[images, child], side[images, child] = above, sibling >= 0
        depth[images, child], turn[images, child] = depth[images, above] + 1, step
        last_child[images, adopter] = child

    present = places < counts[:, None]
    depths, parents = depth[present], (parent + offsets_of(counts)[:-1, None])[present]
    order, sizes = np.argsort(depths, kind="stable"), np.bincount(depths)
    place_at_depth = np.argsort(order) - offsets_of(sizes)[depths]
    parent_places, sides = place_at_depth[parents[order]], side[present][order]
    return Forest(regions.tensor(order), sizes.tolist(), regions.tensor(parent_places), regions.tensor(sides))
