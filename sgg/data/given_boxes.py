"""Boxes for loose images, from a COCO annotations file or a COCO results file."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any
from unicodedata import normalize

import numpy as np

from sgg.data import coco
from sgg.data.validation import MALFORMED
from sgg.errors import UserError, blame
from sgg.files import read_json


@dataclass(frozen=True)
class GivenBoxes:
    boxes: np.ndarray  # [N, 4] corners
    labels: list[str]  # a class's name, or what stood in its place
    scores: list[float]
    size: tuple[float, float] | None  # of the image, if the file lists it


def read_given_boxes(path: Path, images: Sequence[Path], class_names: Mapping[str, str]) -> list[GivenBoxes]:
    """The boxes of each image. `class_names` are by category id, for a file that lists no categories.

    Annotations name their images by file name. Results have only an image_id, which must be the file's name or stem.
    """
    document = read_json(path)
    with blame(path, *MALFORMED):
        document = {"annotations": document} if isinstance(document, list) else document
        records = defaultdict(list)
        for record in document["annotations"]:
            records[_key(record["image_id"])].append(record)
        listed = _listed(document["images"], images) if "images" in document else _by_name(records, images)
        names = {_key(entry["id"]): str(entry["name"]) for entry in document.get("categories", [])} or class_names
        return [_boxes(records[_key(entry["id"])], entry, names) for entry in listed]


def _key(value: object) -> str:
    return normalize("NFC", str(coco.as_id(value)))


def _listed(entries: coco.Records, images: Sequence[Path]) -> coco.Records:
    by_name = defaultdict(list)
    for entry in entries:
        by_name[_key(PureWindowsPath(entry["file_name"]).name)].append(entry)  # it splits at either slash
    for image in images:
        if len(by_name[_key(image.name)]) != 1:
            raise UserError(f"it lists {len(by_name[_key(image.name)]) or 'no'} images named {image.name}")
    return [by_name[_key(image.name)][0] for image in images]


def _by_name(records: Mapping[str, coco.Records], images: Sequence[Path]) -> coco.Records:
    """A detector lists nothing for an image in which it found nothing."""
    ids = [_key(image.name) if _key(image.name) in records else _key(image.stem) for image in images]
    if records and not records.keys() & ids:
        raise UserError(f"no image_id in it is the name or the stem of an image, such as {images[0].name}")
    return [{"id": image_id} for image_id in ids]


def _boxes(records: coco.Records, image: Mapping[str, Any], names: Mapping[str, str]) -> GivenBoxes:
    categories = [_key(record.get("category_id")) for record in records]
    return GivenBoxes(
        boxes=coco.corners(records, "annotations", np.float64),
        labels=[names.get(key, f"category_id {key}") for key in categories],
        scores=[float(record.get("score", 1)) for record in records],
        size=(float(image["width"]), float(image["height"])) if image.get("width") else None,
    )
