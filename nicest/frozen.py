"""The frozen half of a model in each feature mode: its weights, its regions and the encoder that reads them."""

from functools import cached_property, partial

from torch import nn

from nicest.cache import Stage
from nicest.config import Config, settings_under
from nicest.workspace import Workspace
from sgg.errors import UserError
from sgg.features.sources import RegionSource, StoredRegions
from sgg.features.store import Store
from sgg.files import fingerprint
from sgg.models.encoders import GeometryEncoder, RegionEncoder, StoredEncoder


class FrozenHalf(nn.Module):
    """FEATURES.MODE none, in which there is nothing to freeze."""

    def encoder(self, cfg: Config, class_count: int) -> RegionEncoder:
        return GeometryEncoder(cfg.MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM, class_count, cfg.FEATURES.DROPOUT)

    def key(self, workspace: Workspace, split: str) -> str:
        """A hash of all that the split's regions depend on, beside its annotations."""
        return ""

    def source(self, workspace: Workspace, split: str, *, flips: bool = False) -> RegionSource:
        """The split's regions, with any store that they need made now. Only with `flips` may scenes be mirrored."""
        return RegionSource()


class TimmHalf(FrozenHalf):
    def __init__(self, cfg: Config, pretrained: bool) -> None:
        from sgg.features.timm_backbone import TimmBackbone  # timm takes seconds to import

        super().__init__()
        self.settings = settings_under(cfg, "FEATURES.BACKBONE", "FEATURES.IMAGE_SIZE")
        self.backbone = TimmBackbone(cfg.FEATURES.BACKBONE, cfg.FEATURES.IMAGE_SIZE, pretrained=pretrained)

    def encoder(self, cfg: Config, class_count: int) -> RegionEncoder:
        return StoredEncoder(
            cfg.MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM, class_count, cfg.FEATURES.DROPOUT, self.backbone.width
        )

    def key(self, workspace: Workspace, split: str) -> str:
        return self._store(workspace, split, False).key

    def source(self, workspace: Workspace, split: str, *, flips: bool = False) -> RegionSource:
        stages = [self._store(workspace, split, flipped) for flipped in [False, True][: 1 + flips]]
        return StoredRegions([Store(workspace.cache.run(stage)) for stage in stages])

    @cached_property
    def _weights_fingerprint(self) -> str:
        return fingerprint(*(tensor.cpu().numpy() for tensor in self.state_dict().values()))

    def _store(self, workspace: Workspace, split: str, flipped: bool) -> Stage:
        from sgg.features.extraction import extract_features

        images, runtime = workspace.data[split], workspace.runtime
        recipe = {
            **self.settings,
            "DTYPE": workspace.cfg.DTYPE,
            "weights": self._weights_fingerprint,
            "pixels": workspace.pixels_fingerprint(split),
            "boxes": fingerprint(images.sizes, images.object_counts, images.boxes),
            "flipped": flipped,
        }
        make = partial(extract_features, backbone=self.backbone, split=images, flipped=flipped, runtime=runtime)
        return Stage(f"features-{split}{'-flipped' if flipped else ''}", recipe, make)


def build_frozen_half(cfg: Config, *, pretrained: bool) -> FrozenHalf:
    """Without `pretrained` its weights are left for a checkpoint to fill, and nothing is downloaded."""
    if cfg.FEATURES.MODE == "none":
        return FrozenHalf()
    if not cfg.FEATURES.BACKBONE:
        raise UserError("FEATURES.MODE cached needs FEATURES.BACKBONE, the name of a timm model")
    return TimmHalf(cfg, pretrained)
