"""Objectives turn a model's outputs and a batch into named losses."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from sgg.data.batch import Batch
from sgg.losses import PairLoss
from sgg.models.heads import PairScores
from sgg.models.model import Outputs

Losses = dict[str, Tensor]  # they are summed; an entry without a gradient is only there to be logged


class Objective(nn.Module, ABC):
    """Its buffers are training state: they are saved and resumed with the model."""

    @abstractmethod
    def forward(self, outputs: Outputs, batch: Batch) -> Losses: ...


def mean(values: Tensor) -> Tensor:
    """The mean of [P] values, and 0 for none."""
    return values.sum() / max(len(values), 1)


def mean_over_pairs(scores: PairScores, loss: Callable[[Tensor], Tensor]) -> Tensor:
    """The mean of a `loss` [P] of logits. A mixture's experts each answer for their own logits, by their weight."""
    if scores.mixture is None:
        return mean(loss(scores.logits))
    losses = torch.stack([loss(logits) for logits in scores.mixture.logits.unbind(dim=1)], dim=1)
    return mean((scores.mixture.weights * losses).sum(dim=1))


class Supervised(Objective):
    """Learn the batch's own labels."""

    def __init__(self, pair_loss: PairLoss) -> None:
        super().__init__()
        self.pair_loss = pair_loss

    def forward(self, outputs: Outputs, batch: Batch) -> Losses:
        return {"loss_rel": mean_over_pairs(outputs.pairs, lambda logits: self.pair_loss(logits, batch))}
