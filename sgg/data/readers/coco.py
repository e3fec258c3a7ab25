"""The COCO form: COCO's JSON plus `rel_categories` and `rel_annotations`."""

import os
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, repeat
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from sgg.data.annotations import BACKGROUND, Annotations, Origin, Relations, Vocabulary, is_name
from sgg.data.readers.box_forms import BoxForm
from sgg.data.readers.ids import Id, as_id
from sgg.data.readers.validation import MALFORMED, validated
from sgg.errors import UserError, blame
from sgg.files import read_json, relative_paths, write_json

FILE_NAME = "_annotations.coco.json"
IGNORE_EXIF = "ignore_exif"  # a key of the file, for boxes that were drawn on the pixels as they are stored
_FOLDERS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}
Records = list[dict[str, Any]]


def split_files(folder: Path) -> dict[str, Path]:
    """The file of each split that `folder` has. One that lies in the folder itself is a test split alone."""
    files: dict[str, Path] = {}
    for split, names in _FOLDERS.items():
        places = [folder / name for name in names if (folder / name).is_dir()]
        listed = [place for place in places if (place / FILE_NAME).exists()] or places
        if len({place.resolve() for place in listed}) > 1:
            raise UserError(f"{listed[0]} and {listed[1]} would both be the {split} split; keep one")
        if listed:
            files[split] = listed[0] / FILE_NAME
    if not files and (folder / FILE_NAME).exists():
        return {"test": folder / FILE_NAME}
    return files


def read_coco(path: Path, vocabulary: Vocabulary | None = None) -> tuple[Annotations, dict[Id, int]]:
    """One split, and the label of each category id. Categories are matched to a given `vocabulary` by name."""
    document = read_json(path)
    with blame(path, *MALFORMED):
        return parse_coco(document, path.parent, vocabulary)


def read_splits(
    names: Iterable[str], read: Callable[[str, Vocabulary | None], tuple[Annotations, dict[Id, int]]]
) -> tuple[dict[str, Annotations], dict[Id, int]]:
    """The named splits, each from `read`. The first one's file gives the vocabulary and the category ids."""
    first, *others = names
    split, class_ids = read(first, None)
    return {first: split} | {name: read(name, split.vocabulary)[0] for name in others}, class_ids


def parse_coco(
    document: dict[str, Any], folder: Path, vocabulary: Vocabulary | None = None
) -> tuple[Annotations, dict[Id, int]]:
    """As `read_coco`, for the contents of a file whose images lie in `folder`."""
    if "rel_categories" not in document and "rel_annotations" not in document:
        # Plain COCO, for a detector. A crowd's box is around many objects, so none is trained to find it.
        objects = [box for box in document["annotations"] if box.get("iscrowd") not in (1, "1")]
        document = document | {"annotations": objects, "rel_categories": [], "rel_annotations": []}
    classes, predicates = category_names(document, "categories"), category_names(document, "rel_categories")
    vocabulary = vocabulary or Vocabulary.of(
        *(dict.fromkeys([BACKGROUND, *names.values()]) for names in (classes, predicates))
    )
    class_ids = _labels_by_id(classes, vocabulary.classes, (box["category_id"] for box in document["annotations"]))
    used = (relation["predicate_id"] for relation in document["rel_annotations"])
    predicate_ids = _labels_by_id(predicates, vocabulary.predicates, used)
    return validated(_parse(document, folder, vocabulary, class_ids, predicate_ids), BoxForm.XYWH), class_ids


def write_coco(path: Path, split: Annotations) -> None:
    write_json(path, as_document(split, path.parent), indent=None)


def as_document(split: Annotations, folder: Path, class_ids: Mapping[Id, int] | None = None) -> dict[str, Any]:
    """The split as a file in `folder` would hold it. Images stay where they are, and keep their ids, as do classes."""
    names, image_ids = split.vocabulary, [as_id(name) for name in split.image_ids.tolist()]
    ids: dict[int, Id] = {label: label for label in range(1, len(names.classes))}
    ids |= {label: key for key, label in (class_ids or {}).items()}
    files, sizes = relative_paths(split.files, folder), split.sizes.astype(int).tolist()
    relations = _numbered(
        image_id=[image_ids[row] for row in split.relation_images],
        subject_id=split.relations.pairs[:, 0].tolist(),
        object_id=split.relations.pairs[:, 1].tolist(),
        predicate_id=split.relations.predicates.tolist(),
    )
    document: dict[str, Any] = {
        "categories": [{"id": key, "name": names.classes[label]} for label, key in ids.items()],
        "rel_categories": _numbered(name=names.predicates)[1:],
        "images": [
            {"id": key, "file_name": file, "width": width, "height": height}
            for key, file, (width, height) in zip(image_ids, files, sizes, strict=True)
        ],
        "annotations": _numbered(
            image_id=[image_ids[row] for row in split.object_images],
            category_id=[ids[label] for label in split.labels.tolist()],
            bbox=BoxForm.XYWH.numbers(split.boxes).tolist(),
        ),
        "rel_annotations": relations,
    }
    return document | {IGNORE_EXIF: True} if split.ignores_exif else document


def _ids(records: Records, key: str) -> list[Id]:
    values = list(map(itemgetter(key), records))
    return values if set(map(type, values)) <= {int} else list(map(as_id, values))


def look_up(records: Records, key: str, rows: Mapping[Id, int], section: str) -> np.ndarray:
    """Follow the id under `key` of every record."""
    found = np.fromiter(map(rows.get, _ids(records, key), repeat(-1)), np.int64, len(records))
    if (found < 0).any():
        position = int(found.argmin())
        raise UserError(
            f"{_describe(records, position, section)} has {key} {records[position][key]!r}, which is unknown"
        )
    return found


def corners(records: Records, section: str, dtype: type = np.float32) -> np.ndarray:
    """[N, 4] from each record's `bbox` of x, y, width and height."""
    listed = list(map(itemgetter("bbox"), records))
    for position, box in enumerate(listed):
        if type(box) is not list or len(box) != 4:
            raise UserError(f"{_describe(records, position, section)} has a bbox that is not [x, y, width, height]")
    with blame(f"a bbox in {section}"):
        boxes: np.ndarray = np.fromiter(chain.from_iterable(listed), dtype, 4 * len(listed)).reshape(-1, 4)
    return BoxForm.XYWH.corners(boxes)


def _parse(
    document: dict[str, Any],
    folder: Path,
    vocabulary: Vocabulary,
    class_ids: dict[Id, int],
    predicate_ids: dict[Id, int],
) -> Annotations:
    images, objects, relations = document["images"], document["annotations"], document["rel_annotations"]

    place = str(folder)
    image_rows = _rows_by_id(images, "images")
    object_images = look_up(objects, "image_id", image_rows, "annotations")
    object_rows = _rows_by_id(objects, "annotations")
    pairs = np.stack(
        [look_up(relations, end, object_rows, "rel_annotations") for end in ("subject_id", "object_id")], 1
    )
    relation_images = look_up(relations, "image_id", image_rows, "rel_annotations")
    strays = np.argwhere(object_images[pairs] != relation_images[:, None])
    if len(strays):
        position, end = strays[0]
        box = objects[pairs[position, end]]["id"]
        raise UserError(f"{_describe(relations, position, 'rel_annotations')} names box {box!r} of another image")

    by_image = np.argsort(object_images, kind="stable")
    labelled = Relations.hard(
        np.argsort(by_image)[pairs],
        look_up(relations, "predicate_id", predicate_ids, "rel_annotations"),
    )
    is_mined = [relation.get("origin") == "mined" and relation.get("reviewed") is not True for relation in relations]
    labelled.origins[is_mined] = Origin.MINED
    return Annotations(
        vocabulary=vocabulary,
        image_ids=np.array([str(image_id) for image_id in image_rows], dtype=str),
        files=np.array([os.path.join(place, image["file_name"].replace("\\", "/")) for image in images], dtype=object),
        sizes=np.array([(image["width"], image["height"]) for image in images], dtype=np.float32).reshape(-1, 2),
        object_counts=np.bincount(object_images, minlength=len(images)),
        boxes=corners(objects, "annotations")[by_image],
        labels=look_up(objects, "category_id", class_ids, "annotations")[by_image],
        relations=labelled[np.argsort(relation_images, kind="stable")],
        ignores_exif=document.get(IGNORE_EXIF) is True,
    )


def category_names(document: dict[str, Any], section: str) -> dict[Id, str]:
    """Names by rising id, without a listed background."""
    records = document[section]
    if not isinstance(records, list):
        raise UserError(f"{section} is not a list")
    if section == "rel_categories" and not any(isinstance(record, dict) and "id" in record for record in records):
        # As in SGG-Benchmark they count from 1, unless the list starts with the background.
        listed = [record.get("name") if isinstance(record, dict) else record for record in records]
        first_id = 0 if listed and _is_background(0, str(listed[0])) else 1
        records = [{"id": key, "name": name} for key, name in enumerate(listed, first_id)]
    rows = _rows_by_id(records, section)
    for position, record in enumerate(records):
        if not is_name(record.get("name")):
            raise UserError(f"{_describe(records, position, section)} has no name")
    names = {key: str(records[rows[key]]["name"]) for key in sorted(rows, key=lambda key: (isinstance(key, str), key))}
    return {key: name for key, name in names.items() if not _is_background(key, name)}


def _is_background(key: Id, name: str) -> bool:
    return name == BACKGROUND or (key, name.lower()) == (0, "background")


def _labels_by_id(listed: dict[Id, str], names: tuple[str, ...], used: Iterable[Any]) -> dict[Id, int]:
    """A category that the training split lacks is harmless unless its id is `used`."""
    labels = {name: label for label, name in enumerate(names)}
    unknown = [key for key, name in listed.items() if name not in labels]
    used_ids = set(map(as_id, used)) if unknown else set()
    for key in unknown:
        if key in used_ids:
            raise UserError(f"the category {listed[key]!r} is not among those of the training split")
    return {key: labels[name] for key, name in listed.items() if name in labels}


def _rows_by_id(records: Records, section: str) -> dict[Id, int]:
    ids = _ids(records, "id")
    rows = dict(zip(ids, range(len(ids)), strict=True))
    if len(rows) < len(ids):
        repeated = next(records[row] for row, key in enumerate(ids) if rows[key] != row)
        raise UserError(f"{section} has the id {repeated['id']!r} twice")
    return rows


def _describe(records: Records, position: int, section: str) -> str:
    record = records[position]
    return f"{section} entry with id {record['id']!r}" if "id" in record else f"{section} entry number {position + 1}"


def _numbered(**columns: Iterable[Any]) -> Records:
    rows = zip(*columns.values(), strict=True)
    return [{"id": number, **dict(zip(columns, row, strict=True))} for number, row in enumerate(rows)]
