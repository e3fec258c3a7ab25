"""What any label cleaner takes and gives, and the cached labels that come of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from nice.changes import Changes, apply_changes
from nice.record import load_labels, load_proposals, save_labels, save_proposals
from nicest.build.inputs import parts_inputs, shared_settings
from nicest.config import HEAD, Work
from nicest.config.settings import TWO_HALVES
from nicest.dependencies.artifact import Artifact, Cost, Digest, Inputs, alone
from nicest.dependencies.source_code import code_of
from nicest.registry import CLEANERS
from nicest.run.file_names import CHANGES_FILE, FINDINGS_FILE, LABELS_FILE, NEIGHBOURHOODS_FILE, PROPOSALS_FILE
from nicest.run.judge import Judging
from nicest.run.records import files_of
from nicest.run.trained_models import TrainedModel
from nicest.run.training import NOT_TRAINING_CODE, Training
from sgg import distributed
from sgg.data.annotations import Annotations
from sgg.files import file_fingerprint, write_bytes
from sgg.registry import usage_recorded

# For a cleaner's `shares`. These settings reach it only through the models that it trains, which are among its inputs.
OF_A_CLEANERS_MODELS = ["MODEL", "SOLVER", "LOSS", "CAME", "FEATURES", "DATALOADER", "TEST", "NICE", "GROUPS"]
# The settings of those models: PredCls, trained afresh and with no debiasing, whatever the run's own model is.
PLAIN_PREDCLS = {
    "MODEL.META_ARCHITECTURE": TWO_HALVES,
    f"{HEAD}.USE_GT_BOX": True,
    f"{HEAD}.USE_GT_OBJECT_LABEL": True,
    f"{HEAD}.CAUSAL.EFFECT_TYPE": "none",
    f"{HEAD}.HEAD": "",
    "CAME.ENABLED": False,
    "LOSS.NAME": "cross_entropy",
    "LOSS.SCALE": 1.0,
    "DATALOADER.SAMPLER": "uniform",
    "SOLVER.HOOKS": [],
    "MODEL.WEIGHT": "",
}


@dataclass(frozen=True)
class Proposals:
    """What a cleaner gives.

    Attributes:
        changes: Built with `Changes.additions` and `Changes.of_labels`, and joined with `+`.
        labels: What the nice stage trains on. By default it is the split with every change made.
    """

    changes: Changes
    labels: Annotations | None = None


class Cleaner(ABC):
    """Propose changes to the labels of a training split.

    A subclass writes `propose`. The nice stage trains on the result. `clean_labels` has the judge give each change its
    chance of being right, and exports the likely ones.
    """

    def scratch_bytes(self) -> int:
        """Give the disk that `propose` needs while it runs, for --dry-run."""
        return 0

    def inputs(self) -> Inputs:
        """Give what it reads beside the split and the config, by name: JSON values, and any `TrainedModel`."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Digest)}

    @abstractmethod
    def propose(self, train: Annotations, folder: Path) -> Proposals:
        """Give the changes. It runs on every rank.

        Args:
            train: The training split.
            folder: The cleaning's cache entry. Rank 0 may leave files of evidence there, which go beside the labels.
        """


class CleanedLabels:
    """Those of the config's cleaner, or those that NICE.LABELS names."""

    @usage_recorded()  # what this reads is not read by the stage that calls it
    def __init__(self, training: Training) -> None:
        self._workspace, cfg = training.workspace, training.cfg
        self._judging = Judging(training.workspace, cfg, training.frozen)
        self._given = Path(cfg.NICE.LABELS) if cfg.NICE.LABELS else None
        if self._given:
            self.load()  # a wrong file is refused before any training
        self.artifact = _copied(self._given) if self._given else _proposed(training, self._judging)

    def load(self) -> Annotations:
        """What the nice stage trains on."""
        path = self._given or self._workspace.cache.run(self.artifact) / LABELS_FILE
        return load_labels(path, self._workspace.data.train)

    @cached_property
    def judged(self) -> Artifact:
        """The labels and the cleaner's evidence, with the judge's verdict on each proposal."""
        if self._given and not awaits_verdicts(self._given.parent, self._workspace.data.train):
            return self.artifact
        inputs = {
            "proposals": self.artifact,
            **self._judging.inputs,
            "code": code_of(CleanedLabels, without=NOT_TRAINING_CODE),
        }
        return Artifact("nice-verdicts", inputs, self._judge, stage="nice")

    @property
    def to_publish(self) -> Artifact:
        """Training asks for no verdicts, unless its cleaner has needed the judge anyway."""
        return self.judged if "judge" in self.artifact.inputs else self.artifact

    def _judge(self, folder: Path) -> None:
        proposed, train = self._workspace.cache.run(self.artifact), self._workspace.data.train
        judge = self._judging.judge
        changes = judge.decide(load_proposals(proposed / PROPOSALS_FILE, train)[0])
        if distributed.is_main():
            for file in files_of(proposed):
                write_bytes(folder / file.name, file.read_bytes())
            save_proposals(folder / PROPOSALS_FILE, changes, judge.label_chances, train)
            judge.findings.save(folder / FINDINGS_FILE)


def _proposed(training: Training, judging: Judging) -> Artifact:
    cfg, train = training.cfg, training.data.train
    offered = {"training": training, "judging": judging, "vocabulary": train.vocabulary}
    with usage_recorded() as usage:
        cleaner = CLEANERS.build(cfg.CLEANING.METHOD, cfg, **offered)
    inputs = {
        "train labels": train.fingerprint,
        "groups": training.workspace.groups.tolist(),
        **cleaner.inputs(),
        **(judging.inputs if CLEANERS[cfg.CLEANING.METHOD].takes("judging") else {}),
        **shared_settings(cfg, Work.CLEANING),
        **parts_inputs(cfg, usage, Work.CLEANING, NOT_TRAINING_CODE),
        "code": code_of(Cleaner, without=NOT_TRAINING_CODE),
    }
    return Artifact("nice-labels", inputs, partial(_propose, cleaner, train), "nice", partial(_cost, cleaner, train))


def _cost(cleaner: Cleaner, train: Annotations) -> Cost:
    for model in cleaner.inputs().values():
        if isinstance(model, TrainedModel):
            model.read_images()
    labels = sum(array.nbytes for array in train.relations.arrays().values())
    return Cost(bytes=labels, scratch_bytes=cleaner.scratch_bytes())


def _propose(cleaner: Cleaner, train: Annotations, folder: Path) -> None:
    proposals = cleaner.propose(train, folder)
    changes, labels = proposals.changes, proposals.labels
    if labels is None:
        labels = apply_changes(train, replace(changes, exported=np.ones(len(changes), bool)))
    distributed.on_main(save_labels, folder / LABELS_FILE, labels, train)
    distributed.on_main(save_proposals, folder / PROPOSALS_FILE, changes, np.full(len(train.relations), np.nan), train)


def awaits_verdicts(folder: Path, train: Annotations) -> bool:
    """Whether the proposals there are a training run's, whose cleaner needed no judge."""
    proposals = folder / PROPOSALS_FILE
    return proposals.exists() and bool(np.isnan(load_proposals(proposals, train)[1]).all())


def _copied(path: Path) -> Artifact:
    """Another run's labels, with their evidence if it lies beside them."""
    beside = (PROPOSALS_FILE, FINDINGS_FILE, CHANGES_FILE, NEIGHBOURHOODS_FILE)
    files = {LABELS_FILE: path} | {name: path.with_name(name) for name in beside}
    files = {name: file for name, file in files.items() if file.exists()}

    def make(folder: Path) -> None:
        for name, file in files.items():
            write_bytes(folder / name, file.read_bytes())

    return Artifact(
        "nice-labels", {f"given {name}": file_fingerprint(file) for name, file in files.items()}, alone(make), "nice"
    )
