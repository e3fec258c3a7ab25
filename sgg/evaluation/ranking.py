"""Each image's best triplets."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

TOP = 100  # no metric looks further down a ranking


@dataclass(frozen=True)
class Ranking:
    """The TOP best triplets of each of B images, best first and padded with -1. A stack of T has a first axis more."""

    pairs: np.ndarray  # [B, TOP] rows of the batch's pairs
    predicates: np.ndarray  # [B, TOP]

    @classmethod
    def of(cls, pairs: np.ndarray, predicates: np.ndarray, scores: np.ndarray, pair_offsets: np.ndarray) -> Self:
        """From C triplets, given in the order of their `pairs` [C]. Of equal `scores` [C] the earlier wins."""
        top = top_rows(scores, np.searchsorted(pairs, pair_offsets))
        return cls(take_padded(pairs, top), take_padded(predicates, top))

    @classmethod
    def stack(cls, rankings: Sequence[Self]) -> Self:
        return cls(np.stack([one.pairs for one in rankings]), np.stack([one.predicates for one in rankings]))

    def __getitem__(self, place: int) -> Self:
        return type(self)(self.pairs[place], self.predicates[place])


def top_rows(scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """[B, TOP] the rows of each image's best `scores`, best first, padded with -1.

    Of equal scores the earlier wins. A score of 0 is no prediction, and is left out.
    """
    table, negated = np.full((len(offsets) - 1, TOP), -1), -scores
    for image, (start, end) in enumerate(pairwise(offsets.tolist())):
        own = negated[start:end]
        if len(own) > 3 * TOP:  # only then is partitioning worth its calls
            cutoff = np.partition(own, TOP - 1)[TOP - 1]
            rows = np.flatnonzero(own <= cutoff if cutoff else own)
            best = rows[own[rows].argsort(kind="stable")[:TOP]]
        else:
            best = own.argsort(kind="stable")[:TOP]
        table[image, : len(best)] = best
    rows = np.where(table < 0, -1, table + offsets[:-1, None])
    return np.where(take_padded(scores, rows) > 0, rows, -1)


def take_padded(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values[rows]`, with -1 where a row is the padding of -1."""
    return np.where(rows < 0, -1, values[rows]) if len(values) else rows
