"""Scoring predictions in memory. Its time and memory should follow the number of images and no more."""

import tracemalloc
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from benchmarks.inputs import random_predictions, random_split
from benchmarks.measure import seconds
from nicest.display.terminal import Cell, format_table
from sgg.data.statistics import groups_by_share, predicate_counts
from sgg.evaluation.decoding import Decoding
from sgg.evaluation.details import Details
from sgg.evaluation.evaluator import Evaluator, Metrics
from sgg.evaluation.protocols import ScoringRules
from sgg.tasks import Task

BATCH, SIZES = 16, (160, 1_600)
TRAIN, TEST = random_split(1_000), random_split(BATCH, seed=1)
PREDICTIONS = {
    Task.PREDCLS: random_predictions(TEST, 0, np.random.default_rng(0)),  # 15 boxes
    Task.SGDET: random_predictions(TEST, 65, np.random.default_rng(0)),  # 80 boxes
}


def score(task: Task, images: int) -> Metrics:
    evaluator = Evaluator(task, TRAIN, groups_by_share(predicate_counts(TRAIN)))
    for _ in range(images // BATCH):
        evaluator.add(TEST.select(np.arange(BATCH)), PREDICTIONS[task])
    return evaluator.metrics()


def trace_curve(task: Task, images: int) -> list[dict[str, float]]:
    """What a test pass adds to that: the main metrics at each trade-off."""
    split = TEST.select(np.arange(images) % BATCH)
    split = replace(split, image_ids=np.arange(images).astype(str))
    details = Details(split, ScoringRules(task), Decoding(predicate_counts(TRAIN)))
    for truth in split.chunks(BATCH):
        details.add(truth, PREDICTIONS[task])
    return details.curve()


def main() -> None:
    rows: list[list[Cell]] = []
    for (name, work), task, images in product({"metrics": score, "curve": trace_curve}.items(), PREDICTIONS, SIZES):
        time = seconds(partial(work, task, images))
        tracemalloc.start()
        work(task, images)
        rows.append([f"{name}, {task}, {images} images", 1e6 * time / images, tracemalloc.get_traced_memory()[1] / 1e6])
        tracemalloc.stop()
    print(format_table(["scoring", "µs an image", "peak MB"], rows))


if __name__ == "__main__":
    main()
