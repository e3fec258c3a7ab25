"""A run's TensorBoard folder, which has one subfolder for each training."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from nicest.run.cache import Cache
from nicest.run.file_names import CURVES_FOLDER
from nicest.run.output_folder import OutputFolder
from sgg.evaluation.evaluator import Metrics
from sgg.files import write_bytes

_KEY_LENGTH = 8
_RESULTS_ENDING = ".results"


def curves_name(stage: str, cache_key: str) -> str:
    return f"{stage}-{cache_key[:_KEY_LENGTH]}"


def curves_of(board: Path, key: str = "?" * _KEY_LENGTH) -> list[Path]:
    """The folders of one training, under whatever stage's name, or those of all."""
    return sorted(board.glob(curves_name("*", key)))


def training_events(folder: Path) -> list[Path]:
    return [events for events in folder.glob("*") if events.suffix != _RESULTS_ENDING]


def show_curves(output: OutputFolder, cache: Cache, stage_of_key: Mapping[str, str]) -> None:
    """Have the folder show the trainings behind this run, wherever they ran, and no others."""
    board, keys = output.path / CURVES_FOLDER, cache.used_keys()
    output.set_aside(set(curves_of(board)) - {curves for key in keys for curves in curves_of(board, key)})
    for key in keys:
        for cached in curves_of(cache.folder / key / CURVES_FOLDER):
            # Stages of two names may be the same work, as the baseline and Pos-NSD's model are.
            shown = board / (curves_name(stage_of_key[key], key) if key in stage_of_key else cached.name)
            for misnamed in set(curves_of(board, key)) - {shown}:
                shutil.rmtree(misnamed)
            for events in training_events(cached):
                write_bytes(shown / events.name, events.read_bytes())


def write_results(folder: Path, settings: Mapping[str, Any], metrics: Metrics | None) -> None:
    """A stage's settings for the HParams tab, and its scores under the name of their split, such as test/R@100."""
    for events in folder.glob(f"*{_RESULTS_ENDING}"):
        events.unlink()
    scores = {}
    if metrics:
        # Validation during training has the tags that start with val/.
        split = metrics["protocol"]["split"].replace("val", "final-val")
        scores = {f"{split}/{name}": value for name, value in metrics.items() if isinstance(value, float)}
    plain = {key: str(value) if isinstance(value, list) else value for key, value in settings.items()}
    with SummaryWriter(folder, filename_suffix=_RESULTS_ENDING) as writer:
        for summary in hparams(plain, scores):  # add_hparams would make a run of its own
            writer.file_writer.add_summary(summary)
        for tag, value in scores.items():
            writer.add_scalar(tag, value, 0)
