"""VG150's files, as they are downloaded."""

from pathlib import Path

import nicest
from nicest.build.data import dataset_of, labelled_images
from nicest.config import Config
from sgg.data.dataset import Dataset, carve_validation, takes_most_of_a_predicate
from sgg.data.readers import visual_genome


@nicest.register_dataset("vg150", layout="VG150's files", recognises=visual_genome.is_in)
def read(cfg: Config, folder: Path) -> Dataset:
    """Validation is the first training images, as in the reference, unless another set's file is sorted by label."""
    contents = visual_genome.read_contents(folder, cfg.DATASETS.BOX_FORMAT)
    splits = labelled_images(cfg, contents.splits)
    if contents.is_visual_genome or "val" in splits:
        return dataset_of(cfg, splits, val_from="start")
    train, val = carve_validation(splits["train"], cfg.DATASETS.NUM_VAL_IMAGES, from_start=True)
    return dataset_of(cfg, splits, val_from="spread" if takes_most_of_a_predicate(val, train) else "start")
