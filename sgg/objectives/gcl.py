"""Group collaborative learning (Dong et al., 2022): classifiers of ever more predicates, each on balanced labels.

The model's own classifier is the last, which knows every predicate. The others only train, so no checkpoint has them.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg.config import Config, Setting, section
from sgg.config.schema import NOT_NEGATIVE
from sgg.data.annotations import Annotations
from sgg.data.batch import Batch
from sgg.data.statistics import FREQUENCY_FLOOR, frequency_bias
from sgg.errors import UserError
from sgg.models.layers import FrequencyBias
from sgg.models.model import Outputs
from sgg.objectives import Losses, Objective
from sgg.registry import register_objective

SETTINGS = section(
    "GCL",
    RATIO=Setting(4.0, "the most that one predicate may outnumber another of its group", (1, 1e9)),
    DISTILLATION=Setting(1.0, "the weight of what each classifier learns from the earlier ones", NOT_NEGATIVE),
)

_LAST_GROUP_SHARE = 1 / 1500  # no group is cut below it. The authors' 200 pairs give the same groups on their data
_LEAST_WEIGHT = 0.01
_UNKNOWN_LABEL_WEIGHT = 0.1  # in distillation, of a pair whose label the earlier classifier does not have


def classifier_sizes(counts: np.ndarray, ratio: float) -> list[int]:
    """How many predicates each classifier knows, given their falling `counts`. Each adds one group."""
    sizes, bound = [], counts[0] / ratio
    for rank, count in enumerate(counts):
        if 0 < count < bound and bound >= _LAST_GROUP_SHARE * counts.sum():
            sizes.append(rank)
            bound = count / ratio
    return [*sizes, len(counts)]


def median_resampling(counts: np.ndarray, sizes: list[int]) -> np.ndarray:
    """[classifiers, 1 + predicates] the share of each label's pairs that a classifier learns from, background first.

    It has its own predicates down to their median count, all of the rarer ones, and an equal part of the background.
    """
    weights = np.ones((len(sizes), 1 + len(counts)))
    weights[:, 0] = 1 / len(sizes)
    for own, size in zip(weights, sizes, strict=True):
        known = counts[:size][counts[:size] > 0]
        own[1 : 1 + len(known)] = (np.median(known) / known).clip(_LEAST_WEIGHT, 1)
    return weights


class GroupClassifier(nn.Module):
    """Gives logits for the background and the `size` commonest predicates."""

    def __init__(self, size: int, shares: np.ndarray | None) -> None:
        """With `shares` [classes, classes, 1 + predicates by falling count], it has a frequency bias of its own."""
        super().__init__()
        self.classify, self.frequency = nn.LazyLinear(1 + size), None
        if shares is not None:
            own = shares[..., : 1 + size]
            self.frequency = FrequencyBias(len(own), 1 + size)
            self.frequency.bias.data.copy_(torch.from_numpy(own / own.sum(axis=2, keepdims=True)))
            self.frequency.bias.data.add_(FREQUENCY_FLOOR).log_()

    def forward(self, outputs: Outputs, pairs: Tensor) -> Tensor:
        logits = self.classify(outputs.pairs.features).float()
        return logits + self.frequency(outputs.objects.labels, pairs) if self.frequency else logits


class GroupCollaboration(Objective):
    """Inside it, labels go by rank: the background, then the predicates from the commonest."""

    order: Tensor  # [predicates] the label of each rank
    targets: Tensor  # [classifiers, predicates] each label's rank, or 0 where the classifier does not know it
    weights: Tensor  # [classifiers, predicates] by label

    def __init__(self, counts: np.ndarray, bias: np.ndarray | None, ratio: float, distillation: float) -> None:
        """`bias` is the frequency bias, if the classifiers are to have one."""
        super().__init__()
        order = np.append(0, 1 + np.argsort(-counts[1:], kind="stable"))
        ranks, falling = np.argsort(order), counts[order[1:]]
        self.sizes, self.distillation = classifier_sizes(falling, ratio), distillation
        shares = None if bias is None else (np.exp(bias[..., order]) - FREQUENCY_FLOOR).clip(min=0)
        self.earlier = nn.ModuleList(GroupClassifier(size, shares) for size in self.sizes[:-1])
        tables = {
            "order": order,
            "targets": np.where(ranks <= np.array(self.sizes)[:, None], ranks, 0),
            "weights": median_resampling(falling, self.sizes)[:, ranks].astype(np.float32),
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table), persistent=False)

    def forward(self, outputs: Outputs, batch: Batch) -> Losses:
        logits = [classifier(outputs, batch.pairs) for classifier in self.earlier]
        logits.append(outputs.pairs.logits.index_select(1, self.order))
        losses = {f"loss_group_{k + 1}": self._classification(k, own, batch) for k, own in enumerate(logits)}
        if self.distillation and self.earlier:
            each = [self._distillation(j, logits, batch) for j in range(len(self.earlier))]
            losses["loss_group_distillation"] = self.distillation * torch.stack(each).sum()
        return losses

    def _classification(self, k: int, logits: Tensor, batch: Batch) -> Tensor:
        """Classifier k's cross-entropy. The rarer predicates are background to it."""
        log_p, weights, targets = logits.log_softmax(dim=1), self.weights[k], self.targets[k]

        def loss(labels: Tensor) -> Tensor:
            return weights[labels] * functional.nll_loss(log_p, targets[labels], reduction="none")

        return batch.pair_mean(batch.by_shares(loss), weights)

    def _distillation(self, j: int, logits: list[Tensor], batch: Batch) -> Tensor:
        """The sum over the later classifiers k of KL(j || k), among j's predicates and on k's pairs. Both learn."""
        # Predicates come first, since a softmax along a short last axis is slow on a CPU.
        teacher, *students = (own[:, 1 : 1 + self.sizes[j]].T.contiguous().log_softmax(dim=0) for own in logits[j:])
        probabilities, trust = teacher.exp(), torch.where(self.targets[j] > 0, 1, _UNKNOWN_LABEL_WEIGHT)
        each = []
        for student, weights in zip(students, self.weights[j + 1 :], strict=True):
            divergences = (probabilities * (teacher - student)).sum(dim=0)
            each.append(batch.pair_mean(divergences * batch.by_shares((weights * trust).take), weights))
        return torch.stack(each).sum()


@register_objective("gcl", SETTINGS)
def build(cfg: Config, predicate_counts: np.ndarray, train: Annotations) -> Objective:
    if cfg.CAME.ENABLED:
        raise UserError("GCL and CAME each train several classifiers, so LOSS.NAME gcl needs CAME.ENABLED False")
    bias = frequency_bias(train) if cfg.MODEL.ROI_RELATION_HEAD.PREDICT_USE_BIAS else None
    return GroupCollaboration(predicate_counts, bias, cfg.GCL.RATIO, cfg.GCL.DISTILLATION)
