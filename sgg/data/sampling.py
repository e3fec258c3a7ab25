"""Choosing the pairs that a training step learns from."""

from dataclasses import dataclass

import numpy as np

from sgg.data.annotations import Annotations, Origin, Relations
from sgg.ragged import rank_within


def pick_one_label(split: Annotations, rng: np.random.Generator) -> np.ndarray:
    """Rows of the relations: one for each labelled pair, drawn at random among its labels."""
    shuffled = rng.permutation(len(split.relations))
    _, first = np.unique(split.grid.cells(split.relations.pairs[shuffled]), return_index=True)
    return shuffled[first]


@dataclass(frozen=True)
class PairSampler:
    pairs_per_image: int = 1024
    labelled_share: float = 0.25
    with_background: bool = True

    def __call__(self, split: Annotations, rng: np.random.Generator) -> Relations:
        """Labelled pairs up to their share of each image's budget, then background pairs, with predicate 0."""

        def at_most(pairs: np.ndarray, limits: np.ndarray) -> np.ndarray:
            images = split.object_images[pairs[:, 0]]
            return rank_within(images, rng.random(len(pairs))) < limits[images]

        labelled = split.relations[pick_one_label(split, rng)]
        labelled = labelled[labelled.origins != Origin.DROPPED]
        quota = max(int(self.pairs_per_image * self.labelled_share), 1)
        labelled = labelled[at_most(labelled.pairs, np.full(len(split), quota))]
        if not self.with_background:
            return labelled

        background = unlabelled_pairs(split)
        used = np.bincount(split.object_images[labelled.pairs[:, 0]], minlength=len(split))
        background = background[at_most(background, self.pairs_per_image - used)]
        return labelled + Relations.hard(background, np.zeros(len(background)))


def unlabelled_pairs(split: Annotations) -> np.ndarray:
    """[P, 2] the ordered pairs of two different objects that no relation joins."""
    pairs = split.grid.pairs
    free = pairs[:, 0] != pairs[:, 1]
    free[split.grid.cells(split.relations.pairs)] = False
    return pairs[free]
