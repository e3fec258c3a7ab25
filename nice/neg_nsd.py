"""Neg-NSD: finds relations that were never annotated, as those that a model of the annotated ones is confident of."""

from dataclasses import replace

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations, Origin, Relations
from sgg.data.batch import Batch, Regions
from sgg.data.sampling import unlabelled_pairs
from sgg.engine.inference import Inference
from sgg.models.context import Context, Contextual
from sgg.models.heads import PairScores, PlainHead
from sgg.models.model import Outputs
from sgg.objectives import Losses, Objective, mean
from sgg.ragged import rank_within

PENALTY_BUDGET = 0.3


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
    logits: Tensor, confidence_logits: Tensor, labels: Tensor, class_weights: Tensor, hinted: Tensor
) -> tuple[Tensor, Tensor]:
    """Eq. 3's two terms: the weighted cross-entropy, with the hint where `hinted`, and the penalty -log c."""
    log_p = logits.log_softmax(dim=1).gather(1, labels[:, None]).squeeze(1)
    log_p = torch.where(hinted, hinted_log_likelihood(log_p, confidence_logits), log_p)
    weights = class_weights[labels]
    return -(weights * log_p).sum() / weights.sum().clamp(min=1e-12), mean(-logsigmoid(confidence_logits))


class ConfidenceObjective(Objective):
    """Eq. 3 on annotated pairs, with a lambda that steers the penalty towards its budget."""

    class_weights: Tensor
    penalty_weight: Tensor

    def __init__(self, predicate_counts: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("class_weights", torch.tensor(1 / predicate_counts[1:].clip(min=1), dtype=torch.float32))
        self.register_buffer("penalty_weight", torch.tensor(0.1))

    def forward(self, outputs: Outputs, batch: Batch) -> Losses:
        confidence = outputs.pairs.extras["confidence"]
        hinted = torch.rand_like(confidence) < 0.5
        fit, penalty = confidence_loss(
            outputs.pairs.logits, confidence, batch.predicates - 1, self.class_weights, hinted
        )
        losses = {"loss_rel": fit, "loss_confidence": self.penalty_weight * penalty}
        self.penalty_weight = self.penalty_weight / torch.where(penalty < PENALTY_BUDGET, 1.01, 0.99)
        return losses


def candidate_pairs(images: Annotations) -> np.ndarray:
    """[P, 2] the unannotated ordered pairs whose boxes overlap."""
    pairs = unlabelled_pairs(images)
    return pairs[box_ops.intersection(*images.clipped_boxes[pairs.T]) > 0]


def mine(
    miner: Inference, train: Annotations, thresholds: np.ndarray, limit: int | None, *, in_turns: bool = False
) -> tuple[Relations, np.ndarray]:
    """Eq. 1: the candidates whose confidence reaches the threshold [predicates] of their likeliest predicate.

    Gives at most the `limit` most confident, and their confidences. `in_turns` takes every predicate's best before
    any predicate's second best, and so on.
    """

    def read(scores: PairScores) -> Tensor:
        return torch.stack([scores.logits.argmax(dim=1) + 1, scores.extras["confidence"]], dim=1)

    found = []
    for scenes, pairs, values in miner.read_pairs(train, candidate_pairs, read):
        predicates, confidences = values[:, 0].astype(np.int64), expit(values[:, 1].astype(np.float64))
        kept = confidences >= thresholds[predicates]
        found.append((pairs[kept] + train.object_offsets[scenes.indices[0]], predicates[kept], confidences[kept]))
    pairs, predicates, confidences = map(np.concatenate, zip(*found, strict=True))
    turns = rank_within(predicates, -confidences) * in_turns
    kept = np.sort(np.lexsort((-confidences, turns))[:limit])
    first_id = int(train.relations.ids.max(initial=-1)) + 1
    return Relations.hard(pairs[kept], predicates[kept], Origin.MINED, first_id), confidences[kept]
