"""The main metrics from the ranks at which a split's relations were hit, for any resampling of its images."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
from scipy.sparse import csr_array

from sgg.errors import blame
from sgg.files import write_arrays

KS = (20, 50, 100)
HEADLINE = ("R@50", "R@100", "mR@50", "mR@100", "F@100", "Mean")


def harmonic_mean(recall: np.ndarray, mean_recall: np.ndarray) -> np.ndarray:
    return 2 * recall * mean_recall / np.maximum(recall + mean_recall, 1e-12)


@dataclass(frozen=True)
class Hits:
    """One row for each of a split's R relations."""

    images: np.ndarray  # [R] counted among the images that have relations
    predicates: np.ndarray  # [R]
    ranks: np.ndarray  # [R] of the first triplet that matches it
    predicate_count: int  # without the background

    def save(self, path: Path) -> None:
        write_arrays(path, {name: getattr(self, name) for name in self.__dataclass_fields__})

    @classmethod
    def load(cls, path: Path) -> Self:
        with blame(path, BadZipFile, EOFError, KeyError), np.load(path) as arrays:
            return cls(arrays["images"], arrays["predicates"], arrays["ranks"], int(arrays["predicate_count"]))

    @cached_property
    def image_count(self) -> int:
        return int(self.images.max()) + 1

    def headline(self, copies: np.ndarray) -> dict[str, np.ndarray]:
        """[S] each of HEADLINE in percent, where sample s has `copies` [S, images] of each image."""
        recall, mean = ({k: self._recall(copies, k, by) for k in (50, 100)} for by in (False, True))
        values = [recall[50], recall[100], mean[50], mean[100]]
        return dict(
            zip(HEADLINE, [*values, harmonic_mean(recall[100], mean[100]), np.mean(values, axis=0)], strict=True)
        )

    def _recall(self, copies: np.ndarray, k: int, by_predicate: bool) -> np.ndarray:
        kinds = self.predicate_count if by_predicate else 1
        cells, cell, sizes = np.unique(
            self.images * kinds + self.predicates % kinds, return_inverse=True, return_counts=True
        )
        recalls, present = (
            copies @ csr_array((values, np.divmod(cells, kinds)), shape=(self.image_count, kinds))
            for values in (np.bincount(cell, self.ranks < k) / sizes, np.ones(len(cells)))
        )
        return 100 * (recalls / present.clip(min=1)).mean(axis=1)
