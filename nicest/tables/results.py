"""What a table keeps of a row's runs."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nicest.config.settings import DETECTOR_STAGE
from nicest.run.file_names import HITS_FILE, METRICS_FILE
from nicest.run.records import read_record
from nicest.tables.runner import Runner
from nicest.tables.spec import Row
from sgg.errors import UserError
from sgg.evaluation.evaluator import Metrics
from sgg.files import read_json, wait_until_visible
from sgg.tasks import Task

# The names of the cached work that any method would need. Only an earlier release's cache has images-.
_OF_THE_DATA = ("features-", "images-", "scenes")


class RowResults(NamedTuple):
    """By seed."""

    folders: list[Path]  # of the test passes
    metrics: list[Metrics]  # with `seconds`, which metrics.json lacks so that equal runs give equal files


def run_seeds(runner: Runner, row: Row, task: Task, seeds: Sequence[int], *, with_model: bool = True) -> RowResults:
    results = RowResults([], [])
    for seed in seeds:
        folder = runner.run(row, task, seed, with_model=with_model)
        for name in (METRICS_FILE, HITS_FILE) if row.stage != DETECTOR_STAGE else (METRICS_FILE,):
            wait_until_visible(folder / name)  # every rank reads what rank 0 has just published
        metrics = read_json(folder / METRICS_FILE)
        cache = Path(runner.config(row, task, seed).CACHE_DIR or folder.with_name("cache"))
        results.folders.append(folder)
        results.metrics.append({"seconds": _seconds_behind(cache / metrics["protocol"]["training"]["key"])} | metrics)
    return results


def _seconds_behind(model: Path) -> float | None:
    """Of a cached model's training and of the work that it needed, such as a cleaning. None if some was pruned."""
    with suppress(UserError):
        own = read_record(model)
        records = [own, *(read_record(model.with_name(key)) for key in own.sources)]
        return sum(record.seconds for record in records if not record.name.startswith(_OF_THE_DATA))
    return None
