"""What is counted on a training split: predicate groups, the frequency bias and the triplets that were seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations, Origin, Vocabulary
from sgg.errors import UserError

# The paper's 10,000 and 500 of VG150's 297,318 training pairs.
HEAD_SHARE = 0.0336
TAIL_SHARE = 0.00168

FREQUENCY_FLOOR = 1e-3  # added to each share of the frequency bias


class Group(IntEnum):
    HEAD = 0
    BODY = 1
    TAIL = 2


@dataclass(frozen=True)
class LabelCounts:
    """What a `CountedPrior` starts from. Each count is made of the split `train` when it is first asked for."""

    train: Annotations

    @cached_property
    def predicates(self) -> np.ndarray:
        """[predicates] the labelled pairs of each, as `predicate_counts` gives them."""
        return predicate_counts(self.train)

    @cached_property
    def frequency_bias(self) -> np.ndarray:
        """[classes, classes, predicates] log(share + 0.001) of each predicate, by subject and object class."""
        return frequency_bias(self.train)


def predicate_counts(split: Annotations) -> np.ndarray:
    """Count a split's labelled pairs into [predicates], with 0 for the background.

    A pair with several or soft labels counts once, shared among them, so a count need not be whole.
    """
    relations, size = split.relations[split.relations.origins != Origin.DROPPED], len(split.vocabulary.predicates)
    _, pair, labels_of_pair = np.unique(split.grid.cells(relations.pairs), return_inverse=True, return_counts=True)
    return relations.label_mass(size, 1 / labels_of_pair[pair])


def groups_by_share(counts: np.ndarray, head_share: float = HEAD_SHARE, tail_share: float = TAIL_SHARE) -> np.ndarray:
    """[predicates] the Group of each. The background counts as head."""
    total = counts[1:].sum()
    groups = np.select([counts > head_share * total, counts < tail_share * total], [Group.HEAD, Group.TAIL], Group.BODY)
    groups[0] = Group.HEAD
    return groups


def groups_by_name(predicates: Sequence[str], head: Sequence[str], tail: Sequence[str]) -> np.ndarray:
    """[predicates] the Group of each. Those not listed are body, and the background counts as head."""
    groups = np.full(len(predicates), Group.BODY)
    for group, names in ((Group.HEAD, head), (Group.TAIL, tail)):
        for name in names:
            if name not in predicates[1:]:
                raise UserError(f"the {group.name.lower()} group lists {name!r}, which is no predicate of the data set")
            if name in head and name in tail:
                raise UserError(f"{name!r} is listed in both the head and the tail group")
            groups[predicates.index(name)] = group
    groups[0] = Group.HEAD
    return groups


def triplet_types(split: Annotations) -> np.ndarray:
    """Give [R] a number for each relation, which is equal where subject class, object class and predicate all are."""
    return types_of(split.labels[split.relations.pairs], split.relations.predicates, split.vocabulary)


def types_of(classes: np.ndarray, predicates: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """The same for any triplets, from their subjects' and objects' `classes` [..., 2] and their `predicates` [...]."""
    class_pairs = classes[..., 0].astype(np.int64) * len(vocabulary.classes) + classes[..., 1]
    return class_pairs * len(vocabulary.predicates) + predicates


def counts_by_class_pair(split: Annotations) -> tuple[np.ndarray, np.ndarray]:
    """The subject and object classes [K, 2] that have a relation, sorted, and their labels' counts [K, predicates]."""
    relations = split.relations[split.relations.origins != Origin.DROPPED]
    class_pairs, rows = np.unique(split.labels[relations.pairs], axis=0, return_inverse=True)
    counts = np.zeros((len(class_pairs), len(split.vocabulary.predicates)))
    np.add.at(counts, (rows, relations.predicates), 1 - relations.second_shares)
    np.add.at(counts, (rows, relations.second_predicates), relations.second_shares)
    return class_pairs, counts


def frequency_bias(split: Annotations) -> np.ndarray:
    """[classes, classes, predicates] log(share + 0.001) of each predicate, given the subject's and object's class."""
    classes, predicates = len(split.vocabulary.classes), len(split.vocabulary.predicates)
    counts = np.zeros((classes, classes, predicates), np.float32)
    counts[..., 0] = 1
    for chunk in map(split.select, split.batches(2_000, split.grid.cell_counts)):
        _count_triplets(chunk, counts)
    counts /= counts.sum(axis=2, keepdims=True)
    counts += FREQUENCY_FLOOR
    return np.log(counts, out=counts)


def _count_triplets(split: Annotations, counts: np.ndarray) -> None:
    relations, boxes = split.relations, split.boxes
    counted = box_ops.touch(*boxes[relations.pairs.T])
    counted &= relations.origins != Origin.DROPPED
    relations = relations[counted]
    subjects, objects = split.labels[relations.pairs].T
    np.add.at(counts, (subjects, objects, relations.predicates), 1 - relations.second_shares)
    np.add.at(counts, (subjects, objects, relations.second_predicates), relations.second_shares)

    # As in the reference: background pairs must share more than an edge, labelled or not, and they come only from
    # images with a counted relation. An image in which no boxes overlap so gives all its pairs.
    pairs = split.grid.distinct_pairs
    images = split.object_images[pairs[:, 0]]
    overlap = (box_ops.shared_sides(*boxes[pairs.T]) > 1).all(axis=1)
    background = (overlap | ~np.isin(images, images[overlap])) & np.isin(images, split.relation_images[counted])
    subjects, objects = split.labels[pairs[background]].T
    np.add.at(counts, (subjects, objects, 0), 1)
