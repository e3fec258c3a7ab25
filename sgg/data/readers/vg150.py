"""VG150 as it is downloaded (Xu et al., 2017): one h5 file, a dictionary and image_data.json. Other sets copy that."""

import logging
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from sgg.config import Config
from sgg.data.annotations import BACKGROUND, Annotations, Relations, Vocabulary
from sgg.data.dataset import Dataset, carve_validation, takes_most_of_a_predicate
from sgg.data.images import header_sizes
from sgg.data.readers.box_forms import SETTING, count_outside
from sgg.data.readers.coco import Records
from sgg.data.readers.ids import as_id
from sgg.data.readers.split_file import without_empty_val
from sgg.data.readers.splits import dataset_of, labelled_images
from sgg.data.readers.validation import MALFORMED, as_object_rows, validated, whole_numbers
from sgg.errors import UserError, blame
from sgg.files import read_json
from sgg.ragged import spans
from sgg.registry import register_dataset

_GRAPHS = ("VG-SGG-with-attri.h5", "VG-SGG.h5")
_DICTIONARIES = ("VG-SGG-dicts-with-attri.json", "VG-SGG-dicts.json")
_IMAGE_LIST = "image_data.json"
_IMAGE_FOLDERS = ("VG_100K", "VG_100K_2", "images")
_BOX_SCALE = 1024  # the longer side of the frame that the boxes are stored in
_BOX_ADVICE = "boxes_1024 must hold centre and size, with each image scaled to a longer side of 1,024"
_SPLIT_MARKS = {"train": 0, "val": 1, "test": 2}

# Of Visual Genome itself.
_IMAGES = 108_073
CORRUPT_IMAGES = (1592, 1722, 4616, 4617)  # image_data.json lists them, but the h5 file has no row for them
_VG150_NAMES = (151, 51)

logger = logging.getLogger(__name__)


def is_in(folder: Path) -> bool:
    return any((folder / name).exists() for name in _GRAPHS + _DICTIONARIES)


def _read_splits(folder: Path, box_format: str) -> tuple[dict[str, Annotations], bool]:
    """The marked splits, and whether it is Visual Genome. A `box_format` that is the layout's vouches for the boxes."""
    path, dictionary = _first_of(folder, _GRAPHS), _first_of(folder, _DICTIONARIES)
    if missing := [file.name for file in (path, dictionary, folder / _IMAGE_LIST) if not file.exists()]:
        raise UserError(
            f"{folder} has some of VG150's files, but lacks {' and '.join(missing)}; "
            "docs/visual-genome.md says where to get them"
        )
    vocabulary = read_vocabulary(dictionary)
    with blame(path, *MALFORMED), h5py.File(path) as file:
        marks = file["split_rel" if "split_rel" in file else "split"][:].ravel()  # as SGG-Benchmark reads them
    listed = read_json(folder / _IMAGE_LIST)
    with blame(folder / _IMAGE_LIST, *MALFORMED):
        is_visual_genome = _is_visual_genome(listed, len(marks), vocabulary)
        if is_visual_genome and len(listed) != len(marks):
            listed = [image for image in listed if as_id(image["image_id"]) not in CORRUPT_IMAGES]
        if len(listed) != len(marks):
            raise UserError(f"it lists {len(listed)} usable images, but the h5 file has {len(marks)}")
        images = find_images(folder, listed, is_visual_genome)
    with blame(path, *MALFORMED), h5py.File(path) as file:
        whole = validated(_read_graphs(file, vocabulary, *images), _BOX_ADVICE)
        outside = count_outside(whole.boxes, whole.sizes[whole.object_images])
        if outside > max(len(whole.boxes) / 20, 20) and box_format != "cxcywh":
            raise UserError(
                f"{outside:,} of {len(whole.boxes):,} boxes do not fit their images; {_BOX_ADVICE}, and {_IMAGE_LIST} "
                f"must list the images in its order. If both hold, set {SETTING} to cxcywh"
            )
    unused = ~np.isin(marks, list(_SPLIT_MARKS.values())) & (whole.relation_counts > 0)
    if unused.any():
        logger.info("%s: %d images are left out, since they are marked neither 0, 1 nor 2", path, unused.sum())
    splits = {name: whole.select(np.flatnonzero(marks == mark)) for name, mark in _SPLIT_MARKS.items()}
    return without_empty_val(splits), is_visual_genome


def _is_visual_genome(listed: Records, rows: int, vocabulary: Vocabulary) -> bool:
    """All of it under any vocabulary, a part under VG150's, or a part of its own image list with a corrupt image."""
    if rows == _IMAGES or (len(vocabulary.classes), len(vocabulary.predicates)) == _VG150_NAMES:
        return True
    return len(listed) > rows and "flickr_id" in listed[0]


def _read_graphs(
    file: Any, vocabulary: Vocabulary, image_ids: np.ndarray, files: np.ndarray, sizes: np.ndarray
) -> Annotations:
    first_boxes, object_counts = _ranges(file, "box", "labels")
    first_relations, relation_counts = _ranges(file, "rel", "predicates")
    objects, relations = spans(first_boxes, object_counts), spans(first_relations, relation_counts)
    pairs = whole_numbers(file["relationships"][:][relations], "relationships")
    pairs -= first_boxes.repeat(relation_counts)[:, None]
    pairs = as_object_rows(pairs, relation_counts, object_counts, image_ids)
    predicates = whole_numbers(file["predicates"][:][relations], "predicates").reshape(len(relations))

    centres, sides = np.split(file[f"boxes_{_BOX_SCALE}"][:][objects], 2, axis=1)
    near = centres - sides / 2
    if centres.dtype.kind != "f":
        near = np.trunc(near)  # whole numbers stay whole, as in the reference
    boxes = np.hstack([near, near + sides]) / _BOX_SCALE * np.repeat(sizes.max(axis=1), object_counts)[:, None]
    return Annotations(
        vocabulary=vocabulary,
        image_ids=image_ids,
        files=files,
        sizes=sizes,
        object_counts=object_counts,
        boxes=boxes.astype(np.float32),
        labels=whole_numbers(file["labels"][:][objects], "labels").reshape(len(objects)),
        relations=Relations.hard(pairs, predicates),
        ignores_exif=True,
    )


def _first_of(folder: Path, names: tuple[str, ...]) -> Path:
    return next((folder / name for name in names if (folder / name).exists()), folder / names[0])


def _ranges(file: Any, kind: str, table: str) -> tuple[np.ndarray, np.ndarray]:
    """Each image's first row of `table`, and its number of rows."""
    first, last = (file[f"img_to_{end}_{kind}"][:].astype(np.int64) for end in ("first", "last"))
    counts = np.where(first < 0, 0, last - first + 1)
    if (counts < 0).any() or counts.sum(dtype=float) > len(file[table]):
        raise UserError(f"img_to_first_{kind} and img_to_last_{kind} do not mark out rows of {table}")
    return first, counts


def read_vocabulary(path: Path) -> Vocabulary:
    document = read_json(path)

    def names(kind: str) -> tuple[str, ...]:
        section = f"{kind}_to_idx"
        listed = [(int(label), name) for name, label in document[section].items() if name != BACKGROUND]
        if sorted(label for label, _ in listed) != list(range(1, len(listed) + 1)):
            raise UserError(f"{section} does not number its names from 1 without gaps")
        reverse = document.get(f"idx_to_{kind}", {})
        for label, name in listed:
            if isinstance(reverse, dict) and reverse.get(str(label), name) != name:
                raise UserError(
                    f"{kind} {label} is {name!r} in {section}, but {reverse[str(label)]!r} in idx_to_{kind}"
                )
        return (BACKGROUND, *(name for _, name in sorted(listed)))

    with blame(path, *MALFORMED):
        return Vocabulary.of(names("label"), names("predicate"))


def find_images(folder: Path, listed: Records, is_visual_genome: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ids, files and sizes."""
    places = [str(folder / name) for name in _IMAGE_FOLDERS[::-1] if (folder / name).is_dir()]
    on_disk = {name: os.path.join(place, name) for place in places for name in os.listdir(place)}
    first_place = str(folder / _IMAGE_FOLDERS[0])
    image_ids, paths, sizes = [], [], []
    for image in listed:
        image_ids.append(str(as_id(image["image_id"])))
        name = f"{image_ids[-1]}.jpg"
        path = on_disk.get(name) or on_disk.get(image.get("file_name") or f"{image['image_id']}.jpg")
        paths.append(path or os.path.join(first_place, name))
    for image, stored in zip(listed, header_sizes(paths), strict=True):
        # Some of Visual Genome's listed sizes are wrong. In another set, a file of another shape was turned or
        # squashed after its boxes were drawn, so that they still belong to the listed size.
        size = image["width"], image["height"]
        sizes.append(stored if stored and (is_visual_genome or have_one_shape(size, stored)) else size)
    return np.array(image_ids, dtype=str), np.array(paths, dtype=object), np.array(sizes, np.float32).reshape(-1, 2)


def have_one_shape(first: Sequence[float], second: Sequence[float]) -> bool:
    return math.isclose(float(first[0]) * second[1], float(first[1]) * second[0], rel_tol=0.02)


@register_dataset("vg150", layout="VG150's files", recognises=is_in)
def read(cfg: Config, folder: Path) -> Dataset:
    """Validation is the first training images, as in the reference, unless another set's file is sorted by label."""
    splits, is_visual_genome = _read_splits(folder, cfg.DATASETS.BOX_FORMAT)
    splits = labelled_images(cfg, splits)
    if is_visual_genome or "val" in splits:
        return dataset_of(cfg, splits, val_from="start")
    train, val = carve_validation(splits["train"], cfg.DATASETS.NUM_VAL_IMAGES, from_start=True)
    return dataset_of(cfg, splits, val_from="spread" if takes_most_of_a_predicate(val, train) else "start")
