"""The signs of the mistakes that people make, and the odds that they add up to."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nice.triplets import group_sizes, groups_of
from sgg import boxes as box_ops
from sgg.data.annotations import Annotations, Origin
from sgg.ragged import offsets_of, owners_of, spans

# What a unit of each sign adds to the log odds of a mistake, until a reviewer's decisions say otherwise. These are
# rounded from a fit to half of the images of VRD that a person corrected. docs/judge.md explains each sign.
WEIGHTS = {
    "surprise": 0.35,
    "rare triplet": 0.18,
    "odd layout": 1.3,
    "shared object": 1.2,
    "crowded image": 0.6,
    "labelled both ways": -0.35,
    "likelier reversed": 0.0,
    "repeat": 1.0,
    "earlier copies": 2.2,
    "self-relation": 1.5,
}
_BASE_LOG_ODDS = -1.4
_SAME_BOX = 0.7  # the least IoU of two boxes of one class that are taken for one object
_MOST_COMPARED = 50  # earlier labels in which a repeat is looked for
_PRIOR_LABELS = 5  # a triplet's usual values are drawn toward everyone's, as if by this many labels


@dataclass(frozen=True)
class Signs:
    """Of a split's R labels."""

    values: dict[str, np.ndarray]  # [R] by the names in WEIGHTS

    @classmethod
    def of(cls, split: Annotations, expected: np.ndarray, reversal: np.ndarray, layouts: np.ndarray) -> Self:
        """From what held-out models say of each label.

        Args:
            split: The training split.
            expected: [R] the label's probability.
            reversal: [R] the log odds for its subject and object being swapped.
            layouts: [R, ...] measures of how its boxes lie.
        """
        labels, images, cells = split.relations, split.relation_images, split.grid.cells
        (subjects, objects), predicates = labels.pairs.T, labels.predicates
        triplets = groups_of(split.labels[subjects], split.labels[objects], predicates)
        by_people = labels.origins != Origin.MINED
        here = groups_of(images, triplets)
        in_other_images = np.log1p(np.bincount(triplets, by_people)[triplets] - np.bincount(here, by_people)[here])
        same = group_sizes(subjects, objects, predicates)
        copies = _earlier_copies(split, here)
        # Some data sets write what one object does, such as "standing", as its relation to itself.
        one_object = _are_one_object(split, subjects, objects)
        usually = (np.bincount(predicates, one_object)[predicates] - one_object) / group_sizes(predicates)
        values = {
            "surprise": np.log(group_sizes(predicates) / len(labels) / expected),
            "rare triplet": in_other_images.mean() - in_other_images,
            "odd layout": _oddness(layouts, triplets),
            "shared object": _unusually_many(group_sizes(objects, triplets) / same, triplets),
            "crowded image": _unusually_many(group_sizes(here) / same, triplets),
            "labelled both ways": np.isin(cells(labels.pairs[:, ::-1]), cells(labels.pairs)) & ~one_object,
            "likelier reversed": np.log1p(reversal.clip(min=0)),
            "repeat": copies > 0,
            "earlier copies": np.log1p(copies),
            "self-relation": np.where(subjects == objects, 1, one_object / 2) * (1 - 2 * usually).clip(min=0),
        }
        return cls({name: values[name].astype(np.float32) for name in WEIGHTS})

    @property
    def log_odds(self) -> np.ndarray:
        """[R] that each label is a mistake."""
        return _BASE_LOG_ODDS + self.table @ np.array(list(WEIGHTS.values()))

    @property
    def table(self) -> np.ndarray:
        """[R, signs]"""
        return np.column_stack(list(self.values.values()))


def _are_one_object(split: Annotations, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[M] whether two boxes are the same, or one object that was boxed twice."""
    overlap = box_ops.iou(split.clipped_boxes[first], split.clipped_boxes[second])
    return (first == second) | ((split.labels[first] == split.labels[second]) & (overlap >= _SAME_BOX))


def _earlier_copies(split: Annotations, groups: np.ndarray) -> np.ndarray:
    """[R] how many earlier labels say the same of the same objects. `groups` [R] share an image and a triplet."""
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    places = np.arange(len(order))
    compared = np.minimum(places - offsets_of(sizes)[groups[order]], _MOST_COMPARED)
    later, earlier = order[owners_of(compared)], order[spans(places - compared, compared)]
    subjects, objects = (_are_one_object(split, end[later], end[earlier]) for end in split.relations.pairs.T)
    return np.bincount(later[subjects & objects], minlength=len(order))


def _usual(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """[R] the mean of the others in each one's group."""
    others = np.bincount(groups, values)[groups] - values
    return (others + _PRIOR_LABELS * values.mean()) / (np.bincount(groups)[groups] - 1 + _PRIOR_LABELS)


def _unusually_many(counts: np.ndarray, triplets: np.ndarray) -> np.ndarray:
    """[R] how far counts exceed 1, where that is usual. A shirt has one wearer, but a boat has any number of riders."""
    usual = _usual(np.log(counts), triplets)
    return (np.log(counts) - usual).clip(min=0) * np.exp(-3 * usual)


def _oddness(layouts: np.ndarray, triplets: np.ndarray) -> np.ndarray:
    """[R] how far each label's layout is from those of its triplet, against the average label. A wrong box shows so."""
    oddness = np.zeros(len(triplets))
    for measure in layouts.T:
        squares = (measure - _usual(measure, triplets)) ** 2
        oddness += np.log1p(squares / (_usual(squares, triplets) + 1e-3))
    return (oddness - oddness.mean()) / layouts.shape[1]
