"""Region encoders: the only part of the trained half that differs between feature modes."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from sgg.data.batch import Regions
from sgg.models.geometry import BOX_FEATURES, PAIR_FEATURES, box_geometry, pair_geometry


class RegionEncoder(nn.Module, ABC):
    @abstractmethod
    def objects(self, regions: Regions) -> Tensor:
        """[N, width]"""

    @abstractmethod
    def pairs(self, regions: Regions, pairs: Tensor, labels: Tensor) -> Tensor:
        """[P, width], given the classes [N] that the context settled on."""


class GeometryEncoder(RegionEncoder):
    """Classes and box geometry, with no pixels."""

    def __init__(self, width: int, class_count: int, dropout: float) -> None:
        super().__init__()
        self.box = nn.Linear(BOX_FEATURES, width)
        self.pair = nn.Linear(PAIR_FEATURES, width)
        self.subject_class = nn.Embedding(class_count, width)
        self.object_class = nn.Embedding(class_count, width)
        self.mix = nn.Sequential(nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, width), nn.ReLU())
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
    """Adds projections of the stored vectors of each box and union box."""

    def __init__(self, width: int, class_count: int, dropout: float, stored_width: int) -> None:
        super().__init__(width, class_count, dropout)
        self.normalise = nn.Sequential(nn.LayerNorm(stored_width, elementwise_affine=False), nn.Dropout(dropout))
        self.object_look = nn.Linear(stored_width, width)
        self.union_look = nn.Linear(stored_width, width)

    def objects(self, regions: Regions) -> Tensor:
        themselves = torch.arange(len(regions), device=regions.boxes.device)[:, None].expand(-1, 2)
        return (self.box(box_geometry(regions)) + self.object_look(self._stored(regions, themselves))).relu()

    def _cues(self, regions: Regions, pairs: Tensor, labels: Tensor) -> Tensor:
        return super()._cues(regions, pairs, labels) + self.union_look(self._stored(regions, pairs))

    def _stored(self, regions: Regions, pairs: Tensor) -> Tensor:
        rows = regions.features["vector_rows"][regions.cells(pairs)]
        return self.normalise(regions.features["vectors"][rows].float())
