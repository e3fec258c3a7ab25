"""Self label correction: ProSelfLC (Wang et al., 2021)."""

import math

import numpy as np
from torch import Tensor

from sgg.config import Config
from sgg.data.batch import Batch
from sgg.losses import CrossEntropy
from sgg.objectives import Objective, Supervised
from sgg.registry import register_objective

_TRUST_STEEPNESS = 16  # of self-correction's trust in the model, over the course of training


class SelfCorrection(CrossEntropy):
    """The target moves from the label toward the model's own prediction.

    It moves further as training goes on, and as the prediction grows confident.
    """

    def forward(self, logits: Tensor, batch: Batch) -> Tensor:
        log_p = logits.log_softmax(dim=1)
        entropy = -(log_p.detach().exp() * log_p).sum(dim=1)  # the loss if the target were the prediction itself
        by_time = 1 / (1 + math.exp(-_TRUST_STEEPNESS * (batch.progress - 0.5)))
        by_confidence = 1 - entropy.detach() / math.log(logits.shape[1])
        return super().forward(logits, batch).lerp(entropy, by_time * by_confidence)


@register_objective("self_correction")
def self_correction(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    return Supervised(SelfCorrection())
