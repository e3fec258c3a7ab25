"""VTransE (Zhang et al., 2017): a predicate is the translation from an object to a subject."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from sgg.config import Config
from sgg.data.batch import Regions
from sgg.models.context import Context, ContextSizes, Contextual, PairDescriber
from sgg.models.layers import POSITION_WIDTH, ClassEmbedding, RunningMean, normalised_position
from sgg.models.layers.reference import ReferenceLayers
from sgg.ops.linear import kaiming_linear
from sgg.registry import register_context

REFERENCE = ReferenceLayers(
    marker="context_layer.fc_layer.weight",
    renames={
        "context_layer.pred_layer": "context.classify",
        "context_layer.fc_layer": "context.project",
        "context_layer.untreated_obj_feat": "context.mean_described.value",
        "context_layer.untreated_edg_feat": "context.mean_placed.value",
    },
)


class VTransE(Context):
    """Each object is described alone. As in the reference it is named anew even where its class is given."""

    def __init__(self, sizes: ContextSizes, *, counterfactual: bool) -> None:
        super().__init__()
        self.width, self.input_width = sizes.width, sizes.described
        self.given_class = ClassEmbedding(sizes.classes, sizes.embedding)
        self.decoded_class = ClassEmbedding(sizes.classes, sizes.embedding)
        self.position = normalised_position()
        self.classify = kaiming_linear(sizes.described, sizes.classes)
        self.project = kaiming_linear(sizes.described, sizes.width)
        self.mean_described = RunningMean(sizes.described) if counterfactual else None
        self.mean_placed = RunningMean(sizes.inputs + POSITION_WIDTH) if counterfactual else None

    def forward(self, vectors: Tensor, regions: Regions, describe_pairs: PairDescriber) -> Contextual:
        positions = self.position(regions)
        described = torch.cat([vectors, self.given_class.expected(regions), positions], dim=1)
        placed = torch.cat([vectors, positions], dim=1)

        counterfactual = None
        if self.mean_described and self.mean_placed:
            mean_described, mean_placed = self.mean_described(described), self.mean_placed(placed)
            if not self.training:
                logits = self.classify(mean_described.expand_as(described)).float()
                classes = logits.softmax(dim=1) @ self.decoded_class.weight
                counterfactual = self._projected(mean_placed.expand_as(placed), classes, logits)
        logits = self.classify(described).float()
        factual = self._projected(placed, self.decoded_class(logits.argmax(dim=1)), logits)
        return replace(factual, counterfactual=counterfactual)

    def pair_layers(self, width: int) -> nn.Module:
        return Translation(self.width, width)

    def _projected(self, placed: Tensor, classes: Tensor, logits: Tensor) -> Contextual:
        inputs = torch.cat([placed, classes], dim=1)
        return Contextual(self.project(inputs).relu(), inputs, logits.argmax(dim=1), logits)


class Translation(nn.Module):
    def __init__(self, context_width: int, width: int) -> None:
        super().__init__()
        self.roles = nn.Linear(context_width, 2 * width)
        nn.init.normal_(self.roles.weight, std=10 / context_width**0.5)
        nn.init.zeros_(self.roles.bias)

    def forward(self, contextual: Contextual, pairs: Tensor) -> Tensor:
        as_subject, as_object = self.roles(contextual.edge_features).chunk(2, dim=1)
        return as_subject.index_select(0, pairs[:, 0]) - as_object.index_select(0, pairs[:, 1])


@register_context("vtranse", reference=REFERENCE)
def build(cfg: Config, sizes: ContextSizes, counterfactual: bool = False) -> Context:
    return VTransE(sizes, counterfactual=counterfactual)
