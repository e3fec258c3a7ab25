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

    def after_step(self, losses: dict[str, float]) -> None:
        """Hears the whole step's losses, which are the same on every rank. Training state changes here alone."""


def mean_over_pairs(scores: PairScores, batch: Batch, loss: Callable[[Tensor], Tensor]) -> Tensor:
    """The mean of a `loss` [P] of logits. A mixture's experts each answer for their own logits, by their weight."""
    if scores.mixture is None:
        return batch.pair_mean(loss(scores.logits))
    losses = torch.stack([loss(logits) for logits in scores.mixture.logits.unbind(dim=1)], dim=1)
    return batch.pair_mean(scores.mixture.weights * losses)


class Supervised(Objective):
    """Learn the batch's own labels."""

    def __init__(self, pair_loss: PairLoss) -> None:
        super().__init__()
        self.pair_loss = pair_loss

    def forward(self, outputs: Outputs, batch: Batch) -> Losses:
        return {"loss_rel": mean_over_pairs(outputs.pairs, batch, lambda logits: self.pair_loss(logits, batch))}
