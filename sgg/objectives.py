"""Objectives turn a model's outputs and a batch into named losses."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from sgg.data.batch import Batch
from sgg.models.model import Outputs

Losses = dict[str, Tensor]
PairLoss = Callable[[Tensor, Batch], Tensor]  # from logits [P, predicates] to a loss [P]


class Objective(nn.Module, ABC):
    """Its buffers are training state: they are saved and resumed with the model."""

    @abstractmethod
    def forward(self, outputs: Outputs, batch: Batch) -> Losses: ...


def mean(values: Tensor) -> Tensor:
    """The mean of [P] values, and 0 for none."""
    return values.sum() / max(len(values), 1)


def cross_entropy(logits: Tensor, batch: Batch) -> Tensor:
    """[P] against each pair's label, hard or soft."""
    first, second = logits.log_softmax(dim=1).gather(1, torch.stack([batch.predicates, batch.second_predicates], 1)).T
    return -first.lerp(second, batch.second_shares)


def smoothed(pair_loss: PairLoss, smoothing: float) -> PairLoss:
    """Label smoothing: `smoothing` of the loss is the cross-entropy against a uniform label."""

    def loss(logits: Tensor, batch: Batch) -> Tensor:
        return pair_loss(logits, batch).lerp(-logits.log_softmax(dim=1).mean(dim=1), smoothing)

    return loss if smoothing else pair_loss


def binary_cross_entropy(logits: Tensor, batch: Batch) -> Tensor:
    """[P] NICEST's Eq. 9, on the softmax. Summed over classes, so that the learning rate carries over."""
    labels, log_p = batch.soft_labels(logits.shape[1]), logits.log_softmax(dim=1)
    # 1 - p rounds to 0 for a confident best class, so its complement is summed from the others.
    best = log_p.argmax(dim=1, keepdim=True)
    others = log_p.scatter(1, best, -torch.inf)
    log_not_p = torch.log1p(-others.exp()).scatter(1, best, others.logsumexp(dim=1, keepdim=True))
    return -(labels * log_p + (1 - labels) * log_not_p).sum(dim=1)


PAIR_LOSSES = {"cross_entropy": cross_entropy, "binary_cross_entropy": binary_cross_entropy}


class Supervised(Objective):
    """Learn the batch's own labels."""

    def __init__(self, pair_loss: PairLoss = cross_entropy) -> None:
        super().__init__()
        self.pair_loss = pair_loss

    def forward(self, outputs: Outputs, batch: Batch) -> Losses:
        return {"loss_rel": mean(self.pair_loss(outputs.pairs.logits, batch))}
