"""Any timm model, whose pooled features are stored."""

from nicest.config import Config, Setting, section
from nicest.model.frozen import Job, StoredVectors
from nicest.registry import register_frozen_half
from sgg.data.annotations import Vocabulary
from sgg.features.extraction import Describer
from sgg.registry import Part, Usage

SETTINGS = section(
    "FEATURES",
    BACKBONE=Setting("", "a timm model: the mode backbone trains it, and cached stores its vectors", binds=True),
    IMAGE_SIZE=Setting(0, "the side of the square that the timm model sees; 0 takes its own", (0, 2**14), binds=True),
)


def own_network(name: str) -> Usage:
    """A model that a user has registered with timm counts as a plug-in's part, so that the cache tracks its code."""
    from timm.models import is_model, model_entrypoint

    if not is_model(name) or (builder := model_entrypoint(name)).__module__.startswith("timm."):
        return Usage()
    return Usage({Part("timm models", name, builder, builder.__module__, False, {}, (), {}): set()})


@register_frozen_half("timm", SETTINGS)
class TimmFeatures(StoredVectors):
    reads_names = ()

    def __init__(self, cfg: Config, vocabulary: Vocabulary, pretrained: bool) -> None:
        from sgg.features.timm_backbone import TimmBackbone  # timm takes seconds to import

        super().__init__(cfg, vocabulary)
        self.backbone = TimmBackbone(cfg.FEATURES.BACKBONE, cfg.FEATURES.IMAGE_SIZE, pretrained=pretrained)
        self.width, self.usage = self.backbone.width, own_network(cfg.FEATURES.BACKBONE)
        if pretrained:  # a checkpoint goes on computing what it was trained on
            self.backbone.require_spatial_map()

    def describer(self, job: Job) -> Describer:
        return self.backbone
