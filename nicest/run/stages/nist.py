"""NIST's stage: a student, taught on the original annotations."""

from pathlib import Path

from nicest.build.keys import shared_settings
from nicest.config import Work
from nicest.model.models import SceneGraphModel
from nicest.run.cache import Stage
from nicest.run.regions import features_recipe, inference_on
from nicest.run.stages.inputs import TrainedModel
from nicest.run.stages.training import Lesson, Training
from nist.objective import Distillation
from nist.teachers import OfflineTeacher, OnlineTeacher, Teacher, store_outputs
from nist.weighting import Weighting
from sgg.errors import UserError
from sgg.features.store import Store
from sgg.tasks import Task


def nist_stage(training: Training, head: TrainedModel, tail: TrainedModel) -> Stage:
    workspace, settings = training.workspace, training.cfg.NIST
    if settings.OFFLINE and training.task is Task.SGDET:
        raise UserError("NIST.OFFLINE needs the true boxes, so SGDet takes online teachers")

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
        **shared_settings(training.cfg, Work.NIST_STAGE),
    }
    return training.later_stage("nist", method, prepare)


def require_usable_teacher(training: Training, teacher: SceneGraphModel) -> None:
    """A teacher that cannot read the student's regions makes its own, which only given boxes allow."""
    if not teacher.relation.head.can_teach:
        raise UserError(f"its head {teacher.cfg.MODEL.ROI_RELATION_HEAD.HEAD} gives no probabilities to distil")
    if training.cfg.NIST.OFFLINE and teacher.task is Task.SGDET:
        raise UserError(
            "it was trained for sgdet, so it cannot store outputs for the true boxes; set NIST.OFFLINE False"
        )
    if Task.SGDET in (training.task, teacher.task) and not _reads_students_regions(training, teacher):
        raise UserError(
            f"a {teacher.task} teacher cannot score this {training.task} student's boxes, since their features differ"
        )


def _reads_students_regions(training: Training, teacher: SceneGraphModel) -> bool:
    needed = features_recipe(training.workspace, teacher.frozen, "train", teacher.task)
    return not needed or needed == features_recipe(training.workspace, training.frozen, "train", training.task)


def _online(training: Training, trained: TrainedModel) -> Teacher:
    model = trained.load().to(training.workspace.runtime.device)
    if _reads_students_regions(training, model):
        return OnlineTeacher(model.relation)
    own = inference_on(training.workspace, model, "train", flips=training.cfg.INPUT.FLIP)
    return OnlineTeacher(model.relation, own.source)


def _offline(training: Training, trained: TrainedModel, role: str) -> Teacher:
    workspace, train = training.workspace, training.workspace.data.train

    def outputs(flip: bool) -> Stage:
        def make(folder: Path) -> None:
            store_outputs(folder, inference_on(workspace, trained.load(), "train", flips=flip), train, flip)

        recipe = {
            "teacher": trained.key,
            "train labels": train.fingerprint,
            "flipped": flip,
            "DTYPE": training.cfg.DTYPE,
        }
        return Stage(f"{role}-teacher{'-flipped' if flip else ''}", recipe, make)

    flips = [False, True] if training.cfg.INPUT.FLIP else [False]
    return OfflineTeacher([Store(workspace.cache.run(outputs(flip))) for flip in flips])
