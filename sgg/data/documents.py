"""A data set as COCO-form documents that can be edited: the user's own wherever it has them."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from sgg.data.annotations import Annotations
from sgg.data.dataset import Dataset
from sgg.data.readers import coco
from sgg.data.readers.box_forms import FILE_KEY, BoxFormat, from_corners
from sgg.data.readers.coco import Records
from sgg.data.readers.ids import Id, as_id
from sgg.data.readers.split_file import SPLITS
from sgg.errors import UserError
from sgg.files import collector_paused, relative_paths

Contents = dict[str, Any]

_IMAGE_KEYS = {"images": "id", "annotations": "image_id", "rel_annotations": "image_id"}  # by section


@dataclass(frozen=True)
class Document:
    """One split's file, with the record behind each row of its annotations."""

    split: Annotations
    contents: Contents
    first_free_id: int  # no relation of the data set has this id or a higher one

    @cached_property
    def images(self) -> Records:
        return self._by_row("images", len(self.split))

    @cached_property
    def boxes(self) -> Records:
        return self._by_row("annotations", len(self.split.labels))

    @cached_property
    def relations(self) -> Records:
        return self._by_row("rel_annotations", len(self.split.relations))

    @cached_property
    def predicate_names(self) -> dict[Id, str]:
        return coco.category_names(self.contents, "rel_categories")

    @cached_property
    def predicate_ids(self) -> dict[str, Id]:
        return _ids_by_name(self.predicate_names)

    def moved_to(self, folder: Path) -> Contents:
        """The contents for a file in `folder`, whose file names still lead to the images."""
        moved = {
            image["id"]: image | {"file_name": file}
            for image, file in zip(self.images, relative_paths(self.split.files, folder), strict=True)
            if not os.path.isabs(image["file_name"])
        }
        return self.contents | {"images": [moved.get(image["id"], image) for image in self.contents["images"]]}

    def _by_row(self, section: str, rows: int) -> Records:
        """Rows go image by image, and within an image in the order of the file."""
        by_image = defaultdict(list)
        for record in self.contents[section]:
            by_image[as_id(record[_IMAGE_KEYS[section]])].append(record)
        records = [record for image_id in self.split.image_ids.tolist() for record in by_image[as_id(image_id)]]
        if len(records) != rows:
            raise UserError(f"the data set's {section} changed during this run; run the command again")
        return records


@collector_paused()
def read_documents(data: Dataset, files: dict[str, Contents], *, dealt_anew: bool = False) -> dict[str, Document]:
    """By split. It takes over the `files` that `data` was read from, if any, perhaps through a split file."""
    for file in files.values():
        _number_relations(file)
        # The training file gains the names that only others use. Those stay as they are, unless they are joined.
        coco.complete(file if dealt_anew else dict(file), next(iter(files.values())))
        if data.box_format:  # so that the export is read rightly under any setting
            file[FILE_KEY] = BoxFormat(data.box_format).of_file(file).name
    if not files:
        contents = {name: _written_anew(data[name], data.class_ids) for name in SPLITS}
    elif dealt_anew:
        contents = _dealt_anew(files, data)
    else:
        # Validation may have been carved from the training file.
        whole = {name: file for name, file in files.items() if len(file["images"]) == len(data[name])}
        contents = {name: whole.get(name) or _of_images(files["train"], data[name]) for name in SPLITS}
    first_free_id = _first_free_id([*files.values(), *contents.values()], "rel_annotations")
    return {name: Document(data[name], contents[name], first_free_id) for name in SPLITS}


def _number_relations(file: Contents) -> None:
    """Those that have no id. A test split in plain COCO has no relations at all."""
    unnumbered = [relation for relation in file.get("rel_annotations", []) if relation.get("id") is None]
    for number, relation in enumerate(unnumbered, _first_free_id([file], "rel_annotations")):
        relation["id"] = number


def _written_anew(split: Annotations, class_ids: Mapping[Id, int]) -> Contents:
    contents: Contents = coco.as_document(split, Path(), class_ids) | {FILE_KEY: "xywh"}
    for record, relation_id in zip(contents["rel_annotations"], split.relations.ids.tolist(), strict=True):
        record["id"] = relation_id
    # An id such as 0012 is the number 12 to every reader, but keeps its spelling.
    spellings = {as_id(name): name for name in split.image_ids.tolist() if str(as_id(name)) != name}
    for section, key in _IMAGE_KEYS.items():
        for record in contents[section]:
            record[key] = spellings.get(record[key], record[key])
    return contents


def _of_images(contents: Contents, split: Annotations) -> Contents:
    """The records of the split's images, and all that belongs to no image."""
    images = set(map(as_id, split.image_ids.tolist()))
    return contents | {
        section: [record for record in contents[section] if as_id(record[key]) in images]
        for section, key in _IMAGE_KEYS.items()
    }


def _dealt_anew(files: dict[str, Contents], data: Dataset) -> dict[str, Contents]:
    """A split file's splits. Each joins records of several files, whose ids and categories need not agree."""
    _name_images_as_pooled(files, {image_id for name in SPLITS for image_id in data[name].image_ids.tolist()})
    for name, file in files.items():
        if name != "train":
            _use_categories_of(files["train"], file)
            _use_box_format_of(files["train"], file)
    free_ids = {section: count(_first_free_id(files.values(), section)) for section in _IMAGE_KEYS}
    dealt = {}
    for split in SPLITS:
        joined: Contents = files["train"] | {section: [] for section in _IMAGE_KEYS}
        for name, file in files.items():
            _join(joined, _of_images(file, data[split]), name, free_ids)
        dealt[split] = joined
    return dealt


def _name_images_as_pooled(files: dict[str, Contents], pooled_ids: set[str]) -> None:
    """If some image id occurs twice, the split file has put the name of its split in front of each."""
    ids = [as_id(image["id"]) for file in files.values() for image in file["images"]]
    if len(set(ids)) == len(ids):
        return
    for name, file in files.items():
        for section, key in _IMAGE_KEYS.items():
            for record in file[section]:
                own = as_id(record[key])
                carved = name == "train" and "val" not in files and f"val-{own}" in pooled_ids
                record[key] = f"{'val' if carved else name}-{own}"


def _use_categories_of(train: Contents, file: Contents) -> None:
    for section, key, categories in coco.LABELS:
        names, ids = coco.category_names(file, categories), _ids_by_name(coco.category_names(train, categories))
        for record in file[section]:
            record[key] = ids[names[as_id(record[key])]]


def _use_box_format_of(train: Contents, file: Contents) -> None:
    wanted, own, boxes = BoxFormat().of_file(train), BoxFormat().of_file(file), file["annotations"]
    if wanted.name != own.name:
        converted = from_corners(coco.corners(boxes, "annotations", own, float), wanted.name)
        for box, numbers in zip(boxes, converted.tolist(), strict=True):
            box["bbox"] = numbers


def _join(joined: Contents, part: Contents, name: str, free_ids: Mapping[str, Iterator[int]]) -> None:
    """A box or relation whose id is taken gets a new one, and says under `source_id` which it had in which file."""
    new_ids: dict[str, dict[Id, int]] = {section: {} for section in _IMAGE_KEYS}
    for section in _IMAGE_KEYS:
        taken = {as_id(record["id"]) for record in joined[section]}
        for record in part[section]:
            if (own := as_id(record["id"])) in taken:
                new_ids[section][own] = record["id"] = next(free_ids[section])
                record["source_id"] = f"{name}-{own}"
        joined[section] += part[section]
    for relation in part["rel_annotations"]:
        for end in ("subject_id", "object_id"):
            relation[end] = new_ids["annotations"].get(as_id(relation[end]), relation[end])


def _first_free_id(files: Iterable[Contents], section: str) -> int:
    ids = (as_id(record.get("id")) for file in files for record in file.get(section, []))
    return 1 + max((key for key in ids if isinstance(key, int)), default=-1)


def _ids_by_name(names: dict[Id, str]) -> dict[str, Id]:
    """Of two categories with one name, the first."""
    return {name: key for key, name in reversed(names.items())}
