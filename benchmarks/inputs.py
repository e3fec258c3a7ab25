"""Made-up data of VG150's shape."""

from pathlib import Path

import numpy as np
from PIL import Image

from sgg.data.annotations import BACKGROUND, Annotations, Relations, Vocabulary
from sgg.data.coco import FILE_NAME, write_coco
from sgg.evaluation.predictions import Predictions

WIDTH, HEIGHT = 800, 600
CLASSES, PREDICATES, RELATIONS_PER_IMAGE = 150, 50, 7


def random_boxes(count: int, rng: np.random.Generator) -> np.ndarray:
    sides = np.exp(rng.uniform(np.log(0.04), np.log(0.9), (count, 2))) * (WIDTH, HEIGHT)
    near = rng.random((count, 2)) * ((WIDTH - 1, HEIGHT - 1) - sides)
    return np.concatenate([near, near + sides], axis=1).round().astype(np.float32)


def random_split(images: int, boxes: int = 15, seed: int = 0) -> Annotations:
    rng = np.random.default_rng(seed)
    relations = images * RELATIONS_PER_IMAGE
    subjects = rng.integers(boxes, size=relations)
    pairs = np.stack([subjects, (subjects + rng.integers(1, boxes, relations)) % boxes], axis=1)
    pairs += boxes * np.repeat(np.arange(images), RELATIONS_PER_IMAGE)[:, None]
    return Annotations(
        vocabulary=Vocabulary(*((BACKGROUND, *map(str, range(count))) for count in (CLASSES, PREDICATES))),
        image_ids=np.arange(images).astype(str),
        files=np.array([f"{image}.jpg" for image in range(images)], dtype=object),
        sizes=np.tile(np.array([WIDTH, HEIGHT], np.float32), (images, 1)),
        object_counts=np.full(images, boxes),
        boxes=random_boxes(images * boxes, rng),
        labels=rng.integers(1, CLASSES + 1, images * boxes),
        relations=Relations.hard(pairs, np.minimum(rng.zipf(1.5, relations), PREDICATES)),
    )


def random_predictions(truth: Annotations, extra_boxes: int, rng: np.random.Generator) -> Predictions:
    """Every pair of each image's true boxes and `extra_boxes` false ones."""
    parts = []
    for image in truth.chunks(1):
        boxes = np.concatenate([image.boxes, random_boxes(extra_boxes, rng)])
        labels = np.concatenate([image.labels, rng.integers(1, CLASSES + 1, extra_boxes)])
        pairs = np.argwhere(~np.eye(len(boxes), dtype=bool))
        chances = rng.random((len(pairs), PREDICATES + 1), np.float32) ** 8
        counts = np.array([len(boxes)]), np.array([len(pairs)])
        scores = rng.random(len(boxes), np.float32)
        parts.append(Predictions(*counts, boxes, labels, scores, pairs, chances / chances.sum(axis=1, keepdims=True)))
    return Predictions.join(parts)


def write_random_dataset(folder: Path, images: int) -> None:
    """`images` to train on and one to test, with blurred noise for photos."""
    for seed, (name, count) in enumerate({"train": images, "val": 0, "test": 1}.items()):
        split, rng = random_split(count, seed=seed), np.random.default_rng(seed)
        write_coco(folder / name / FILE_NAME, split)
        for file in split.files:
            Image.fromarray(rng.integers(256, size=(30, 40, 3), dtype=np.uint8)).resize((WIDTH, HEIGHT)).save(
                folder / name / file
            )
