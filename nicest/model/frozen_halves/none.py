"""No frozen half: the model sees classes and box geometry alone."""

from nicest.config import Config
from nicest.model.frozen import FrozenHalf
from nicest.registry import register_frozen_half
from sgg.models.context import region_width
from sgg.models.layers.encoders import GeometryEncoder, RegionEncoder
from sgg.tasks import Task


@register_frozen_half("none")
class NoFeatures(FrozenHalf):
    reads_pixels = False

    def encoder(self, cfg: Config, task: Task) -> RegionEncoder:
        return GeometryEncoder(region_width(cfg), len(self.vocabulary.classes), cfg.FEATURES.DROPOUT)
