"""A sampler, a label cleaner and a metric, each as small as it can be.

nicest train_net --plugin examples/around_training.py --config-file configs/demo.yaml \\
    DATALOADER.SAMPLER rare_twice CLEANING.METHOD drop_unique TEST.METRICS variety
"""

from pathlib import Path

import numpy as np

import nicest
from nicest import (
    Annotations,
    Changes,
    Cleaner,
    Config,
    PairSampler,
    Predictions,
    Proposals,
    Task,
    pair_limits,
    predicate_counts,
    triplet_types,
)


@nicest.register_sampler("rare_twice")
class RareTwice(PairSampler):
    """Visits an image twice if it has a predicate of the rarer half."""

    def __init__(self, cfg: Config, train: Annotations) -> None:
        super().__init__(**pair_limits(cfg))
        counts = predicate_counts(train)
        self.with_rare = train.relation_images[counts[train.relations.predicates] < np.median(counts[1:])]

    def epoch(self, images: np.ndarray) -> np.ndarray:
        return np.concatenate([images, np.intersect1d(images, self.with_rare)])


@nicest.register_cleaner("drop_unique")
class DropUnique(Cleaner):
    """Drops each triplet of classes and predicate that occurs only once."""

    def __init__(self, cfg: Config) -> None:
        pass

    def propose(self, train: Annotations, folder: Path) -> Proposals:
        _, kinds, counts = np.unique(triplet_types(train), return_inverse=True, return_counts=True)
        return Proposals(Changes.of_labels(train, np.flatnonzero(counts[kinds] == 1), 0, "no other label is like it"))


@nicest.register_metric("variety")
class Variety:
    """The share of the predicates that are some pair's best."""

    def __init__(self, cfg: Config, task: Task, train: Annotations) -> None:
        self.is_used = np.zeros(len(train.vocabulary.predicates) - 1, bool)

    def add(self, truth: Annotations, predictions: Predictions) -> None:
        self.is_used[predictions.predicate_scores[:, 1:].argmax(axis=1)] = True

    def metrics(self) -> dict[str, float]:
        return {"variety": 100 * float(self.is_used.mean())}
