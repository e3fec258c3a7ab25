"""Losses of one pair's logits against its label. Each gives [P], and takes soft labels as well as hard ones."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg.config import Config
from sgg.data.batch import Batch

BACKGROUND_COUNT = 0.4  # times the commonest predicate's, as in CAME's code
_REFERENCE_SMOOTHING = 0.01


class PairLoss(nn.Module, ABC):
    """A loss of each pair by itself. A subclass writes `against` for hard labels, and so takes soft ones too."""

    @abstractmethod
    def against(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Give [P] the loss of `logits` [P, predicates] against hard `labels` [P], of which 0 is the background."""

    def forward(self, logits: Tensor, batch: Batch) -> Tensor:
        """Give [P] the loss against the batch's labels. A soft label's is that of its two predicates, by share."""
        return batch.by_shares(lambda labels: self.against(logits, labels))


class CrossEntropy(PairLoss):
    """Softmax cross-entropy. Label smoothing (Szegedy et al., 2016) spreads `smoothing` of the label evenly."""

    def __init__(self, smoothing: float = 0) -> None:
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


def with_background(counts: np.ndarray) -> np.ndarray:
    """[predicates] the counts of labels, with one for the background, which has none of its own."""
    return np.concatenate([[BACKGROUND_COUNT * counts[1:].max()], counts[1:]])


def label_smoothing(cfg: Config) -> float:
    """Of the classes' loss, and of plain cross-entropy on the predicates."""
    return _REFERENCE_SMOOTHING if cfg.MODEL.ROI_RELATION_HEAD.LABEL_SMOOTHING_LOSS else 0.0
