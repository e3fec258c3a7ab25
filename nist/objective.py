"""The distillation loss."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import kl_div

from nist.teachers import Teacher
from nist.weighting import Weighting, blend
from sgg.data.batch import Batch
from sgg.models.model import Outputs
from sgg.objectives import Losses, Objective, mean_over_pairs


def distillation_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Eq. 14: [P] KL(target || student). In the printed direction it is infinite for a one-hot target."""
    return kl_div(logits.log_softmax(dim=1), targets, reduction="none").sum(dim=1)


class Distillation(Objective):
    groups: Tensor

    def __init__(self, head: Teacher, tail: Teacher, groups: np.ndarray, weighting: Weighting) -> None:
        super().__init__()
        self.head, self.tail, self.weighting = head, tail, weighting
        self.register_buffer("groups", torch.as_tensor(groups), persistent=False)

    def forward(self, outputs: Outputs, batch: Batch) -> Losses:
        targets = blend(self.head(batch), self.tail(batch), batch.predicates, self.groups, self.weighting)
        loss = mean_over_pairs(outputs.pairs, batch, lambda logits: distillation_loss(logits, targets))
        return {"loss_distillation": loss}
