"""Small layers that several models share."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg.data.batch import Regions
from sgg.data.statistics import LabelCounts
from sgg.models.layers.geometry import BOX_FEATURES, box_geometry
from sgg.ops.linear import Linear

POSITION_WIDTH = 128


def xavier_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = Linear(inputs, outputs)
    nn.init.xavier_normal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def linear_on_pairs(layer: nn.Linear, as_subject: Tensor, as_object: Tensor, pairs: Tensor) -> Tensor:
    """`layer` on each pair's [subject, object], computed once an object instead of once a pair."""
    for_subject, for_object = layer.weight.chunk(2, dim=1)
    subjects = functional.linear(as_subject, for_subject, layer.bias)
    return subjects.index_select(0, pairs[:, 0]) + functional.linear(as_object, for_object).index_select(0, pairs[:, 1])


def saved_under(module: nn.Module, **names: str) -> None:
    """Have checkpoints keep the former names of some renamed layers, which are part of their format."""
    module.register_state_dict_post_hook(partial(_rename_tensors, names))
    module.register_load_state_dict_pre_hook(partial(_rename_tensors, {old: new for new, old in names.items()}))


def _rename_tensors(layers: dict[str, str], module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for source, target in layers.items():
        for name in [name for name in state if name.startswith(f"{prefix}{source}.")]:
            state[prefix + target + name.removeprefix(prefix + source)] = state.pop(name)


class SafeBatchNorm1d(nn.BatchNorm1d):
    """Batch norm that is safe for a single row, which has no variance. By default it is as slow as the benchmark's."""

    def __init__(self, width: int, momentum: float = 0.001) -> None:
        super().__init__(width, momentum=momentum)

    def forward(self, rows: Tensor) -> Tensor:
        if len(rows) > 1:
            return super().forward(rows)
        return functional.batch_norm(rows, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class RunningMean(nn.Module):
    """Gives the mean of the rows that it saw in training: a plain mean at first, then one that slowly forgets."""

    value: Tensor
    updates: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("value", torch.zeros(width))
        self.register_buffer("updates", torch.tensor(0))

    @torch.no_grad()
    def forward(self, rows: Tensor) -> Tensor:
        if self.training and len(rows):
            self.updates += 1
            self.value.lerp_(rows.float().mean(dim=0), (1 / self.updates).clamp(min=0.0005))
        return self.value


class PositionEmbedding(nn.Sequential):
    def forward(self, regions: Regions) -> Tensor:
        return super().forward(box_geometry(regions))


def normalised_position() -> PositionEmbedding:
    return PositionEmbedding(nn.Linear(BOX_FEATURES, 32), SafeBatchNorm1d(32), nn.Linear(32, POSITION_WIDTH), nn.ReLU())


class NameEmbedding(nn.Embedding):
    """An embedding whose last rows stand for names. Training starts those from the names' vectors, if it has any.

    They come from GLOVE_DIR or TEXT_ENCODER. Being weights, they are then in the checkpoint.
    `requires_grad_(False)` keeps them as they are.
    """

    kind: ClassVar[str]  # the field of the Vocabulary that has the names

    def start_from(self, vectors: dict[int, np.ndarray], name_count: int) -> None:
        for label, vector in vectors.items():
            self.weight.data[label - name_count] = torch.from_numpy(vector)


class ClassEmbedding(NameEmbedding):
    """An `nn.Embedding` of the classes, whose rows start as the vectors of their names."""

    kind = "classes"

    def expected(self, regions: Regions) -> Tensor:
        """Give [N, width] the rows of the given classes, or their mean under the first guess of each class."""
        if regions.class_logits is None:
            return self(regions.labels)
        return regions.class_logits.detach().softmax(dim=1) @ self.weight


class PredicateEmbedding(NameEmbedding):
    """An `nn.Embedding` of the predicates, whose rows start as the vectors of their names."""

    kind = "predicates"


class CountedPrior(nn.Module, ABC):
    """A layer that starts from what is counted on the training labels, and keeps that in its parameters or buffers.

    A run is refused before it starts if the memory cannot hold its parameters.

    Attributes:
        sums_triplets: It starts from `counts.frequency_bias`, and so needs room for that table beside its own.
    """

    sums_triplets = False

    @abstractmethod
    def start_from(self, counts: LabelCounts) -> None:
        """Fill the layer from the counts of the labels that its stage trains on."""


class FrequencyBias(CountedPrior):
    """A trainable table of predicate logits for each subject class and object class, which starts from their counts."""

    def __init__(self, class_count: int, predicate_count: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(class_count, class_count, predicate_count))

    def start_from(self, counts: LabelCounts) -> None:
        self.bias.data.copy_(torch.from_numpy(counts.frequency_bias))

    def forward(self, labels: Tensor, pairs: Tensor) -> Tensor:
        """Look up [P, predicates] for `pairs` [P, 2], given the objects' classes `labels` [N]."""
        subjects, objects = labels[pairs.T]
        return functional.embedding(subjects * len(self.bias) + objects, self.bias.flatten(0, 1))

    def expected(self, class_logits: Tensor, regions: Regions, pairs: Tensor) -> Tensor:
        """Give [P, predicates] the mean of the table under the class probabilities of each pair's two objects."""
        classes = class_logits.softmax(dim=1)
        by_object_class = regions.pad(torch.einsum("ns,sok->nok", classes, self.bias))
        table = torch.einsum("bmo,bnok->bnmk", regions.pad(classes), by_object_class)
        return table[regions.images[pairs[:, 0]], *regions.places[pairs.T]]
