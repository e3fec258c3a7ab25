"""The benchmark's Transformer context (Tang, 2020): self-attention among each image's objects."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

from sgg.config import HEAD, Config, Setting, section
from sgg.config.schema import SHARE, WIDTH
from sgg.data.batch import Regions
from sgg.models.context import CLASS_NMS, Context, ContextSizes, TwoPassContext
from sgg.models.layers import POSITION_WIDTH, PositionEmbedding
from sgg.models.layers.geometry import BOX_FEATURES
from sgg.models.layers.labelling import classes_after_nms
from sgg.models.layers.reference import ReferenceLayers, Weights
from sgg.ops.dropout import Dropout
from sgg.registry import register_context

SETTINGS = section(
    f"{HEAD}.TRANSFORMER",
    OBJ_LAYER=Setting(4, "layers of the object context", WIDTH),
    REL_LAYER=Setting(2, "layers of the edge context", WIDTH),
    NUM_HEAD=Setting(8, "attention heads", WIDTH, binds=True),
    KEY_DIM=Setting(64, "width of each head's keys", WIDTH),
    VAL_DIM=Setting(64, "width of each head's values", WIDTH),
    INNER_DIM=Setting(2048, "width of the feed-forward layers", WIDTH),
    DROPOUT_RATE=Setting(0.1, "dropout in every layer", SHARE),
)


@dataclass(frozen=True)
class AttentionSizes:
    heads: int
    key: int
    value: int
    inner: int
    dropout: float


class _EncoderLayer(nn.Module):
    """torch's own encoder layer cannot give keys and values a width of their own."""

    def __init__(self, width: int, sizes: AttentionSizes) -> None:
        super().__init__()
        self.heads = sizes.heads
        self.query, self.key = nn.Linear(width, sizes.heads * sizes.key), nn.Linear(width, sizes.heads * sizes.key)
        self.value = nn.Linear(width, sizes.heads * sizes.value)
        self.gather = nn.Linear(sizes.heads * sizes.value, width)  # the output projection
        self.expand, self.contract = nn.Linear(width, sizes.inner), nn.Linear(sizes.inner, width)
        self.after_attention, self.after_mlp = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = Dropout(sizes.dropout)
        for layer in (self.query, self.key, self.value):
            nn.init.normal_(layer.weight, std=(2 / (width + layer.out_features / sizes.heads)) ** 0.5)
        nn.init.xavier_normal_(self.gather.weight)

    def forward(self, objects: Tensor, regions: Regions) -> Tensor:
        query, key, value = (
            regions.pad(layer(objects)).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(
            query, key, value, regions.present[:, None, None], self.dropout.p if self.training else 0
        )
        gathered = self.gather(regions.unpad(attended.transpose(1, 2)).flatten(1))
        objects = self.after_attention(objects + self.dropout(gathered))
        return self.after_mlp(objects + self.dropout(self.contract(self.expand(objects).relu())))


class _Encoder(nn.Module):
    def __init__(self, input_width: int, width: int, layers: int, sizes: AttentionSizes) -> None:
        super().__init__()
        self.project = nn.Linear(input_width, width)
        self.layers = nn.ModuleList(_EncoderLayer(width, sizes) for _ in range(layers))

    def forward(self, inputs: Tensor, regions: Regions, layout: None) -> Tensor:
        objects = self.project(inputs)
        for layer in self.layers:
            objects = layer(objects, regions)
        return objects


class Transformer(TwoPassContext[None]):
    pair_skip = True

    def __init__(
        self,
        sizes: ContextSizes,
        attention: AttentionSizes,
        *,
        object_layers: int,
        edge_layers: int,
        nms_threshold: float,
    ) -> None:
        super().__init__(sizes)
        self.nms_threshold = nms_threshold
        self.position = PositionEmbedding(
            *(nn.Linear(BOX_FEATURES, 32), nn.ReLU(), Dropout(attention.dropout)),
            *(nn.Linear(32, POSITION_WIDTH), nn.ReLU(), Dropout(attention.dropout)),
        )
        self.object_context = _Encoder(sizes.described, sizes.width, object_layers, attention)
        self.decoder = nn.Linear(sizes.width, sizes.classes)
        self.edge_context = _Encoder(sizes.decoded, sizes.width, edge_layers, attention)

    def lay_out(self, vectors: Tensor, class_vectors: Tensor, regions: Regions) -> tuple[None, dict[str, Tensor]]:
        return None, {}

    def decode(self, inputs: Tensor, regions: Regions, layout: None) -> tuple[Tensor, Tensor]:
        logits = self.decoder(inputs[:, -self.width :]).float()
        return logits, classes_after_nms(logits, regions, self.nms_threshold)


def _to_linear_layers(weights: Weights) -> None:
    for name, tensor in weights.items():
        if name.endswith((".expand.weight", ".contract.weight")):  # convolutions of width 1
            weights[name] = tensor.squeeze(2)
        elif name.endswith("edge_context.project.weight"):  # the reference has the class last, and we have it first
            weights[name] = tensor.roll(weights["relation.context.decoded_class.weight"].shape[1], dims=1)


REFERENCE = ReferenceLayers(
    marker="context_layer.lin_edge.weight",
    renames={
        "context_layer.lin_obj": "context.object_context.project",
        "context_layer.lin_edge": "context.edge_context.project",
        "context_layer.out_obj": "context.decoder",
        "ctx_compress": "head.skip",
    },
    patterns=[
        (r"^context_obj\.layer_stack", "object_context.layers"),
        (r"^context_edge\.layer_stack", "edge_context.layers"),
        (r"slf_attn\.w_qs", "query"),
        (r"slf_attn\.w_ks", "key"),
        (r"slf_attn\.w_vs", "value"),
        (r"slf_attn\.fc", "gather"),
        (r"slf_attn\.layer_norm", "after_attention"),
        (r"pos_ffn\.w_1", "expand"),
        (r"pos_ffn\.w_2", "contract"),
        (r"pos_ffn\.layer_norm", "after_mlp"),
    ],
    convert=_to_linear_layers,
)


@register_context("TransformerPredictor", SETTINGS, shares=[CLASS_NMS], reference=REFERENCE)
def build(cfg: Config, sizes: ContextSizes) -> Context:
    own = cfg.MODEL.ROI_RELATION_HEAD.TRANSFORMER
    return Transformer(
        sizes,
        AttentionSizes(own.NUM_HEAD, own.KEY_DIM, own.VAL_DIM, own.INNER_DIM, own.DROPOUT_RATE),
        object_layers=own.OBJ_LAYER,
        edge_layers=own.REL_LAYER,
        nms_threshold=cfg.TEST.RELATION.LATER_NMS_PREDICTION_THRES,
    )
