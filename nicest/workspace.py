"""What all the stages of one command share."""

import logging
from functools import cache
from pathlib import Path

import numpy as np
import torch

from nicest.cache import Cache, Stage
from nicest.compat.datasets import resolve_names
from nicest.config import Config
from nicest.demo.scenes import scenes_stage
from sgg.data.dataset import load_dataset
from sgg.data.detections import DetectedObjects, read_detections
from sgg.data.images import images_fingerprint, require_readable
from sgg.data.statistics import groups_by_name, groups_by_share, predicate_counts
from sgg.engine.runtime import Runtime
from sgg.errors import UserError, blame

logger = logging.getLogger(__name__)


class Workspace:
    def __init__(self, cfg: Config) -> None:
        self.cfg = cfg
        self.output = Path(cfg.OUTPUT_DIR)
        self.cache = Cache(Path(cfg.CACHE_DIR or self.output / "cache"), self.output / "stages")
        self.runtime = Runtime(
            _device(cfg.MODEL.DEVICE), getattr(torch, cfg.DTYPE), cfg.DATALOADER.NUM_WORKERS, cfg.TEST.IMS_PER_BATCH
        )
        named_folder, named_split = resolve_names(cfg.DATASETS.TRAIN, cfg.DATASETS.VAL, cfg.DATASETS.TEST)
        self.test_split: str = cfg.DATASETS.TO_TEST or named_split
        folder = Path(cfg.DATASETS.DIR) if cfg.DATASETS.DIR else named_folder
        if not folder and not any(cfg.DEMO.IMAGES):
            raise UserError("no data set is named; add DATASETS.DIR and its folder to the command")
        self.is_demo, self.data_folder = not folder, folder or self.cache.run(scenes_stage(cfg))
        self.data = load_dataset(self.data_folder, cfg.DATASETS.NUM_VAL_IMAGES, for_detector=not cfg.MODEL.RELATION_ON)
        if not len(self.data[self.test_split]):
            raise UserError(f"the {self.test_split} split of {self.data_folder} has no image")
        self.predicate_counts = predicate_counts(self.data.train)
        self.groups = self._group_predicates()
        self.pixels_fingerprint = cache(lambda split: images_fingerprint(self.data[split]))
        self.detections = cache(self._read_detections)

    def _group_predicates(self) -> np.ndarray:
        """[predicates] each one's Group, from the original training labels."""
        groups, predicates = self.cfg.GROUPS, self.data.vocabulary.predicates
        listed = {*groups.HEAD, *groups.TAIL}
        if listed and (listed <= set(predicates) or not groups.NAMES_OPTIONAL):
            with blame("GROUPS"):
                return groups_by_name(predicates, groups.HEAD, groups.TAIL)
        if listed:
            logger.info("GROUPS lists predicates that this data set lacks, so its groups go by share")
        return groups_by_share(self.predicate_counts, groups.HEAD_SHARE, groups.TAIL_SHARE)

    def require_images(self, split: str) -> None:
        """Refuse a damaged image now, and not hours into training."""
        recipe = {"readable": self.pixels_fingerprint(split)}
        self.cache.run(Stage(f"images-{split}", recipe, lambda folder: require_readable(self.data[split])))

    def _read_detections(self, split: str) -> DetectedObjects:
        pattern, limits = self.cfg.DATASETS.DETECTIONS, self.cfg.MODEL.ROI_HEADS
        if not pattern:
            raise UserError("without the detector, SGDet needs DATASETS.DETECTIONS, a COCO results file")
        return read_detections(
            pattern, self.data, split, min_score=limits.SCORE_THRESH, per_image=limits.DETECTIONS_PER_IMG
        )


def _device(name: str) -> torch.device:
    if not name:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with blame(f"MODEL.DEVICE {name} cannot be used", RuntimeError, AssertionError, ImportError):
        return torch.empty(0, device=name).device
