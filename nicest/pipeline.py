"""The main job: train the stages that a config lists, and score each on the test split."""

from functools import cached_property
from pathlib import Path

from nicest.cache import Stage, publish
from nicest.config import Config
from nicest.frozen import build_frozen_half
from nicest.models import MODEL_FILE, load_model, task_of
from nicest.stages.nice import CHANGES_FILE, LABELS_FILE, NiceStages
from nicest.stages.nist import nist_stage
from nicest.stages.scoring import METRICS_FILE, scoring_stage
from nicest.stages.trained_models import TrainedModel, from_file, from_stage
from nicest.stages.training import Training
from nicest.workspace import Workspace
from sgg.errors import UserError
from sgg.evaluation.evaluator import Metrics
from sgg.files import atomically, read_json, write_json

STAGE_ORDER = ("baseline", "nice", "nist")


class Pipeline:
    """Building one checks all that can be checked before training."""

    def __init__(self, cfg: Config) -> None:
        task_of(cfg)
        self.cfg, self.workspace = cfg, Workspace(cfg)
        if cfg.MODEL.WEIGHT:
            frozen = load_model(Path(cfg.MODEL.WEIGHT), self.workspace.data.vocabulary, cfg).frozen
        else:
            frozen = build_frozen_half(cfg, pretrained=True)
        self.training = Training(self.workspace, cfg, frozen.to(self.workspace.runtime.device))
        self.stages = {name: self._stage(name) for name in STAGE_ORDER if name in cfg.PIPELINE.STAGES}

    @cached_property
    def nice(self) -> NiceStages:
        return NiceStages(self.training)

    def run(self, *, test: bool = True) -> dict[str, Metrics]:
        """Test metrics by stage. Each model lands in the output folder as soon as it is trained."""
        workspace, cache, frozen = self.workspace, self.workspace.cache, self.training.frozen
        tests = {name: scoring_stage(workspace, frozen, stage) for name, stage in self.stages.items() if test}
        # Every image is read now, so that a damaged one stops the run before any training.
        for split in ["train", "val", "test"][: 2 + test]:
            frozen.source(workspace, split, flips=split == "train" and self.cfg.INPUT.FLIP)

        results: dict[str, Metrics] = {}
        for name, stage in self.stages.items():
            trained, output = cache.run(stage), workspace.output / name
            scored = cache.run(tests[name]) / METRICS_FILE if test else None
            # Nothing of an earlier config may stay beside this model.
            for stale in (output / METRICS_FILE, workspace.output / "results.json"):
                stale.unlink(missing_ok=True)
            publish(trained / MODEL_FILE, output / MODEL_FILE)
            if name == "nice":
                for file in (LABELS_FILE, CHANGES_FILE):
                    publish(cache.run(self.nice.labels) / file, output / file)
            with atomically(workspace.output / "config.yaml") as scratch:
                scratch.write_text(self.cfg.dump(), encoding="utf-8")
            if scored:
                results[name] = read_json(scored)
                write_json(output / METRICS_FILE, results[name])
                write_json(workspace.output / "results.json", results)
        return results

    def _stage(self, name: str) -> Stage:
        if name == "nist":
            return nist_stage(self.training, self._teacher("HEAD_TEACHER"), self._teacher("TAIL_TEACHER"))
        return self.nice.model if name == "nice" else self.training.baseline()

    def _teacher(self, setting: str) -> TrainedModel:
        name = self.cfg.NIST[setting]
        if name not in ("baseline", "nice"):
            return from_file(
                self.workspace, Path(name), f"NIST.{setting} is neither baseline, nice nor a usable checkpoint"
            )
        stage = self._stage(name)
        if name not in self.cfg.PIPELINE.STAGES and not self.workspace.cache.has(stage):
            raise UserError(
                f"NIST.{setting} is the stage {name}, which is not trained with these settings; "
                f"add it to PIPELINE.STAGES, or name a checkpoint"
            )
        return from_stage(self.workspace, stage)
