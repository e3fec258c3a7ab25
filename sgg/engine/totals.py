"""Summing a step's named losses and statistics over its microbatches and over the ranks."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from sgg import distributed
from sgg.ragged import offsets_of

Field = tuple[str, tuple[int, ...]]  # a name and a shape


class Totals:
    """Sums named arrays over the ranks as one flat array.

    A rank may lack a name, as when its images have no objects. So the ranks keep one list of all the names so far, and
    exchange names only in a step that brings a new one.
    """

    def __init__(self) -> None:
        self._fields: list[Field] = []

    def __call__(self, entries: Sequence[tuple[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """The sum for each name that some rank gave. A name may come several times."""
        own: dict[Field, np.ndarray] = {}
        for name, value in entries:
            own[name, value.shape] = own.get((name, value.shape), 0) + value
        if distributed.world_size() > 1:
            own = self._over_ranks(own)
        return {name: total for (name, _), total in own.items()}

    def _over_ranks(self, own: dict[Field, np.ndarray]) -> dict[Field, np.ndarray]:
        fields = self._fields
        parts = [np.array(len(own.keys() - fields)), np.array([field in own for field in fields])]
        parts += [own.get(field, np.zeros(field[1])) for field in fields]
        flat = distributed.all_reduce(np.concatenate(parts, axis=None, dtype=np.float64))
        new_names, given, *totals = _unflattened(flat, [part.shape for part in parts])
        if new_names:
            self._fields = list(dict.fromkeys(chain(fields, *distributed.all_gather(list(own)))))
            return self._over_ranks(own)
        return {field: total for field, total, is_given in zip(fields, totals, given, strict=True) if is_given}


def _unflattened(flat: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    starts = offsets_of(np.array([math.prod(shape) for shape in shapes]))
    return [flat[start:end].reshape(shape) for start, end, shape in zip(starts, starts[1:], shapes, strict=False)]
