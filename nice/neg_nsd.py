"""Neg-NSD: finds relations that were never annotated, as those that a model of the annotated ones is confident of."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.data.batch import Batch, Regions
from sgg.data.batching.sampling import unlabelled_pairs
from sgg.engine.inference import Inference
from sgg.models.context import Context, Contextual
from sgg.models.heads import PairScores, PlainHead
from sgg.models.model import Outputs
from sgg.objectives import Losses, Objective

PENALTY_BUDGET = 0.3
_IMAGES_PER_CHUNK = 2_000


class ConfidenceHead(PlainHead):
    """The plain head with no background class and no frequency bias, plus the logit of a confidence c."""

    def __init__(self, context: Context, *, input_width: int, width: int, predicate_count: int) -> None:
        super().__init__(context, input_width=input_width, width=width, outputs=predicate_count - 1, bias=None)
        self.confidence = nn.Linear(width, 1)

    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        scores = super().forward(contextual, regions, pairs, pair_vectors)
        return replace(scores, extras={"confidence": self.confidence(scores.features).float().squeeze(1)})


def hinted_log_likelihood(log_p: Tensor, confidence_logits: Tensor) -> Tensor:
    """Eq. 2 at the true predicate, log(c * p + (1 - c)), in a form that cannot underflow."""
    return torch.logaddexp(logsigmoid(confidence_logits) + log_p, logsigmoid(-confidence_logits))


def confidence_loss(
    logits: Tensor, confidence_logits: Tensor, batch: Batch, class_weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Eq. 3's two terms: the weighted cross-entropy, with the hint for half of the pairs, and the penalty -log c."""
    log_p = logits.log_softmax(dim=1).gather(1, batch.predicates[:, None] - 1).squeeze(1)  # there is no background
    log_p = torch.where(batch.draws < 0.5, hinted_log_likelihood(log_p, confidence_logits), log_p)
    fit = batch.pair_mean(-class_weights[batch.predicates] * log_p, class_weights)
    return fit, batch.pair_mean(-logsigmoid(confidence_logits))


class ConfidenceObjective(Objective):
    """Eq. 3 on annotated pairs, with a lambda that steers the penalty towards its budget."""

    class_weights: Tensor
    penalty_weight: Tensor

    def __init__(self, predicate_counts: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("class_weights", torch.tensor(1 / predicate_counts.clip(min=1), dtype=torch.float32))
        self.register_buffer("penalty_weight", torch.tensor(0.1))

    def forward(self, outputs: Outputs, batch: Batch) -> Losses:
        scores = outputs.pairs
        fit, penalty = confidence_loss(scores.logits, scores.extras["confidence"], batch, self.class_weights)
        return {"loss_rel": fit, "loss_confidence": self.penalty_weight * penalty, "penalty": penalty.detach()}

    def after_step(self, losses: dict[str, float]) -> None:
        self.penalty_weight /= 1.01 if losses["penalty"] < PENALTY_BUDGET else 0.99


def candidate_pairs(images: Annotations) -> np.ndarray:
    """[P, 2] the unannotated ordered pairs whose boxes overlap."""
    pairs = unlabelled_pairs(images)
    return pairs[box_ops.intersection(*images.clipped_boxes[pairs.T]) > 0]


def all_candidate_pairs(train: Annotations) -> np.ndarray:
    """The same for a whole split, whose pairs may not fit in memory at once."""
    starts = train.object_offsets[::_IMAGES_PER_CHUNK]
    chunks = zip(train.chunks(_IMAGES_PER_CHUNK), starts, strict=False)
    return np.concatenate([candidate_pairs(chunk) + start for chunk, start in chunks])


def score_candidates(folder: Path, miner: Inference, train: Annotations) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All candidates [C, 2], with the likeliest predicate [C] and the confidence [C] of each."""

    def read(scores: PairScores) -> Tensor:
        return torch.stack([scores.logits.argmax(dim=1) + 1, scores.extras["confidence"]], dim=1)

    pairs = all_candidate_pairs(train)
    scored = miner.store_pairs(folder, train, candidate_pairs, read, values=2 * len(pairs), title="Neg-NSD")
    predicates, logits = scored.T
    return pairs, predicates.astype(np.int64), expit(logits.astype(np.float64))


def mine(predicates: np.ndarray, confidences: np.ndarray, thresholds: np.ndarray, limit: int | None) -> np.ndarray:
    """Eq. 1: the rows of the candidates whose confidence reaches the threshold [predicates] of their predicate.

    Gives at most the `limit` most confident.
    """
    rows = np.flatnonzero(confidences >= thresholds[predicates])
    return np.sort(rows[np.argsort(-confidences[rows], kind="stable")[:limit]])
