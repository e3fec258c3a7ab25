"""Choosing a row's settings from its grid, on the validation split."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nicest.tables.cells import is_lower_better, values_in
from nicest.tables.results import run_seeds
from nicest.tables.runner import Runner
from nicest.tables.spec import Row
from sgg.errors import UserError
from sgg.evaluation.evaluator import Metrics
from sgg.tasks import Task

Trial = tuple[Row, list[Metrics]]  # a candidate, and its metrics on validation under each seed


def try_grid(runner: Runner, row: Row, task: Task, seeds: Sequence[int]) -> list[Trial]:
    return [
        (candidate, run_seeds(runner, on_validation(candidate), task, seeds, with_model=False).metrics)
        for candidate in row.candidates()
    ]


def on_validation(candidate: Row) -> Row:
    return replace(candidate, settings=candidate.settings | {"DATASETS.TO_TEST": "val"})


def winner_of(trials: Sequence[Trial], metric: str) -> Row:
    """By the mean over the seeds. Of equals, the first wins."""
    means = [values_in(runs, metric).mean() for _, runs in trials]
    if np.isnan(means).any():
        raise UserError(f"{metric} is undefined on the validation split, so it cannot pick")
    return trials[int(np.argmin(means) if is_lower_better(metric) else np.argmax(means))][0]
