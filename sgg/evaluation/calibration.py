"""Turning a model's triplet scores into chances, by Platt scaling (Platt, 1999) on held-out images."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from sgg.data.annotations import Annotations
from sgg.evaluation.predictions import Predictions
from sgg.evaluation.triplets import Triplets, best_predicates, find_hits, pair_scores

_TRIPLETS_PER_IMAGE = 100  # the best ones: nobody thresholds among the rest, which would outweigh them in the fit
_LEAST_SLOPE = 0.05  # above 0, so that the order of the scores stays

Outcomes = tuple[np.ndarray, np.ndarray]  # of an image's best triplets: features [T, 3], and [T] which are annotated


@dataclass(frozen=True)
class Calibration:
    """chance = sigmoid(slope * logit(score) + intercept + crowding * log(objects in the image))

    Where there are many objects, annotators label fewer of the pairs and training draws fewer of the unlabelled ones,
    so a model's own scores are too high there.
    """

    slope: float = 1
    intercept: float = 0
    crowding: float = 0

    def __call__(self, scores: np.ndarray, object_scores: np.ndarray) -> np.ndarray:
        """[T] the chance that each of an image's triplets is among those that annotators would give."""
        return expit(_features(scores, object_scores) @ (self.slope, self.intercept, self.crowding))

    @classmethod
    def fit(cls, outcomes: Iterable[Outcomes]) -> Self:
        """On held-out images. With few of them it stays near the scores."""
        from scipy.optimize import minimize  # it is slow to import, and only training needs it

        images = list(outcomes)
        if not images:
            return cls()
        features, hits = (np.concatenate(column) for column in zip(*images, strict=True))
        unchanged = np.array([1.0, 0, 0])

        def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logits, moved = features @ weights, weights - unchanged
            loss = (np.logaddexp(0, logits) - hits * logits).sum() + moved @ moved / 2
            return loss, features.T @ (expit(logits) - hits) + moved

        bounds = [(_LEAST_SLOPE, None), (None, None), (None, None)]
        return cls(*minimize(loss_and_gradient, unchanged, jac=True, bounds=bounds).x.tolist())


def _features(scores: np.ndarray, object_scores: np.ndarray) -> np.ndarray:
    """[T, 3]. Objects count by their scores, so a detector's unlikely boxes do not make an image crowded."""
    log_odds = logit(scores.astype(float).clip(1e-30, 1 - 1e-7))
    crowd = np.log(max(object_scores.sum(), 2))
    return np.stack(np.broadcast_arrays(log_odds, 1, crowd), axis=1)


def outcomes_of(truth: Annotations, predictions: Predictions, iou_threshold: float) -> list[Outcomes]:
    """For each image with a relation, from a model's undecoded predictions."""
    outcomes = []
    for image, arrays in zip(truth.chunks(1), predictions.images(), strict=True):
        if not len(image.relations):
            continue
        predicates, scores = best_predicates(arrays["predicate_scores"], pair_scores(arrays["scores"], arrays["pairs"]))
        best = np.argsort(-scores, kind="stable")[: min(_TRIPLETS_PER_IMAGE, np.count_nonzero(scores))]
        found = Triplets.of(arrays["labels"], arrays["boxes"], arrays["pairs"][best], predicates[best])
        true = Triplets.of(image.labels, image.clipped_boxes, image.relations.pairs, image.relations.predicates)
        candidates = np.indices((len(true), len(found))).reshape(2, -1).T
        matched = find_hits(true, found, candidates, iou_threshold, one_to_one=False)[:, 1]
        outcomes.append((_features(scores[best], arrays["scores"]), np.isin(np.arange(len(found)), matched)))
    return outcomes
