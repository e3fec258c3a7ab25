"""A dry run builds the workspace and the pipeline of a real one, over a cache that only lists the work.

A table has dozens of runs, so what takes seconds at Visual Genome's size is read once for all of them.
"""

import os
from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

from nicest.build.inputs import part_keys
from nicest.config import Config, Work, settings_under
from nicest.dependencies.artifact import Artifact
from nicest.model.frozen import FrozenHalf, build_frozen_half, frozen_half_class
from nicest.run.cache import CachePolicy
from nicest.run.file_names import METRICS_FILE, MODEL_FILE
from nicest.run.pipeline import Pipeline
from nicest.run.plan import DryCache, Plan, State
from nicest.run.workspace import Workspace
from sgg.config.node import keys_used, note_as_read, values_of
from sgg.data.dataset import Dataset
from sgg.data.file_memo import FileMemo
from sgg.errors import UserError
from sgg.evaluation.evaluator import Metrics
from sgg.files import fingerprint, read_json

T = TypeVar("T")


class DryWorkspace(Workspace):
    cache: DryCache

    def __init__(self, cfg: Config, policy: CachePolicy, plan: Plan) -> None:
        self.plan = plan
        super().__init__(cfg, policy)
        self.unwritten_models = plan.unwritten_models
        sources = cfg.GLOVE_DIR, cfg.TEXT_ENCODER, self.data.vocabulary
        self.name_vectors = plan.remembered.setdefault(sources, self.name_vectors)
        pixels = self.pixels_fingerprint if self.cache.entries.records else cache(self._listed_images)
        self.pixels_fingerprint = plan.remembered.setdefault(("pixels", id(self.data), self.cache.folder), pixels)

    @cached_property
    def test_overlap(self) -> dict[str, int]:
        subject = "overlap", id(self.data), self.test_split, *self.given
        return self._once(subject, lambda: super(DryWorkspace, self).test_overlap)

    def starting_frozen_half(self) -> FrozenHalf:
        def build() -> FrozenHalf:
            frozen = self._untrained_detector() or super(DryWorkspace, self).starting_frozen_half()
            note_as_read(part_keys(frozen.usage, ~Work.RUNNING))  # it keeps its config, and reads these later
            return frozen

        return self._once(("frozen half", self.data.vocabulary), build)

    def _untrained_detector(self) -> FrozenHalf | None:
        """It stands in for a detector that is still to be trained, so that the work on top of it can be listed."""
        cfg, path = self.cfg, self.cfg.MODEL.PRETRAINED_DETECTOR_CKPT
        if not frozen_half_class(cfg).needs_checkpoint or cfg.MODEL.WEIGHT or os.path.exists(path):
            return None
        lack = f"{path} does not exist" if path else "none is named"
        self.plan.obstacles["detector"] = (
            f"this work needs a trained detector in MODEL.PRETRAINED_DETECTOR_CKPT, and {lack}; "
            "train_net trains one under MODEL.RELATION_ON False"
        )
        frozen = build_frozen_half(cfg, self.data.vocabulary)
        frozen.weights_fingerprint = f"those to come in {path}"
        return frozen

    def _open_cache(self, folder: Path, policy: CachePolicy) -> DryCache:
        return DryCache(folder, policy, self.plan)

    def _open_memo(self, path: Path) -> FileMemo:
        return self.plan.memo(path)

    def _draw(self, scenes: Artifact) -> Path:
        if self.cache.piece(scenes).state is State.CACHED:
            return self.cache.run(scenes)
        scenes.make(self.plan.scratch / scenes.key)
        return self.plan.scratch / scenes.key

    def _read_data(self) -> Dataset:
        return self._once(("data", self.data_folder, *self.given), super()._read_data)

    def _listed_images(self, split: str) -> str:
        """Where nothing is cached no hash can match, so it is enough that the files are there."""
        files = self.data[split].files.tolist()
        if missing := [file for file in files if not os.path.isfile(file)]:
            raise UserError(f"{len(missing):,} of the {len(files):,} {split} images are missing, such as {missing[0]}")
        return fingerprint([os.path.abspath(file) for file in files])

    def _once(self, subject: Hashable, work: Callable[[], T]) -> T:
        """The result that an earlier run of the plan got, if it has our values for all the settings that it read."""
        earlier, values = self.plan.remembered.setdefault(subject, []), values_of(self.cfg)
        for settings, result in earlier:
            if all(values.get(key) == value for key, value in settings.items()):
                return result
        with keys_used() as used:
            result = work()
        earlier.append((settings_under(self.cfg, *used), result))
        return result


class DryPipeline(Pipeline):
    """It asks for the same artifacts as a real one, and counts the copies that it would publish."""

    _workspace: DryWorkspace

    def _run(self, names: Sequence[str], *, in_full: bool, with_models: bool) -> dict[str, Metrics]:
        piece_of, plan = self._workspace.cache.piece, self._workspace.plan
        self._prepare(names)
        for name in names:
            model, folder = piece_of(self._models[name]), self._workspace.output / name
            pieces = [piece_of(one) for one in self._published(name, in_full=in_full, with_model=with_models)]
            copy = folder / (MODEL_FILE if with_models else METRICS_FILE)
            is_published = copy.exists() and all(piece.state is State.CACHED for piece in pieces)
            plan.copies[folder] = 0 if is_published else sum(piece.cost.bytes for piece in pieces)
            if self._test_inputs and pieces[-1].state is State.CACHED:
                plan.scores[folder] = read_json(pieces[-1].folder / METRICS_FILE)
            if with_models and not (model.state is State.CACHED and copy.exists()):
                plan.unwritten_models[folder / MODEL_FILE] = self.stages[name]
        return {}
