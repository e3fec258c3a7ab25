"""Visual Genome's and GQA's own scene graphs, whose names are free text, cut down to the commonest names."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sgg.config import Config, Setting, Work, section
from sgg.config.schema import POSITIVE
from sgg.data.dataset import Dataset
from sgg.data.readers import gqa200, vg150
from sgg.data.readers.coco import IGNORE_EXIF
from sgg.data.readers.ids import as_id
from sgg.data.readers.records import read_splits
from sgg.data.readers.splits import dataset_of, labelled_images
from sgg.data.readers.validation import MALFORMED
from sgg.errors import UserError, blame
from sgg.files import read_json
from sgg.registry import register_dataset

SETTINGS = section(
    "DATASETS.COMMONEST",
    Work.DATA,
    CLASSES=Setting(150, "how many classes to keep of Visual Genome's or GQA's own scene graphs", POSITIVE),
    PREDICATES=Setting(50, "how many of their predicates to keep", POSITIVE),
)

_GENOME_FILE, _GENOME_TRAIN_SHARE = "scene_graphs.json", 0.7
# GQA publishes no graphs of its test set.
_GQA_FILES = {"train": "train_sceneGraphs.json", "test": "val_sceneGraphs.json"}

Image = dict[str, Any]


def has_genome_graphs(folder: Path) -> bool:
    return (folder / _GENOME_FILE).exists() and not vg150.is_in(folder)


def has_gqa_graphs(folder: Path) -> bool:
    return (folder / _GQA_FILES["train"]).exists() and not gqa200.is_in(folder)


@register_dataset("visual_genome", SETTINGS, layout=f"Visual Genome's {_GENOME_FILE}", recognises=has_genome_graphs)
def read_genome(cfg: Config, folder: Path) -> Dataset:
    listed, graphs = read_json(folder / "image_data.json"), read_json(folder / _GENOME_FILE)
    with blame(folder / "image_data.json", *MALFORMED):
        ids, files, sizes = vg150.find_images(folder.absolute(), listed, is_visual_genome=True)
        rows = {as_id(image_id): row for row, image_id in enumerate(ids.tolist())}
    images = []
    with blame(folder / _GENOME_FILE, *MALFORMED):
        for graph in graphs:
            if (row := rows.get(as_id(graph["image_id"]))) is None:
                raise UserError(f"image {graph['image_id']} is not in image_data.json")
            objects = {thing["object_id"]: (_first_name(thing["names"]), thing) for thing in graph["objects"]}
            relations = graph.get("relationships", [])
            triplets = [(one["subject_id"], one["predicate"], one["object_id"]) for one in relations]
            # A file of the listed shape is a resized copy. One of another shape was listed wrongly.
            size, listed_size = sizes[row].tolist(), (listed[row]["width"], listed[row]["height"])
            scale = size[0] / float(listed_size[0]) if vg150.have_one_shape(size, listed_size) else 1
            images.append(_image(Path(files[row]), size, objects, triplets, scale))
    cut = round(_GENOME_TRAIN_SHARE * len(images))
    broken = list(map(str, vg150.CORRUPT_IMAGES))
    return _with_commonest_names(cfg, folder, {"train": images[:cut], "test": images[cut:]}, broken)


@register_dataset("gqa", SETTINGS, layout=f"GQA's {_GQA_FILES['train']}", recognises=has_gqa_graphs)
def read_gqa(cfg: Config, folder: Path) -> Dataset:
    files = {split: name for split, name in _GQA_FILES.items() if split == "train" or (folder / name).exists()}
    splits: dict[str, list[Image]] = {split: [] for split in files}
    for split, name in files.items():
        graphs = read_json(folder / name)
        with blame(folder / name, *MALFORMED):
            for image_id, graph in graphs.items():
                things = graph["objects"].items()
                objects = {key: (thing["name"], thing) for key, thing in things}
                triplets = [
                    (key, one["name"], one["object"]) for key, thing in things for one in thing.get("relations", [])
                ]
                size = graph["width"], graph["height"]
                splits[split].append(_image(Path("images", f"{image_id}.jpg"), size, objects, triplets))
    return _with_commonest_names(cfg, folder, splits)


def _image(
    file: Path,
    size: Sequence[float],
    objects: Mapping[Any, tuple[str, Any]],
    triplets: Iterable[tuple[Any, str, Any]],
    scale: float = 1,
) -> Image:
    """Its objects are still by id. Names are lower case with single spaces, since "ON" and "on " are one predicate."""
    return {
        "file": file,
        "size": size,
        "objects": {as_id(key): (_tidied(name), _corners(box, scale)) for key, (name, box) in objects.items()},
        "triplets": [(as_id(subject), _tidied(name), as_id(object_)) for subject, name, object_ in triplets],
    }


def _first_name(names: str | list[str]) -> str:
    return names if isinstance(names, str) else next(iter(names), "")


def _tidied(name: str) -> str:
    return " ".join(name.lower().split())


def _corners(box: Mapping[str, float], scale: float) -> tuple[float, ...]:
    return scale * box["x"], scale * box["y"], scale * (box["x"] + box["w"]), scale * (box["y"] + box["h"])


def _with_commonest_names(
    cfg: Config, folder: Path, splits: Mapping[str, list[Image]], broken: Sequence[str] = ()
) -> Dataset:
    """They are counted on train alone: first the classes, then the predicates between objects of those."""
    train, kept = splits["train"], cfg.DATASETS.COMMONEST
    classes = _commonest((name for image in train for name, _ in image["objects"].values()), kept.CLASSES)
    predicates = _commonest(
        (name for image in train for _, name, _ in _record(image, classes)["relations"]), kept.PREDICATES
    )
    data: dict[str, Any] = {"classes": sorted(classes), "predicates": sorted(predicates), IGNORE_EXIF: True}
    cut = {}
    for split, images in splits.items():
        data[split] = [_record(image, classes) for image in images]
        for record in data[split]:
            record["relations"] = [relation for relation in record["relations"] if relation[1] in predicates]
        listed = sum(len(image["triplets"]) for image in images)
        cut[split] = listed - sum(len(record["relations"]) for record in data[split]), listed
    usable = {name: part.only(~np.isin(part.image_ids, broken)) for name, part in read_splits(folder, data).items()}
    return replace(dataset_of(cfg, labelled_images(cfg, usable)), cut_relations=cut)


def _commonest(names: Iterable[str], count: int) -> set[str]:
    counts = Counter(filter(None, names))
    return set(sorted(counts, key=lambda name: (-counts[name], name))[:count])


def _record(image: Image, classes: set[str]) -> Image:
    """With the objects of `classes` alone. A relation whose object is not listed is skipped, as the makers do."""
    objects = {key: thing for key, thing in image["objects"].items() if thing[0] in classes}
    rows = {key: row for row, key in enumerate(objects)}
    return {
        "file": image["file"],
        "width": image["size"][0],
        "height": image["size"][1],
        "labels": [name for name, _ in objects.values()],
        "boxes": [box for _, box in objects.values()],
        "relations": [
            (rows[subject], name, rows[object_])
            for subject, name, object_ in image["triplets"]
            if subject in rows and object_ in rows
        ],
    }
