"""Exact neighbour counts under a ranked cutoff, without ever holding the N x N distances.

A sample of distances brackets the cutoff. One pass over half the matrix, in float32 blocks, counts what lies below
the bracket and keeps what lies inside it. The few distances within rounding of the cutoff are then worked out in
float64. All distances are squared. Each block is read from the features when it is needed, so where those are mapped
from disk, the ranks of a machine share one copy.
"""

from collections.abc import Iterator
from hashlib import sha256
from itertools import chain, combinations_with_replacement, groupby
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from sgg import distributed
from sgg.ops.linear import linear
from sgg.transfers import HOST, to_host

BLOCK, BLOCK_ON_A_GPU = 1024, 4096
SAMPLE_BLOCK = 128
ROUNDING = 1e-5  # bounds a float32 distance's error, as a share of the largest squared norm

_Vectors = tuple[Tensor, Tensor]  # [N, D] centred, and [N] their squared norms


def count_nearer_than_rank(features: np.ndarray, points: np.ndarray, rank: int, device: torch.device) -> np.ndarray:
    """[N] for each point, the others strictly nearer than element `rank` of all N * N sorted distances.

    The `points` [N] are rows of `features`.
    """
    if len(points) < 2:
        return np.zeros(len(points), np.int64)
    cloud = _Cloud(features, points, device)
    if rank < (cloud.copies**2).sum():  # the cutoff is one of the zeros
        return np.zeros(len(points), np.int64)
    sample = cloud.sample_distances() if len(cloud.copies) > 4 * SAMPLE_BLOCK else np.zeros(0)
    margin = 4 / np.sqrt(len(sample)) if len(sample) else 1.0
    while True:
        share = rank / len(points) ** 2
        low = np.quantile(sample, share - margin) if share > margin else -np.inf
        high = np.quantile(sample, share + margin) if share + margin < 1 else np.inf
        counts = cloud.count_if_bracketed(rank, float(low), float(high))
        if counts is not None:
            return counts[cloud.row_of_point]
        margin *= 4


class _Cloud:
    """The distinct points, each with its number of copies: equal points would flood any bracket with ties."""

    def __init__(self, features: np.ndarray, points: np.ndarray, device: torch.device) -> None:
        digests = np.array([sha256(np.ascontiguousarray(features[row]).data).digest() for row in points], dtype="S32")
        _, first, self.row_of_point, self.copies = np.unique(digests, True, True, True)
        self.features, self.sources, self.device = features, points[first], device
        # A GPU may be set to round float32 products to TF32, whose error is far above ROUNDING.
        self.block, self.dtype = (BLOCK, torch.float32) if device == HOST else (BLOCK_ON_A_GPU, torch.float64)
        parts = [slice(start, start + SAMPLE_BLOCK) for start in range(0, len(first), SAMPLE_BLOCK)]
        total = np.sum([features[self.sources[rows]].sum(axis=0, dtype=np.float64) for rows in parts], axis=0)
        self.centre = (total / len(first)).astype(np.result_type(features, np.float32))
        self.norms = np.concatenate([np.einsum("nd,nd->n", part, part) for part in map(self._centred, parts)])
        self.doubt = 2 * ROUNDING * float(self.norms.max())  # two distances nearer than this may be out of order

    def _centred(self, rows: np.ndarray | slice) -> np.ndarray:
        vectors = self.features[self.sources[rows]].astype(self.centre.dtype, copy=False)
        vectors -= self.centre
        return vectors.astype(np.float32, copy=False)

    def _vectors(self, rows: np.ndarray | slice) -> _Vectors:
        return self._sent(self._centred(rows)), self._sent(self.norms[rows])

    def _sent(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device).to(self.dtype)

    def sample_distances(self) -> np.ndarray:
        """Distances within small random groups. Every point takes part equally, which keeps the sample fair."""
        shuffled = np.random.default_rng(0).permutation(self.row_of_point)
        groups = np.split(shuffled, range(SAMPLE_BLOCK, len(shuffled), SAMPLE_BLOCK))
        blocks = (_distances(group, group).float().cpu().numpy() for group in map(self._vectors, groups))
        return np.concatenate([block[np.triu_indices(len(block), 1)] for block in blocks])

    def count_if_bracketed(self, rank: int, low: float, high: float) -> np.ndarray | None:
        """The counts of the distinct points, or None if the cutoff is not between `low` and `high`."""
        counts, weights = np.zeros_like(self.copies), self._sent(self.copies)
        kept = []
        for rows, columns, block in self._upper_blocks():
            below = torch.lt(block, low - 2 * self.doubt, out=torch.empty_like(block))
            cells = _cells_between(block, low - 2 * self.doubt, high + 2 * self.doubt)
            found = below @ weights[columns], weights[rows] @ below, cells, block.take(cells).float()
            of_rows, of_columns, places, values = (tensor.numpy() for tensor in to_host(*found))
            counts[rows] += of_rows.astype(np.int64)
            counts[columns] += of_columns.astype(np.int64)
            i, j = np.divmod(places, block.shape[1])
            kept.append((np.stack([i + rows.start, j + columns.start]).astype(np.int32), values.copy()))
        counts = self.copies - 1 + distributed.all_reduce(counts)
        return distributed.on_main(self._settle, rank, low, high, counts, distributed.gather(kept))

    def _settle(self, rank: int, low: float, high: float, counts: np.ndarray, kept: list) -> np.ndarray | None:
        """Add to `counts` the pairs inside the bracket that are below the cutoff. `kept` has each rank's pairs."""
        ends, rough = (np.concatenate(parts, axis=-1) for parts in zip(*chain(*kept), strict=True))
        guess = self._value_at(rank, counts, ends, rough)
        if guess is None or not low - self.doubt <= guess <= high + self.doubt:
            return None
        self._add(counts, ends[:, rough < guess - self.doubt])
        ends = ends[:, (rough >= guess - self.doubt) & (rough <= guess + self.doubt)]
        exact = self._exact_distances(ends)
        cutoff = self._value_at(rank, counts, ends, exact)
        assert cutoff is not None, "the guess itself is among these"
        self._add(counts, ends[:, exact < cutoff])
        return counts if cutoff > 0 else np.zeros_like(counts)

    def _upper_blocks(self) -> Iterator[tuple[slice, slice, Tensor]]:
        """This rank's share of the unordered pairs. The rest of a block on the diagonal is NaN, so never selected."""
        corners = list(combinations_with_replacement(range(0, len(self.copies), self.block), 2))
        for top, in_line in groupby(corners[distributed.rank() :: distributed.world_size()], itemgetter(0)):
            rows = slice(top, top + self.block)
            row_vectors = self._vectors(rows)
            for _, left in in_line:
                columns = slice(left, left + self.block)
                block = _distances(row_vectors, row_vectors if top == left else self._vectors(columns))
                if top == left:
                    block += torch.full_like(block, torch.nan).tril_()
                yield rows, columns, block

    def _value_at(self, rank: int, counts: np.ndarray, ends: np.ndarray, distances: np.ndarray) -> float | None:
        """The element at `rank` of the whole matrix, if it is one of `distances` and `counts` holds all below them."""
        order = np.argsort(distances)
        below = int(((counts + 1) * self.copies).sum())
        reached = below + np.cumsum(2 * self.copies[ends[0, order]] * self.copies[ends[1, order]])
        place = np.searchsorted(reached, rank, side="right")
        return float(distances[order[place]]) if below <= rank and place < len(order) else None

    def _add(self, counts: np.ndarray, ends: np.ndarray) -> None:
        for one, other in (ends, ends[::-1]):
            counts += np.bincount(one, self.copies[other], len(counts)).astype(np.int64)

    def _exact_distances(self, ends: np.ndarray) -> np.ndarray:
        exact = np.empty(ends.shape[1])
        step = max(2**17 // self.features.shape[1], 1)
        for start in range(0, len(exact), step):
            gaps = np.subtract(*self.features[self.sources[ends[:, start : start + step]]], dtype=np.float64)
            exact[start : start + step] = np.einsum("pd,pd->p", gaps, gaps)
        return exact


def _distances(rows: _Vectors, columns: _Vectors) -> Tensor:
    (row_vectors, row_norms), (column_vectors, column_norms) = rows, columns
    block = linear(row_vectors, column_vectors)
    torch.add(row_norms[:, None], block, alpha=-2, out=block)
    return block.add_(column_norms)


def _cells_between(block: Tensor, low: float, high: float) -> Tensor:
    """The flat places of the values from `low` to `high`. On a CPU, numpy finds them several times as fast."""
    if block.is_cpu:
        return torch.from_numpy(np.flatnonzero((block.numpy() >= low) & (block.numpy() <= high)))
    return ((block >= low) & (block <= high)).flatten().nonzero().squeeze(1)
