"""A data set's three splits, read from a folder."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sgg.data import coco
from sgg.data.annotations import Annotations, Vocabulary
from sgg.errors import UserError

DEFAULT_VAL_IMAGES = 5_000


@dataclass(frozen=True)
class Dataset:
    train: Annotations
    val: Annotations
    test: Annotations

    @property
    def vocabulary(self) -> Vocabulary:
        return self.train.vocabulary

    def __getitem__(self, split: str) -> Annotations:
        return {"train": self.train, "val": self.val, "test": self.test}[split]


def load_dataset(folder: Path, val_images: int = -1) -> Dataset:
    """Read `folder`. Without a validation split of its own, `val_images` come from train; -1 chooses how many."""
    if not folder.is_dir():
        raise UserError(f"the data folder {folder} does not exist")
    train = coco.read_coco(folder / "train" / coco.FILE_NAME)
    test = coco.read_coco(folder / "test" / coco.FILE_NAME, train.vocabulary)
    for name in ("val", "valid", "validation"):
        if (folder / name).is_dir():
            return Dataset(train, coco.read_coco(folder / name / coco.FILE_NAME, train.vocabulary), test)
    return Dataset(*carve_validation(train, val_images), test)


def carve_validation(train: Annotations, count: int) -> tuple[Annotations, Annotations]:
    """Split off the first `count` images that have relations: by default a tenth of them, at most 5,000."""
    usable = np.flatnonzero(train.relation_counts)
    if count < 0:
        count = min(DEFAULT_VAL_IMAGES, -(-len(usable) // 10))
    if count >= len(usable):
        raise UserError(
            f"{len(usable)} training images have relations, so DATASETS.NUM_VAL_IMAGES {count} leaves none to train on"
        )
    return train.select(np.setdiff1d(np.arange(len(train)), usable[:count])), train.select(usable[:count])
