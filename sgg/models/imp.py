"""Iterative message passing (Xu et al., 2017): objects and pairs refine each other through two GRUs."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg.config import HEAD, Config, Setting
from sgg.data.batch import Regions
from sgg.data.statistics import LabelCounts
from sgg.errors import UserError
from sgg.models.context import Context, ContextSizes, Contextual, PairDescriber
from sgg.models.heads import Head, PairScores
from sgg.models.layers import CountedPrior, FrequencyBias, xavier_linear
from sgg.models.layers.labelling import likeliest_classes
from sgg.models.layers.reference import ReferenceLayers
from sgg.ops.linear import kaiming_linear
from sgg.registry import register_context, register_head

SETTINGS = {"IMP.ROUNDS": Setting(3, "rounds of message passing", (0, 100), binds=True)}

REFERENCE = ReferenceLayers(
    marker="context_layer.node_gru.weight_ih",
    renames={
        "context_layer.obj_unary": "context.from_object",
        "context_layer.edge_unary": "context.from_pair",
        "context_layer.node_gru": "context.node_gru",
        "context_layer.edge_gru": "context.edge_gru",
        "context_layer.sub_vert_w_fc.0": "context.node_gates.0",
        "context_layer.obj_vert_w_fc.0": "context.node_gates.1",
        "context_layer.out_edge_w_fc.0": "context.edge_gates.0",
        "context_layer.in_edge_w_fc.0": "context.edge_gates.1",
        "context_layer.obj_fc": "context.classify",
        "context_layer.rel_fc": "head.classify",
        "up_dim": "context.widen",
    },
    widths={f"{HEAD}.CONTEXT_HIDDEN_DIM": "context_layer.rel_fc.weight"},
    by_predicate="context_layer.rel_fc.weight",
)

_BACKGROUND_ODDS = 8  # roughly, among sampled pairs


class MessagePassing(Context):
    """Messages run along the pairs that are scored: the sampled ones in training, and all in testing."""

    own_head = "imp"

    def __init__(self, sizes: ContextSizes, pair_width: int, rounds: int) -> None:
        super().__init__()
        self.width, self.input_width, self.rounds = sizes.width, sizes.inputs, rounds
        self.widen = nn.Identity() if pair_width == sizes.inputs else xavier_linear(sizes.inputs, pair_width)
        self.from_object = kaiming_linear(sizes.inputs, sizes.width)
        self.from_pair = kaiming_linear(pair_width, sizes.width)
        self.node_gru, self.edge_gru = nn.GRUCell(sizes.width, sizes.width), nn.GRUCell(sizes.width, sizes.width)
        # Of each, one is for a pair's subject and one for its object.
        self.node_gates = nn.ModuleList(nn.Linear(2 * sizes.width, 1) for _ in range(2))
        self.edge_gates = nn.ModuleList(nn.Linear(2 * sizes.width, 1) for _ in range(2))
        self.classify = kaiming_linear(sizes.width, sizes.classes)

    def forward(self, vectors: Tensor, regions: Regions, describe_pairs: PairDescriber) -> Contextual:
        pairs = regions.scored_pairs
        assert pairs is not None
        nodes = self.node_gru(self.from_object(vectors)).float()
        edges = self.edge_gru(self.from_pair(self.widen(describe_pairs(pairs))).relu()).float()
        for _ in range(self.rounds):
            nodes, edges = self._exchange(nodes, edges, pairs)
        by_cell = edges.new_zeros(regions.grid.size, self.width).index_put((regions.cells(pairs),), edges)
        if regions.class_logits is None:
            return Contextual(nodes, vectors, regions.labels, pair_vectors=by_cell)
        logits = self.classify(nodes).float()
        return Contextual(nodes, vectors, likeliest_classes(logits), logits, pair_vectors=by_cell)

    def _exchange(self, nodes: Tensor, edges: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """The paper's Eqs. 3 and 4: each side hears a gated sum of the other's states."""
        # A gate is linear in [node, edge], so its two halves are applied apart, and all four gates' at once.
        gates: list[Any] = [*self.node_gates, *self.edge_gates]
        for_node, for_edge = torch.cat([gate.weight for gate in gates]).chunk(2, dim=1)
        of_nodes = functional.linear(nodes, for_node, torch.cat([gate.bias for gate in gates]))
        opened = (functional.linear(edges, for_edge) + of_nodes.gather(0, pairs.repeat(1, 2))).float().sigmoid()
        from_subject, from_object, to_subject, to_object = opened.split(1, dim=1)

        subjects, objects = pairs.T
        to_edges = from_subject * nodes.index_select(0, subjects) + from_object * nodes.index_select(0, objects)
        to_nodes = torch.zeros_like(nodes).index_add(0, subjects, to_subject * edges)
        to_nodes = to_nodes.index_add(0, objects, to_object * edges)
        return self.node_gru(to_nodes, nodes).float(), self.edge_gru(to_edges, edges).float()


class EdgeClassifier(Head, CountedPrior):
    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.classify = kaiming_linear(width, outputs)

    def start_from(self, counts: LabelCounts) -> None:
        """The bias starts at the log prior, which the GRU's few, bounded units would otherwise have to supply."""
        labels = torch.from_numpy(counts.predicates + 1)
        labels[0] = _BACKGROUND_ODDS * labels.sum()
        self.classify.bias.data.copy_((labels / labels.sum()).log())

    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        edges = pair_vectors.reshape(len(pairs), self.classify.in_features)  # without objects, no context ran
        return PairScores(self.classify(edges).float(), edges)


@register_context("IMPPredictor", SETTINGS, reference=REFERENCE)
def build_context(cfg: Config, sizes: ContextSizes) -> Context:
    return MessagePassing(sizes, cfg.MODEL.ROI_RELATION_HEAD.CONTEXT_POOLING_DIM, cfg.IMP.ROUNDS)


@register_head("imp")
def build_head(cfg: Config, context: Context, outputs: int, bias: FrequencyBias | None) -> Head:
    """It takes the bias to leave it out: the reference's IMP has none, whatever its config says."""
    if context.own_head != "imp":
        raise UserError("the head imp comes with PREDICTOR IMPPredictor alone")
    return EdgeClassifier(context.width, outputs)
