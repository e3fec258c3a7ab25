"""Index arithmetic for flat arrays that hold a varying number of rows for each image."""

from functools import cached_property

import numpy as np


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """[2, 0, 3] -> [0, 2, 2, 5]: where each group starts, and then the total."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def owners_of(counts: np.ndarray) -> np.ndarray:
    """[2, 0, 3] -> [0, 0, 2, 2, 2]: the group of each row."""
    return np.repeat(np.arange(len(counts)), counts)


def spans(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[5, 0], [2, 3] -> [5, 6, 0, 1, 2]: consecutive indices from each start."""
    offsets = offsets_of(counts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)


def rows_of(offsets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The rows of the chosen groups, in the order of `groups`."""
    return spans(offsets[groups], offsets[groups + 1] - offsets[groups])


def pairs_within(groups: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[1, 0], [1, 2] -> [0, 0, 1], [1, 2, 0]: each item of `groups` beside each row of its group."""
    return owners_of(counts[groups]), rows_of(offsets_of(counts), groups)


def blocks_of(table: np.ndarray) -> list[np.ndarray]:
    """Views of its rows, a few million numbers each, so that work on a large table needs little scratch memory."""
    return np.array_split(table, table.size // 2**22 + 1)


def rank_within(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each row's place in its group, from 0, by rising key. Equal keys keep their order."""
    by_key = np.argsort(keys)  # numpy's unstable sort is several times as quick, and serves unless keys tie
    if not (keys[by_key[1:]] > keys[by_key[:-1]]).all():
        by_key = np.argsort(keys, kind="stable")
    counts = np.bincount(groups)
    narrow_groups = groups.astype(np.min_scalar_type(len(counts)))  # up to 16 bits, they are sorted in linear time
    ranks = np.empty(len(groups), dtype=np.int64)
    ranks[by_key[np.argsort(narrow_groups[by_key], kind="stable")]] = spans(np.zeros_like(counts), counts)
    return ranks


class PairGrid:
    """Every ordered pair of objects in the same image, an object with itself included.

    An image of n objects has n * n cells, subject by subject. Objects are numbered across all images.
    """

    def __init__(self, object_counts: np.ndarray) -> None:
        self._first_mate = np.repeat(offsets_of(object_counts)[:-1], object_counts)
        self._mates = np.repeat(object_counts, object_counts)
        self.cell_counts = object_counts**2
        self.size = int(self.cell_counts.sum())
        self.row_bases = offsets_of(self._mates)[:-1] - self._first_mate

    @cached_property
    def pairs(self) -> np.ndarray:
        """[size, 2] the subject and object of each cell."""
        return np.stack([owners_of(self._mates), spans(self._first_mate, self._mates)], axis=1)

    @cached_property
    def distinct_pairs(self) -> np.ndarray:
        """The pairs of two different objects."""
        return self.pairs[self.pairs[:, 0] != self.pairs[:, 1]]

    def cells(self, pairs: np.ndarray) -> np.ndarray:
        return self.row_bases[pairs[:, 0]] + pairs[:, 1]
