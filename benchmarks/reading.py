"""Reading each layout of annotations, and what is counted on them before training."""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

from benchmarks.inputs import random_split
from benchmarks.layouts import BOXES, WRITERS
from benchmarks.measure import cost
from nicest.build.data import read_data
from nicest.config import load_config
from nicest.config.loader import WITHOUT_TORCH
from nicest.display.terminal import Cell, format_table
from sgg.data.statistics import frequency_bias


def reading(folder: Path) -> tuple[float, float, float]:
    return _measured(partial(read_data, load_config(None, parts=WITHOUT_TORCH), folder))


def counting(images: int) -> tuple[float, float, float]:
    return _measured(partial(frequency_bias, random_split(images * 7 // 10, BOXES)))


def _measured(work: Callable[[], object]) -> tuple[float, float, float]:
    start = process_time()
    elapsed, megabytes = cost(work)
    return elapsed, process_time() - start, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[10_800, 108_000])
    sizes = parser.parse_args().images
    rows: list[list[Cell]] = []
    # A process for each task, since memory that an earlier one freed would hide the peak.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for (layout, write), images in product(WRITERS.items(), sizes):
            with TemporaryDirectory() as folder:
                pool.submit(write, Path(folder), images).result()
                rows.append([layout, images, *pool.submit(reading, Path(folder)).result()])
        rows += [["the frequency bias", images, *pool.submit(counting, images).result()] for images in sizes]
    print(format_table(["reading", "images", "seconds", "CPU seconds", "peak MB"], rows))


if __name__ == "__main__":
    main()
