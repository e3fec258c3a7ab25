"""GQA200's files, as they are downloaded."""

from pathlib import Path

import nicest
from nicest.build.data import dataset_of, labelled_images
from nicest.config import Config
from sgg.data.dataset import Dataset
from sgg.data.readers import gqa


@nicest.register_dataset("gqa200", layout="GQA200's files", recognises=gqa.is_in)
def read(cfg: Config, folder: Path) -> Dataset:
    return dataset_of(cfg, labelled_images(cfg, gqa.read_splits(folder)))
