"""Relations that say again what a better one says, because an object was boxed twice."""

import numpy as np

from sgg import boxes as box_ops

_SAME_CLASS_IOU = 0.7  # boxes of one class that overlap this much are one object
_ANY_CLASS_IOU = 0.8  # and these may be one under two names, such as man and person


def are_new(boxes: np.ndarray, labels: np.ndarray, pairs: np.ndarray, predicates: np.ndarray) -> np.ndarray:
    """[T] which of an image's relations to keep. Their `pairs` [T, 2] and `predicates` [T] come best first.

    An object has no relation with its own copy, and one relation at most with another object. Boxes of different
    classes may be two things, such as a pizza and its plate, so they are only kept from repeating a predicate.
    """
    corners = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    iou = box_ops.iou(corners[:, None], corners[None])
    copies = (iou >= _SAME_CLASS_IOU) & (labels[:, None] == labels[None])
    new = ~copies[*pairs.T] & _are_first(pairs, copies)
    alike = copies | (iou >= _ANY_CLASS_IOU)
    if (alike == copies).all():
        return new
    for predicate in np.unique(predicates):
        rows = np.flatnonzero(new & (predicates == predicate))
        new[rows] = _are_first(pairs[rows], alike)
    return new


def _are_first(pairs: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """[T] whether no earlier one of the distinct `pairs` has ends that are `alike` [N, N] to a pair's own."""
    places = np.full(alike.shape, len(pairs))
    places[*pairs.T] = np.arange(len(pairs))
    over_subjects = _least_of_alike_rows(places, alike)
    over_both = _least_of_alike_rows(over_subjects.T, alike).T
    return over_both[*pairs.T] == np.arange(len(pairs))


def _least_of_alike_rows(table: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """[N, N] in place of each row, the minimum of all the rows that are `alike` to it."""
    least = table.copy()
    for row in np.flatnonzero(alike.sum(axis=1) > 1):
        least[row] = table[alike[row]].min(axis=0)
    return least
