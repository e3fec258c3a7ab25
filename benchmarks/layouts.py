"""Made-up data in the files of each layout that has a reader."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.inputs import HEIGHT, WIDTH, random_split, write_random_dataset, write_visual_genome
from sgg.data.annotations import Annotations
from sgg.data.readers.coco import as_document
from sgg.files import write_json

BOXES = 11
_SIZE = {"width": WIDTH, "height": HEIGHT}
_NAMES = random_split(0).vocabulary

Image = tuple[int, list[list[int]], list[int], list[list[int]]]  # id, corners, labels, and (subject, object, predicate)


def _splits(images: int) -> dict[str, Annotations]:
    whole = random_split(images, BOXES)
    train, test = whole.chunks(images * 7 // 10)
    return {"train": train, "test": test}


def _images(split: Annotations) -> Iterator[Image]:
    boxes, labels = split.boxes.astype(int).reshape(-1, BOXES, 4), split.labels.reshape(-1, BOXES)
    pairs, predicates = (split.relations.pairs % BOXES).tolist(), split.relations.predicates.tolist()
    for row, image_id in enumerate(split.image_ids.tolist()):
        relations = [[*pairs[at], predicates[at]] for at in range(*split.relation_offsets[row : row + 2])]
        yield int(image_id), boxes[row].tolist(), labels[row].tolist(), relations


def _extent(box: list[int]) -> dict[str, int]:
    return {"x": box[0], "y": box[1], "w": box[2] - box[0], "h": box[3] - box[1]}


def _write(folder: Path, files: dict[str, Any]) -> None:
    for name, contents in files.items():
        write_json(folder / name, contents, indent=None)


def write_coco_form(folder: Path, images: int) -> None:
    write_random_dataset(folder, train=images * 7 // 10, test=images * 3 // 10, boxes=BOXES)


def write_gqa200(folder: Path, images: int) -> None:
    _write(folder, {"GQA_200_ID_Info.json": {"ind_to_classes": _NAMES.classes, "ind_to_predicates": _NAMES.predicates}})
    for name, split in _splits(images).items():
        ids, boxes, labels, relations = zip(*_images(split), strict=True)
        listed = {"filenames_all": [f"{image_id}.jpg" for image_id in ids], "img_info_all": [_SIZE] * len(ids)}
        graphs = {"gt_boxes_all": boxes, "gt_classes_all": labels, "relationships_all": relations}
        _write(folder, {f"GQA_200_{name.title()}.json": listed | graphs})


def write_psg(folder: Path, images: int) -> None:
    records = [
        {
            "image_id": image_id,
            "file_name": f"{image_id}.jpg",
            **_SIZE,
            "annotations": [{"bbox": box, "category_id": label - 1} for box, label in zip(boxes, labels, strict=True)],
            "relations": [[subject, object_, predicate - 1] for subject, object_, predicate in relations],
        }
        for image_id, boxes, labels, relations in _images(random_split(images, BOXES))
    ]
    names = {"thing_classes": _NAMES.classes[1:], "stuff_classes": [], "predicate_classes": _NAMES.predicates[1:]}
    _write(folder, {"psg.json": {**names, "data": records, "test_image_ids": list(range(images * 7 // 10, images))}})


def write_rel_json(folder: Path, images: int) -> None:
    triplets: dict[str, Any] = {"rel_categories": _NAMES.predicates}
    for name, split in _splits(images).items():
        document = as_document(split, Path())
        _write(folder, {f"{name}.json": {key: document[key] for key in ("images", "annotations", "categories")}})
        triplets[name] = {image_id: relations for image_id, _, _, relations in _images(split)}
    _write(folder, {"rel.json": triplets})


def write_vrd(folder: Path, images: int) -> None:
    _write(folder, {"objects.json": _NAMES.classes[1:], "predicates.json": _NAMES.predicates[1:]})
    for name, split in _splits(images).items():
        graphs = {}
        for image_id, boxes, labels, relations in _images(split):
            things = [
                {"category": label - 1, "bbox": [top, bottom, left, right]}
                for (left, top, right, bottom), label in zip(boxes, labels, strict=True)
            ]
            graphs[f"{image_id}.jpg"] = [
                {"subject": things[subject], "object": things[object_], "predicate": predicate - 1}
                for subject, object_, predicate in relations
            ]
        sizes = dict.fromkeys(graphs, _SIZE)
        _write(folder, {f"annotations_{name}.json": graphs, f"{name}_image_metadata.json": sizes})


def write_genome_graphs(folder: Path, images: int) -> None:
    graphs = [
        {
            "image_id": image_id,
            "objects": [{"object_id": n, "names": [str(labels[n])], **_extent(box)} for n, box in enumerate(boxes)],
            "relationships": [
                {"subject_id": subject, "object_id": object_, "predicate": str(predicate)}
                for subject, object_, predicate in relations
            ],
        }
        for image_id, boxes, labels, relations in _images(random_split(images, BOXES))
    ]
    _write(folder, {"scene_graphs.json": graphs, "image_data.json": [{"image_id": n, **_SIZE} for n in range(images)]})


def write_gqa_graphs(folder: Path, images: int) -> None:
    for name, split in zip(("train", "val"), _splits(images).values(), strict=True):
        graphs = {}
        for image_id, boxes, labels, relations in _images(split):
            things: list[dict[str, Any]] = [
                {"name": str(label), **_extent(box), "relations": []} for box, label in zip(boxes, labels, strict=True)
            ]
            for subject, object_, predicate in relations:
                things[subject]["relations"].append({"name": str(predicate), "object": str(object_)})
            graphs[image_id] = {**_SIZE, "objects": dict(enumerate(things))}
        _write(folder, {f"{name}_sceneGraphs.json": graphs})


WRITERS: dict[str, Callable[[Path, int], None]] = {
    "the COCO form": write_coco_form,
    "VG150's files": write_visual_genome,
    "GQA200's files": write_gqa200,
    "PSG's file": write_psg,
    "rel.json": write_rel_json,
    "VRD's files": write_vrd,
    "Visual Genome's own graphs": write_genome_graphs,
    "GQA's own graphs": write_gqa_graphs,
}
