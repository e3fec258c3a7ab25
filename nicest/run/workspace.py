"""What all the stages of one command share."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from nicest.build.data import detections_of, predicate_groups, read_data, split_to_score
from nicest.build.name_vectors import NameVectors
from nicest.build.runtime import build_runtime
from nicest.build.solver import fitted_to_data
from nicest.compat.datasets import named_folder, named_split, with_their_validation
from nicest.config import Config, settings_under
from nicest.demo.scenes import write_dataset
from nicest.dependencies.artifact import Artifact, alone
from nicest.dependencies.source_code import code_of
from nicest.model.checkpoints import named_checkpoint
from nicest.model.fine_tuning import gives_frozen_half, starting_frozen_half, with_starting_widths
from nicest.model.frozen import FrozenHalf, frozen_half_class
from nicest.registry import STAGES
from nicest.run.cache import Cache, CachePolicy
from nicest.run.trained_on import Headers, TrainedOn, recorded_counts
from sgg.data.dataset import Dataset
from sgg.data.file_memo import FileMemo
from sgg.data.images import images_fingerprint
from sgg.data.readers import split_file
from sgg.data.readers.detections import DetectedObjects
from sgg.data.statistics import predicate_counts
from sgg.errors import UserError
from sgg.files import fingerprint, read_header

TRAIN_AS_TEST = "train-as-test"  # the training images with test-time regions, which have no help from the truth

logger = logging.getLogger(__name__)


class Workspace:
    def __init__(self, cfg: Config, policy: CachePolicy | None = None, *, tested: Path | None = None) -> None:
        """`tested` is the checkpoint of a command that only scores."""
        self.cfg = cfg = frozen_half_class(cfg).pinned(cfg if tested else with_starting_widths(cfg))
        self.output = Path(cfg.OUTPUT_DIR)
        self.cache = self._open_cache(Path(cfg.CACHE_DIR or self.output / "cache"), policy or CachePolicy())
        self.unwritten_models: Mapping[Path, Any] = {}  # in a dry run, the stages whose checkpoints are to lie there
        self.runtime = build_runtime(cfg)
        names = cfg.DATASETS
        self.test_split: str = names.TO_TEST or named_split(names.TEST)
        self.test_regions = TRAIN_AS_TEST if self.test_split == "train" else self.test_split
        folder = Path(names.DIR) if names.DIR else named_folder(names.TRAIN, names.VAL, names.TEST)
        if not folder and not any(cfg.DEMO.IMAGES):
            raise UserError("no data set is named; add DATASETS.DIR and its folder to the command")
        self.is_demo, self.data_folder = not folder, folder or self._draw(_demo_scenes(cfg))
        self._tested, self.given = tested, _given_headers(cfg, tested)
        self._files = self._open_memo(memo_path(self.cache.folder, self.data_folder))
        with self._files.in_use():
            self.data = self._read_data()
        self.cfg = cfg = cfg if tested else fitted_to_data(cfg, self.data.train)
        self.predicate_counts = predicate_counts(self.data.train)
        if tested and not len(self.data.train):
            self.predicate_counts = recorded_counts(self.given.get(tested, {}), self.data.vocabulary.predicates)
        self.groups = predicate_groups(cfg, self.data, self.predicate_counts)
        self.name_vectors = NameVectors(cfg, self.data.vocabulary)
        # Images that are read online are decoded as they are hashed, which spares reading them again.
        is_online = not (cfg.MODEL.RELATION_ON and frozen_half_class(cfg).stores_features())
        self.pixels_fingerprint = cache(partial(self._read_images, decode=is_online and not self.cache.is_dry))
        self.detections = cache(self._read_detections)

    @cached_property
    def trained_on(self) -> TrainedOn:
        """Rank 0 may be alone in asking for it."""
        with self._files.in_use(shared=False):
            return self._find_trained_on()

    @cached_property
    def test_overlap(self) -> dict[str, int]:
        """The counts of test images that were trained on. A split that is empty, or has too many, is refused."""
        split_to_score(self.data, self.test_split, self.data_folder)
        dealt_anew = split_file.is_in(self.data_folder)
        with self._files.in_use():
            self.trained_on = self._find_trained_on()
            return self.trained_on.overlap(self.cfg, self.data, self.test_split, dealt_anew=dealt_anew)

    def starting_frozen_half(self) -> FrozenHalf:
        return starting_frozen_half(self.cfg, self.data.vocabulary).to(self.runtime.device)

    def require_images(self, split: str) -> None:
        """Refuse a damaged image now, and not hours into training."""
        if not self.cache.is_dry:
            self._read_images(split, decode=True)

    def _read_images(self, split: str, *, decode: bool) -> str:
        with self._files.in_use():
            return images_fingerprint(self.data[split], decode=decode)

    def _find_trained_on(self) -> TrainedOn:
        return TrainedOn.of(self.cfg, self.data.train, self.given, trains=not self._tested)

    def _open_cache(self, folder: Path, policy: CachePolicy) -> Cache:
        return Cache(folder, self.output / "stages", policy)

    def _open_memo(self, path: Path) -> FileMemo:
        return FileMemo(path)

    def _draw(self, scenes: Artifact) -> Path:
        return self.cache.run(scenes)

    def _read_data(self) -> Dataset:
        data = read_data(self.cfg, self.data_folder)
        return data if self.cfg.DATASETS.VAL_FROM else with_their_validation(data, self.given.values())

    def _read_detections(self, split: str) -> DetectedObjects:
        found = detections_of(self.cfg, self.data, split)
        logger.info("%s: %s", split, found.agreement_with(self.data[split]))
        return found


def memo_path(cache: Path, data: Path) -> Path:
    """Where the cache remembers a data set's images. All its splits share the file."""
    return cache / f"{fingerprint(str(split_file.source_of(data).resolve()))}.images"


def _demo_scenes(cfg: Config) -> Artifact:
    demo = cfg.DEMO
    if demo.MISSING_RATE + demo.COARSE_RATE + demo.WRONG_RATE > 1:
        raise UserError("DEMO.MISSING_RATE, DEMO.COARSE_RATE and DEMO.WRONG_RATE add up to more than 1")
    rates = {"missing": demo.MISSING_RATE, "coarse": demo.COARSE_RATE, "wrong": demo.WRONG_RATE}
    draw = partial(write_dataset, images=demo.IMAGES, seed=demo.SEED, **rates)
    return Artifact("scenes", settings_under(cfg, "DEMO") | {"code": code_of(write_dataset)}, alone(draw))


def _given_headers(cfg: Config, tested: Path | None) -> Headers:
    """Of the checkpoint that is `tested`, or else of the files that training builds on."""
    names = [cfg.MODEL.WEIGHT and named_checkpoint(cfg)]
    if cfg.MODEL.RELATION_ON:
        if not gives_frozen_half(cfg) and cfg.FEATURES.MODE != "none":
            names.append(cfg.MODEL.PRETRAINED_DETECTOR_CKPT)
        if "nice" in cfg.PIPELINE.STAGES:
            names.append(cfg.NICE.LABELS)
        if "nist" in cfg.PIPELINE.STAGES:
            names += [name for name in (cfg.NIST.HEAD_TEACHER, cfg.NIST.TAIL_TEACHER) if name not in STAGES.names()]
    headers = {}
    for path in [tested] if tested else map(Path, filter(None, names)):
        with suppress(UserError):  # the reference's files have none, and loading a damaged one will say so
            headers[path] = read_header(path)
    return headers
