"""A run's output folder. It gets copies and not links, so that writing over an output cannot reach the cache."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from nicest.config import Config
from nicest.run.cache import locked
from nicest.run.file_names import CALIBRATION_FILE, MODEL_FILE
from nicest.run.output_folder import OutputFolder
from nicest.run.records import files_of
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.config.node import values_of
from sgg.config.schema import SCHEMA
from sgg.data.readers import coco
from sgg.engine.checkpoint import Checkpoint
from sgg.evaluation.calibration import Calibration
from sgg.files import read_json, remove_half_written, write_bytes, write_json

_DEMO_SAMPLES = 8


@contextmanager
def reserved(cfg: Config) -> Iterator[None]:
    """Two runs on one output folder take turns. Each first clears away what a killed one left half written."""
    output = Path(cfg.OUTPUT_DIR)
    with locked(output / ".lock", cfg.OUTPUT_DIR):
        distributed.on_main(remove_half_written, output, output / "stages")
        distributed.on_main(OutputFolder(output).remove_unfinished)
        yield


def files_to_publish(workspace: Workspace, entries: Sequence[Path]) -> dict[str, bytes]:
    """The contents of finished cache entries, by file name."""
    files = {file.name: file for entry in entries for file in files_of(entry)}
    calibration = files.pop(CALIBRATION_FILE, None)  # it goes into the checkpoint
    return {
        name: checkpoint_to_publish(workspace, file, calibration) if name == MODEL_FILE else file.read_bytes()
        for name, file in files.items()
    }


def publish_samples(workspace: Workspace) -> None:
    """A few of the demo's test scenes with their boxes, to try `predict` on."""
    test, folder = workspace.data.test, workspace.output / "samples"
    scenes = test.select(np.arange(min(len(test), _DEMO_SAMPLES)))
    samples = [folder / Path(file).name for file in scenes.files]
    with OutputFolder(workspace.output).publishing(companions=[*samples, folder / coco.FILE_NAME]) as new:
        for file in map(Path, scenes.files):
            write_bytes(new / folder.name / file.name, file.read_bytes())
        write_json(new / folder.name / coco.FILE_NAME, coco.as_document(scenes, workspace.data_folder / "test"))


def checkpoint_to_publish(workspace: Workspace, path: Path, calibration: Path | None) -> bytes:
    """A run that shared the cache entry may have differed in its test-time settings, or in its files' ids."""
    checkpoint, values = Checkpoint.load(path), values_of(workspace.cfg)
    current = {key: values[key] for key in checkpoint.settings if key in values and not SCHEMA[key].binds}
    return replace(
        checkpoint,
        settings=checkpoint.settings | current,
        class_ids={str(key): label for key, label in workspace.data.class_ids.items()},
        predicate_counts=workspace.predicate_counts.tolist(),
        calibration=read_json(calibration) if calibration else vars(Calibration()),
        **workspace.trained_on.as_text(),
    ).to_bytes()
