"""What a run leaves in its output folder. Another run's files are not deleted, but move to earlier/<number>."""

import logging
import shutil
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any

import torch

from nicest.config import Work, load_config
from nicest.config.node import values_of
from nicest.config.schema import SCHEMA
from nicest.config.settings import DETECTOR_STAGE, STAGE_ORDER
from nicest.run import file_names as names
from nicest.run.cache import Stage
from nicest.run.curves import curves_name, curves_of, training_events, write_results
from nicest.run.workspace import Workspace
from sgg.engine.checkpoint import Checkpoint
from sgg.errors import UserError
from sgg.evaluation.evaluator import Metrics
from sgg.files import atomically, json_text, read_json, write_bytes

_STAGE_FOLDERS = (*STAGE_ORDER, DETECTOR_STAGE)
_OF_A_TEST = (names.METRICS_FILE, names.HITS_FILE, names.SAMPLES_FILE)
# The first two go first, so that a kill on the way leaves nothing that claims the rest.
_OF_A_RUN = (
    *(names.RESULTS_FILE, names.CONFIG_FILE, names.REPORT_FILE),
    *_OF_A_TEST,
    *(names.PREDICTIONS_FILE, names.EARLIER_PREDICTIONS_FILE),
)

logger = logging.getLogger(__name__)


class TrainingOutputs:
    """Rank 0 alone uses it, while it holds the folder's lock."""

    def __init__(self, workspace: Workspace, stages: Collection[str]) -> None:
        self._workspace, self._folder, self._stages = workspace, workspace.output, stages
        self._published: list[str] = []
        self._earlier = _next_earlier(self._folder)

    def publish(self, stage: str, files: Mapping[str, bytes], metrics: Metrics | None) -> None:
        """Fill a stage's folder with `files` by name, and write the run's config and its results so far."""
        of_stage = {self._folder / stage / name: contents for name, contents in files.items()}
        is_same_run = self._is_same_run(of_stage)
        results = self._results(self._stages if is_same_run else self._published)
        new = of_stage | {self._folder / names.CONFIG_FILE: self._workspace.cfg.dump().encode()}
        if metrics:
            results[stage] = metrics
        if results:
            in_order = {name: results[name] for name in self._stages if name in results}
            new[self._folder / names.RESULTS_FILE] = json_text(in_order).encode()
        # Every new file is written before any old one moves, so a full disk leaves the earlier run as it was.
        with ExitStack() as renames:
            for path, contents in reversed(new.items()):
                renames.enter_context(atomically(path)).write_bytes(contents)
            if not is_same_run:
                self._set_earlier_run_aside()
        self._published.append(stage)
        self._keep_one_copy(Path(stage, names.MODEL_FILE))

    def publish_curves(self, trained: Mapping[str, Stage]) -> None:
        """Have TensorBoard's folder show the trainings behind this run, wherever they ran, and no others."""
        cache, board = self._workspace.cache, self._folder / names.CURVES_FOLDER
        keys = cache.used_keys()
        of_this_run = {curves for key in keys for curves in curves_of(board, key)}
        for curves in set(curves_of(board)) - of_this_run:
            _set_aside(curves, self._earlier)
        stage_of = {stage.key: name for name, stage in trained.items()}
        for key in keys:
            for cached in curves_of(cache.folder / key / names.CURVES_FOLDER):
                # Stages of two names may be the same work, as the baseline and Pos-NSD's model are.
                shown = board / (curves_name(stage_of[key], key) if key in stage_of else cached.name)
                for misnamed in set(curves_of(board, key)) - {shown}:
                    shutil.rmtree(misnamed)
                for events in training_events(cached):
                    write_bytes(shown / events.name, events.read_bytes())
        settings, results = _for_results(values_of(self._workspace.cfg)), self._results(trained)
        for name, stage in trained.items():
            write_results(board / curves_name(name, stage.key), settings | {"stage": name}, results.get(name))

    def _is_same_run(self, files: Mapping[Path, bytes]) -> bool:
        """Whether all that the folder holds is true of this run too."""
        if any(path.exists() and path.read_bytes() != contents for path, contents in files.items()):
            return False
        if self._published:
            return True
        if any(self._is_earlier_stage(name) for name in _STAGE_FOLDERS if name not in self._stages):
            return False
        try:
            saved = load_config(self._folder / names.CONFIG_FILE)
        except UserError:
            return False
        was, now = _for_results(values_of(saved)), _for_results(values_of(self._workspace.cfg))
        if any(path.name == names.METRICS_FILE for path in files):  # equal metrics show that the data only moved
            was["DATASETS.DIR"] = now["DATASETS.DIR"]
        return was == now

    def _is_earlier_stage(self, name: str) -> bool:
        """Whether another run filled this stage's folder, and it must move."""
        folder = self._folder / name
        was_written = any((folder / file).exists() for file in (names.MODEL_FILE, names.METRICS_FILE))
        if not was_written or name in self._published:
            return False
        return name in self._stages or not self._holds_input(folder)

    def _holds_input(self, folder: Path) -> bool:
        """Such as a teacher or a detector, which stays where the config names it."""
        values = [value for value in values_of(self._workspace.cfg).values() if isinstance(value, str)]
        return any(Path(value).is_file() and Path(value).resolve().parent == folder.resolve() for value in values)

    def _results(self, stages: Collection[str]) -> dict[str, Metrics]:
        paths = {stage: self._folder / stage / names.METRICS_FILE for stage in stages}
        results = {}
        for stage, path in paths.items():
            with suppress(UserError):  # it may not have been tested
                results[stage] = read_json(path)
        return results

    def _set_earlier_run_aside(self) -> None:
        shares_stages = not (self._earlier / names.CONFIG_FILE).exists()
        stages = [self._folder / name for name in _STAGE_FOLDERS if self._is_earlier_stage(name)]
        paths = [self._folder / name for name in _OF_A_RUN]
        paths += [path for folder in stages for path in folder.iterdir() if not path.name.startswith(".")]
        for path in filter(Path.exists, paths):
            _set_aside(path, self._earlier)
        for folder in stages:
            with suppress(OSError):  # it may hold the new files already
                folder.rmdir()
        if shares_stages:
            self._copy_shared_stages()

    def _copy_shared_stages(self) -> None:
        """The stages published so far were the earlier run's too, and its results need their scores."""
        for stage in self._published:
            for name in _OF_A_TEST:
                if (self._folder / stage / name).exists():
                    write_bytes(self._earlier / stage / name, (self._folder / stage / name).read_bytes())

    def _keep_one_copy(self, model: Path) -> None:
        """A run that only tests otherwise has the same weights, which need not fill the disk twice."""
        with suppress(UserError):
            if _same_weights(self._earlier / model, self._folder / model):
                (self._earlier / model).unlink()


def require_inputs_kept(workspace: Workspace, name: str, stage: Stage) -> None:
    """Refuse to replace a checkpoint that the run builds on, for the same command would then give another result."""
    published, cache = workspace.output / name / names.MODEL_FILE, workspace.cache
    if published.resolve() not in {given.resolve() for given in workspace.given}:
        return
    if not (cache.has(stage) and _same_weights(published, cache.folder / stage.key / names.MODEL_FILE)):
        raise UserError(f"this run would overwrite {published}, which it builds on; choose another OUTPUT_DIR")


def publish_test(tested: Path, output: Path) -> None:
    """Move a test pass's files from the folder `tested` into `output`. Another pass's files move aside."""
    metrics, predictions = output / names.METRICS_FILE, output / names.PREDICTIONS_FILE
    renamed = output / names.EARLIER_PREDICTIONS_FILE
    keeps_old_predictions = predictions.exists() and not (tested / names.PREDICTIONS_FILE).exists()
    if metrics.exists() and metrics.read_bytes() != (tested / names.METRICS_FILE).read_bytes():
        earlier = _next_earlier(output)
        replaced = [*(output / name for name in _OF_A_TEST), renamed if keeps_old_predictions else predictions]
        for path in filter(Path.exists, replaced):
            _set_aside(path, earlier)
    if keeps_old_predictions:
        predictions.replace(renamed)  # they are not of these metrics
    for path in list(tested.iterdir()):
        path.replace(output / path.name)
    tested.rmdir()


def _next_earlier(output: Path) -> Path:
    numbered = (output / names.EARLIER_FOLDER / str(number) for number in count(1))
    return next(folder for folder in numbered if not folder.exists())


def _set_aside(path: Path, earlier: Path) -> None:
    output = earlier.parent.parent
    if not earlier.exists():
        logger.info("what an earlier run left in %s moves to %s", output, earlier)
    target = earlier / path.relative_to(output)
    target.parent.mkdir(parents=True, exist_ok=True)
    if not target.exists():  # else this run wrote it, after the earlier run's had moved
        path.rename(target)


def _same_weights(first: Path, second: Path) -> bool:
    one, other = Checkpoint.load(first).weights, Checkpoint.load(second).weights
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def _for_results(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if SCHEMA[key].read_by != Work.RUNNING}
