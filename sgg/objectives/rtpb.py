"""RTPB (Chen et al., 2022): in training alone, the logits of rare predicates work against a prior's resistance."""

import numpy as np
import torch
from torch import Tensor, nn

from sgg.config import Config, Setting, section
from sgg.config.schema import NOT_NEGATIVE
from sgg.data.annotations import Annotations
from sgg.data.batch import Batch
from sgg.data.statistics import counts_by_class_pair
from sgg.losses import CrossEntropy, PairLoss, label_smoothing
from sgg.models.model import Outputs
from sgg.objectives import Losses, Objective, mean_over_pairs
from sgg.registry import register_objective

SETTINGS = section(
    "RTPB",
    BIAS=Setting("count", "what the prior counts", choices=("count", "valid", "pair", "estimated")),
    POWER=Setting(1.0, "the power that the counts are raised to; a lower one resists less", NOT_NEGATIVE),
    EPSILON=Setting(0.001, "added to each share of the prior, which bounds the resistance", (1e-9, 1)),
)


class OverallCounts(nn.Module):
    """The same counts for every pair."""

    counts: Tensor

    def __init__(self, counts: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("counts", torch.tensor(counts[None], dtype=torch.float32), persistent=False)

    def forward(self, subjects: Tensor, objects: Tensor) -> Tensor:
        return self.counts


class PairCounts(nn.Module):
    """The counts among pairs of the same two classes."""

    keys: Tensor
    counts: Tensor

    def __init__(self, class_pairs: np.ndarray, counts: np.ndarray, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.register_buffer("keys", torch.tensor(class_pairs @ (classes, 1)), persistent=False)
        self.register_buffer("counts", torch.tensor(counts, dtype=torch.float32), persistent=False)

    def forward(self, subjects: Tensor, objects: Tensor) -> Tensor:
        keys = subjects * self.classes + objects
        rows = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
        return torch.where((self.keys[rows] == keys)[:, None], self.counts[rows], 0)


class EstimatedCounts(nn.Module):
    """The geometric mean of the counts with the subject's class, and of those with the object's."""

    by_end: Tensor

    def __init__(self, class_pairs: np.ndarray, counts: np.ndarray, classes: int) -> None:
        super().__init__()
        by_end = np.zeros((2, classes, counts.shape[1]))
        for totals, labels in zip(by_end, class_pairs.T, strict=True):
            np.add.at(totals, labels, counts)
        self.register_buffer("by_end", torch.tensor(by_end, dtype=torch.float32), persistent=False)

    def forward(self, subjects: Tensor, objects: Tensor) -> Tensor:
        return (self.by_end[0, subjects] * self.by_end[1, objects]).sqrt()


class ResistanceTraining(Objective):
    def __init__(self, counts: nn.Module, pair_loss: PairLoss, power: float, epsilon: float) -> None:
        """`counts` takes the classes of subjects [P] and objects [P], and gives [P or 1, predicates]."""
        super().__init__()
        self.counts, self.pair_loss, self.power, self.epsilon = counts, pair_loss, power, epsilon

    def forward(self, outputs: Outputs, batch: Batch) -> Losses:
        prior = self.log_prior(*outputs.objects.labels[batch.pairs.T])
        return {"loss_rel": mean_over_pairs(outputs.pairs, batch, lambda logits: self.pair_loss(logits + prior, batch))}

    def log_prior(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """[P or 1, predicates] the resistance, negated. The background has the share of an average predicate."""
        counts = self.counts(subjects, objects)
        weights = torch.where(counts > 0, counts**self.power, 0)
        shares = weights / weights.sum(dim=1, keepdim=True) + self.epsilon
        if not isinstance(self.counts, OverallCounts):
            shares = torch.where(counts > 0, shares, 1)  # no help for a predicate that these classes never have
        shares[:, 0] = 1 / (counts.shape[1] - 1)
        return shares.log()


@register_objective("rtpb", SETTINGS)
def build(cfg: Config, predicate_counts: np.ndarray, train: Annotations) -> Objective:
    (class_pairs, counts), classes = counts_by_class_pair(train), len(train.vocabulary.classes)
    priors = {
        "count": lambda: OverallCounts(counts.sum(axis=0)),
        "valid": lambda: OverallCounts((counts > 0).sum(axis=0)),
        "pair": lambda: PairCounts(class_pairs, counts, classes),
        "estimated": lambda: EstimatedCounts(class_pairs, counts, classes),
    }
    settings = cfg.RTPB
    return ResistanceTraining(
        priors[settings.BIAS](), CrossEntropy(label_smoothing(cfg)), settings.POWER, settings.EPSILON
    )
