"""Another split of a data set, as lists of image ids beside the path of its folder. Nothing is copied."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sgg.data.annotations import Annotations
from sgg.data.readers.coco import look_up
from sgg.data.readers.ids import as_id
from sgg.data.readers.validation import MALFORMED
from sgg.errors import UserError, blame
from sgg.files import read_json, relative_paths, start_of, write_json

FILE_NAME = "split.json"
SPLITS = ("train", "val", "test")


def is_in(folder: Path) -> bool:
    return (folder / FILE_NAME).exists()


def pool(splits: Mapping[str, Annotations]) -> Annotations:
    """All images as one split. If some id occurs twice, every id gets its split's name in front, as in `train-12`."""
    first, *others = parts = list(splits.values())
    image_ids = np.concatenate([part.image_ids for part in parts])
    if len(np.unique(image_ids)) < len(image_ids):
        image_ids = np.concatenate([np.strings.add(f"{name}-", part.image_ids) for name, part in splits.items()])
    relations, objects = first.relations, len(first.labels)
    for part in others:
        relations += replace(part.relations, pairs=part.relations.pairs + objects)
        objects += len(part.labels)
    columns = ("files", "sizes", "object_counts", "boxes", "labels")
    arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in columns}
    relations = replace(relations, ids=np.arange(len(relations)))
    return replace(first, image_ids=image_ids, **arrays, relations=relations, mended=())


def without_empty_val(splits: Mapping[str, Annotations]) -> dict[str, Annotations]:
    """So that one is carved from train."""
    return {name: split for name, split in splits.items() if name != "val" or len(split)}


def write_split(folder: Path, source: Path, splits: Mapping[str, Annotations], *, into: Path | None = None) -> None:
    """The split file of `folder`, which may first be written `into` another."""
    lists = {name: split.image_ids.tolist() for name, split in splits.items()}
    (way,) = relative_paths([str(source.resolve())], folder)
    write_json((into or folder) / FILE_NAME, {"source": way, **lists})


def source_of(folder: Path) -> Path:
    """Where the annotations lie: in the folder that its split file names, or else in itself."""
    if not is_in(folder):
        return folder
    document = read_json(folder / FILE_NAME)
    with blame(folder / FILE_NAME, *MALFORMED):
        source = start_of(document["source"], folder) / document["source"]
        if is_in(source):
            raise UserError("its source must hold the annotations, not another split")
        return source


def read_split(folder: Path, pooled: Annotations) -> dict[str, Annotations]:
    """The listed images of train, val and test. A list that no command needs may be left out."""
    document = read_json(folder / FILE_NAME)
    rows = {as_id(image_id): row for row, image_id in enumerate(pooled.image_ids.tolist())}
    ids = {*pooled.image_ids.tolist(), *map(str, rows)}
    with blame(folder / FILE_NAME, *MALFORMED):
        lists: dict[str, list[Any]] = {name: [] for name in SPLITS}
        for key, images in document.items():
            name = "val" if key in ("valid", "validation") else key
            if name in SPLITS and images is not None:
                if not isinstance(images, list):
                    raise UserError(f"{key} is not a list of image ids")
                lists[name] += images
            elif isinstance(images, list) and images and all(str(image) in ids for image in images):
                raise UserError(f"{key} lists images, but is none of {', '.join(SPLITS)}")
        if not (lists["train"] or lists["test"]):
            raise UserError("it lists neither train nor test")
        chosen = [look_up([{"image": image} for image in lists[name]], "image", rows, name) for name in SPLITS]
        copies = np.bincount(np.concatenate(chosen))
        if (copies > 1).any():
            raise UserError(f"image {pooled.image_ids[copies.argmax()]} is listed twice")
    return without_empty_val({name: pooled.select(images) for name, images in zip(SPLITS, chosen, strict=True)})
