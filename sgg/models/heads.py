"""Predicate heads: from objects in context to logits for pairs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor, nn

from sgg.config import Config
from sgg.data.batch import Batch, Regions
from sgg.models.context import Context, Contextual, region_width
from sgg.models.layers import FrequencyBias, linear_on_pairs, xavier_linear
from sgg.registry import register_head


@dataclass(frozen=True)
class Mixture:
    """Experts' logits, whose weighted sum is a head's."""

    logits: Tensor  # [P, experts, predicates]
    weights: Tensor  # [P, experts]
    experts: Sequence["PairScores"] = ()  # as each expert gave them


@dataclass(frozen=True)
class PairScores:
    """What a head gives for P pairs.

    Attributes:
        logits: [P, predicates] with the background first.
        features: [P, width] the input of the last linear layer.
        branches: Further logits by name, each of which is trained on the labels by itself.
        extras: Any tensors [P, ...] for the head's own `losses`, or for an objective.
        mixture: Under CAME, the experts' logits and weights.
    """

    logits: Tensor
    features: Tensor
    branches: dict[str, Tensor] = field(default_factory=dict)
    extras: dict[str, Tensor] = field(default_factory=dict)
    mixture: Mixture | None = None


class Head(nn.Module, ABC):
    """Score every predicate for each pair, from the objects in context and the pair's own vector.

    A subclass writes `forward`, and `losses` if it has regularisers of its own. Under CAME each expert is a copy of it.

    Attributes:
        can_teach: False if its scores at test time only rank, and are no probabilities for NIST to distil.
    """

    can_teach = True

    @abstractmethod
    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        """Score P pairs. Testing takes an image's pairs in chunks, so a pair's scores may not depend on the others.

        Args:
            contextual: The context's result for the batch's N objects.
            regions: Their boxes and images.
            pairs: [P, 2] the subject's and the object's row among those N. P may be 0.
            pair_vectors: [P, D] from the region encoder.
        """

    def losses(self, scores: PairScores, batch: Batch) -> dict[str, Tensor]:
        """Give named losses of its own, from the `scores` that `forward` returned for `batch.pairs`.

        They add to any objective's, in every stage. Average one over pairs with `batch.pair_mean`.
        """
        return {}

    def after_step(self, losses: dict[str, Any]) -> None:
        """Update any buffers, given the whole step's losses and statistics, which are the same on every rank."""

    def drop_branches(self) -> None:
        """Remove any layers that only `branches` train but testing reads. CAME's gate trains no branches."""


class PairContext(nn.Module):
    """Give each object a subject's and an object's features, and join those of a pair, as the plain head does.

    Args:
        context_width: Of the context's edge features.
        width: Of the result.
        rectified: Put a ReLU on the features before they are joined.
    """

    def __init__(self, context_width: int, width: int, *, rectified: bool = False) -> None:
        super().__init__()
        self.rectified = rectified
        self.roles = xavier_linear(context_width, 2 * context_width)
        nn.init.normal_(self.roles.weight, std=10 / context_width**0.5)
        self.join = xavier_linear(2 * context_width, width)

    def ends(self, contextual: Contextual) -> tuple[Tensor, Tensor]:
        """Give [N, context_width] each object as a subject, and the same as an object."""
        roles = self.roles(contextual.edge_features)
        as_subject, as_object = (roles.relu() if self.rectified else roles).chunk(2, dim=1)
        return as_subject, as_object

    def forward(self, contextual: Contextual, pairs: Tensor) -> Tensor:
        """Give [P, width] for `pairs` [P, 2]."""
        return linear_on_pairs(self.join, *self.ends(contextual), pairs)


class PlainHead(Head):
    """The context of a pair gates its vector, and a linear layer classifies the product."""

    def __init__(
        self,
        context: Context,
        *,
        input_width: int,
        width: int,
        outputs: int,
        bias: FrequencyBias | None,
        use_vision: bool = True,
    ) -> None:
        """Without `use_vision` it classifies the context alone."""
        super().__init__()
        self.use_vision = use_vision
        self.pair: Any = context.pair_layers(width) or PairContext(
            context.width, width, rectified=context.rectified_roles
        )
        self.widen = nn.Identity() if input_width == width else xavier_linear(input_width, width)
        self.classify = xavier_linear(width, outputs)
        self.skip = xavier_linear(2 * context.width, outputs) if context.pair_skip else None
        self.frequency = bias

    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        features = self.pair(contextual, pairs)
        if self.use_vision:
            features = features * self.widen(pair_vectors)
        logits = self.classify(features).float()
        if self.skip:
            as_subject, as_object = self.pair.ends(contextual)
            logits = logits + linear_on_pairs(self.skip, as_subject, as_object, pairs)
        if self.frequency:
            logits = logits + self.frequency(contextual.labels, pairs)
        return PairScores(logits, features)


class BiasedHead(Head):
    """Any head, with the frequency bias added to its logits if there is one."""

    def __init__(self, inner: Head, bias: FrequencyBias | None) -> None:
        super().__init__()
        self.inner, self.frequency = inner, bias

    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        scores = self.inner(contextual, regions, pairs, pair_vectors)
        bias = self.frequency(contextual.labels, pairs) if self.frequency else 0
        return replace(scores, logits=scores.logits.float() + bias)

    def losses(self, scores: PairScores, batch: Batch) -> dict[str, Tensor]:
        return self.inner.losses(scores, batch)


@register_head("plain")
def build(cfg: Config, context: Context, outputs: int, bias: FrequencyBias | None) -> Head:
    head = cfg.MODEL.ROI_RELATION_HEAD
    return PlainHead(
        context,
        input_width=region_width(cfg),
        width=head.CONTEXT_POOLING_DIM,
        outputs=outputs,
        bias=bias,
        use_vision=head.PREDICT_USE_VISION,
    )
