"""The class-balanced loss (Cui et al., 2019), alone or over LDAM as in CAME."""

import numpy as np
import torch
from torch import Tensor

from sgg.config import Config, Setting, section
from sgg.data.batch import Batch
from sgg.losses import CrossEntropy, PairLoss, label_smoothing, with_background
from sgg.objectives import Objective, Supervised
from sgg.objectives.ldam import LDAM, MARGIN
from sgg.registry import register_objective

BETA = section(
    "LOSS",
    BETA=Setting(0.0, "beta of the class-balanced weights; 0 takes 1 - BETA_GAP / labelled pairs", (0, 0.999999)),
    BETA_GAP=Setting(30.0, "sets beta for any size of data; a larger one favours rare predicates less", (1, 10**6)),
)


class ClassBalanced(PairLoss):
    """Weighs an `inner` loss by (1 - b) / (1 - b^count) of each label, with a mean weight of 1."""

    weights: Tensor

    def __init__(self, inner: PairLoss, counts: np.ndarray, beta: float) -> None:
        super().__init__()
        self.inner = inner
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
    return Supervised(ClassBalanced(CrossEntropy(label_smoothing(cfg)), predicate_counts, _beta(cfg, predicate_counts)))


@register_objective("class_balanced_ldam", MARGIN | BETA)
def class_balanced_ldam(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    margins = LDAM(predicate_counts, cfg.LOSS.LDAM_MARGIN, background_margin=True)  # as in CAME's code
    return Supervised(ClassBalanced(margins, predicate_counts, _beta(cfg, predicate_counts)))


def _beta(cfg: Config, counts: np.ndarray) -> float:
    """The default gap gives 0.9999 on VG150, as in CAME's code."""
    return cfg.LOSS.BETA or max(1 - cfg.LOSS.BETA_GAP / counts[1:].sum(), 0)
