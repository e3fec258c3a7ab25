"""From the splits that a reader has read to a data set, with the validation split that the config asks for."""

import logging
import os
from collections import Counter
from collections.abc import Mapping

import numpy as np

from sgg.config import Config, Setting, Work, section
from sgg.config.schema import SHARE
from sgg.data.annotations import Annotations
from sgg.data.dataset import Dataset
from sgg.files import fingerprint

UNSPLIT_SETTINGS = section(
    "DATASETS",
    Work.DATA,
    TEST_SHARE=Setting(0.2, "of the images of data without splits, such as Label Studio's, that are the test", SHARE),
)

logger = logging.getLogger(__name__)


def dataset_of(
    cfg: Config,
    splits: Mapping[str, Annotations],
    class_ids: Mapping[int | str, int] | None = None,
    *,
    val_from: str = "spread",
) -> Dataset:
    """Of the splits that the files have. Without val, one is carved as the config says, or else as `val_from` does.

    Without `class_ids`, a class's id is its label.
    """
    empty = next(iter(splits.values())).select(np.arange(0))
    class_ids = class_ids or {label: label for label in range(1, len(empty.vocabulary.classes))}
    data = Dataset(splits.get("train", empty), splits.get("val", empty), splits.get("test", empty), class_ids)
    count, val_from = cfg.DATASETS.NUM_VAL_IMAGES, cfg.DATASETS.VAL_FROM or val_from
    if "val" not in splits and len(data.train):
        return data.with_validation(count, from_start=val_from == "start")
    if count >= 0:
        logger.info("DATASETS.NUM_VAL_IMAGES is not used, since no validation split is carved from this data")
    return data


def carve_test(images: Annotations, share: float) -> dict[str, Annotations]:
    """Train and test. A photo's file name decides its side, so that it stays there as more photos are labelled."""
    namesakes: Counter[str] = Counter()
    draws = np.zeros(len(images))
    for row, name in enumerate(map(os.path.basename, images.files)):
        namesakes[name] += 1
        draws[row] = int(fingerprint(name, namesakes[name])[:8], 16) / 16**8
    is_test = draws < share
    labelled = np.flatnonzero(images.relation_counts if len(images.relations) else images.object_counts)
    if len(labelled) and 0 < share < 1:  # chance could leave either side of a small set without labels
        is_test[labelled[draws[labelled].argmin()]] = True
        is_test[labelled[draws[labelled].argmax()]] = False
    return {"train": images.select(np.flatnonzero(~is_test)), "test": images.select(np.flatnonzero(is_test))}


def dataset_with_ids_from_zero(cfg: Config, splits: Mapping[str, Annotations]) -> Dataset:
    """For files that give a class by its place in a list, as a detector that was trained on them does too."""
    classes = next(iter(splits.values())).vocabulary.classes
    return dataset_of(cfg, splits, {label - 1: label for label in range(1, len(classes))})


def labelled_images(cfg: Config, splits: Mapping[str, Annotations]) -> dict[str, Annotations]:
    """As the published benchmarks do, it leaves out the images without relations, unless the detector is trained."""
    return {
        name: split.only((split.relation_counts if cfg.MODEL.RELATION_ON else split.object_counts) > 0)
        for name, split in splits.items()
    }
