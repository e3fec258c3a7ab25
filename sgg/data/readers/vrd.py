"""VRD as it is downloaded (Lu et al., 2016): json_dataset.zip unpacked, beside the photos of sg_dataset.zip."""

from pathlib import Path
from typing import Any

import numpy as np

from sgg.config import Config
from sgg.data.dataset import Dataset
from sgg.data.images import header_sizes
from sgg.data.readers.box_forms import require_plausible
from sgg.data.readers.records import name_at, read_splits
from sgg.data.readers.splits import dataset_with_ids_from_zero
from sgg.data.readers.validation import MALFORMED
from sgg.errors import UserError, blame
from sgg.files import read_json
from sgg.registry import register_dataset

_SPLITS = ("train", "test")


def is_in(folder: Path) -> bool:
    return any((folder / f"annotations_{split}.json").exists() for split in _SPLITS)


@register_dataset("vrd", layout="VRD's files (annotations_train.json)", recognises=is_in)
def read(cfg: Config, folder: Path) -> Dataset:
    names = {"classes": read_json(folder / "objects.json"), "predicates": read_json(folder / "predicates.json")}
    splits = [split for split in _SPLITS if (folder / f"annotations_{split}.json").exists()]
    document = names | {split: _images(folder, split, names) for split in splits}
    return dataset_with_ids_from_zero(cfg, read_splits(folder, document))


def _images(folder: Path, split: str, names: dict[str, list[str]]) -> list[dict[str, Any]]:
    path, sizes_path = folder / f"annotations_{split}.json", folder / f"{split}_image_metadata.json"
    annotations, listed = read_json(path), read_json(sizes_path) if sizes_path.exists() else {}
    # By stem, since one photo has another ending than the annotations give it.
    photos = {
        file.stem: file for place in (folder, folder / "sg_dataset") for file in place.glob(f"sg_{split}_images/*")
    }
    images = []
    with blame(path, *MALFORMED):
        files = {name: photos.get(Path(name).stem, folder / f"sg_{split}_images" / name) for name in annotations}
        unlisted = [name for name in files if name not in listed]
        stored = dict(zip(unlisted, header_sizes([str(files[name]) for name in unlisted]), strict=True))
        for name, triplets in annotations.items():
            file = files[name]
            size = (listed[name]["width"], listed[name]["height"]) if name in listed else stored[name]
            if not size:
                raise UserError(f"it has no image sizes, and neither {file} nor {sizes_path.name} gives that of {name}")
            images.append({"file": file.absolute(), "width": size[0], "height": size[1], **_graph(triplets, names)})
        boxes = np.array([box for image in images for box in image["boxes"]], float).reshape(-1, 4)
        sizes = np.array([(image["width"], image["height"]) for image in images for _ in image["boxes"]], float)
        require_plausible(boxes, sizes.reshape(-1, 2), "VRD lists a box as top, bottom, left, right, in pixels")
    return images


def _graph(triplets: list[dict[str, Any]], names: dict[str, list[str]]) -> dict[str, Any]:
    """Each triplet repeats its two objects, so those of one class and one box are one object."""
    rows: dict[tuple[str, tuple[float, ...]], int] = {}

    def row_of(thing: dict[str, Any]) -> int:
        top, bottom, left, right = thing["bbox"]
        return rows.setdefault((name_at(names["classes"], thing["category"]), (left, top, right, bottom)), len(rows))

    relations = [
        (row_of(one["subject"]), name_at(names["predicates"], one["predicate"]), row_of(one["object"]))
        for one in triplets
    ]
    return {"labels": [label for label, _ in rows], "boxes": [box for _, box in rows], "relations": relations}
