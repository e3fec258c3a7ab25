"""Reads the data set, with a built-in reader or a plug-in's, and groups its predicates."""

import logging
from functools import partial
from pathlib import Path

import numpy as np

from nicest.config import Config
from nicest.plugins import DATASETS
from sgg.data.annotations import Vocabulary
from sgg.data.dataset import Dataset, load_dataset
from sgg.data.statistics import groups_by_name, groups_by_share
from sgg.errors import blame

logger = logging.getLogger(__name__)


def read_data(cfg: Config, folder: Path) -> Dataset:
    name = cfg.DATASETS.READER
    reader = partial(DATASETS.build, name, cfg) if name else None
    return load_dataset(folder, cfg.DATASETS.NUM_VAL_IMAGES, for_detector=not cfg.MODEL.RELATION_ON, reader=reader)


def predicate_groups(cfg: Config, vocabulary: Vocabulary, counts: np.ndarray) -> np.ndarray:
    """[predicates] each one's Group, given its count in the original training labels."""
    groups = cfg.GROUPS
    listed = {*groups.HEAD, *groups.TAIL}
    if listed and (listed <= set(vocabulary.predicates) or not groups.NAMES_OPTIONAL):
        with blame("GROUPS"):
            return groups_by_name(vocabulary.predicates, groups.HEAD, groups.TAIL)
    if listed:
        logger.info("GROUPS lists predicates that this data set lacks, so its groups go by share")
    return groups_by_share(counts, groups.HEAD_SHARE, groups.TAIL_SHARE)
