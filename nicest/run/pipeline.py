"""The main job: train the stages that a config lists, and score each on the test split."""

from collections.abc import Sequence
from pathlib import Path

from nicest.build.data import split_to_score
from nicest.build.training import stages_of
from nicest.build.whole import require_two_halves
from nicest.config.settings import DETECTOR_STAGE, is_whole
from nicest.dependencies.artifact import Artifact, Inputs
from nicest.model.frozen import frozen_half_class
from nicest.run.cache import CHANGED, CachePolicy
from nicest.run.calibration import calibration_of
from nicest.run.cleaned import change_log
from nicest.run.detector_training import DetectorTraining
from nicest.run.file_names import METRICS_FILE
from nicest.run.fitting import splits_read
from nicest.run.outputs import files_to_publish
from nicest.run.scoring import scoring_inputs, test_pass
from nicest.run.stage import Stage
from nicest.run.training import Training
from nicest.run.training_outputs import TrainingOutputs, require_inputs_kept
from nicest.run.whole_training import WholeTraining
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.config import Config
from sgg.engine.checkpoint import Effort
from sgg.errors import UserError
from sgg.evaluation.evaluator import Metrics
from sgg.files import json_text, read_json


def cache_policy(cfg: Config, force: Sequence[str], reuse: bool) -> CachePolicy:
    """From a command's --force and --reuse."""
    stages = stages_of(cfg)
    if cfg.MODEL.RELATION_ON and frozen_half_class(cfg).stores_features():
        stages.append("features")
    if unknown := [name for name in force if name not in (*stages, CHANGED)]:
        raise UserError(f"--force takes a stage of this run ({', '.join(stages)}) or {CHANGED}, not {unknown[0]!r}")
    return CachePolicy(force, reuse)


def training_of(workspace: Workspace) -> Training:
    """The run's relation training, on the frozen half that its config names."""
    kind = WholeTraining if is_whole(workspace.cfg) else Training
    return kind(workspace, workspace.cfg, workspace.starting_frozen_half())


class Pipeline:
    """A run's stages. Building one checks all that can be checked without decoding an image."""

    def __init__(self, workspace: Workspace, *, test: bool) -> None:
        self._workspace, cfg = workspace, workspace.cfg
        self._training: Training | DetectorTraining
        self.stages: dict[str, Stage | DetectorTraining]
        if cfg.MODEL.RELATION_ON:
            self._training = training_of(workspace)
            self.stages = {name: self._training.stage(name) for name in stages_of(cfg)}
        else:
            require_two_halves(cfg, "MODEL.RELATION_ON False")
            self._training = DetectorTraining(workspace)
            self.stages = {DETECTOR_STAGE: self._training}
        self._models = {name: stage.artifact for name, stage in self.stages.items()}
        self._splits = splits_read(workspace, cfg)
        self._test_split = workspace.test_regions if cfg.MODEL.RELATION_ON else workspace.test_split
        self._test_inputs = self._inputs_of_test() if test else None

    def run(self) -> dict[str, Metrics]:
        """Train, calibrate and test each stage, and fill its output folder. Gives the test metrics by stage."""
        return self._run(list(self.stages), in_full=True, with_models=True)

    def score(self, name: str, *, with_model: bool) -> None:
        """Train and test one stage, and publish it alone."""
        self._run([name], in_full=False, with_models=with_model)

    def cleaned_labels(self) -> Path | None:
        """The folder of the cleaning that a stage has trained on, if one has."""
        cleanings = [stage.cleaned_labels for stage in self.stages.values() if stage.cleaned_labels]
        return self._workspace.cache.run(cleanings[0]) if cleanings else None

    def _run(self, names: Sequence[str], *, in_full: bool, with_models: bool) -> dict[str, Metrics]:
        workspace, cache = self._workspace, self._workspace.cache
        self._prepare(names)
        outputs, results, cache_keys = TrainingOutputs(workspace, names), {}, {}
        for name in names:
            cache_keys[name] = cache.run(self._models[name]).name
            artifacts = self._published(name, in_full=in_full, with_model=with_models)
            entries = [cache.run(artifact) for artifact in artifacts]
            if self._test_inputs:
                results[name] = _metrics(entries[-1], cache.reused_files(artifacts[-1]))
            if distributed.is_main():
                files = files_to_publish(workspace, entries)
                if in_full and (labels := self.stages[name].cleaned_labels):
                    files |= change_log(workspace, cache.run(labels))
                files |= {METRICS_FILE: json_text(results[name]).encode()} if name in results else {}
                outputs.publish(name, files, results.get(name))
        distributed.on_main(outputs.publish_curves, cache_keys)
        return results

    def _prepare(self, names: Sequence[str]) -> None:
        for name in names:
            require_inputs_kept(self._workspace, name, self._models[name])
        self._workspace.cache.require_little_redone([self._models[name] for name in names])
        for split in [*self._splits, self._test_split] if self._test_inputs else self._splits:
            self._training.read_images(split)  # now, so that a damaged one stops the run before any training

    def _published(self, name: str, *, in_full: bool, with_model: bool) -> list[Artifact]:
        """Those whose files go into a stage's output folder, with any test pass last."""
        model = self._models[name]
        artifacts = [model] if with_model else []
        if in_full and (labels := self.stages[name].cleaned_labels):
            artifacts.append(labels)
        if in_full and "val" in self._splits and isinstance(self._training, Training):
            artifacts.append(calibration_of(self._training, model))
        if self._test_inputs:
            artifacts.append(test_pass(self._workspace, model, self._test_inputs))
        return artifacts

    def _inputs_of_test(self) -> Inputs:
        workspace, split = self._workspace, self._workspace.test_split
        scored = split_to_score(workspace.data, split, workspace.data_folder)
        if workspace.cfg.MODEL.RELATION_ON and not len(scored.relations):
            raise UserError(f"the {split} split has no relation to score; --skip-test trains without it")
        return scoring_inputs(workspace, self._training.usage) | self._training.regions_inputs(self._test_split)


def _metrics(tested: Path, reused_files: list[str]) -> Metrics:
    metrics = vars(Effort()) | read_json(tested / METRICS_FILE)  # an earlier release's pass has none
    if reused_files:  # a result holds no path, so a plug-in's file goes by its name alone
        files = [Path(name).name if Path(name).is_absolute() else name for name in reused_files]
        metrics["protocol"]["reused_despite_changes_to"] = files
    return metrics
