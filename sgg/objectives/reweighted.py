"""IETrans's reweighting: a predicate weighs the median count over its own count, and the background 1."""

import numpy as np
import torch
from torch import Tensor

from sgg.config import Config
from sgg.losses import CrossEntropy, label_smoothing
from sgg.objectives import Objective, Supervised
from sgg.registry import register_objective


class Reweighted(CrossEntropy):
    weights: Tensor

    def __init__(self, counts: np.ndarray, smoothing: float = 0) -> None:
        super().__init__(smoothing)
        present = counts[1:][counts[1:] > 0]
        weights = np.concatenate([[1], np.median(present) / counts[1:].clip(min=present.min())])
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32), persistent=False)

    def against(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.weights[labels] * super().against(logits, labels)


@register_objective("reweighted")
def reweighted(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    return Supervised(Reweighted(predicate_counts, label_smoothing(cfg)))
