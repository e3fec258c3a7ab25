"""Neural Motifs (Zellers et al., 2018), with the layers of the published benchmark."""

import torch
from torch import Tensor, nn

from sgg.data.batch import Regions
from sgg.models.context import Context, Contextual
from sgg.models.layers import POSITION_WIDTH, PositionEmbedding
from sgg.models.sequences import SequenceEncoder, Sequences


class LabelDecoder(nn.Module):
    """A highway LSTM that names the objects one by one, reading the label that it gave the last."""

    def __init__(self, input_width: int, width: int, class_count: int, embed_width: int) -> None:
        super().__init__()
        self.previous_label = nn.Embedding(class_count + 1, embed_width)  # row 0 starts a sequence
        self.from_input = nn.Linear(input_width + embed_width, 6 * width)
        self.from_state = nn.Linear(width, 5 * width)
        self.classify = nn.Linear(width, class_count)
        nn.init.zeros_(self.from_input.bias)
        nn.init.zeros_(self.from_state.bias)


class Motifs(Context):
    def __init__(
        self,
        *,
        input_width: int,
        width: int,
        class_count: int,
        embed_width: int,
        object_layers: int,
        edge_layers: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.width = width
        described = input_width + embed_width + POSITION_WIDTH
        self.given_class = nn.Embedding(class_count, embed_width)
        self.decoded_class = nn.Embedding(class_count, embed_width)
        self.position = PositionEmbedding()
        self.object_context = SequenceEncoder(described, width, object_layers, dropout)
        self.decoder = LabelDecoder(described + width, width, class_count, embed_width)
        self.edge_context = SequenceEncoder(embed_width + input_width + width, width, edge_layers, dropout)

    def forward(self, vectors: Tensor, regions: Regions) -> Contextual:
        right_to_left = Sequences(regions, regions.boxes[:, 0] + regions.boxes[:, 2])
        described = torch.cat([vectors, self.given_class(regions.labels), self.position(regions)], dim=1)
        in_context = self.object_context(described, right_to_left)
        labels = regions.labels
        edge_input = torch.cat([self.decoded_class(labels), vectors, in_context], dim=1)
        return Contextual(self.edge_context(edge_input, right_to_left), labels)
