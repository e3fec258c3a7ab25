"""What all the stages of one command share."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from nicest.cache import Cache
from nicest.config import Config
from nicest.demo.scenes import scenes_stage
from sgg.data.dataset import Dataset, load_dataset
from sgg.data.images import images_fingerprint
from sgg.data.statistics import groups_by_name, groups_by_share, predicate_counts
from sgg.engine.runtime import Runtime
from sgg.errors import UserError, blame


class Workspace:
    def __init__(self, cfg: Config) -> None:
        self.cfg = cfg
        self.output = Path(cfg.OUTPUT_DIR)
        self.cache = Cache(Path(cfg.CACHE_DIR or self.output / "cache"), self.output / "stages")
        self.runtime = Runtime(
            _device(cfg.MODEL.DEVICE), getattr(torch, cfg.DTYPE), cfg.DATALOADER.NUM_WORKERS, cfg.TEST.IMS_PER_BATCH
        )
        self.is_demo = not cfg.DATASETS.DIR
        if self.is_demo and not any(cfg.DEMO.IMAGES):
            raise UserError("no data set is named; add DATASETS.DIR and its folder to the command")
        self.data_folder = self.cache.run(scenes_stage(cfg)) if self.is_demo else Path(cfg.DATASETS.DIR)
        self.data: Dataset = load_dataset(self.data_folder, cfg.DATASETS.NUM_VAL_IMAGES)
        self._pixel_hashes: dict[str, str] = {}

    @cached_property
    def groups(self) -> np.ndarray:
        """[predicates] each one's Group, from the original training labels."""
        groups = self.cfg.GROUPS
        if groups.HEAD or groups.TAIL:
            with blame("GROUPS"):
                return groups_by_name(self.data.vocabulary.predicates, groups.HEAD, groups.TAIL)
        return groups_by_share(predicate_counts(self.data.train), groups.HEAD_SHARE, groups.TAIL_SHARE)

    def pixels_fingerprint(self, split: str) -> str:
        if split not in self._pixel_hashes:
            self._pixel_hashes[split] = images_fingerprint(self.data[split])
        return self._pixel_hashes[split]


def _device(name: str) -> torch.device:
    if not name:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    with blame(f"MODEL.DEVICE {name} cannot be used", RuntimeError, AssertionError):
        return torch.empty(0, device=name).device
