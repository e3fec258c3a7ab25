"""Predicted graphs as one data set in the COCO form, in which whatever no person has checked is marked."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from sgg.data.readers import coco
from sgg.data.readers.box_forms import FILE_KEY, from_corners
from sgg.data.readers.coco import Records
from sgg.data.readers.given_boxes import GivenBoxes
from sgg.data.readers.ids import Id, as_id
from sgg.data.readers.validation import MALFORMED
from sgg.errors import blame
from sgg.evaluation.graphs import SceneGraph
from sgg.files import relative_paths

Record = dict[str, Any]

_UNCHECKED = {"origin": "mined"}  # as in the export of clean_labels
_LEAST_CHANCE = 0.15  # that an annotator who had both boxes would give the relation


class ProposedDataset:
    """It gathers the photos one by one. All that the file of `given` boxes says of them is kept, with its ids."""

    def __init__(self, given: GivenBoxes | None, classes: Iterable[str] = (), predicates: Iterable[str] = ()) -> None:
        """The `classes` and `predicates` are listed even if no photo has them."""
        self._given, self._source = given, given.document if given else {}
        self.files: list[Path] = []
        self._records: dict[str, Records] = {"images": [], "annotations": [], "rel_annotations": []}
        with blame(given.path if given else "", *MALFORMED):
            self._ids = {section: _Ids(self._source.get(section) or []) for section in self._records}
            if given and not given.lists_images:
                self._ids["images"] = _Ids([{"id": box.get("image_id")} for box in self._source["annotations"]])
            self._classes = _Categories(self._source, "categories", classes)
            self._predicates = _Categories(self._source, "rel_categories", predicates)
            self._labelled: dict[Id, Records] = defaultdict(list)
            for relation in self._source.get("rel_annotations") or []:
                if not coco.is_unchecked(relation):  # an earlier model's proposals make way for this one's
                    self._labelled[as_id(relation["image_id"])].append(relation)
            reviews = self._source.get("rel_reviews") or []
            self._turned_down = {_triplet(review) for review in reviews if not review["holds"]}

    def add(self, file: Path, size: Sequence[float], graph: SceneGraph) -> None:
        """`size` is the width and height that the photo's given boxes are for, or else its own."""
        entry, given = self._given.records_of(file) if self._given else ({}, [])
        image = self._ids["images"].kept(entry | {"file_name": file.name})
        if not (image.get("width") and image.get("height")):
            image |= {"width": size[0], "height": size[1]}
        own = {"image_id": image["id"]}
        boxes = [self._ids["annotations"].kept(box | own) for box in self._boxes(given, graph)]
        new_ids = {as_id(old.get("id")): box["id"] for old, box in zip(given, boxes, strict=False)}
        with blame(f"a given relation of {file}", *MALFORMED):
            relations = [
                one | own | {end: new_ids[as_id(one[end])] for end in ("subject_id", "object_id")}
                for one in self._labelled.get(as_id(entry.get("id")), [])
            ]
        taken = {frozenset(_triplet(one)[:2]) for one in relations}
        for one in _worth_proposing(graph):
            ends = {"subject_id": boxes[one["subject"]]["id"], "object_id": boxes[one["object"]]["id"]}
            if frozenset(map(as_id, ends.values())) not in taken:
                relation = own | ends | {"predicate_id": self._predicates.id_of(one["predicate"])}
                if _triplet(relation) not in self._turned_down:
                    relations.append(relation | {"score": _rounded(one["score"])} | _UNCHECKED)
        self.files.append(file)
        self._records["images"].append(image)
        self._records["annotations"] += boxes
        self._records["rel_annotations"] += map(self._ids["rel_annotations"].kept, relations)

    def document(self, folder: Path) -> dict[str, Any]:
        """Give the contents of a file in `folder`, whose file names lead to the photos."""
        names = relative_paths(map(str, self.files), folder)
        images = [image | {"file_name": name} for image, name in zip(self._records["images"], names, strict=True)]
        lists = {"categories": self._classes.records, "rel_categories": self._predicates.records}
        box_format = self._given.box_format.name if self._given else "xywh"
        return self._source | {coco.UNSPLIT: True, FILE_KEY: box_format} | lists | self._records | {"images": images}

    def _boxes(self, given: Records, graph: SceneGraph) -> Records:
        """One for each of the graph's objects."""
        if not self._given:
            corners = np.reshape([thing["box"] for thing in graph.objects], (-1, 4))
            return [
                {"category_id": self._classes.id_of(thing["label"]), "bbox": box, "area": round(box[2] * box[3], 1)}
                | {"iscrowd": 0, "score": _rounded(thing["score"]), **_UNCHECKED}
                for thing, box in zip(graph.objects, from_corners(corners, "xywh").round(1).tolist(), strict=True)
            ]
        boxes = []
        for record, thing in zip(given, graph.objects, strict=True):
            box = {key: value for key, value in record.items() if key != "file_name"}
            if name := self._given.class_of(record):
                box["category_id"] = self._classes.id_of(name, record["category_id"])
            else:  # a model that names boxes itself needs no classes
                box |= {"category_id": self._classes.id_of(thing["label"])} | _UNCHECKED
            boxes.append(box if self._given.lists_images else box | _UNCHECKED)  # a list of results is a detector's
        return boxes


class _Ids:
    """Those of one list. A record keeps its own, unless it has none or an earlier record has it."""

    def __init__(self, listed: Records) -> None:
        numbers = (as_id(record.get("id")) for record in listed)
        self._free = count(1 + max((number for number in numbers if isinstance(number, int)), default=0))
        self._used: set[Id] = set()

    def kept(self, record: Record) -> Record:
        if record.get("id") is None:
            record = {"id": 0} | record | {"id": self.new()}
        elif as_id(record["id"]) in self._used:
            record = record | {"id": self.new(), "source_id": record["id"]}
        self._used.add(as_id(record["id"]))
        return record

    def new(self) -> int:
        return next(number for number in self._free if number not in self._used)


class _Categories:
    """The given file's, and after them each name that is asked for."""

    def __init__(self, source: dict[str, Any], section: str, names: Iterable[str]) -> None:
        self.records = list(coco.category_records(source, section)) if source.get(section) else []
        self.names = coco.category_names({section: self.records}, section)
        self._ids, self._by_name = _Ids([]), {name: key for key, name in reversed(self.names.items())}
        for record in self.records:
            self._ids.kept(record)
        for name in names:
            self.id_of(name)

    def id_of(self, name: str, own: Id | None = None) -> Id:
        """`own` is the id that a record has for it already."""
        if own is not None and self.names.get(as_id(own)) == name:
            return own
        if name not in self._by_name:
            record = {"id": self._ids.kept({"id": own})["id"], "name": name}
            self.records.append(record)
            self._by_name[name], self.names[as_id(record["id"])] = record["id"], name
        return self._by_name[name]


def _worth_proposing(graph: SceneGraph) -> Records:
    """No more than it has objects. A model that is unsure of everything still proposes its best."""
    relations, sureness = graph.likeliest(len(graph.relations)), [thing["score"] or 1 for thing in graph.objects]
    chances = [one["score"] / (sureness[one["subject"]] * sureness[one["object"]]) for one in relations]
    least = min(_LEAST_CHANCE, max(chances, default=0) / 2)
    return [one for one, chance in zip(relations, chances, strict=True) if chance >= least][: len(graph.objects)]


def _triplet(relation: Record) -> tuple[Id, ...]:
    return tuple(as_id(relation[key]) for key in ("subject_id", "object_id", "predicate_id"))


def _rounded(score: float) -> float:
    return float(f"{score:.4g}")
