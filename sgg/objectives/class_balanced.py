"""The class-balanced loss (Cui et al., 2019), alone or over LDAM as in CAME."""

import numpy as np
import torch
from torch import Tensor

from sgg.config import Config, Setting
from sgg.data.batch import Batch
from sgg.losses import CrossEntropy, PairLoss, label_smoothing, with_background
from sgg.objectives import Objective, Supervised
from sgg.objectives.ldam import LDAM, MARGIN
from sgg.registry import register_objective

BETA = {"LOSS.BETA": Setting(0.0, "beta of the class-balanced weights; 0 takes 1 - 30 / labelled pairs", (0, 0.999999))}


class ClassBalanced(PairLoss):
    """Weighs an `inner` loss by (1 - b) / (1 - b^count) of each label, with a mean weight of 1."""

    weights: Tensor

    def __init__(self, inner: PairLoss, counts: np.ndarray, beta: float | None = None) -> None:
        """By default b is 1 - 30 / N for N labelled pairs, which is 0.9999 on VG150."""
        super().__init__()
        self.inner = inner
        beta = max(1 - 30 / counts[1:].sum(), 0) if beta is None else beta
        sizes = with_background(counts).clip(min=1)
        self.register_buffer(
            "weights", torch.tensor((1 - beta) / (1 - beta**sizes), dtype=torch.float32), persistent=False
        )

    def against(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.weights[labels] * self.inner.against(logits, labels)

    def forward(self, logits: Tensor, batch: Batch) -> Tensor:
        mean_weight = (self.weights * batch.due_labels).sum() / batch.due_labels.sum().clamp(min=1e-12)
        return super().forward(logits, batch) / mean_weight.clamp(min=1e-12)


@register_objective("class_balanced", BETA)
def class_balanced(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    return Supervised(ClassBalanced(CrossEntropy(label_smoothing(cfg)), predicate_counts, cfg.LOSS.BETA or None))


@register_objective("class_balanced_ldam", MARGIN | BETA)
def class_balanced_ldam(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    margins = LDAM(predicate_counts, cfg.LOSS.LDAM_MARGIN, background_margin=True)  # as in CAME's code
    return Supervised(ClassBalanced(margins, predicate_counts, cfg.LOSS.BETA or None))
