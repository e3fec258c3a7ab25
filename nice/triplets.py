"""Looking triplets up: between two boxes, or between two classes."""

import numpy as np
from scipy.sparse import csr_array

from sgg.data.annotations import Annotations, Origin


def triplet_numbers(split: Annotations, pairs: np.ndarray, predicates: np.ndarray) -> np.ndarray:
    """[M] one number for each pair of boxes and predicate."""
    return split.grid.cells(pairs) * len(split.vocabulary.predicates) + predicates


def is_labelled(split: Annotations, pairs: np.ndarray, predicates: np.ndarray) -> np.ndarray:
    """[M] whether the split gives each pair of boxes that predicate."""
    labels = split.relations
    return np.isin(triplet_numbers(split, pairs, predicates), triplet_numbers(split, labels.pairs, labels.predicates))


def positions(among: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """[M] where each `wanted` number first stands in `among`; -1 if it is absent."""
    values, firsts = np.unique(among, return_index=True)
    return np.where(np.isin(wanted, values), np.append(firsts, -1)[np.searchsorted(values, wanted)], -1)


def groups_of(*columns: np.ndarray) -> np.ndarray:
    """[M] a number from 0 for each distinct row of these columns [M] of integers, which are not negative."""
    groups = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        _, groups = np.unique(groups * (int(column.max(initial=0)) + 1) + column, return_inverse=True)
    return groups


def group_sizes(*columns: np.ndarray) -> np.ndarray:
    """[M] how many rows of these columns equal each, itself included."""
    groups = groups_of(*columns)
    return np.bincount(groups)[groups]


class SeenTriplets:
    """How often people gave each predicate to each subject class and object class in a split.

    What an earlier cleaning mined does not count, or it would vouch for more of its kind. Pairs [M, 2] are rows
    of that split's objects.
    """

    def __init__(self, split: Annotations) -> None:
        self._labels, self._classes = split.labels, len(split.vocabulary.classes)
        relations = split.relations
        self._class_pairs, rows = np.unique(self._numbers(relations.pairs), return_inverse=True)
        shape = len(self._class_pairs) + 1, len(split.vocabulary.predicates)  # the last row is for all unseen ones
        by_people = (relations.origins != Origin.MINED).astype(np.int32)
        self._counts = csr_array((by_people, (rows, relations.predicates)), shape=shape)

    def counts(self, pairs: np.ndarray) -> np.ndarray:
        """[M, predicates] labels of each predicate between the classes of each pair."""
        return self._counts[self.rows(pairs)].toarray()

    def has_classes(self, pairs: np.ndarray) -> np.ndarray:
        """[M] whether any label joins the classes of each pair."""
        return self._counts.sum(axis=1)[self.rows(pairs)] > 0

    def times(self, pairs: np.ndarray, predicates: np.ndarray) -> np.ndarray:
        """[M] labels that join the classes of each pair by its predicate."""
        if not len(pairs):  # scipy would give a sparse array
            return np.zeros(0, np.int32)
        return self._counts[self.rows(pairs), predicates]

    def rows(self, pairs: np.ndarray) -> np.ndarray:
        """[M] a number for each pair's classes, which all unseen ones share."""
        return positions(self._class_pairs, self._numbers(pairs)) % self._counts.shape[0]

    def _numbers(self, pairs: np.ndarray) -> np.ndarray:
        return self._labels[pairs] @ np.array([self._classes, 1])
