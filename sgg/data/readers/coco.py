"""The COCO form: COCO's JSON plus `rel_categories` and `rel_annotations`."""

import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count, repeat
from operator import itemgetter
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from sgg.config import Config
from sgg.data.annotations import BACKGROUND, Annotations, Origin, Relations, Vocabulary, is_name
from sgg.data.dataset import Dataset
from sgg.data.images import header_sizes
from sgg.data.readers.box_forms import BoxFormat, from_corners, to_corners
from sgg.data.readers.ids import Id, as_id
from sgg.data.readers.splits import UNSPLIT_SETTINGS, carve_test, dataset_of
from sgg.data.readers.validation import MALFORMED, require_usable, with_corners_in_order
from sgg.errors import UserError, blame, some_of
from sgg.files import read_json, relative_paths, start_of, write_json
from sgg.registry import register_dataset

FILE_NAME = "_annotations.coco.json"
IGNORE_EXIF = "ignore_exif"  # a key of the file, for boxes that were drawn on the pixels as they are stored
UNSPLIT = "unsplit"  # a key of a file that lies alone in its folder, and holds the training images too
SPLIT_FOLDERS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}
# Each list of labelled records, the key of their label, and the list that names it.
LABELS = (("annotations", "category_id", "categories"), ("rel_annotations", "predicate_id", "rel_categories"))
Records = list[dict[str, Any]]

logger = logging.getLogger(__name__)


def split_files(folder: Path) -> dict[str, Path]:
    """The file of each split that `folder` has. One that lies in the folder itself is a test split alone."""
    files: dict[str, Path] = {}
    for split, names in SPLIT_FOLDERS.items():
        places = [folder / name for name in names if (folder / name).is_dir()]
        if split == "test":  # many sets publish their test images without labels
            places = [place for place in places if any(place.glob("*.json"))]
        listed = [place for place in places if (place / FILE_NAME).exists()] or places
        if len({place.resolve() for place in listed}) > 1:
            raise UserError(f"{listed[0]} and {listed[1]} would both be the {split} split; keep one")
        if listed:
            files[split] = listed[0] / FILE_NAME
    if not files and (folder / FILE_NAME).exists():
        return {"test": folder / FILE_NAME}
    return files


def images_folder(path: Path, document: dict[str, Any]) -> Path:
    """Where the file names in the `document` at `path` start."""
    with suppress(*MALFORMED):  # reading it will name the damage
        return start_of(document["images"][0]["file_name"], path.parent)
    return path.parent


def read_coco(path: Path) -> tuple[Annotations, dict[Id, int]]:
    """One split, and the label of each category id."""
    splits, class_ids = parse_splits({"": read_json(path)}, {"": (path, path.parent)}, BoxFormat())
    return splits[""], class_ids


def coco_dataset(
    cfg: Config,
    documents: dict[str, dict[str, Any]],
    places: Mapping[str, tuple[object, Path]],
    *,
    unsplit: bool = False,
) -> Dataset:
    """Of each split's document in the COCO form. `places` has its file and the folder of its images.

    Of `unsplit` data, the document of train has the test images too.
    """
    splits, class_ids = parse_splits(documents, places, BoxFormat(cfg.DATASETS.BOX_FORMAT))
    data = dataset_of(cfg, carve_test(splits["train"], cfg.DATASETS.TEST_SHARE) if unsplit else splits, class_ids)
    roots = tuple(str(folder) for _, folder in places.values())
    return replace(data, box_format=cfg.DATASETS.BOX_FORMAT, image_roots=roots)


def parse_splits(
    documents: dict[str, dict[str, Any]], places: Mapping[str, tuple[object, Path]], box_format: BoxFormat
) -> tuple[dict[str, Annotations], dict[Id, int]]:
    """Each split, and the label of each category id of the first. `places` has each one's file and images' folder.

    Categories are matched by name. It empties `documents`, which take far more memory than the result.
    """
    first = next(iter(documents.values()))
    for name, document in documents.items():
        with blame(places[name][0], *MALFORMED):
            if added := complete(document, first):
                logger.warning("%s uses names that the training split lacks: %s", places[name][0], some_of(added))
    with blame(places[next(iter(documents))][0], *MALFORMED):
        vocabulary = _vocabulary(first)
    class_ids, splits = _labels_by_id(first, "categories", vocabulary.classes), {}
    del first
    for name in list(documents):
        (source, folder), document = places[name], documents.pop(name)
        with blame(source, *MALFORMED):
            own_format = box_format.of_file(document)
            split = _parse(document, folder, vocabulary, own_format)
            require_usable(split)
            own_format.require_fit(split.boxes, split.sizes[split.object_images], source)
            splits[name] = with_corners_in_order(split)
    return splits, class_ids


def complete(document: dict[str, Any], first: dict[str, Any]) -> list[str]:
    """Fill in the lists that a split's file leaves out, and add to the `first` split's the names that only it uses.

    Gives those names. Each keeps its id if that is free, so that it is as if the first file had listed it.
    """
    if "rel_categories" not in document and "rel_annotations" not in document:
        # Plain COCO, for a detector. A crowd's box is around many objects, so none is trained to find it.
        boxes = document.get("annotations", [])
        document["annotations"] = [box for box in boxes if box.get("iscrowd") not in (1, "1")]
    added: list[str] = []
    for section, key, categories in LABELS:
        records = document[section] = [] if document.get(section) is None else document[section]
        if document.get(categories) in (None, []):
            document[categories] = first.get(categories, [])
        known, listed = category_names(first, categories), category_names(document, categories)
        names = set(known.values())
        unknown = {own: name for own, name in listed.items() if name not in names}
        used = set(_ids(records, key)) if unknown else set()
        free_ids = count(1 + max((own for own in (*known, *listed) if isinstance(own, int)), default=0))
        new = {name: own for own, name in unknown.items() if own in used}
        unlisted = {_loosely(name): name for name in names - set(listed.values())}
        for name in new:
            if twin := unlisted.get(_loosely(name)):
                raise UserError(f"its {name!r} is {twin!r} in the training split; spell them alike")
        if new:
            kept = category_records(first, categories)
            taken = set(_ids(kept, "id"))
            ids = [next(free_ids) if own in taken else own for own in new.values()]
            first[categories] = kept + [{"id": own, "name": name} for own, name in zip(ids, new, strict=True)]
            added += map(repr, new)
    return added


def _loosely(name: str) -> str:
    return normalize("NFC", name).strip().casefold()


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
            bbox=from_corners(split.boxes, "xywh").tolist(),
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


def corners(records: Records, section: str, box_format: BoxFormat, dtype: type = np.float32) -> np.ndarray:
    """[N, 4] from each record's `bbox`."""
    listed = list(map(itemgetter("bbox"), records))
    for position, box in enumerate(listed):
        if type(box) is not list or len(box) != 4:
            raise UserError(f"{_describe(records, position, section)} has a bbox that is not a list of four numbers")
    with blame(f"a bbox in {section}"):
        boxes: np.ndarray = np.fromiter(chain.from_iterable(listed), dtype, 4 * len(listed)).reshape(-1, 4)
    return to_corners(boxes, box_format.name)


def _sizes(images: Records, files: list[str], ignores_exif: bool) -> np.ndarray:
    """[I, 2] the listed sizes, or else those of the files. Converters that do not know a size write null or 0."""
    sizes = [(one["width"], one["height"]) if one.get("width") or one.get("height") else () for one in images]
    rows = [row for row, size in enumerate(sizes) if not size]
    for row, stored in zip(rows, header_sizes([files[row] for row in rows], upright=not ignores_exif), strict=True):
        if not stored:
            raise UserError(f"image {images[row]['id']} has no width and height, and {files[row]} does not give them")
        sizes[row] = stored[0], stored[1]
    return np.array(sizes, np.float32).reshape(-1, 2)


def _parse(document: dict[str, Any], folder: Path, vocabulary: Vocabulary, box_format: BoxFormat) -> Annotations:
    images, objects, relations = document["images"], document["annotations"], document["rel_annotations"]
    class_ids = _labels_by_id(document, "categories", vocabulary.classes)
    predicate_ids = _labels_by_id(document, "rel_categories", vocabulary.predicates)

    place, ignores_exif = str(folder), document.get(IGNORE_EXIF) is True
    files = [os.path.join(place, image["file_name"].replace("\\", "/")) for image in images]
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
    labelled.origins[list(map(is_unchecked, relations))] = Origin.MINED
    return Annotations(
        vocabulary=vocabulary,
        image_ids=np.array([str(image_id) for image_id in image_rows], dtype=str),
        files=np.array(files, dtype=object),
        sizes=_sizes(images, files, ignores_exif),
        object_counts=np.bincount(object_images, minlength=len(images)),
        boxes=corners(objects, "annotations", box_format)[by_image],
        labels=look_up(objects, "category_id", class_ids, "annotations")[by_image],
        relations=labelled[np.argsort(relation_images, kind="stable")],
        ignores_exif=ignores_exif,
    )


def is_unchecked(record: dict[str, Any]) -> bool:
    """Whether a model gave this label, and no person has accepted it."""
    return record.get("origin") == "mined" and record.get("reviewed") is not True


def category_records(document: dict[str, Any], section: str) -> Records:
    records = document[section]
    if not isinstance(records, list):
        raise UserError(f"{section} is not a list")
    if section == "rel_categories" and not any(isinstance(record, dict) and "id" in record for record in records):
        # As in SGG-Benchmark they count from 1, unless the list starts with the background.
        listed = [record.get("name") if isinstance(record, dict) else record for record in records]
        first_id = 0 if listed and _is_background(0, str(listed[0])) else 1
        return [{"id": key, "name": name} for key, name in enumerate(listed, first_id)]
    return records


def category_names(document: dict[str, Any], section: str) -> dict[Id, str]:
    """Names by rising id, without a listed background."""
    records = category_records(document, section)
    rows = _rows_by_id(records, section)
    for position, record in enumerate(records):
        if not is_name(record.get("name")):
            raise UserError(f"{_describe(records, position, section)} has no name")
    names = {key: str(records[rows[key]]["name"]) for key in sorted(rows, key=lambda key: (isinstance(key, str), key))}
    return {key: name for key, name in names.items() if not _is_background(key, name)}


def _is_background(key: Id, name: str) -> bool:
    return name == BACKGROUND or (key, name.lower()) == (0, "background")


def _vocabulary(document: dict[str, Any]) -> Vocabulary:
    names = (category_names(document, categories).values() for _, _, categories in LABELS)
    return Vocabulary.of(*(dict.fromkeys([BACKGROUND, *listed]) for listed in names))


def _labels_by_id(document: dict[str, Any], section: str, names: tuple[str, ...]) -> dict[Id, int]:
    """A category that is not among the `names` is one that no split uses."""
    labels = {name: label for label, name in enumerate(names)}
    return {key: labels[name] for key, name in category_names(document, section).items() if name in labels}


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


def is_in(folder: Path) -> bool:
    return any(file.exists() for file in split_files(folder).values())


def documents(folder: Path) -> dict[str, dict[str, Any]]:
    return _files_and_documents(folder)[1]


@register_dataset(
    "coco", UNSPLIT_SETTINGS, layout=f"the COCO form (train/{FILE_NAME})", recognises=is_in, documents=documents
)
def read(cfg: Config, folder: Path) -> Dataset:
    files, contents = _files_and_documents(folder)
    places = {split: (path, images_folder(path, contents[split])) for split, path in files.items()}
    data = coco_dataset(cfg, contents, places, unsplit=files.get("train") == folder / FILE_NAME)
    if unchecked := int((data.test.relations.origins == Origin.MINED).sum()):
        logger.warning(
            "%d of the %d test relations are a model's that no person has checked, so scores measure agreement with it",
            unchecked,
            len(data.test.relations),
        )
    return data


def _files_and_documents(folder: Path) -> tuple[dict[str, Path], dict[str, dict[str, Any]]]:
    files = split_files(folder) or {"train": folder / "train" / FILE_NAME}
    contents = {split: read_json(path) for split, path in files.items()}
    with suppress(*MALFORMED):  # reading it will name the damage
        if files["test"] == folder / FILE_NAME and contents["test"][UNSPLIT] is True:
            return {"train": files["test"]}, {"train": contents["test"]}
    return files, contents
