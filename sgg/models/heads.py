"""Predicate heads: from objects in context to logits for pairs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from torch import Tensor, nn

from sgg.data.batch import Regions
from sgg.models.context import Context, Contextual
from sgg.models.layers import FrequencyBias, linear_on_pairs, xavier_linear


@dataclass(frozen=True)
class PairScores:
    logits: Tensor  # [P, predicates]
    features: Tensor  # [P, width] the input of the last linear layer
    extras: dict[str, Tensor] = field(default_factory=dict)  # [P, ...] whatever the head's own objective needs


class Head(nn.Module, ABC):
    @abstractmethod
    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        """`pair_vectors` [P, D] come from the region encoder. A pair's scores may not depend on the other pairs."""


class PlainHead(Head):
    """The context of a pair gates its vector, and a linear layer classifies the product."""

    def __init__(
        self, context: Context, *, input_width: int, width: int, outputs: int, bias: FrequencyBias | None
    ) -> None:
        super().__init__()
        self.roles = xavier_linear(context.width, 2 * context.width)
        nn.init.normal_(self.roles.weight, std=10 / context.width**0.5)
        self.join = xavier_linear(2 * context.width, width)
        self.widen = nn.Identity() if input_width == width else xavier_linear(input_width, width)
        self.classify = xavier_linear(width, outputs)
        self.frequency = bias

    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        as_subject, as_object = self.roles(contextual.edge_features).chunk(2, dim=1)
        features = linear_on_pairs(self.join, as_subject, as_object, pairs) * self.widen(pair_vectors)
        logits = self.classify(features).float()
        if self.frequency is not None:
            logits = logits + self.frequency(contextual.labels, pairs)
        return PairScores(logits, features)
