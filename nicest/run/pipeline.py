"""The main job: train the stages that a config lists, and score each on the test split."""

from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path

from nicest.build.data import split_to_score
from nicest.build.keys import Recipe
from nicest.build.registry import Usage
from nicest.build.training import stages_of
from nicest.config.settings import DETECTOR_STAGE
from nicest.model.fine_tuning import starting_frozen_half
from nicest.run.cache import Stage
from nicest.run.cleaned import change_log
from nicest.run.file_names import METRICS_FILE
from nicest.run.outputs import files_to_publish
from nicest.run.stages.calibration import calibration_stage
from nicest.run.stages.cleaning import CleanedLabels, nice_stage
from nicest.run.stages.detector import DetectorTraining
from nicest.run.stages.fit import splits_read
from nicest.run.stages.inputs import TrainedModel, from_file, from_stage
from nicest.run.stages.nist import nist_stage, require_usable_teacher
from nicest.run.stages.scoring import scoring_recipe, scoring_stage
from nicest.run.stages.training import Training
from nicest.run.training_outputs import TrainingOutputs, require_inputs_kept
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.errors import UserError
from sgg.evaluation.evaluator import Metrics
from sgg.files import read_json


def train_detector(workspace: Workspace, *, test: bool, with_model: bool = True) -> dict[str, Metrics]:
    cfg, split = workspace.cfg, workspace.test_split
    if cfg.PIPELINE.STAGES != ["baseline"]:
        raise UserError(
            "MODEL.RELATION_ON False trains the detector alone, so PIPELINE.STAGES cannot list nice or nist"
        )
    training = DetectorTraining(workspace)
    stage = training.stage()
    for read in splits_read(workspace, cfg) + ([split] if test else []):
        workspace.require_images(read)
    recipe = scoring_recipe(workspace, Usage()) | training.pixels_recipe(split) if test else None
    return _run(workspace, {DETECTOR_STAGE: [stage]}, recipe, with_models=with_model)


class Pipeline:
    """The relation stages. Building one checks all that can be checked without reading pixels."""

    def __init__(self, workspace: Workspace) -> None:
        self.cfg, self.workspace = workspace.cfg, workspace
        frozen = starting_frozen_half(self.cfg, workspace.data.vocabulary)
        self.training = Training(workspace, self.cfg, frozen.to(workspace.runtime.device))
        self.stages = {name: self._stage(name) for name in stages_of(self.cfg)}

    @cached_property
    def labels(self) -> CleanedLabels:
        return CleanedLabels(self.training)

    def run(self, *, test: bool) -> dict[str, Metrics]:
        """Test metrics by stage."""
        test_recipe = self._prepare(test)
        shown = {name: [stage] for name, stage in self.stages.items()}
        if "nice" in shown:
            shown["nice"] += [self.labels.stage, self.labels.judged]
        validates = "val" in splits_read(self.workspace, self.cfg)
        return _run(self.workspace, shown, test_recipe, self.training if validates else None)

    def score(self, name: str, *, with_model: bool) -> None:
        """Train and test one stage, and publish it alone."""
        _run(self.workspace, {name: [self.stages[name]]}, self._prepare(test=True), with_models=with_model)

    def clean(self) -> Path:
        """The cleaner alone. Gives the folder of its labels and their evidence."""
        self._prepare(test=False)
        return self.labels.folder()

    def _prepare(self, test: bool) -> Recipe | None:
        """Read every image now, so that a damaged one stops the run before any training. Gives the test's recipe."""
        split = self.workspace.test_split
        if test and not len(split_to_score(self.workspace.data, split, self.workspace.data_folder).relations):
            raise UserError(f"the {split} split has no relation to score; --skip-test trains without it")
        scoring = scoring_recipe(self.workspace, self.training.usage) if test else {}
        for read in splits_read(self.workspace, self.cfg) + ([self.workspace.test_regions] if test else []):
            self.training.read_images(read)
        return scoring | self.training.regions_recipe(self.workspace.test_regions) if test else None

    def _stage(self, name: str) -> Stage:
        if name == "nist":
            return nist_stage(self.training, self._teacher("HEAD_TEACHER"), self._teacher("TAIL_TEACHER"))
        return nice_stage(self.training, self.labels) if name == "nice" else self.training.baseline()

    def _teacher(self, setting: str) -> TrainedModel:
        name = self.cfg.NIST[setting]
        if name not in ("baseline", "nice"):
            subject = f"NIST.{setting} is neither baseline, nice nor a usable checkpoint"
            return from_file(self.workspace, Path(name), subject, partial(require_usable_teacher, self.training))
        stage = self._stage(name)
        is_trained_here = name in self.cfg.PIPELINE.STAGES or (name == "baseline" and self.training.starts_warm)
        if not is_trained_here and not self.workspace.cache.has(stage):
            raise UserError(
                f"NIST.{setting} is the stage {name}, which is not trained with these settings; "
                "add it to PIPELINE.STAGES, or name a checkpoint"
            )
        return from_stage(self.training, stage)


def _run(
    workspace: Workspace,
    outputs: Mapping[str, list[Stage]],
    test_recipe: Recipe | None,
    calibrated: Training | None = None,
    *,
    with_models: bool = True,
) -> dict[str, Metrics]:
    """Fill each output folder from its stages, the first of which trains a model, as soon as they are finished.

    With `calibrated`, the training that they come from, the models' scores are calibrated on the validation split.
    """
    for name, stages in outputs.items():
        require_inputs_kept(workspace, name, stages[0])
    results = {}
    folder = TrainingOutputs(workspace, list(outputs))
    for name, stages in outputs.items():
        entries = [workspace.cache.run(stage) for stage in stages]
        labels = entries[-1] if len(stages) > 1 else None
        if calibrated:
            entries.append(workspace.cache.run(calibration_stage(calibrated, stages[0])))
        if test_recipe is not None:
            entries.append(workspace.cache.run(scoring_stage(workspace, stages[0], test_recipe)))
            results[name] = read_json(entries[-1] / METRICS_FILE)
        if distributed.is_main():
            log = change_log(workspace, labels) if labels else {}
            folder.publish(
                name, files_to_publish(workspace, entries if with_models else entries[1:]) | log, results.get(name)
            )
    distributed.on_main(folder.publish_curves, {name: stages[0] for name, stages in outputs.items()})
    return results
