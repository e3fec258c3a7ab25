"""RelTR's and EGTR's layout: train.json, val.json and test.json in plain COCO, and all triplets in rel.json."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from sgg.config import Config
from sgg.data.annotations import BACKGROUND
from sgg.data.dataset import Dataset
from sgg.data.readers import coco
from sgg.data.readers.coco import coco_dataset
from sgg.data.readers.ids import as_id
from sgg.data.readers.split_file import SPLITS
from sgg.data.readers.validation import MALFORMED
from sgg.errors import UserError, blame
from sgg.files import read_json
from sgg.registry import register_dataset

_TRIPLETS = "rel.json"
_BACKGROUNDS = (BACKGROUND, "background", "no_relation")


def is_in(folder: Path) -> bool:
    return (folder / _TRIPLETS).exists()


def documents(folder: Path) -> dict[str, dict[str, Any]]:
    triplets = read_json(folder / _TRIPLETS)
    return {split: _document(path, triplets) for split, path in _paths(folder).items()}


@register_dataset("rel_json", layout=f"RelTR's and EGTR's files ({_TRIPLETS})", recognises=is_in, documents=documents)
def read(cfg: Config, folder: Path) -> Dataset:
    places = {split: (f"{path} with {_TRIPLETS}", folder / "images") for split, path in _paths(folder).items()}
    if not places:
        raise UserError(f"{folder} has {_TRIPLETS}, but neither train.json nor test.json")
    return coco_dataset(cfg, documents(folder), places)


def _paths(folder: Path) -> dict[str, Path]:
    return {split: folder / f"{split}.json" for split in SPLITS if (folder / f"{split}.json").exists()}


def _document(path: Path, triplets: dict[str, Any]) -> dict[str, Any]:
    document = read_json(path)
    with blame(f"{path} with {_TRIPLETS}", *MALFORMED):
        return _with_relations(document, triplets.get(path.stem, {}), triplets["rel_categories"])


def _with_relations(document: dict[str, Any], triplets: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """The COCO form. A triplet counts its subject and object among its image's annotations, in the file's order."""
    box_ids = defaultdict(list)
    for box in document.get("annotations", []):
        box_ids[as_id(box["image_id"])].append(box["id"])
    by_image = {as_id(image_id): listed for image_id, listed in triplets.items()}
    image_ids, relations = [as_id(image["id"]) for image in document["images"]], []
    if by_image and by_image.keys().isdisjoint(image_ids):
        raise UserError(f"its triplets are for none of the images, but for others such as {next(iter(by_image))}")
    for image_id in image_ids:
        boxes = box_ids[image_id]
        for subject, object_, predicate in by_image.get(image_id, []):
            if not (0 <= subject < len(boxes) and 0 <= object_ < len(boxes)):
                raise UserError(f"a relation of image {image_id} names a box that the image does not have")
            ends = {"subject_id": boxes[subject], "object_id": boxes[object_]}
            relations.append({"image_id": image_id, **ends, "predicate_id": predicate})
    # Visual Genome's list starts with the background. Open Images' has none, and uses predicate 0.
    predicates = [{"id": place, "name": name} for place, name in enumerate(names) if place or name not in _BACKGROUNDS]
    return document | {"rel_categories": predicates, "rel_annotations": relations, coco.IGNORE_EXIF: True}
