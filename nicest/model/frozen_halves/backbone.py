"""Any timm model, trained with the relation model. All that is left to the frozen half is resizing the images."""

from functools import cached_property, partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from nicest.config import Config, Setting, Work, section, settings_under
from nicest.dependencies.artifact import Inputs
from nicest.model.frozen import FrozenHalf, Job
from nicest.model.frozen_halves import timm_model
from nicest.registry import register_frozen_half
from sgg.config.schema import NOT_NEGATIVE
from sgg.data.annotations import Vocabulary
from sgg.data.readers.detections import DetectedObjects
from sgg.errors import UserError, blame
from sgg.features.sources import GivenRegions, RegionSource, StoreLoader
from sgg.files import fingerprint
from sgg.models.context import region_width
from sgg.models.layers.encoders import RegionEncoder
from sgg.tasks import Task

if TYPE_CHECKING:  # timm takes seconds to import
    from sgg.features.timm_backbone import TimmBackbone

TRAINING_SETTINGS = section(
    "FEATURES",
    Work.MODEL,
    LR_FACTOR=Setting(0.1, "multiplies the solver's rate for a backbone that trains", NOT_NEGATIVE),
    FROZEN_STAGES=Setting(
        1, "how many of its stem and its stages or Transformer blocks do not train, if it is pretrained", NOT_NEGATIVE
    ),
    PRETRAINED=Setting(True, "it starts from timm's weights; false trains all of it from scratch"),
)


@register_frozen_half("backbone", timm_model.SETTINGS | TRAINING_SETTINGS)
class PixelsForBackbone(FrozenHalf):
    reads_names = ()

    def __init__(self, cfg: Config, vocabulary: Vocabulary, pretrained: bool) -> None:
        super().__init__(cfg, vocabulary)
        self._name, self._side = cfg.FEATURES.BACKBONE, cfg.FEATURES.IMAGE_SIZE
        if not self._name:
            raise UserError("FEATURES.MODE backbone needs a timm model in FEATURES.BACKBONE, such as resnet18.a1_in1k")
        self.usage = timm_model.own_network(self._name)
        self._side = self._side or self._backbone(pretrained=False).side
        if pretrained and not cfg.FEATURES.PRETRAINED:
            self._backbone(pretrained=False).require_spatial_map()

    def encoder(self, cfg: Config, task: Task) -> RegionEncoder:
        from sgg.features.backbone_encoder import BackboneEncoder, train_all_but

        settings, backbone = cfg.FEATURES, self._backbone(pretrained=False)
        with blame(f"FEATURES.FROZEN_STAGES {settings.FROZEN_STAGES} does not suit {self._name}"):
            train_all_but(backbone, settings.FROZEN_STAGES if settings.PRETRAINED else 0)
        backbone.lr_factor = settings.LR_FACTOR
        classes = len(self.vocabulary.classes)
        return BackboneEncoder(backbone, region_width(cfg), classes, settings.DROPOUT, pretrained=settings.PRETRAINED)

    def start_encoder(self, encoder: RegionEncoder) -> None:
        from sgg.features.backbone_encoder import BackboneEncoder

        if isinstance(encoder, BackboneEncoder) and encoder.pretrained:  # a context may do without an encoder
            encoder.backbone.load_state_dict(self._pretrained_weights)

    def encoder_inputs(self, cfg: Config) -> Inputs:
        inputs = settings_under(cfg, *TRAINING_SETTINGS)
        if cfg.FEATURES.PRETRAINED and not cfg.MODEL.WEIGHT:
            inputs["pretrained weights"] = self._pretrained_fingerprint
        return inputs

    def source(self, job: Job, stored: StoreLoader, detected: DetectedObjects | None) -> RegionSource:
        from sgg.features.timm_backbone import load_squares

        return GivenRegions(job.runtime.device, partial(load_squares, side=self._side), detected)

    def _backbone(self, *, pretrained: bool) -> "TimmBackbone":
        from sgg.features.timm_backbone import TimmBackbone

        return TimmBackbone(self._name, self.cfg.FEATURES.IMAGE_SIZE, pretrained=pretrained)

    @cached_property
    def _pretrained_weights(self) -> dict[str, Tensor]:
        """They are fetched only for a training that starts from them, and no checkpoint keeps them."""
        with torch.random.fork_rng(devices=[]):
            backbone = self._backbone(pretrained=True)
        backbone.require_spatial_map()
        return backbone.state_dict()

    @cached_property
    def _pretrained_fingerprint(self) -> str:
        return fingerprint(*(tensor.numpy() for tensor in self._pretrained_weights.values()))
