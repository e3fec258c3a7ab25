"""What training and testing leave in the output folder."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from nicest.compat.earlier_runs import UNRECORDED_STAGE_FILES, may_be_saved_config
from nicest.config import Config, Work, load_config
from nicest.dependencies.artifact import Artifact
from nicest.run import file_names as names
from nicest.run.curves import curves_name, show_curves, write_results
from nicest.run.output_folder import OutputFolder
from nicest.run.workspace import Workspace
from sgg.config.node import values_of
from sgg.config.schema import SCHEMA
from sgg.engine.checkpoint import Checkpoint
from sgg.errors import UserError
from sgg.evaluation.evaluator import Metrics
from sgg.files import read_json, write_bytes, write_json, write_text

_BESIDE_A_RUN = (names.REPORT_FILE, *names.OF_A_TEST, names.EARLIER_PREDICTIONS_FILE)


class TrainingOutputs:
    """Publishes a run's stages as they finish. Rank 0 alone uses it, while it holds the folder's lock."""

    def __init__(self, workspace: Workspace, stages: Sequence[str]) -> None:
        self._workspace, self._folder, self._to_come = workspace, OutputFolder(workspace.output), list(stages)
        self._waiting: dict[str, Mapping[str, bytes]] = {}
        self._published: list[str] = []
        self._results: dict[str, Metrics] = {}

    def publish(self, stage: str, files: Mapping[str, bytes], metrics: Metrics | None) -> None:
        """Fill a stage's folder with `files` by name, and write the run's config and its results so far.

        While a stage to come has a folder from before, the files wait, so that the folder never mixes two runs.
        """
        self._to_come.remove(stage)
        self._waiting[stage] = files
        if metrics:
            self._results[stage] = metrics
        if any((self._folder.path / name).exists() for name in self._to_come):
            return

        config = _place_of_config(self._folder)
        stale, companions = self._earlier_run(config)
        with self._folder.publishing(stale=stale, companions=companions) as new:
            for name, of_stage in self._waiting.items():
                for file_name, contents in of_stage.items():
                    write_bytes(new / name / file_name, contents)
            write_text(new / config.name, self._workspace.cfg.dump())
            if self._results:
                write_json(new / names.RESULTS_FILE, self._results)
        for name in self._waiting:
            self._keep_one_copy(Path(name, names.MODEL_FILE))
        self._published += self._waiting
        self._waiting.clear()

    def publish_curves(self, keys: Mapping[str, str]) -> None:
        """Fill TensorBoard's folder with each stage's curves, settings and scores. `keys` name their cache entries."""
        show_curves(self._folder, self._workspace.cache, {key: name for name, key in keys.items()})
        board, settings = self._folder.path / names.CURVES_FOLDER, _for_results(self._workspace.cfg)
        for name, key in keys.items():
            scores = self._folder.path / name / names.METRICS_FILE
            metrics = read_json(scores) if scores.exists() else None
            write_results(board / curves_name(name, key), settings | {"stage": name}, metrics)

    def _earlier_run(self, config: Path) -> tuple[list[Path], list[Path]]:
        """The files that this run must write again or set aside, and those that only go along with them."""
        output, cfg = self._folder.path, self._workspace.cfg
        companions = [output / name for name in (names.RESULTS_FILE, config.name, *_BESIDE_A_RUN)]
        if not (of_stages := _files_of_stages(self._folder)):
            return companions, companions  # they describe no run
        of_stages = [path for path in of_stages if path.parent.name not in self._published]
        if not self._results and _has_settings(saved_config(output), cfg):  # --skip-test keeps a rerun's scores
            companions += [path for path in of_stages if path.name in names.OF_A_TEST]
        # A teacher or a detector stays where the config names it.
        inputs = {Path(value).resolve() for value in values_of(cfg).values() if isinstance(value, str)}
        return [path for path in of_stages if path not in companions and path.resolve() not in inputs], companions

    def _keep_one_copy(self, model: Path) -> None:
        """A run that only tests otherwise has the same weights, which need not fill the disk twice."""
        earlier = self._folder.earlier
        with suppress(UserError):
            if earlier and _same_weights(earlier / model, self._folder.path / model):
                (earlier / model).unlink()


def saved_config(output: Path) -> Path:
    """The file with the settings of the run in this folder."""
    beside = output / names.RUN_CONFIG_FILE
    return beside if beside.exists() else output / names.CONFIG_FILE


def require_inputs_kept(workspace: Workspace, name: str, model: Artifact) -> None:
    """Refuse to replace a checkpoint that the run builds on, for the same command would then give another result."""
    published = workspace.output / name / names.MODEL_FILE
    if published.resolve() not in {given.resolve() for given in workspace.given}:
        return
    entry = workspace.cache.find(model)
    if not (entry and _same_weights(published, entry / names.MODEL_FILE)):
        raise UserError(f"this run would overwrite {published}, which it builds on; choose another OUTPUT_DIR")


def publish_test(tested: Path, output: Path) -> None:
    """Move a test pass's files from the folder `tested` into `output`."""
    folder, predictions = OutputFolder(output), output / names.PREDICTIONS_FILE
    has_predictions = (tested / names.PREDICTIONS_FILE).exists()
    with folder.publishing(stale=[output / names.HITS_FILE, output / names.SAMPLES_FILE]) as new:
        tested.replace(new)
    if predictions.exists() and not has_predictions:  # they are not of these metrics
        folder.set_aside([output / names.EARLIER_PREDICTIONS_FILE])
        predictions.rename(output / names.EARLIER_PREDICTIONS_FILE)


def _place_of_config(folder: OutputFolder) -> Path:
    """A config.yaml that a person wrote or edited stays where their command names it."""
    path = saved_config(folder.path)
    if not path.exists() or folder.is_as_written(path):
        return path
    is_old_run = _files_of_stages(folder) and names.CONFIG_FILE not in folder.written()
    return path if is_old_run and may_be_saved_config(path) else folder.path / names.RUN_CONFIG_FILE


def _files_of_stages(folder: OutputFolder) -> list[Path]:
    """Those that earlier runs wrote. Whatever else lies in a stage's folder is a person's."""
    written = list(map(Path, folder.written()))
    stages = {path.parent for path in written if path.name in (names.MODEL_FILE, names.METRICS_FILE)} - {Path()}
    paths = [path for path in written if path.parent in stages] or map(Path, UNRECORDED_STAGE_FILES)
    return [folder.path / path for path in paths if (folder.path / path).exists()]


def _has_settings(config: Path, cfg: Config) -> bool:
    with suppress(UserError):
        return _for_results(load_config(config)) == _for_results(cfg)
    return False


def _for_results(cfg: Config) -> dict[str, Any]:
    return {key: value for key, value in values_of(cfg).items() if SCHEMA[key].read_by != Work.RUNNING}


def _same_weights(first: Path, second: Path) -> bool:
    one, other = Checkpoint.load(first).weights, Checkpoint.load(second).weights
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)
