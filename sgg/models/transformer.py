"""The benchmark's Transformer context (Tang, 2020): self-attention among each image's objects."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

from sgg.data.batch import Regions
from sgg.dropout import Dropout
from sgg.models.context import ContextSizes, TwoPassContext
from sgg.models.geometry import BOX_FEATURES
from sgg.models.labelling import classes_after_nms
from sgg.models.layers import POSITION_WIDTH, PositionEmbedding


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
