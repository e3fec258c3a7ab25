"""A data set as plain Python values, the form in which a plug-in's reader gives it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sgg.data.annotations import BACKGROUND, Annotations, Relations, Vocabulary
from sgg.data.readers.coco import IGNORE_EXIF
from sgg.data.readers.split_file import SPLITS, without_empty_val
from sgg.data.readers.validation import MALFORMED, as_object_rows, validated, whole_numbers
from sgg.errors import UserError, blame


def read_splits(folder: Path, document: Mapping[str, Any]) -> dict[str, Annotations]:
    """docs/extending.md describes the `document`."""
    with blame(f"the data that the reader gave for {folder}", *MALFORMED):
        vocabulary = Vocabulary.of((BACKGROUND, *document["classes"]), (BACKGROUND, *document["predicates"]))
        if "train" not in document and "test" not in document:
            raise UserError("it has neither train nor test")
        splits = {name: _split(folder, list(document.get(name, [])), vocabulary) for name in SPLITS}
    ignores_exif = document.get(IGNORE_EXIF) is True
    return without_empty_val({name: replace(split, ignores_exif=ignores_exif) for name, split in splits.items()})


def name_at(names: Sequence[str], index: int) -> str:
    """For files that number their names from 0. Plain indexing would take -1 for the last name."""
    if not 0 <= index < len(names):
        raise UserError(f"{index} is not the number of one of its {len(names)} names")
    return names[index]


def _split(folder: Path, images: Sequence[Mapping[str, Any]], vocabulary: Vocabulary) -> Annotations:
    image_ids = np.array([image.get("id", Path(image["file"]).stem) for image in images], dtype=str)
    for image_id, image in zip(image_ids, images, strict=True):
        if len(image["boxes"]) != len(image["labels"]):
            raise UserError(f"image {image_id} has {len(image['boxes'])} boxes but {len(image['labels'])} labels")
    counts = np.array([len(image["boxes"]) for image in images], np.int64)
    relations = [relation for image in images for relation in image["relations"]]
    relation_counts = np.array([len(image["relations"]) for image in images], np.int64)
    pairs = whole_numbers([(subject, object_) for subject, _, object_ in relations], "the ends of a relation")
    pairs = as_object_rows(pairs.reshape(-1, 2), relation_counts, counts, image_ids)
    predicates = _labels([name for _, name, _ in relations], vocabulary.predicates, "predicates")
    return validated(
        Annotations(
            vocabulary=vocabulary,
            image_ids=image_ids,
            files=np.array([str(folder / image["file"]) for image in images], dtype=object),
            sizes=np.array([(image["width"], image["height"]) for image in images], np.float32).reshape(-1, 2),
            object_counts=counts,
            boxes=np.array([box for image in images for box in image["boxes"]], np.float32).reshape(counts.sum(), 4),
            labels=_labels([name for image in images for name in image["labels"]], vocabulary.classes, "classes"),
            relations=Relations.hard(pairs, predicates),
        )
    )


def _labels(names: list[str], known: tuple[str, ...], section: str) -> np.ndarray:
    labels = {name: label for label, name in enumerate(known)}
    for name in names:
        if name not in labels:
            raise UserError(f"{name!r} is not among its {section}")
    return np.array([labels[name] for name in names], np.int64)
