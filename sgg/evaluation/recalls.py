"""Recall and mean recall, from the ranks at which a split's relations were hit."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from sgg.errors import blame
from sgg.files import read_arrays, write_arrays

KS = (20, 50, 100)
IN_THE_MEAN = ("R@50", "R@100", "mR@50", "mR@100")
HEADLINE = (*IN_THE_MEAN, "F@100", "Mean")


@dataclass(frozen=True)
class Hits:
    """One row for each of a split's R relations. Recalls are in percent, and NaN where they are undefined."""

    images: np.ndarray  # [R] counted among the images that have relations
    predicates: np.ndarray  # [R]
    ranks: np.ndarray  # [R] of the first triplet that hits it
    predicate_count: int  # without the background
    pooled: bool = False  # recall is the share of all relations, and not a mean over the images

    def save(self, path: Path, **other_columns: np.ndarray) -> None:
        write_arrays(path, {name: getattr(self, name) for name in self.__dataclass_fields__} | other_columns)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = read_arrays(path)
        with blame(path, KeyError):
            rows = arrays["images"], arrays["predicates"], arrays["ranks"]
            return cls(*rows, int(arrays["predicate_count"]), bool(arrays.get("pooled", False)))

    @cached_property
    def image_count(self) -> int:
        return int(self.images.max(initial=-1)) + 1

    def shares(self, kinds: np.ndarray, kind_count: int) -> np.ndarray:
        """[R] what each relation weighs in the recall of its kind [R]. Those of one kind sum to 1."""
        in_unit, unit_counts = self._units(kinds, kind_count)
        return in_unit / unit_counts[kinds]

    def recall_by(self, kinds: np.ndarray, kind_count: int) -> np.ndarray:
        """[kind_count, KS] the recall of each kind of relation, given each relation's kind [R]."""
        in_unit, unit_counts = self._units(kinds, kind_count)
        totals = [np.bincount(kinds[hit], in_unit[hit], kind_count) for hit in (self.ranks < k for k in KS)]
        return 100 * np.stack(totals, axis=1) / np.where(unit_counts > 0, unit_counts, np.nan)[:, None]

    def _units(self, kinds: np.ndarray, kind_count: int) -> tuple[np.ndarray, np.ndarray]:
        """A kind's recall is a mean over units: the images that have it, or if `pooled` the relations themselves.

        Gives [R] each relation's share of its unit, and [kind_count] the numbers of units.
        """
        units = np.arange(len(kinds)) if self.pooled else self.images * kind_count + kinds
        _, one_of_each_unit, unit, sizes = np.unique(units, return_index=True, return_inverse=True, return_counts=True)
        return 1 / sizes[unit], np.bincount(kinds[one_of_each_unit], minlength=kind_count)

    def recall(self) -> np.ndarray:
        """[KS] R@K."""
        return self.recall_by(np.zeros_like(self.predicates), 1)[0]

    def recall_by_predicate(self) -> np.ndarray:
        """[predicates, KS] without the background."""
        return self.recall_by(self.predicates - 1, self.predicate_count)

    def mean_recall(self, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """[KS] mR@K, over all predicates or those `among` them. One that the split lacks counts 0."""
        recalls = self.recall_by_predicate()[among]
        if not len(recalls) or not len(self.ranks):
            return np.full(len(KS), np.nan)
        return np.nan_to_num(recalls).mean(axis=0)

    def summary(self) -> dict[str, np.ndarray]:
        """R@K, mR@K and F@K at each K, and Mean."""
        recall, mean_recall = self.recall(), self.mean_recall()
        harmonic_mean = 2 * recall * mean_recall / np.maximum(recall + mean_recall, 1e-12)
        values = at_each_k({"R": recall, "mR": mean_recall, "F": harmonic_mean})
        return values | {"Mean": np.mean([values[name] for name in IN_THE_MEAN], axis=0)}

    def headline(self) -> dict[str, np.ndarray]:
        summary = self.summary()
        return {name: summary[name] for name in HEADLINE}


def at_each_k(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """{"R": [KS]} -> {"R@20": ..., "R@50": ..., "R@100": ...}"""
    return {f"{name}@{k}": value for name, row in values.items() for k, value in zip(KS, row, strict=True)}
