"""What stands in for the frozen half under a whole model. It has no weights, and only reads and resizes the images."""

from dataclasses import dataclass, replace

from nicest.build.detector import build_resizer
from nicest.config import Config
from nicest.config.settings import PIXELS_ALONE
from nicest.model.frozen import FrozenHalf, Job
from nicest.registry import register_frozen_half
from sgg.data.batch import Regions
from sgg.data.batching.loading import Loaded, Loader
from sgg.data.readers.detections import DetectedObjects
from sgg.data.scenes import Scenes
from sgg.errors import UserError
from sgg.features.sources import RegionSource, StoreLoader
from sgg.models.layers.encoders import RegionEncoder
from sgg.tasks import Task

_SIZES = [f"INPUT.{end}_SIZE_{split}" for end in ("MIN", "MAX") for split in ("TRAIN", "TEST")]


@register_frozen_half(PIXELS_ALONE, shares=[*_SIZES, "DATALOADER.SIZE_DIVISIBILITY"])
class PixelsAlone(FrozenHalf):
    finds_boxes = names_boxes = True  # the whole model does
    reads_names = ()

    def encoder(self, cfg: Config, task: Task) -> RegionEncoder:
        raise UserError("only a whole model reads pixels alone")

    def source(self, job: Job, stored: StoreLoader, detected: DetectedObjects | None) -> RegionSource:
        if job.task is Task.SGDET and not job.detects:
            raise UserError("a whole model finds its own boxes under SGDet, so it takes none")
        return PixelSource(build_resizer(self.cfg, training=job.training).load, job.detects)


@dataclass(frozen=True)
class PixelSource:
    """The annotated objects in the frame of the resized images, whose bytes are the feature `pixels`."""

    load: Loader
    detects: bool
    pads = True

    def regions(self, scenes: Scenes, loaded: Loaded) -> Regions:
        annotated = Regions.annotated(scenes.annotations, loaded["sizes"].device)
        return replace(annotated.resized(loaded["sizes"]), features=loaded)
