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
    """Turn a model's outputs and a batch's labels into named losses.

    The trainer sums them, with those of the context and the head, and logs each by its name. An objective's parameters
    train with the model. They and its buffers are saved for resuming, but are not part of the finished checkpoint.
    """

    @abstractmethod
    def forward(self, outputs: Outputs, batch: Batch) -> Losses:
        """Give the losses of one microbatch.

        Args:
            outputs: The model's result. `outputs.pairs.logits` is [P, predicates], with the background first.
            batch: The P pairs' labels. Average over them with `mean_over_pairs`, which also serves CAME's experts.
        """

    def after_step(self, losses: dict[str, float]) -> None:
        """Update any training state, given the whole step's losses, which are the same on every rank."""


def mean_over_pairs(scores: PairScores, batch: Batch, loss: Callable[[Tensor], Tensor]) -> Tensor:
    """Average a loss over a step's pairs, however the step is cut. Under CAME, weigh each expert's own loss.

    Args:
        scores: The head's result, `outputs.pairs`.
        batch: The microbatch that it was computed on.
        loss: Gives [P] for logits [P, predicates].
    """
    if scores.mixture is None:
        return batch.pair_mean(loss(scores.logits))
    losses = torch.stack([loss(logits) for logits in scores.mixture.logits.unbind(dim=1)], dim=1)
    return batch.pair_mean(scores.mixture.weights * losses)


class Supervised(Objective):
    """The objective that averages a `PairLoss` against the batch's own labels, and calls it `loss_rel`."""

    def __init__(self, pair_loss: PairLoss) -> None:
        super().__init__()
        self.pair_loss = pair_loss

    def forward(self, outputs: Outputs, batch: Batch) -> Losses:
        return {"loss_rel": mean_over_pairs(outputs.pairs, batch, lambda logits: self.pair_loss(logits, batch))}


class Scaled(Objective):
    """Another objective, with its losses multiplied."""

    def __init__(self, objective: Objective, scale: float) -> None:
        super().__init__()
        self.objective, self.scale = objective, scale

    def forward(self, outputs: Outputs, batch: Batch) -> Losses:
        losses = self.objective(outputs, batch)
        return {name: self.scale * loss if loss.requires_grad else loss for name, loss in losses.items()}

    def after_step(self, losses: dict[str, float]) -> None:
        self.objective.after_step(losses)
