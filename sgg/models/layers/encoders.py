"""Region encoders: the only part of the trained half that differs between feature modes."""

from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor, nn

from sgg import boxes as box_ops
from sgg.data.batch import Regions
from sgg.models.layers import linear_on_pairs
from sgg.models.layers.geometry import BOX_FEATURES, PAIR_FEATURES, box_geometry, pair_geometry
from sgg.ops.dropout import Dropout
from sgg.ops.linear import Linear
from sgg.ragged import owners_of
from sgg.transfers import to_host


class RegionEncoder(nn.Module, ABC):
    pairs_per_chunk = 4096  # at test time

    def prepare(self, regions: Regions) -> Regions:
        """Do the work that a batch needs once, such as running a backbone. The methods below are given the result."""
        return regions

    def class_logits(self, regions: Regions) -> Tensor | None:
        """[N, classes] the first guess that a context refines, when classes are not given."""
        return regions.class_logits

    @abstractmethod
    def objects(self, regions: Regions) -> Tensor:
        """[N, width]"""

    @abstractmethod
    def pairs(self, regions: Regions, pairs: Tensor, labels: Tensor) -> Tensor:
        """[P, width], given the classes [N] that the context settled on."""


class NoEncoder(RegionEncoder):
    """Vectors of no width, for a context that reads none."""

    def objects(self, regions: Regions) -> Tensor:
        return regions.boxes[:, :0]

    def pairs(self, regions: Regions, pairs: Tensor, labels: Tensor) -> Tensor:
        return regions.boxes.new_zeros(len(pairs), 0)


class GeometryEncoder(RegionEncoder):
    """Classes and box geometry, with no pixels."""

    def __init__(self, width: int, class_count: int, dropout: float) -> None:
        super().__init__()
        self.box = nn.Linear(BOX_FEATURES, width)
        self.pair = nn.Linear(PAIR_FEATURES, width)
        self.subject_class = nn.Embedding(class_count, width)
        self.object_class = nn.Embedding(class_count, width)
        self.mix = nn.Sequential(nn.ReLU(), Dropout(dropout), Linear(width, width), nn.ReLU())
        nn.init.normal_(self.subject_class.weight, std=0.1)
        nn.init.normal_(self.object_class.weight, std=0.1)

    def objects(self, regions: Regions) -> Tensor:
        return self.box(box_geometry(regions)).relu()

    def pairs(self, regions: Regions, pairs: Tensor, labels: Tensor) -> Tensor:
        return self.mix(self._cues(regions, pairs, labels))

    def _cues(self, regions: Regions, pairs: Tensor, labels: Tensor) -> Tensor:
        subjects, objects = labels[pairs.T]
        return self.pair(pair_geometry(regions, pairs)) + self.subject_class(subjects) + self.object_class(objects)


class StoredEncoder(GeometryEncoder):
    """Adds stored visual features: an object's own, and for a pair those of its union box or else of its two ends."""

    def __init__(
        self, width: int, class_count: int, dropout: float, *, stored_width: int, unions: bool, classifies: bool
    ) -> None:
        """With `classifies`, a linear layer predicts the objects' classes, for a frozen half that cannot."""
        super().__init__(width, class_count, dropout)
        self.normalise = nn.Sequential(nn.LayerNorm(stored_width, elementwise_affine=False), Dropout(dropout))
        self.object_look = Linear(stored_width, width)
        self.union_look = Linear(stored_width, width) if unions else None
        self.ends_look = None if unions else nn.Linear(2 * stored_width, width)
        self.classify = nn.Linear(stored_width, class_count) if classifies else None

    def class_logits(self, regions: Regions) -> Tensor | None:
        return self.classify(self._stored_objects(regions)).float() if self.classify else regions.class_logits

    def objects(self, regions: Regions) -> Tensor:
        return (self.box(box_geometry(regions)) + self.object_look(self._stored_objects(regions))).relu()

    def _cues(self, regions: Regions, pairs: Tensor, labels: Tensor) -> Tensor:
        cues = super()._cues(regions, pairs, labels)
        if self.union_look:
            unions, rows = self._unions(regions, pairs)
            cues = cues + self.union_look(self.normalise(unions)).index_select(0, rows)
        if self.ends_look:
            objects = self._stored_objects(regions)
            cues = cues + linear_on_pairs(self.ends_look, objects, objects, pairs)
        return cues

    def _unions(self, regions: Regions, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """The vectors [U, stored_width] of the pairs' distinct union boxes, and each pair's row [P] among them."""
        # On the host, which would otherwise wait for a GPU to tell it how many are distinct.
        union_rows, ends = (tensor.numpy() for tensor in to_host(regions.features["union_rows"], pairs))
        distinct, rows = map(regions.tensor, np.unique(union_rows[regions.grid.cells(ends)], return_inverse=True))
        return regions.features["unions"][distinct].float(), rows

    def _stored_objects(self, regions: Regions) -> Tensor:
        return self.normalise(regions.features["objects"].float())


def union_boxes(regions: Regions, pairs: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct union boxes [U, 4], their images [U] in rising order, and each pair's row [P] among them.

    They are found on the host, which would otherwise wait for a GPU to tell it their number.
    """
    boxes, ends = (tensor.numpy() for tensor in to_host(regions.boxes, pairs))
    images = owners_of(regions.counts)[ends[:, 0]].astype(boxes.dtype)
    unions = np.column_stack([images, box_ops.union(*boxes[ends.T])])
    order = np.lexsort(unions.T[::-1])  # several times as fast as np.unique along an axis
    is_new = np.diff(unions[order], axis=0, prepend=np.nan).any(axis=1)
    distinct = unions[order[is_new]]
    return distinct[:, 1:], distinct[:, 0], (np.cumsum(is_new) - 1)[np.argsort(order)]
