"""Reads the data set with the reader that fits it, and gives what scoring takes from it."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from nicest.config import Config, changed
from sgg.data.annotations import Annotations
from sgg.data.dataset import Dataset
from sgg.data.readers import records, split_file
from sgg.data.readers.box_forms import BoxFormat
from sgg.data.readers.detections import DetectedObjects, read_detections
from sgg.data.readers.splits import dataset_of
from sgg.data.statistics import groups_by_name, groups_by_share, predicate_counts
from sgg.errors import UserError, blame
from sgg.evaluation.decoding import Decoding
from sgg.evaluation.metric import Combined
from sgg.files import collector_paused
from sgg.registry import METRICS, READERS, Part
from sgg.tasks import Task

logger = logging.getLogger(__name__)


@collector_paused()
def read_data(cfg: Config, folder: Path) -> Dataset:
    """Read a data folder, or the one whose images its split file deals out anew."""
    if not folder.is_dir():
        raise UserError(f"the data folder {folder} does not exist")
    if split_file.is_in(folder):
        source = read_source(cfg, split_file.source_of(folder))
        dealt = dataset_of(cfg, split_file.read_split(folder, pooled(source)), source.class_ids)
        return replace(dealt, box_format=source.box_format, image_roots=source.image_roots)
    data = READERS.build(reader_of(cfg, folder).name, cfg, folder)
    if isinstance(data, Dataset):
        return data
    return replace(dataset_of(cfg, records.read_splits(folder, data)), image_roots=(str(folder),))


def read_source(cfg: Config, folder: Path) -> Dataset:
    """The data that a split file deals out. Its ids depend on which images are in val, so that is fixed."""
    return read_data(changed(cfg, {"DATASETS.NUM_VAL_IMAGES": -1, "DATASETS.VAL_FROM": "start"}), folder)


def reader_of(cfg: Config, folder: Path) -> Part:
    """The reader that the config names, or else the one that recognises the folder's files."""
    if cfg.DATASETS.READER:
        return READERS[cfg.DATASETS.READER]
    readers = [reader for reader in READERS.all() if "recognises" in reader.traits]
    fitting = [reader for reader in readers if reader.traits["recognises"](folder)]
    if not fitting:
        raise UserError(f"{folder} holds none of these: {', '.join(map(layout_of, readers))}; see docs/data.md")
    if len(fitting) > 1:
        names = " or ".join(reader.name for reader in fitting)
        raise UserError(f"{folder} holds {' and '.join(map(layout_of, fitting))}; set DATASETS.READER to {names}")
    return fitting[0]


def layout_of(reader: Part) -> str:
    return reader.traits.get("layout", f"data for the reader {reader.name}")


def pooled(data: Dataset) -> Annotations:
    return split_file.pool({name: data[name] for name in split_file.SPLITS})


def detections_of(cfg: Config, data: Dataset, split: str) -> DetectedObjects:
    names, limits = cfg.DATASETS, cfg.MODEL.ROI_HEADS
    if not names.DETECTIONS:
        raise UserError("without the detector, SGDet needs DATASETS.DETECTIONS, a COCO results file")
    setting = "DATASETS.DETECTIONS_BOX_FORMAT (by default DATASETS.BOX_FORMAT)"
    return read_detections(
        names.DETECTIONS,
        data,
        split,
        min_score=limits.SCORE_THRESH,
        per_image=limits.DETECTIONS_PER_IMG,
        box_format=BoxFormat(names.DETECTIONS_BOX_FORMAT or names.BOX_FORMAT, setting),
    )


def split_to_score(data: Dataset, split: str, folder: Path) -> Annotations:
    if not len(data[split]):
        other = "; DATASETS.TO_TEST val scores on validation" if split == "test" and len(data.val) else ""
        raise UserError(f"the {split} split of {folder} has no image{other}")
    return data[split]


def build_decoding(cfg: Config, counts: np.ndarray) -> Decoding:
    """`counts` [predicates] are those of the training labels."""
    decoding = Decoding(counts, cfg.TEST.TRADE_OFF, cfg.TEST.LOGIT_ADJUSTMENT)
    if (decoding.trade_off or decoding.logit_adjustment) and cfg.MODEL.RELATION_ON and not counts.any():
        raise UserError("TEST.TRADE_OFF and TEST.LOGIT_ADJUSTMENT need the predicate counts of a training split")
    return decoding


def predicate_groups(cfg: Config, data: Dataset, counts: np.ndarray) -> np.ndarray:
    """[predicates] each one's Group, given its count in the original training labels, or else in the test split."""
    groups, names = cfg.GROUPS, data.vocabulary.predicates
    listed = {*groups.HEAD, *groups.TAIL} if cfg.MODEL.RELATION_ON else set()
    if listed and (not groups.NAMES_OPTIONAL or listed <= set(names)):
        with blame("GROUPS"):
            return groups_by_name(names, groups.HEAD, groups.TAIL)
    if listed:
        logger.info("GROUPS lists predicates that this data set lacks, so its groups go by share")
    return groups_by_share(
        counts if counts.any() else predicate_counts(data.test), groups.HEAD_SHARE, groups.TAIL_SHARE
    )


def build_metrics(cfg: Config, task: Task, train: Annotations, groups: np.ndarray, *, extras: bool = True) -> Combined:
    """Those of TEST.PROTOCOL, and with `extras` those of TEST.METRICS."""
    names = [cfg.TEST.PROTOCOL, *(cfg.TEST.METRICS if extras else ())]
    main, *others = (METRICS.build(name, cfg, task, train, groups=groups) for name in names)
    return Combined(main, others)
