"""The first starter's model, for the checkpoints that were trained with it. open_vocabulary.py has today's."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg.config import HEAD, Config, Setting, section
from sgg.data.batch import Regions
from sgg.errors import UserError
from sgg.models.context import Context, ContextSizes, Contextual, PairDescriber
from sgg.models.heads import Head, PairScores
from sgg.models.layers import ClassEmbedding
from sgg.models.layers.geometry import PAIR_FEATURES, pair_geometry
from sgg.registry import register_context, register_head

SETTINGS = section(
    f"{HEAD}.CLASS_NAMES",
    NOISE=Setting(1.5, "the most that is added to a name's vector in training, as a multiple of its length", (0, 100)),
)

_BACKGROUND_LOGIT = 8.0  # at the start: nearly all pairs are background


class NameContext(Context):
    """Reads each object's name by itself.

    Training sees only a few hundred names. Noise on their vectors teaches it to read a vector near one of them, such
    as that of a synonym, much as it reads the name itself.
    """

    own_head = "class_names"
    reads_vectors = False
    takes_new_classes = True

    def __init__(self, sizes: ContextSizes, noise: float, dropout: float) -> None:
        super().__init__()
        self.width = self.input_width = sizes.width
        self.noise = noise
        self.names = ClassEmbedding(sizes.classes, sizes.embedding).requires_grad_(False)
        self.read = nn.Sequential(
            nn.Linear(sizes.embedding, sizes.width),
            nn.LayerNorm(sizes.width, elementwise_affine=False),  # an unseen name's projection is shorter
            nn.Dropout(dropout),
        )

    def forward(self, vectors: Tensor, regions: Regions, describe_pairs: PairDescriber) -> Contextual:
        names = self.names(regions.labels)
        if self.training:
            names = names + self.noise * torch.rand_like(names[:, :1]) * torch.randn_like(names)
        features = self.read(3 * functional.normalize(names, dim=1))
        return Contextual(features, features, regions.labels)


class NameHead(Head):
    """An MLP on a pair's geometry, each of its two names, and their product."""

    def __init__(self, context_width: int, width: int, outputs: int) -> None:
        super().__init__()
        self.as_subject, self.as_object = nn.Linear(context_width, 2 * width), nn.Linear(context_width, 2 * width)
        self.geometry = nn.Linear(PAIR_FEATURES, width)
        self.mix = nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.classify = nn.Linear(width, outputs)
        self.classify.bias.data[0] = _BACKGROUND_LOGIT

    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        names = contextual.edge_features
        subjects, subject_factors = self.as_subject(names).index_select(0, pairs[:, 0]).chunk(2, dim=1)
        objects, object_factors = self.as_object(names).index_select(0, pairs[:, 1]).chunk(2, dim=1)
        geometry = self.geometry(pair_geometry(regions, pairs))
        features = self.mix(geometry + subjects + objects + subject_factors * object_factors)
        return PairScores(self.classify(features).float(), features)


@register_context("ClassNamePredictor", SETTINGS)
def build_context(cfg: Config, sizes: ContextSizes) -> Context:
    head = cfg.MODEL.ROI_RELATION_HEAD
    if not cfg.TEXT_ENCODER or head.PREDICT_USE_BIAS or cfg.FEATURES.MODE != "none":
        raise UserError(
            "ClassNamePredictor reads boxes and the names of classes alone, "
            "so it needs a TEXT_ENCODER, FEATURES.MODE none and PREDICT_USE_BIAS False"
        )
    return NameContext(sizes, head.CLASS_NAMES.NOISE, cfg.FEATURES.DROPOUT)


@register_head("class_names")
def build_head(cfg: Config, context: Context, outputs: int) -> Head:
    return NameHead(context.width, cfg.MODEL.ROI_RELATION_HEAD.CONTEXT_POOLING_DIM, outputs)
