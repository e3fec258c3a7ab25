"""Small layers that several models share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg.data.batch import Regions
from sgg.models.geometry import BOX_FEATURES, box_geometry

POSITION_WIDTH = 128


def xavier_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_normal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def linear_on_pairs(layer: nn.Linear, as_subject: Tensor, as_object: Tensor, pairs: Tensor) -> Tensor:
    """`layer` on each pair's [subject, object], computed once an object instead of once a pair."""
    for_subject, for_object = layer.weight.chunk(2, dim=1)
    subjects = functional.linear(as_subject, for_subject, layer.bias)
    return subjects.index_select(0, pairs[:, 0]) + functional.linear(as_object, for_object).index_select(0, pairs[:, 1])


class _BatchNorm(nn.BatchNorm1d):
    def forward(self, rows: Tensor) -> Tensor:
        if len(rows) > 1:
            return super().forward(rows)
        # A lone row has no variance of its own.
        return functional.batch_norm(rows, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class PositionEmbedding(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        norm = _BatchNorm(32, momentum=0.001)
        self.layers = nn.Sequential(nn.Linear(BOX_FEATURES, 32), norm, nn.Linear(32, POSITION_WIDTH), nn.ReLU())

    def forward(self, regions: Regions) -> Tensor:
        return self.layers(box_geometry(regions))


class FrequencyBias(nn.Module):
    """A trainable table of predicate logits for each subject class and object class."""

    def __init__(self, class_count: int, predicate_count: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(class_count, class_count, predicate_count))

    def forward(self, labels: Tensor, pairs: Tensor) -> Tensor:
        subjects, objects = labels[pairs.T]
        return functional.embedding(subjects * len(self.bias) + objects, self.bias.flatten(0, 1))
