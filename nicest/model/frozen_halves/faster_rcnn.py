"""The papers' Faster R-CNN: run at every step, or with its fc7 stored."""

from functools import cached_property

from nicest.build.detector import build_detector, build_resizer
from nicest.config import HEAD, Config
from nicest.config.settings import DETECTOR
from nicest.model.frozen import FrozenHalf, Job, StoredVectors
from nicest.registry import register_frozen_half
from sgg.data.annotations import Vocabulary
from sgg.data.readers.detections import DetectedObjects
from sgg.detector.detector import Detector
from sgg.errors import UserError
from sgg.features.extraction import Describer, Extractor
from sgg.features.online import DetectionExtractor, OnlineRegions
from sgg.features.sources import GivenRegions, RegionSource, StoredDetections, StoreLoader
from sgg.models.layers.encoders import RegionEncoder
from sgg.models.layers.pooled_encoder import PooledEncoder
from sgg.tasks import Task

SHARED_KEYS = [*DETECTOR, "FEATURES.WIDTH", f"{HEAD}.POOLING_ALL_LEVELS"]


class FasterRCNN(FrozenHalf):
    finds_boxes = names_boxes = needs_checkpoint = True
    reads_names = ()

    def __init__(self, cfg: Config, vocabulary: Vocabulary) -> None:
        super().__init__(cfg, vocabulary)
        self.detector = build_detector(cfg, len(vocabulary.classes))

    @cached_property
    def _for_inference(self) -> Detector:
        return self.detector.for_inference()

    def on_pixels(self, job: Job) -> OnlineRegions:
        resizer = build_resizer(self.cfg, training=job.training)
        detector = self._for_inference.to(job.runtime.device)  # it is no submodule, so moving this half leaves it
        return OnlineRegions(detector, resizer, job.runtime, job.detects, job.training)


@register_frozen_half("online", shares=SHARED_KEYS)
class OnlineDetector(FasterRCNN):
    def encoder(self, cfg: Config, task: Task) -> RegionEncoder:
        return self._encoder(cfg, separate_layout=False)

    def encoder_with_separate_layout(self, cfg: Config) -> RegionEncoder:
        return self._encoder(cfg, separate_layout=True)

    def _encoder(self, cfg: Config, *, separate_layout: bool) -> RegionEncoder:
        if cfg.FEATURES.WIDTH:
            raise UserError("FEATURES.WIDTH needs FEATURES.MODE cached or none; online has the detector's own width")
        return PooledEncoder(
            self.detector.box_head,
            self.detector.backbone.width,
            every_level=cfg.MODEL.ROI_RELATION_HEAD.POOLING_ALL_LEVELS,
            separate_layout=separate_layout,
        )

    def source(self, job: Job, stored: StoreLoader, detected: DetectedObjects | None) -> RegionSource:
        return self.on_pixels(job)


@register_frozen_half("cached", shares=SHARED_KEYS)
class CachedDetector(FasterRCNN, StoredVectors):
    def __init__(self, cfg: Config, vocabulary: Vocabulary) -> None:
        super().__init__(cfg, vocabulary)
        self.width = self.detector.box_head.classify.in_features

    def describer(self, job: Job) -> Describer:
        return self.on_pixels(job)

    def extractor(self, job: Job) -> Extractor | None:
        return DetectionExtractor(self.on_pixels(job)) if job.detects else super().extractor(job)

    def source(self, job: Job, stored: StoreLoader, detected: DetectedObjects | None) -> RegionSource:
        if job.detects:
            return StoredDetections(stored)
        return GivenRegions(job.runtime.device, stored, classify=self.detector.box_head.classify)
