"""NICEST's out-of-distribution split: the test images are those made mostly of each class pair's rarest predicates."""

import numpy as np
from scipy.special import rel_entr

from sgg.data.annotations import Annotations
from sgg.data.statistics import triplet_types

RAREST_SHARE = 0.2
TEST_IMAGE_SHARE = 0.7
KL_SMOOTHING = 1e-6


def listed_relations(pooled: Annotations, *, crossing: bool = True) -> np.ndarray:
    """[R] whether each relation's predicate is among the rarest 20% of its class pair's triplets.

    `crossing` also lists the predicate that crosses the 20%. The paper's text leaves it out, which sends almost no
    image to the test split.
    """
    types, type_of, counts = np.unique(triplet_types(pooled), return_inverse=True, return_counts=True)
    _, class_pair = np.unique(types // len(pooled.vocabulary.predicates), return_inverse=True)
    totals, rarest_first = np.bincount(class_pair, counts), np.lexsort((counts, class_pair))
    reached = np.empty(len(types))  # triplets of the same class pair, up to and including each type's own
    reached[rarest_first] = np.cumsum(counts[rarest_first])
    reached -= (np.cumsum(totals) - totals)[class_pair]
    if crossing:
        reached -= counts  # only the rarer triplets count against a predicate
    return (reached / totals[class_pair] < RAREST_SHARE)[type_of]


def is_test_image(pooled: Annotations, *, crossing: bool = True) -> np.ndarray:
    """[I] whether at least 70% of an image's relations are listed."""
    listed = np.bincount(pooled.relation_images, listed_relations(pooled, crossing=crossing), len(pooled))
    return listed / pooled.relation_counts.clip(min=1) >= TEST_IMAGE_SHARE


def divergences(train: Annotations, test: Annotations) -> tuple[float, float]:
    """Table I's KL(train || test) of the predicates, and its mean over the class pairs that both splits have.

    Each share gets 1e-6 more, so that a predicate which one split lacks counts a finite amount.
    """
    predicates = len(train.vocabulary.predicates)
    types = [np.divmod(triplet_types(split), predicates) for split in (train, test)]
    class_pairs = np.union1d(types[0][0], types[1][0])
    counts = np.zeros((2, len(class_pairs), predicates))
    for table, (pairs, labels) in zip(counts, types, strict=True):
        np.add.at(table, (np.searchsorted(class_pairs, pairs), labels), 1)

    def kl(both: np.ndarray) -> np.ndarray:
        shares = both[..., 1:] / both.sum(axis=-1, keepdims=True) + KL_SMOOTHING
        return rel_entr(*shares / shares.sum(axis=-1, keepdims=True)).sum(axis=-1)

    shared = counts.any(axis=2).all(axis=0)
    return float(kl(counts.sum(axis=1))), float(kl(counts[:, shared]).mean()) if shared.any() else 0.0
