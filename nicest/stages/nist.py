"""NIST's stage: a fresh student, taught on the original annotations."""

from pathlib import Path

from nicest.cache import Stage
from nicest.stages.trained_models import TrainedModel
from nicest.stages.training import Lesson, Training
from nist.objective import Distillation
from nist.teachers import OfflineTeacher, OnlineTeacher, Teacher, store_outputs
from nist.weighting import Weighting
from sgg.features.store import Store


def nist_stage(training: Training, head: TrainedModel, tail: TrainedModel) -> Stage:
    workspace, settings = training.workspace, training.cfg.NIST

    def prepare() -> Lesson:
        teachers = [
            _offline(training, trained, role) if settings.OFFLINE else _online(training, trained)
            for role, trained in (("head", head), ("tail", tail))
        ]
        objective = Distillation(teachers[0], teachers[1], workspace.groups, Weighting(settings.WEIGHTING))
        return Lesson(workspace.data.train, objective)

    method = {
        "method": "nist",
        "head teacher": head.key,
        "tail teacher": tail.key,
        "groups": workspace.groups.tolist(),
        "NIST.WEIGHTING": settings.WEIGHTING,
        "NIST.OFFLINE": settings.OFFLINE,
    }
    return training.stage("nist", method, prepare)


def _online(training: Training, trained: TrainedModel) -> Teacher:
    workspace, model = training.workspace, trained.load()
    inference = model.on(workspace, "train", flips=training.cfg.INPUT.FLIP)
    shared = model.frozen.key(workspace, "train") == training.frozen.key(workspace, "train")
    return OnlineTeacher(inference.model, None if shared else inference.source)


def _offline(training: Training, trained: TrainedModel, role: str) -> Teacher:
    workspace, train = training.workspace, training.workspace.data.train

    def outputs(flip: bool) -> Stage:
        def make(folder: Path) -> None:
            store_outputs(folder, trained.load().on(workspace, "train", flips=flip), train, flip)

        recipe = {
            "teacher": trained.key,
            "train labels": train.fingerprint,
            "flipped": flip,
            "DTYPE": training.cfg.DTYPE,
        }
        return Stage(f"{role}-teacher{'-flipped' if flip else ''}", recipe, make)

    return OfflineTeacher(
        [Store(workspace.cache.run(outputs(flip))) for flip in [False, True][: 1 + training.cfg.INPUT.FLIP]]
    )
