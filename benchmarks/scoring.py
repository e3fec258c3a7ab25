"""All that a test pass spends on scoring predictions: the metrics with box mAP, the trade-off curve and the misses."""

import argparse
import tracemalloc
from dataclasses import replace
from functools import partial
from itertools import product
from time import process_time

import numpy as np

from benchmarks.inputs import random_predictions, random_split
from benchmarks.measure import seconds
from nicest.display.terminal import Cell, format_table
from sgg.data.annotations import Annotations
from sgg.data.statistics import groups_by_share, predicate_counts
from sgg.evaluation.decoding import Decoding
from sgg.evaluation.details import Details
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.predictions import Predictions
from sgg.tasks import Task

DISTINCT_IMAGES = 32  # a pass repeats these
FALSE_BOXES = {Task.PREDCLS: 0, Task.SGDET: 65}  # beside the 15 true ones
CASES = [(Task.PREDCLS, 32), (Task.SGDET, 1), (Task.SGDET, 8)]  # with the images in a batch; online models take one


def score(task: Task, train: Annotations, test: Annotations, batches: list[Predictions], *, details: bool) -> None:
    """Without `details` it is what validation and `evaluate` do."""
    counts = predicate_counts(train)
    evaluator = Evaluator(task, train, groups_by_share(counts))
    kept = Details(test, evaluator.rules, Decoding(counts))
    for number, truth in enumerate(test.chunks(DISTINCT_IMAGES // len(batches))):
        predictions = replace(batches[number % len(batches)])  # a copy, which has nothing cached
        evaluator.add(truth, predictions)
        if details:
            kept.add(truth, predictions)
    evaluator.metrics()
    if details:
        kept.curve()
        kept.misses()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=320, help=f"rounded down to a multiple of {DISTINCT_IMAGES}")
    parser.add_argument("--predicates", type=int, nargs="+", default=[50, 100])
    options = parser.parse_args()
    images = max(options.images // DISTINCT_IMAGES, 1) * DISTINCT_IMAGES
    rows: list[list[Cell]] = []
    for predicates, (task, batch_size) in product(options.predicates, CASES):
        train = random_split(1_000, predicates=predicates)
        distinct, rng = random_split(DISTINCT_IMAGES, seed=1, predicates=predicates), np.random.default_rng(0)
        batches = [random_predictions(truth, FALSE_BOXES[task], rng) for truth in distinct.chunks(batch_size)]
        if task is Task.PREDCLS:
            batches = [replace(batch, scores=np.ones_like(batch.scores)) for batch in batches]
        test = replace(distinct.select(np.arange(images) % DISTINCT_IMAGES), image_ids=np.arange(images).astype(str))
        work = partial(score, task, train, test, batches)
        times = [seconds(partial(work, details=details), 2, process_time) for details in (True, False)]
        tracemalloc.start()
        work(details=True)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        rows.append([task.value, predicates, batch_size, *(round(1e6 * time / images) for time in times), megabytes])
    print(format_table(["task", "predicates", "batch", "CPU µs an image", "of which metrics", "peak MB"], rows))


if __name__ == "__main__":
    main()
