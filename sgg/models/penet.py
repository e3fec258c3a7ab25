"""PE-Net (Zheng et al., 2023): a pair is matched to the predicates' prototypes, which are made from their names."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from sgg.config import Config, Setting, section
from sgg.config.schema import WIDTH
from sgg.data.annotations import Vocabulary
from sgg.data.batch import Batch, Regions
from sgg.models.context import CLASS_NMS, Context, ContextSizes, Contextual, PairDescriber, region_width
from sgg.models.heads import Head, PairScores
from sgg.models.layers import POSITION_WIDTH, ClassEmbedding, FrequencyBias, PredicateEmbedding, normalised_position
from sgg.models.layers.labelling import classes_after_nms
from sgg.models.layers.reference import ReferenceLayers
from sgg.ops.dropout import Dropout
from sgg.ops.linear import Linear, kaiming_linear
from sgg.registry import register_context, register_head

SETTINGS = section(
    "PENET",
    WIDTH=Setting(2048, "width of the semantic space", (2, 2**16)),
    EMBED_DIM=Setting(300, "width of the vectors of names", WIDTH),
)

REFERENCE = ReferenceLayers(
    marker="logit_scale",
    renames={
        "obj_embed1": "context.given_class",
        "pos_embed": "context.position",
        "lin_obj_cyx": "context.describe",
        "out_obj": "context.classify",
        "obj_embed": "head.classes",
        "rel_embed": "head.predicates",
        "post_emb": "head.roles",
        "vis2sem": "head.to_semantic",
        "W_sub": "head.subject.prototype",
        "gate_sub": "head.subject.gate",
        "linear_sub": "head.subject.refine.linear",
        "norm_sub": "head.subject.refine.norm",
        "W_obj": "head.object.prototype",
        "gate_obj": "head.object.gate",
        "linear_obj": "head.object.refine.linear",
        "norm_obj": "head.object.refine.norm",
        "W_pred": "head.prototype",
        "gate_pred": "head.gate",
        "down_samp": "head.from_union",
        "linear_rel_rep": "head.refine.linear",
        "norm_rel_rep": "head.refine.norm",
        "project_head": "head.project",
        "logit_scale": "head.logit_scale",
        "linear_pred": None,  # never used
    },
    widths={"PENET.WIDTH": "linear_sub.weight", "PENET.EMBED_DIM": "rel_embed.weight"},
    by_predicate="rel_embed.weight",
)

PAIR_MARGIN, PROTOTYPE_MARGIN, NEAREST_RIVALS = 1.0, 7.0, 10


class ObjectNamer(Context):
    """PE-Net has no context. This only refines the classes, and hands the objects' vectors on."""

    own_head = "penet"

    def __init__(self, sizes: ContextSizes, embedding: int, nms_threshold: float) -> None:
        super().__init__()
        self.width = self.input_width = sizes.inputs
        self.nms_threshold = nms_threshold
        self.given_class, self.position = ClassEmbedding(sizes.classes, embedding), normalised_position()
        self.describe = kaiming_linear(sizes.inputs + embedding + POSITION_WIDTH, sizes.width)
        self.classify = kaiming_linear(sizes.width, sizes.classes)

    def forward(self, vectors: Tensor, regions: Regions, describe_pairs: PairDescriber) -> Contextual:
        if regions.class_logits is None:
            return Contextual(vectors, vectors, regions.labels)
        inputs = torch.cat([vectors, self.given_class.expected(regions), self.position(regions)], dim=1)
        logits = self.classify(self.describe(inputs)).float()
        return Contextual(vectors, vectors, classes_after_nms(logits, regions, self.nms_threshold), logits)


class MLP(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList([Linear(inputs, hidden), Linear(hidden, outputs)])

    def forward(self, rows: Tensor) -> Tensor:
        return self.layers[1](self.layers[0](rows).relu())


class Residual(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.linear, self.dropout, self.norm = Linear(width, width), Dropout(dropout), nn.LayerNorm(width)

    def forward(self, rows: Tensor) -> Tensor:
        return self.norm(rows + self.dropout(self.linear(rows).relu()))


class Entity(nn.Module):
    """An object in one role: the prototype of its class, plus a gated part of its visual features."""

    def __init__(self, embedding: int, width: int, dropout: float) -> None:
        super().__init__()
        self.prototype, self.gate = MLP(embedding, width // 2, width), Linear(2 * width, width)
        self.refine = Residual(width, dropout)

    def forward(self, names: Tensor, visual: Tensor) -> Tensor:
        prototypes = self.prototype(names)
        return self.refine(prototypes + self.gate(torch.cat([prototypes, visual], dim=1)).sigmoid() * visual)


class PrototypeHead(Head):
    """The authors work out both entities for each pair. Here an object's are worked out once, for all its pairs."""

    def __init__(
        self, vocabulary: Vocabulary, *, inputs: int, pair_inputs: int, width: int, embedding: int, dropout: float
    ) -> None:
        super().__init__()
        self.classes = ClassEmbedding(len(vocabulary.classes), embedding)
        self.predicates = PredicateEmbedding(len(vocabulary.predicates), embedding)
        self.roles, self.from_union = Linear(inputs, 2 * width), MLP(pair_inputs, width, width)
        self.to_semantic = nn.Sequential(
            Linear(width, 2 * width), nn.ReLU(), Dropout(dropout), Linear(2 * width, width)
        )
        self.subject, self.object = Entity(embedding, width, dropout), Entity(embedding, width, dropout)
        self.gate, self.refine = Linear(2 * width, width), Residual(width, dropout)
        self.prototype = MLP(embedding, width // 2, width)
        self.dropout, self.project = Dropout(dropout), MLP(width, width, 2 * width)
        self.logit_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))

    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        names = self.classes(contextual.labels)
        as_object, as_subject = self.roles(contextual.edge_features).chunk(2, dim=1)  # in the authors' order
        subjects = self.subject(names, self.to_semantic(as_subject)).index_select(0, pairs[:, 0])
        objects = self.object(names, self.to_semantic(as_object)).index_select(0, pairs[:, 1])
        fused = (subjects + objects).relu() - (subjects - objects).square()
        union = self.to_semantic(self.from_union(pair_vectors))
        relations = self.refine(fused - self.gate(torch.cat([fused, union], dim=1)).sigmoid() * union)

        relations, prototypes = self._matchable(relations), self._matchable(self.prototype(self.predicates.weight))
        logits = self.logit_scale.exp() * (normalize(relations) @ normalize(prototypes).T).float()
        return PairScores(logits, relations, extras={"prototypes": prototypes})

    def losses(self, scores: PairScores, batch: Batch) -> dict[str, Tensor]:
        prototypes = scores.extras["prototypes"]
        with torch.autocast(prototypes.device.type, enabled=False):  # squared distances overflow float16
            return {
                "l21_loss": similarity_loss(prototypes),
                "dist_loss2": separation_loss(prototypes),
                "loss_dis": batch.pair_mean(matching_loss(scores.features, prototypes, batch.predicates)),
            }

    def _matchable(self, rows: Tensor) -> Tensor:
        return self.project(self.dropout(rows.relu())).float()


def similarity_loss(prototypes: Tensor) -> Tensor:
    """The L2,1 norm of the prototypes' cosine similarities, for each entry."""
    directions = normalize(prototypes)
    return (directions @ directions.detach().T).norm(dim=1).sum() / len(prototypes) ** 2


def separation_loss(prototypes: Tensor) -> Tensor:
    """Each prototype is to lie a margin from the nearest other one."""
    distances = _squared_distances(prototypes, prototypes.detach())
    itself = torch.eye(len(prototypes), dtype=torch.bool, device=prototypes.device)
    return (PROTOTYPE_MARGIN - distances.masked_fill(itself, math.inf).amin(dim=1)).relu().mean()


def matching_loss(relations: Tensor, prototypes: Tensor, labels: Tensor) -> Tensor:
    """[P] a pair is to lie a margin nearer to its own prototype than to the ten nearest others, on average."""
    distances = _squared_distances(relations, prototypes)
    rivals = distances.scatter(1, labels[:, None], math.inf).topk(
        min(NEAREST_RIVALS, len(prototypes) - 1), largest=False
    )
    own = distances.gather(1, labels[:, None]).squeeze(1)
    return (own - rivals.values.sum(dim=1) / NEAREST_RIVALS + PAIR_MARGIN).relu()


def _squared_distances(rows: Tensor, others: Tensor) -> Tensor:
    return rows.square().sum(dim=1, keepdim=True) - 2 * rows @ others.T + others.square().sum(dim=1)


@register_context("PrototypeEmbeddingNetwork", SETTINGS, shares=[CLASS_NMS], reference=REFERENCE)
def build_context(cfg: Config, sizes: ContextSizes) -> Context:
    return ObjectNamer(sizes, cfg.PENET.EMBED_DIM, cfg.TEST.RELATION.LATER_NMS_PREDICTION_THRES)


@register_head("penet", SETTINGS)
def build_head(cfg: Config, context: Context, outputs: int, vocabulary: Vocabulary, bias: FrequencyBias | None) -> Head:
    """It takes the bias to leave it out: the authors' model has none, whatever its config says."""
    return PrototypeHead(
        vocabulary,
        inputs=context.width,
        pair_inputs=region_width(cfg),
        width=cfg.PENET.WIDTH,
        embedding=cfg.PENET.EMBED_DIM,
        dropout=cfg.MODEL.ROI_RELATION_HEAD.CONTEXT_DROPOUT_RATE,
    )
