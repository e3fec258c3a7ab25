"""PSG (Yang et al., 2022), by the boxes of its things and its stuff. The masks are not read."""

import logging
from pathlib import Path
from typing import Any

from sgg.config import Config
from sgg.data.dataset import Dataset
from sgg.data.readers.ids import as_id
from sgg.data.readers.records import name_at, read_splits
from sgg.data.readers.splits import dataset_with_ids_from_zero
from sgg.data.readers.validation import MALFORMED
from sgg.errors import UserError, blame
from sgg.files import read_json
from sgg.registry import register_dataset

_FILE_NAME = "psg.json"

logger = logging.getLogger(__name__)


def is_in(folder: Path) -> bool:
    return (folder / _FILE_NAME).exists()


@register_dataset("psg", layout=f"PSG's file ({_FILE_NAME})", recognises=is_in)
def read(cfg: Config, folder: Path) -> Dataset:
    """As its makers' loader does, it leaves out the repeats of a triplet."""
    document = read_json(folder / _FILE_NAME)
    with blame(folder / _FILE_NAME, *MALFORMED):
        classes, predicates = [*document["thing_classes"], *document["stuff_classes"]], document["predicate_classes"]
        test_ids = set(map(as_id, document["test_image_ids"]))
        data: dict[str, Any] = {"classes": classes, "predicates": predicates, "train": [], "test": []}
        for image in document["data"]:
            triplets = dict.fromkeys(map(tuple, image.get("relations", [])))
            record = {
                "id": as_id(image["image_id"]),
                "file": Path("coco", image["file_name"]),
                "width": image["width"],
                "height": image["height"],
                "boxes": [thing["bbox"] for thing in image["annotations"]],
                "labels": [name_at(classes, thing["category_id"]) for thing in image["annotations"]],
                "relations": [(subject, name_at(predicates, label), object_) for subject, object_, label in triplets],
            }
            data["test" if record["id"] in test_ids else "train"].append(record)
        if unknown := test_ids - {record["id"] for record in data["test"]}:
            if not data["test"]:
                raise UserError(f"its test_image_ids, such as {min(map(str, unknown))}, are no image's id")
            logger.warning("%s lacks %d of the images in its test_image_ids", folder / _FILE_NAME, len(unknown))
    return dataset_with_ids_from_zero(cfg, read_splits(folder, data))
