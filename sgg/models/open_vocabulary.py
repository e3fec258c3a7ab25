"""The starter's model. It knows classes and predicates by text vectors of their names, so it can take any of either."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg.config import HEAD, Config, Setting, section
from sgg.data.annotations import Vocabulary
from sgg.data.batch import Regions
from sgg.errors import UserError
from sgg.models.context import CLASS_NMS, Context, ContextSizes, Contextual, PairDescriber
from sgg.models.frequency import NoContext
from sgg.models.heads import Head, PairScores
from sgg.models.layers import ClassEmbedding, PredicateEmbedding
from sgg.models.layers.geometry import PAIR_FEATURES, pair_geometry
from sgg.models.pair_mlp import PairMLP, whether_then_which
from sgg.ops.dropout import Dropout
from sgg.registry import register_context, register_head

NAME = "OpenVocabularyPredictor"
SETTINGS = section(
    f"{HEAD}.OPEN_VOCABULARY",
    NAME_NOISE=Setting(1.5, "the most that training adds to a class name's vector, in its own lengths", (0, 100)),
    BOX_NOISE=Setting(0.0, "spread of the noise that training adds to a pair's geometry", (0, 100)),
    OWN_RATE=Setting(
        0.0, "rate of the layers that read no names, as a multiple of the solver's; 0 leaves them out", (0, 1000)
    ),
)

Encoder = Callable[[Sequence[str], int], np.ndarray]  # from names and a width to their vectors

_MATCH_TEMPERATURE = 0.05  # of the cosine of two predicates' names
_BESIDE_NAMES = 0.2  # of OWN_RATE, for what is added to a class's name


class OwnEmbedding(nn.Embedding):
    """A row for each class that owes nothing to its name, so that codes are told apart. A new class gets zeros."""

    lr_factor: float


class OwnMLP(PairMLP):
    """The MLP of boxes/best.yaml. It starts from nothing, for what names and everyday photos do not tell."""

    TABLES = ("as_subject", "as_object", "subject_logits", "object_logits")

    def __init__(self, classes: int, outputs: int, lr_factor: float) -> None:
        super().__init__(classes, embedding=48, width=192, outputs=outputs, dropout=0.3)
        self.lr_factor = lr_factor
        for name in self.TABLES:
            setattr(self, name, OwnEmbedding.from_pretrained(getattr(self, name).weight, freeze=False))


class NamedClasses(NoContext):
    """Reads each object's name by itself.

    Training sees only a few hundred names. Noise on their vectors teaches it to read a vector near one of them, such
    as that of a synonym, much as it reads the name itself.
    """

    own_head = "open_vocabulary"
    trains = takes_new_classes = True

    def __init__(self, sizes: ContextSizes, nms_threshold: float, *, noise: float, own_rate: float, dropout: float):
        super().__init__(nms_threshold)
        self.width = self.input_width = sizes.width
        self.noise = noise
        self.names = ClassEmbedding(sizes.classes, sizes.embedding).requires_grad_(False)
        self.read = nn.Linear(sizes.embedding, sizes.width)
        self.own = OwnEmbedding.from_pretrained(torch.zeros(sizes.classes, sizes.width), freeze=not own_rate)
        self.own.lr_factor = own_rate * _BESIDE_NAMES
        self.dropout = Dropout(dropout)

    def forward(self, vectors: Tensor, regions: Regions, describe_pairs: PairDescriber) -> Contextual:
        named = super().forward(vectors, regions, describe_pairs)
        names = self.names(named.labels)
        if self.training:
            names = names + self.noise * torch.rand_like(names[:, :1]) * torch.randn_like(names)
        read = self.read(3 * functional.normalize(names, dim=1))
        read = functional.layer_norm(read, [self.width])  # an unseen name's projection is shorter
        features = self.dropout(read + self.own(named.labels))
        return Contextual(features, features, named.labels, named.class_logits)


class NamedPredicates(Head):
    """An MLP on a pair's geometry, each of its two classes, and their product.

    The vectors of the predicates' names take no part in scoring. They tell `renamed` which rows a new name is to take.
    With an `own` MLP, each of the two learns the labels by itself, and testing mixes their probabilities.
    """

    def __init__(
        self,
        context_width: int,
        width: int,
        outputs: int,
        embedding: int,
        *,
        own: OwnMLP | None,
        box_noise: float,
        dropout: float,
    ) -> None:
        super().__init__()
        self.box_noise = box_noise
        self.names = PredicateEmbedding(outputs, embedding).requires_grad_(False)
        self.as_subject, self.as_object = nn.Linear(context_width, 2 * width), nn.Linear(context_width, 2 * width)
        self.geometry = nn.Linear(PAIR_FEATURES, width)
        self.mix = nn.Sequential(nn.ReLU(), Dropout(dropout), nn.Linear(width, width), nn.ReLU(), Dropout(dropout / 2))
        self.classify = nn.Linear(width, outputs)
        self.own = own
        self.share: Tensor  # of `own` in each probability, which validation sets after training
        if own:
            self.register_buffer("share", torch.tensor(0.5))

    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        classes = contextual.edge_features
        subjects, subject_factors = self.as_subject(classes).index_select(0, pairs[:, 0]).chunk(2, dim=1)
        objects, object_factors = self.as_object(classes).index_select(0, pairs[:, 1]).chunk(2, dim=1)
        geometry = pair_geometry(regions, pairs)
        if self.training and self.box_noise:
            geometry = geometry + self.box_noise * torch.randn_like(geometry)
        features = self.mix(self.geometry(geometry) + subjects + objects + subject_factors * object_factors)
        named = whether_then_which(self.classify(features).float())
        if not self.own:
            return PairScores(named, features)
        own = self.own(contextual, regions, pairs, pair_vectors).logits
        if self.training:
            return PairScores(named, features, {"own": own})
        return PairScores(named.exp().lerp(own.exp(), self.share).clamp(min=1e-30).log(), features)

    def drop_branches(self) -> None:
        if self.own:
            self.own = None
            del self.share


def renamed(weights: Mapping[str, Tensor], old: Vocabulary, new: Vocabulary, encode: Encoder) -> dict[str, Tensor]:
    """Give a checkpoint's weights for other classes and predicates. Only names that are not in `old` are encoded.

    A name that the model knows keeps its rows. A new class is read through its vector. A new predicate takes a mean of
    the known predicates' rows in the classifier, weighted by how alike the names' vectors are.
    """
    weights = dict(weights)

    def ending(*ends: str) -> list[str]:  # CAME has several heads
        return [key for key in weights if key.startswith("relation.head.") and key.endswith(ends)]

    names = "relation.context.names.weight"
    vectors, rows = _with_new_names(weights[names], old.classes, new.classes, encode)
    weights[names] = vectors[rows]
    for key in ["relation.context.own.weight", *ending(*(f".own.{table}.weight" for table in OwnMLP.TABLES))]:
        weights[key] = functional.pad(weights[key], (0, 0, 0, len(vectors) - len(old.classes)))[rows]

    vectors, rows = _with_new_names(weights[ending(".names.weight")[0]], old.predicates, new.predicates, encode)
    weights |= dict.fromkeys(ending(".names.weight"), vectors[rows])
    directions = functional.normalize(vectors, dim=1)
    cosines = directions[len(old.predicates) :] @ directions[1 : len(old.predicates)].T
    matches = (cosines / _MATCH_TEMPERATURE).softmax(dim=1)

    def matched(by_predicate: Tensor) -> Tensor:
        return torch.cat([by_predicate, matches @ by_predicate[1:]])[rows]

    weights |= {key: matched(weights[key]) for key in ending(".classify.weight", ".classify.bias")}
    return weights | {key: matched(weights[key].T).T for key in ending("_logits.weight")}


def _with_new_names(
    vectors: Tensor, known: Sequence[str], wanted: Sequence[str], encode: Encoder
) -> tuple[Tensor, list[int]]:
    """The `vectors` of the `known` names and then those of any others, and the row of each `wanted` name among them."""
    rows = {name: row for row, name in enumerate(known) if row}
    if new := [name for name in wanted[1:] if name not in rows]:
        encoded = torch.from_numpy(encode([known[1], *new], vectors.shape[1]))
        if functional.cosine_similarity(encoded[0], vectors[1], dim=0) < 0.99:
            raise UserError("it was trained with another TEXT_ENCODER, whose vectors do not compare with this one's")
        rows |= {name: row for row, name in enumerate(new, start=len(vectors))}
        vectors = torch.cat([vectors, encoded[1:]])
    return vectors, [0, *(rows[name] for name in wanted[1:])]


@register_context(NAME, SETTINGS, shares=[CLASS_NMS])
def build_context(cfg: Config, sizes: ContextSizes) -> Context:
    head = cfg.MODEL.ROI_RELATION_HEAD
    if not cfg.TEXT_ENCODER or head.PREDICT_USE_BIAS:
        raise UserError(f"{NAME} reads names, so it needs a TEXT_ENCODER and PREDICT_USE_BIAS False")
    return NamedClasses(
        sizes,
        cfg.TEST.RELATION.LATER_NMS_PREDICTION_THRES,
        noise=head.OPEN_VOCABULARY.NAME_NOISE,
        own_rate=head.OPEN_VOCABULARY.OWN_RATE,
        dropout=cfg.FEATURES.DROPOUT,
    )


@register_head("open_vocabulary")
def build_head(cfg: Config, context: Context, outputs: int, vocabulary: Vocabulary) -> Head:
    head = cfg.MODEL.ROI_RELATION_HEAD
    settings, dropout = head.OPEN_VOCABULARY, cfg.FEATURES.DROPOUT
    sizes = context.width, head.CONTEXT_POOLING_DIM, outputs, head.EMBED_DIM
    own = OwnMLP(len(vocabulary.classes), outputs, settings.OWN_RATE) if settings.OWN_RATE else None
    return NamedPredicates(*sizes, own=own, box_noise=settings.BOX_NOISE, dropout=dropout)
