"""Made-up data of VG150's shape."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from sgg.boxes import centres, sides
from sgg.data.annotations import BACKGROUND, Annotations, Relations, Vocabulary
from sgg.data.readers.coco import FILE_NAME, write_coco
from sgg.evaluation.predictions import Predictions
from sgg.files import write_json

WIDTH, HEIGHT = 800, 600
CLASSES, PREDICATES, RELATIONS_PER_IMAGE = 150, 50, 7
_LINKS_TO_A_FILE = 10_000


def random_boxes(count: int, rng: np.random.Generator) -> np.ndarray:
    sides = np.exp(rng.uniform(np.log(0.04), np.log(0.9), (count, 2))) * (WIDTH, HEIGHT)
    near = rng.random((count, 2)) * ((WIDTH - 1, HEIGHT - 1) - sides)
    return np.concatenate([near, near + sides], axis=1).round().astype(np.float32)


def random_split(images: int, boxes: int = 15, seed: int = 0, predicates: int = PREDICATES) -> Annotations:
    rng = np.random.default_rng(seed)
    relations = images * RELATIONS_PER_IMAGE
    subjects = rng.integers(boxes, size=relations)
    pairs = np.stack([subjects, (subjects + rng.integers(1, boxes, relations)) % boxes], axis=1)
    pairs += boxes * np.repeat(np.arange(images), RELATIONS_PER_IMAGE)[:, None]
    return Annotations(
        vocabulary=Vocabulary(*((BACKGROUND, *map(str, range(count))) for count in (CLASSES, predicates))),
        image_ids=np.arange(images).astype(str),
        files=np.array([f"{image}.jpg" for image in range(images)], dtype=object),
        sizes=np.tile(np.array([WIDTH, HEIGHT], np.float32), (images, 1)),
        object_counts=np.full(images, boxes),
        boxes=random_boxes(images * boxes, rng),
        labels=rng.integers(1, CLASSES + 1, images * boxes),
        relations=Relations.hard(pairs, np.minimum(rng.zipf(1.5, relations), predicates)),
    )


def random_predictions(truth: Annotations, extra_boxes: int, rng: np.random.Generator) -> Predictions:
    """Every pair of each image's true boxes and `extra_boxes` false ones."""
    parts = []
    for image in truth.chunks(1):
        boxes = np.concatenate([image.boxes, random_boxes(extra_boxes, rng)])
        labels = np.concatenate([image.labels, rng.integers(1, CLASSES + 1, extra_boxes)])
        pairs = np.argwhere(~np.eye(len(boxes), dtype=bool))
        chances = rng.random((len(pairs), len(truth.vocabulary.predicates)), np.float32) ** 8
        counts = np.array([len(boxes)]), np.array([len(pairs)])
        scores = rng.random(len(boxes), np.float32)
        parts.append(Predictions(*counts, boxes, labels, scores, pairs, chances / chances.sum(axis=1, keepdims=True)))
    return Predictions.join(parts)


def write_random_dataset(folder: Path, train: int, test: int = 1, val: int = 0, boxes: int = 15) -> None:
    """In the COCO form. Its photos are links to one of blurred noise."""
    for seed, (name, count) in enumerate({"train": train, "val": val, "test": test}.items()):
        split = random_split(count, boxes, seed)
        split = replace(split, files=np.array([str(folder / name / file) for file in split.files], dtype=object))
        write_coco(folder / name / FILE_NAME, split)
        link_photos(list(map(Path, split.files)))


def write_visual_genome(folder: Path, images: int) -> None:
    """The same in VG150's files, with about as many boxes as it has."""
    split = random_split(images, boxes=11)
    link_photos([folder / "VG_100K" / file for file in split.files])
    write_vg150(folder, split, is_test=np.arange(images) >= 0.7 * images)


def write_vg150(folder: Path, whole: Annotations, is_test: np.ndarray) -> None:
    """The annotations alone. Each image belongs in VG_100K, under its id."""
    sizes, names = whole.sizes.astype(int).tolist(), whole.vocabulary
    listed = zip(whole.image_ids.astype(int).tolist(), sizes, strict=True)
    write_json(folder / "image_data.json", [{"image_id": n, "width": w, "height": h} for n, (w, h) in listed])
    sections = {"label_to_idx": names.classes, "predicate_to_idx": names.predicates}
    labels = {key: {name: n for n, name in enumerate(of_kind) if n} for key, of_kind in sections.items()}
    write_json(folder / "VG-SGG-dicts.json", labels)
    with h5py.File(folder / "VG-SGG.h5", "w") as file:
        file["split"] = 2 * is_test
        for kind, offsets in (("box", whole.object_offsets), ("rel", whole.relation_offsets)):
            file[f"img_to_first_{kind}"], file[f"img_to_last_{kind}"] = offsets[:-1], offsets[1:] - 1
        longer_sides = whole.sizes.max(axis=1, keepdims=True)[whole.object_images]
        boxes = np.hstack([centres(whole.boxes), sides(whole.boxes)])
        file["boxes_1024"] = (boxes * 1024 / longer_sides).astype(np.int32)
        file["labels"], file["predicates"] = whole.labels[:, None], whole.relations.predicates[:, None]
        file["relationships"] = whole.relations.pairs


def link_photos(paths: list[Path]) -> None:
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8))
    for number, path in enumerate(paths):
        if number % _LINKS_TO_A_FILE:
            path.hardlink_to(paths[number - 1])
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            noise.resize((WIDTH, HEIGHT)).save(path)
