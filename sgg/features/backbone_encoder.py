"""A region encoder that holds a timm model, so that the backbone trains with the rest."""

from dataclasses import replace
from typing import Self

import numpy as np
from timm.models import group_parameters
from torch import Tensor, nn

from sgg.data.batch import Regions
from sgg.errors import UserError
from sgg.features.timm_backbone import TimmBackbone, pool_boxes
from sgg.models.layers.encoders import StoredEncoder, union_boxes


class BackboneEncoder(StoredEncoder):
    """Pools objects and union boxes from the backbone's last map. A pair reads its union box and both its ends."""

    def __init__(
        self, backbone: TimmBackbone, width: int, class_count: int, dropout: float, *, pretrained: bool
    ) -> None:
        """The batch norms of a `pretrained` backbone keep their statistics. Only their scale and shift train."""
        super().__init__(width, class_count, dropout, stored_width=backbone.width, unions=True, classifies=True)
        self.ends_look = nn.Linear(2 * backbone.width, width)
        self.backbone, self.pretrained = backbone, pretrained
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.pretrained:  # an image's features then do not depend on how a step is cut, or on its size
            for layer in self.backbone.modules():
                if hasattr(layer, "running_var"):
                    layer.eval()
        return self

    def prepare(self, regions: Regions) -> Regions:
        features = self.backbone.feature_map(regions.features["pixels"]).float()
        return replace(regions, maps=[features], features={"objects": pool_boxes(features, regions)})

    def _unions(self, regions: Regions, pairs: Tensor) -> tuple[Tensor, Tensor]:
        boxes, images, rows = union_boxes(regions, pairs)
        counts = np.bincount(images.astype(np.int64), minlength=len(regions.counts))
        unions = Regions(counts, regions.image_sizes, regions.tensor(boxes), regions.labels.new_zeros(len(boxes)))
        return pool_boxes(regions.maps[0], unions), regions.tensor(rows)


def train_all_but(backbone: TimmBackbone, frozen_stages: int) -> None:
    """Let it train, but for its first stages as timm groups them: the stem, then each stage or Transformer block."""
    network = backbone.network.requires_grad_(True)
    if not frozen_stages:
        return
    if not hasattr(network, "group_matcher"):
        raise UserError("it has no group_matcher to say what its stages are, so none can be frozen")
    stages = list(group_parameters(network, network.group_matcher(coarse=True), return_values=True).values())
    if frozen_stages > len(stages):
        raise UserError(f"it has only {len(stages)} stages, the stem included")
    stages[0] += network.parameters(recurse=False)  # timm files some tokens, such as registers, under the last stage
    for stage in stages[:frozen_stages]:
        for parameter in stage:
            parameter.requires_grad_(False)
