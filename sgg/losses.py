"""Losses of one pair's logits against its label. Each gives [P], and takes soft labels as well as hard ones."""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg.data.batch import Batch

BACKGROUND_COUNT = 0.4  # times the commonest predicate's, as in CAME's code
_TRUST_STEEPNESS = 16  # of self-correction's trust in the model, over the course of training


class PairLoss(nn.Module, ABC):
    @abstractmethod
    def against(self, logits: Tensor, labels: Tensor) -> Tensor:
        """[P] for hard labels."""

    def forward(self, logits: Tensor, batch: Batch) -> Tensor:
        return batch.by_shares(lambda labels: self.against(logits, labels))


class CrossEntropy(PairLoss):
    def __init__(self, smoothing: float = 0) -> None:
        """Label smoothing (Szegedy et al., 2016) spreads `smoothing` of the label evenly."""
        super().__init__()
        self.smoothing = smoothing

    def against(self, logits: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(logits, labels, reduction="none", label_smoothing=self.smoothing)


class BinaryCrossEntropy(PairLoss):
    """NICEST's Eq. 9, on the softmax. Summed over classes, so that the learning rate carries over."""

    def against(self, logits: Tensor, labels: Tensor) -> Tensor:
        log_p = logits.log_softmax(dim=1)
        # 1 - p rounds to 0 for a confident best class, so its complement is summed from the others.
        best = log_p.argmax(dim=1, keepdim=True)
        others = log_p.scatter(1, best, -torch.inf)
        log_not_p = torch.log1p(-others.exp()).scatter(1, best, others.logsumexp(dim=1, keepdim=True))
        return -log_not_p.scatter(1, labels[:, None], log_p.gather(1, labels[:, None])).sum(dim=1)


class Focal(PairLoss):
    """-(1 - p)^gamma log p (Lin et al., 2017)."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma

    def against(self, logits: Tensor, labels: Tensor) -> Tensor:
        cross_entropy = functional.cross_entropy(logits, labels, reduction="none")
        return (-torch.expm1(-cross_entropy)).clamp(min=1e-12) ** self.gamma * cross_entropy


class LDAM(PairLoss):
    """Label-distribution-aware margins (Cao et al., 2019): the true logit is lowered by a margin of count^(-1/4)."""

    margins: Tensor

    def __init__(self, counts: np.ndarray, largest: float, *, background_margin: bool = False) -> None:
        """The rarest predicate that occurs gets the `largest` margin."""
        super().__init__()
        rarest = counts[1:][counts[1:] > 0].min()
        margins = largest * (rarest / _with_background(counts).clip(min=rarest)) ** 0.25
        if not background_margin:
            margins[0] = 0
        self.register_buffer("margins", torch.tensor(margins, dtype=torch.float32), persistent=False)

    def against(self, logits: Tensor, labels: Tensor) -> Tensor:
        lowered = logits.scatter_add(1, labels[:, None], -self.margins[labels, None])
        return functional.cross_entropy(lowered, labels, reduction="none")


class ClassBalanced(PairLoss):
    """Weighs an `inner` loss by (1 - b) / (1 - b^count) of each label (Cui et al., 2019), with a mean weight of 1."""

    weights: Tensor

    def __init__(self, inner: PairLoss, counts: np.ndarray, beta: float | None = None) -> None:
        """By default b is 1 - 30 / N for N labelled pairs, which is 0.9999 on VG150."""
        super().__init__()
        self.inner = inner
        beta = max(1 - 30 / counts[1:].sum(), 0) if beta is None else beta
        sizes = _with_background(counts).clip(min=1)
        self.register_buffer(
            "weights", torch.tensor((1 - beta) / (1 - beta**sizes), dtype=torch.float32), persistent=False
        )

    def against(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.weights[labels] * self.inner.against(logits, labels)

    def forward(self, logits: Tensor, batch: Batch) -> Tensor:
        mean_weight = (self.weights * batch.due_labels).sum() / batch.due_labels.sum().clamp(min=1e-12)
        return super().forward(logits, batch) / mean_weight.clamp(min=1e-12)


class SelfCorrection(CrossEntropy):
    """ProSelfLC (Wang et al., 2021): the target moves from the label toward the model's own prediction.

    It moves further as training goes on, and as the prediction grows confident.
    """

    def forward(self, logits: Tensor, batch: Batch) -> Tensor:
        log_p = logits.log_softmax(dim=1)
        entropy = -(log_p.detach().exp() * log_p).sum(dim=1)  # the loss if the target were the prediction itself
        by_time = 1 / (1 + math.exp(-_TRUST_STEEPNESS * (batch.progress - 0.5)))
        by_confidence = 1 - entropy.detach() / math.log(logits.shape[1])
        return super().forward(logits, batch).lerp(entropy, by_time * by_confidence)


def _with_background(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[BACKGROUND_COUNT * counts[1:].max()], counts[1:]])
