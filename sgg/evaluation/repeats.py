"""Relations that say again what a better one says, because an object was boxed twice or from their other end."""

from collections.abc import Collection, Mapping

import numpy as np

from sgg import boxes as box_ops

_SAME_CLASS_IOU = 0.7  # boxes of one class that overlap this much are one object
_ANY_CLASS_IOU = 0.8  # and these may be one under two names, such as man and person


def are_new(boxes: np.ndarray, labels: np.ndarray, pairs: np.ndarray, predicates: np.ndarray) -> np.ndarray:
    """[T] which of an image's relations to keep. Their `pairs` [T, 2] and `predicates` [T] come best first.

    An object has no relation with its own copy, and one relation at most with another object. Boxes of different
    classes may be two things, such as a pizza and its plate, so they are only kept from repeating a predicate.
    """
    copies, alike = _copies_and_alike(boxes, labels)
    new = ~copies[*pairs.T] & _are_first(pairs, copies)
    if (alike == copies).all():
        return new
    for predicate in np.unique(predicates):
        rows = np.flatnonzero(new & (predicates == predicate))
        new[rows] = _are_first(pairs[rows], alike)
    return new


def are_said_backwards(
    boxes: np.ndarray,
    labels: np.ndarray,
    pairs: np.ndarray,
    predicates: np.ndarray,
    converses: Mapping[str, Collection[str]],
) -> np.ndarray:
    """[T] whether a better relation has the same two objects the other way round, and a converse predicate.

    The arrays are as for `are_new`, but `predicates` are names. `converses` has those of each name that has any.
    """
    said, (_, alike) = np.zeros(len(pairs), bool), _copies_and_alike(boxes, labels)
    for predicate in converses.keys() & set(predicates.tolist()):
        rows, others = (np.flatnonzero(np.isin(predicates, list(of))) for of in ([predicate], converses[predicate]))
        said[rows] = _first_places(pairs[others], others, alike).T[*pairs[rows].T] < rows
    return said


def _copies_and_alike(boxes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[N, N] which boxes are one object, and [N, N] which may be."""
    corners = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    iou = box_ops.iou(corners[:, None], corners[None])
    copies = (iou >= _SAME_CLASS_IOU) & (labels[:, None] == labels[None])
    return copies, copies | (iou >= _ANY_CLASS_IOU)


def _are_first(pairs: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """[T] whether no earlier one of the distinct `pairs` has ends that are `alike` [N, N] to a pair's own."""
    places = np.arange(len(pairs))
    return _first_places(pairs, places, alike)[*pairs.T] == places


def _first_places(pairs: np.ndarray, places: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """[N, N] for any subject and object, the least of the `places` [T] of the distinct `pairs` with `alike` ends."""
    table = np.full(alike.shape, np.inf)
    table[*pairs.T] = places
    return _least_of_alike_rows(_least_of_alike_rows(table, alike).T, alike).T


def _least_of_alike_rows(table: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """[N, N] in place of each row, the minimum of all the rows that are `alike` to it."""
    least = table.copy()
    for row in np.flatnonzero(alike.sum(axis=1) > 1):
        least[row] = table[alike[row]].min(axis=0)
    return least
