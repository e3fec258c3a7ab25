"""The COCO form: a folder for each split."""

from pathlib import Path
from typing import Any

import nicest
from nicest.build.data import coco_dataset
from nicest.config import Config
from sgg.data.dataset import Dataset
from sgg.data.readers import coco
from sgg.files import read_json


def is_in(folder: Path) -> bool:
    return any(file.exists() for file in coco.split_files(folder).values())


def documents(folder: Path) -> dict[str, dict[str, Any]]:
    return {split: read_json(path) for split, path in coco.split_files(folder).items()}


@nicest.register_dataset(
    "coco", layout=f"the COCO form (train/{coco.FILE_NAME})", recognises=is_in, documents=documents
)
def read(cfg: Config, folder: Path) -> Dataset:
    files = coco.split_files(folder) or {"train": folder / "train" / coco.FILE_NAME}
    places = {split: (path, path.parent) for split, path in files.items()}
    return coco_dataset(cfg, {split: read_json(path) for split, path in files.items()}, places)
