"""The Python API. It raises where a command would exit, and leaves logging and signals as they are."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import RLock
from typing import Any

import torch

from nicest.api.testing import choose_checkpoint, run_test
from nicest.api.training import run_training
from nicest.build.solver import build_schedule
from nicest.compat.checkpoints import is_reference_checkpoint
from nicest.config import loader
from nicest.config.settings import PLATEAU
from nicest.dependencies.plugin_code import start_from_python
from nicest.model.models import Model
from nicest.run.file_names import MODEL_FILE
from nicest.run.outputs import checkpoint_to_publish
from nicest.run.pipeline import training_of
from nicest.run.scoring import score
from nicest.run.training import Training
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.config import Config
from sgg.engine.trainer import seed_of_step
from sgg.errors import UserError
from sgg.evaluation.evaluator import Metrics
from sgg.files import write_bytes

File = str | os.PathLike[str]

_one_at_a_time = RLock()  # threads would share torch's random numbers, and the record of what a cache key is made of


def load_config(file: File | None = None, settings: Mapping[str, Any] | None = None) -> Config:
    """Give a run's config, as a command makes it from --config-file and its KEY VALUE pairs.

    Args:
        file: A YAML file or a built-in recipe, such as "configs/demo.yaml". Without one, the defaults hold.
        settings: Values by dotted key, which override the file's. Define or import your own parts first.
    """
    if not (isinstance(file, str | os.PathLike | None) and isinstance(settings, Mapping | None)):
        raise UserError('load_config takes one file or None, and then a dictionary such as {"SEED": 1}')
    return loader.load_config(Path(file) if file else None, list(chain(*_dotted(settings or {}))))


def train(
    cfg: Config, *, skip_test: bool = False, force: str | Sequence[str] = (), reuse: bool = False
) -> dict[str, Metrics]:
    """Train the config's stages and fill OUTPUT_DIR, as `train_net` does. An interrupted call goes on when repeated.

    Args:
        cfg: From `load_config`.
        skip_test: Train only.
        force: The stages to make again although they are cached, or "changed", as with --force.
        reuse: Take cached work whose data and settings match although the code has changed, as with --reuse.

    Returns:
        What results.json holds: each stage's test metrics. It is empty with `skip_test`.
    """
    if isinstance(force, bool):
        raise UserError('force takes the stages to make again, as in force=["baseline"]')
    forced = [force] if isinstance(force, str) else force
    with _started(cfg) as checked:
        return run_training(checked, skip_test=skip_test, force=forced, reuse=reuse).results


def test(cfg: Config) -> Metrics:
    """Score MODEL.WEIGHT, or else the last stage in OUTPUT_DIR, as `test_net` does.

    Args:
        cfg: From `load_config`. If that was given no file, the checkpoint's own settings take the defaults' place.

    Returns:
        What metrics.json holds.
    """
    with _started(cfg) as checked:
        return run_test(*choose_checkpoint(checked))


def prepare(cfg: Config) -> Training:
    """Read the config's data and give the run, whose `build_model`, `build_loader` and `build_losses` make the rest.

    It trains nothing. Any features that a loader needs are stored in the config's cache.
    """
    with _started(cfg) as checked:
        if not checked.MODEL.RELATION_ON:
            raise UserError("prepare gives a relation model's run; nicest.train trains a detector")
        return training_of(Workspace(checked))


def build_scheduler(cfg: Config, optimizer: torch.optim.Optimizer, steps: int) -> torch.optim.lr_scheduler.LambdaLR:
    """Give the solver's warm-up and decay over `steps` steps. Call its `step` after each of the optimizer's."""
    if cfg.SOLVER.SCHEDULE.TYPE == PLATEAU:
        raise UserError(f"{PLATEAU} follows validation, which nicest.train runs; choose another SOLVER.SCHEDULE.TYPE")
    return torch.optim.lr_scheduler.LambdaLR(optimizer, build_schedule(cfg, steps).factor)


def seed_step(cfg: Config, step: int) -> None:
    """Seed torch as `train` does before a step, counted from 1. Your own loop then draws the same dropout."""
    torch.manual_seed(seed_of_step(cfg.SEED, step))


def score_model(training: Training, model: Model) -> Metrics:
    """Give a model's metrics on the test split, or on the split of DATASETS.TO_TEST. It keeps no file.

    Args:
        training: From `prepare`.
        model: From its `build_model`, in any state. It is left in the mode, training or not, that it was in.
    """
    _require_run_and_model(training, model)
    modes = {module: module.training for module in model.modules()}
    try:
        with TemporaryDirectory() as folder:
            return score(training.workspace, model, Path(folder))
    finally:  # after Ctrl-C too, or the next cell would train without dropout
        for module, mode in modes.items():
            module.training = mode


def save_model(training: Training, model: Model, path: File) -> None:
    """Write a checkpoint that `test`, `Predictor` and MODEL.WEIGHT take. Its scores are not calibrated."""
    _require_run_and_model(training, model)
    if is_reference_checkpoint(Path(path)):
        raise UserError(f"{path} would be read as Scene-Graph-Benchmark's checkpoint; end its name in .safetensors")
    if distributed.is_main():
        with TemporaryDirectory() as folder:
            model.save(Path(folder, MODEL_FILE))
            write_bytes(Path(path), checkpoint_to_publish(training.workspace, Path(folder, MODEL_FILE), None))


@contextmanager
def _started(cfg: Config) -> Iterator[Config]:
    """What a command does first. The config is checked again, since a program may have changed it or its parts."""
    if not isinstance(cfg, Config):
        raise UserError(f"a config from nicest.load_config is expected, not a {type(cfg).__name__}")
    # A run seeds torch, after which the caller would draw the same numbers every time.
    with _one_at_a_time, torch.random.fork_rng(devices=[]), torch.enable_grad():
        distributed.join_until_exit()
        start_from_python()
        yield loader.checked_again(cfg)


def _require_run_and_model(training: Training, model: Model) -> None:
    if not (isinstance(training, Training) and isinstance(model, Model)):
        raise UserError("the run from nicest.prepare is expected, and then a model from its build_model")


def _dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        elif isinstance(value, list | tuple):
            yield f"{prefix}{key}", list(map(str, value))
        else:
            yield f"{prefix}{key}", "" if value is None else str(value)
