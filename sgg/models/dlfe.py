"""DLFE (Chiou et al., 2021): at test time, each probability is divided by how often its predicate gets labelled."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from sgg.config import Config, Setting, Work, section
from sgg.config.schema import SHARE
from sgg.data.batch import Batch, Regions
from sgg.errors import UserError
from sgg.models.context import Context, Contextual
from sgg.models.heads import Head, PairScores
from sgg.registry import register_head
from sgg.transfers import to_device

SETTINGS = section(
    "DLFE",
    MOMENTUM=Setting(0.1, "the weight of each step in the label frequencies", (1e-9, 1)),
    POWER=Setting(
        1.0, "testing divides by the label frequencies to this power; 0 changes nothing", SHARE, read_by=Work.INFERENCE
    ),
)

_FIRST_ESTIMATE = 0.03
_EPSILON = 1e-5
_STATISTIC = "label_frequencies"


class LabelFrequencyHead(Head):
    """Any head, which trains as it would alone. A label frequency is a predicate's mean probability where labelled."""

    label_frequencies: Tensor
    can_teach = False

    def __init__(self, inner: Head, outputs: int, momentum: float, power: float = 1) -> None:
        super().__init__()
        self.inner, self.momentum, self.power = inner, momentum, power
        self.register_buffer("label_frequencies", torch.tensor([1.0] + [_FIRST_ESTIMATE] * (outputs - 1)))

    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        scores = self.inner(contextual, regions, pairs, pair_vectors)
        return scores if self.training else replace(scores, logits=self._recovered(scores.logits))

    def losses(self, scores: PairScores, batch: Batch) -> dict[str, Tensor]:
        probabilities = scores.logits.detach().softmax(dim=1)
        sums = batch.label_sums(lambda labels: probabilities.gather(1, labels[:, None]).squeeze(1))
        return self.inner.losses(scores, batch) | {_STATISTIC: sums / batch.due_labels.clamp(min=1e-12)}

    def after_step(self, losses: dict[str, Any]) -> None:
        running = self.label_frequencies[1:]
        # It is 0 for a predicate that the step lacked.
        of_step = to_device(losses[_STATISTIC][1:].astype("float32"), running.device)
        running.copy_(torch.where(of_step > 0, running.lerp(of_step, self.momentum), running))

    def _recovered(self, logits: Tensor) -> Tensor:
        """The logits of p / c, times one factor for all pairs that keeps their sum below 1. The rest is background.

        Normalising each pair by itself would change how pairs rank against each other.
        """
        frequencies = (self.label_frequencies + _EPSILON) ** self.power
        probabilities, kept = logits.softmax(dim=1), frequencies.min() / frequencies[1:]
        background = probabilities[:, :1] + (probabilities[:, 1:] * (1 - kept)).sum(dim=1, keepdim=True)
        return torch.cat([background, probabilities[:, 1:] * kept], dim=1).log()


@register_head("dlfe", SETTINGS)
def build(cfg: Config, context: Context, outputs: int, inner: Head) -> Head:
    if not context.trains:
        raise UserError("DLFE estimates its label frequencies during training, and this PREDICTOR takes no step")
    if "nist" in cfg.PIPELINE.STAGES:
        raise UserError("DLFE's scores are no probabilities for NIST to distil, so PIPELINE.STAGES cannot list nist")
    return LabelFrequencyHead(inner, outputs, cfg.DLFE.MOMENTUM, cfg.DLFE.POWER)
