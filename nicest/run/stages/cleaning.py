"""A cleaner's proposals, the judge's verdicts on them, and the nice stage, which trains on the cleaned labels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from nice.changes import Changes, apply_changes
from nice.record import load_labels, load_proposals, save_labels, save_proposals
from nicest.build.keys import Recipe, parts_recipe, shared_settings
from nicest.build.registry import CLEANERS, usage_recorded
from nicest.build.training import build_objective
from nicest.config import HEAD, Config, Work
from nicest.run.cache import Stage, alone, files_of
from nicest.run.file_names import CHANGES_FILE, LABELS_FILE, NEIGHBOURHOODS_FILE, PROPOSALS_FILE
from nicest.run.stages.judge import JudgeStage
from nicest.run.stages.training import Lesson, Training
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.data.annotations import Annotations
from sgg.files import file_fingerprint, write_bytes

# For `shares`: what a cleaner's own models read counts through their keys.
OF_A_CLEANERS_MODELS = ["MODEL", "SOLVER", "LOSS", "CAME", "FEATURES", "DATALOADER", "TEST", "NICE", "GROUPS"]
# The settings of those models: PredCls, trained afresh and with no debiasing, whatever the run's own model is.
PLAIN_PREDCLS = {
    f"{HEAD}.USE_GT_BOX": True,
    f"{HEAD}.USE_GT_OBJECT_LABEL": True,
    f"{HEAD}.CAUSAL.EFFECT_TYPE": "none",
    f"{HEAD}.HEAD": "",
    "CAME.ENABLED": False,
    "LOSS.NAME": "cross_entropy",
    "LOSS.SCALE": 1.0,
    "DATALOADER.SAMPLER": "uniform",
    "MODEL.WEIGHT": "",
}


@dataclass(frozen=True)
class Proposals:
    changes: Changes  # the judge fills in their chances, and decides which are exported
    labels: Annotations | None = None  # what the nice stage trains on; by default, the split with every change made


class Cleaner(ABC):
    """Proposes changes to the labels of a training split."""

    def inputs(self) -> Recipe:
        """JSON values for whatever it reads beside the split and the config, such as the keys of its models."""
        return {}

    @abstractmethod
    def propose(self, train: Annotations, folder: Path) -> Proposals:
        """It runs on every rank, and rank 0 may leave files of evidence in `folder`."""


class CleanedLabels:
    """Those of the config's cleaner, or those that NICE.LABELS names."""

    def __init__(self, training: Training) -> None:
        self._workspace, cfg = training.workspace, training.cfg
        self._given = Path(cfg.NICE.LABELS) if cfg.NICE.LABELS else None
        if self._given:
            self.load()  # a wrong file is refused before any training
            self.stage = self.judged = _copying(self._given)
        else:
            judging = JudgeStage(training)
            self.stage = _proposing(training, judging)
            # Training needs only the first stage, so the judge's settings retrain no model on another cleaner's labels.
            self.judged = _judging(self._workspace, self.stage, judging)

    def folder(self) -> Path:
        """Of the labels, the judged proposals and the cleaner's evidence."""
        return self._workspace.cache.run(self.judged)

    def load(self) -> Annotations:
        """What the nice stage trains on."""
        path = self._given or self._workspace.cache.run(self.stage) / LABELS_FILE
        return load_labels(path, self._workspace.data.train)


def nice_stage(training: Training, labels: CleanedLabels) -> Stage:
    cfg = training.cfg
    method = {"method": "nice", "labels": labels.stage.key, **shared_settings(cfg, Work.NICE_STAGE)}

    def prepare() -> Lesson:
        cleaned = labels.load()
        original = training.workspace.data.train if cfg.NICE.BIAS_FROM == "original" else None
        return Lesson(cleaned, build_objective(cfg, _loss(cfg), cleaned), bias_labels=original)

    return training.later_stage("nice", method | training.objective_recipe(_loss(cfg)), prepare)


def _loss(cfg: Config) -> str:
    return cfg.NICE.LOSS if cfg.LOSS.NAME == "cross_entropy" else cfg.LOSS.NAME


def _proposing(training: Training, judging: JudgeStage) -> Stage:
    cfg, workspace = training.cfg, training.workspace
    offered = {"training": training, "judging": judging, "vocabulary": workspace.data.vocabulary}
    with usage_recorded() as usage:
        cleaner = CLEANERS.build(cfg.CLEANING.METHOD, cfg, **offered)
    recipe = {
        "train labels": workspace.data.train.fingerprint,
        "groups": workspace.groups.tolist(),
        **cleaner.inputs(),
        **shared_settings(cfg, Work.CLEANING),
        **parts_recipe(cfg, usage, Work.CLEANING),
    }
    return Stage("nice-labels", recipe, partial(_propose, cleaner, workspace.data.train))


def _propose(cleaner: Cleaner, train: Annotations, folder: Path) -> None:
    proposals = cleaner.propose(train, folder)
    changes, labels = proposals.changes, proposals.labels
    if labels is None:
        labels = apply_changes(train, replace(changes, exported=np.ones(len(changes), bool)))
    distributed.on_main(save_labels, folder / LABELS_FILE, labels, train)
    distributed.on_main(save_proposals, folder / PROPOSALS_FILE, changes, np.full(len(train.relations), np.nan), train)


def _judging(workspace: Workspace, proposing: Stage, judging: JudgeStage) -> Stage:
    def make(folder: Path) -> None:
        proposed, train, judge = workspace.cache.run(proposing), workspace.data.train, judging.judge
        changes = judge.decide(load_proposals(proposed / PROPOSALS_FILE, train)[0])
        if distributed.is_main():
            for file in files_of(proposed):
                write_bytes(folder / file.name, file.read_bytes())
            save_proposals(folder / PROPOSALS_FILE, changes, judge.label_chances, train)

    return Stage("nice-verdicts", {"proposals": proposing.key, **judging.recipe}, make)


def _copying(path: Path) -> Stage:
    """Another run's labels, with their evidence if it lies beside them."""
    beside = (PROPOSALS_FILE, CHANGES_FILE, NEIGHBOURHOODS_FILE)
    files = {LABELS_FILE: path} | {name: path.with_name(name) for name in beside}
    files = {name: file for name, file in files.items() if file.exists()}

    def make(folder: Path) -> None:
        for name, file in files.items():
            write_bytes(folder / name, file.read_bytes())

    return Stage("nice-labels", {f"given {name}": file_fingerprint(file) for name, file in files.items()}, alone(make))
