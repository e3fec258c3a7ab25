"""An MLP on a pair's two classes and its geometry. On a few thousand images without pixels, it beats every context."""

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from sgg.config import Config
from sgg.data.annotations import Vocabulary
from sgg.data.batch import Regions
from sgg.models.context import CLASS_NMS, Context, ContextSizes, Contextual
from sgg.models.frequency import NoContext
from sgg.models.heads import Head, PairScores
from sgg.models.layers import ClassEmbedding
from sgg.models.layers.geometry import PAIR_FEATURES, pair_geometry
from sgg.ops.dropout import Dropout
from sgg.registry import register_context, register_head

_GEOMETRY_NOISE = 0.1  # or it learns the boxes of a rare predicate's few pairs by heart


class ClassesAlone(NoContext):
    own_head = "pair_mlp"
    trains = True


class PairMLP(Head):
    def __init__(self, classes: int, embedding: int, width: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.as_subject, self.as_object = ClassEmbedding(classes, embedding), ClassEmbedding(classes, embedding)
        self.geometry = nn.Linear(PAIR_FEATURES, 2 * embedding)
        self.mix = nn.Sequential(Dropout(dropout), nn.Linear(5 * embedding, width), nn.ReLU(), Dropout(dropout / 2))
        self.classify = nn.Linear(width, outputs)
        # A rare predicate often goes with one class, as "skiing on" does with snow. These learn that from few labels.
        self.subject_logits, self.object_logits = nn.Embedding(classes, outputs), nn.Embedding(classes, outputs)
        nn.init.normal_(self.as_subject.weight, std=0.3)
        nn.init.normal_(self.as_object.weight, std=0.3)
        nn.init.zeros_(self.subject_logits.weight)
        nn.init.zeros_(self.object_logits.weight)

    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        subject_classes, object_classes = contextual.labels[pairs.T]
        subjects, objects = self.as_subject(subject_classes), self.as_object(object_classes)
        geometry = pair_geometry(regions, pairs)
        if self.training:
            geometry = geometry + _GEOMETRY_NOISE * torch.randn_like(geometry)
        features = self.mix(torch.cat([subjects, objects, subjects * objects, self.geometry(geometry).relu()], dim=1))
        logits = self.classify(features) + self.subject_logits(subject_classes) + self.object_logits(object_classes)
        return PairScores(whether_then_which(logits.float()), features)


def whether_then_which(logits: Tensor) -> Tensor:
    """[P, predicates] log-probabilities, from the logit that a pair is related and then those of its predicate.

    So the predicates' logits learn from the labelled pairs alone, however many background pairs are drawn.
    """
    related, predicates = logits[:, :1], logits[:, 1:]
    return torch.cat([logsigmoid(-related), logsigmoid(related) + predicates.log_softmax(dim=1)], dim=1)


@register_context("PairMLPPredictor", shares=[CLASS_NMS])
def build_context(cfg: Config, sizes: ContextSizes) -> Context:
    return ClassesAlone(cfg.TEST.RELATION.LATER_NMS_PREDICTION_THRES)


@register_head("pair_mlp")
def build_head(cfg: Config, context: Context, outputs: int, vocabulary: Vocabulary) -> Head:
    head = cfg.MODEL.ROI_RELATION_HEAD
    return PairMLP(len(vocabulary.classes), head.EMBED_DIM, head.CONTEXT_POOLING_DIM, outputs, cfg.FEATURES.DROPOUT)
