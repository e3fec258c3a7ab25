"""The frozen half for any pretrained detector. A subclass says how to load one."""

from abc import abstractmethod
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from nicest.config import Config
from nicest.model.frozen import FrozenHalf, Job
from sgg.data.annotations import Annotations, Vocabulary
from sgg.data.readers.detections import DetectedObjects
from sgg.errors import UserError
from sgg.features.candidates import CandidateExtractor, FromCandidates, described, selected, truth_among_detections
from sgg.features.extraction import Extractor
from sgg.features.sources import RegionSource, StoreLoader
from sgg.files import fingerprint
from sgg.models.context import region_width
from sgg.models.layers.encoders import GeometryEncoder, RegionEncoder, StoredEncoder
from sgg.pretrained.detector import PretrainedDetector, Selection, weights_by_count
from sgg.tasks import Task

# The config keys that a DetectorHalf reads. Register it with these as `shares`, or changing one rebuilds its store.
DETECTOR_KEYS = (
    "DETECTOR.VECTORS",
    "DETECTOR.MERGE_IOU",
    "DETECTOR.SIZE_PRIOR",
    "DETECTOR.CLASS_PRIOR",
    "DETECTOR.SCORE_POWER",
    "MODEL.ROI_HEADS.SCORE_THRESH",
    "MODEL.ROI_HEADS.DETECTIONS_PER_IMG",
    "MODEL.ROI_HEADS.NMS",
    "FEATURES.WIDTH",
)


class DetectorHalf(FrozenHalf):
    """The frozen half for a pretrained detector.

    A subclass sets `width`, writes `load_detector`, and registers with `shares=DETECTOR_KEYS`. The model on it trains
    on the annotated boxes, and is tested on the detector's, with the detector's classes. The detector's weights are in
    no checkpoint.
    """

    finds_boxes = stores_whole_photos = True
    trains_on_detections = False
    reads_names = ("classes",)

    def __init__(self, cfg: Config, vocabulary: Vocabulary) -> None:
        super().__init__(cfg, vocabulary)
        self.reads_vectors: bool = cfg.DETECTOR.VECTORS
        self.class_counts: Tensor  # [classes] training boxes of each, without the background
        self.register_buffer("class_counts", torch.ones(len(vocabulary.classes) - 1))

    @property
    @abstractmethod
    def width(self) -> int:
        """The width of the detector's vectors."""

    @abstractmethod
    def load_detector(self, classes: tuple[str, ...]) -> PretrainedDetector:
        """Load the detector, with a column of scores for each of `classes`, which leave out the background."""

    @cached_property
    def detector(self) -> PretrainedDetector:
        return self.load_detector(self.vocabulary.classes[1:]).eval()

    @cached_property
    def weights_fingerprint(self) -> str:
        return fingerprint(*(tensor.float().cpu().numpy() for tensor in self.detector.state_dict().values()))

    def start_from(self, train: Annotations) -> None:
        counts = np.bincount(train.labels, minlength=len(self.vocabulary.classes))[1:]
        self.class_counts.copy_(torch.from_numpy(counts.clip(min=1)))

    def needs_pixels(self, job: Job) -> bool:
        return job.detects or self.reads_vectors

    def encoder(self, cfg: Config, task: Task) -> RegionEncoder:
        sizes = region_width(cfg), len(self.vocabulary.classes), cfg.FEATURES.DROPOUT
        if self.reads_vectors:
            return StoredEncoder(*sizes, stored_width=self.width, unions=False, classifies=task is Task.SGCLS)
        if task is Task.SGCLS:
            raise UserError("SGCls names the boxes by their vectors, so it needs DETECTOR.VECTORS True")
        return GeometryEncoder(*sizes)

    def extractor(self, job: Job) -> Extractor | None:
        return CandidateExtractor(lambda: self.detector, self.width) if self.needs_pixels(job) else None

    def source(self, job: Job, stored: StoreLoader, detected: DetectedObjects | None) -> RegionSource:
        if job.detects:
            return FromCandidates(stored, partial(selected, select=self._selection()), detects=True)
        if not self.reads_vectors:
            return super().source(job, stored, detected)
        if job.training and job.task is Task.SGDET:
            return FromCandidates(stored, truth_among_detections, detects=True)
        return FromCandidates(stored, described, detects=False)

    def _selection(self) -> Selection:
        settings, limits = self.cfg.DETECTOR, self.cfg.MODEL.ROI_HEADS
        return Selection(
            per_image=limits.DETECTIONS_PER_IMG,
            min_score=limits.SCORE_THRESH,
            nms_iou=limits.NMS,
            merge_iou=settings.MERGE_IOU,
            size_prior=settings.SIZE_PRIOR,
            class_weights=weights_by_count(self.class_counts.cpu(), settings.CLASS_PRIOR),
            score_power=settings.SCORE_POWER,
        )
