"""NIST's stage: a student learns the original annotations from two teachers, biased to head and to tail predicates.

The loss is in nist/objective.py, and the blend of the teachers in nist/weighting.py.
"""

from pathlib import Path

from nicest.build.whole import require_two_halves
from nicest.dependencies.artifact import Artifact, Cost, Inputs
from nicest.dependencies.source_code import code_of
from nicest.model.models import SceneGraphModel
from nicest.registry import register_stage
from nicest.run.regions import features_inputs, inference_on
from nicest.run.stage import Stage
from nicest.run.trained_models import TrainedModel, trained_model
from nicest.run.training import Training
from nist.objective import Distillation
from nist.teachers import OfflineTeacher, OnlineTeacher, Teacher, store_outputs
from nist.weighting import Weighting
from sgg.config import Config, Setting, Work, section
from sgg.errors import UserError
from sgg.features.store import Store
from sgg.tasks import Task

SETTINGS = section(
    "NIST",
    HEAD_TEACHER=Setting("baseline", "the common predicates' teacher: a stage or a checkpoint", read_by=Work.DATA),
    TAIL_TEACHER=Setting("nice", "the rare predicates' teacher: a stage or a checkpoint", read_by=Work.DATA),
    WEIGHTING=Setting("group", "how the teachers are blended", choices=("fixed", "adapt", "group")),
    OFFLINE=Setting(False, "store the teachers' outputs once, instead of running them at every step"),
)


@register_stage("nist", SETTINGS)
class NistStage(Stage):
    def __init__(self, cfg: Config, training: Training) -> None:
        require_two_halves(cfg, "the nist stage")
        super().__init__(cfg, training.with_warm_start())
        if cfg.NIST.OFFLINE and training.task is Task.SGDET:
            raise UserError("NIST.OFFLINE needs the true boxes, so SGDet takes online teachers")
        self.groups = training.workspace.groups
        self.head_teacher, self.tail_teacher = (
            trained_model(training, cfg.NIST[key], subject=f"NIST.{key}", check=self._require_usable)
            for key in ("HEAD_TEACHER", "TAIL_TEACHER")
        )

    def inputs(self) -> Inputs:
        return {"head teacher": self.head_teacher, "tail teacher": self.tail_teacher, "groups": self.groups.tolist()}

    def train(self, folder: Path) -> None:
        if self.cfg.NIST.OFFLINE:
            head, tail = self._offline(self.head_teacher, "head"), self._offline(self.tail_teacher, "tail")
        else:
            head, tail = self._online(self.head_teacher), self._online(self.tail_teacher)
        loss = Distillation(head, tail, self.groups, Weighting(self.cfg.NIST.WEIGHTING))
        self.fit(folder, self.training.data.train, loss)

    def cost(self) -> Cost:
        for role, teacher in {"head": self.head_teacher, "tail": self.tail_teacher}.items():
            teacher.read_images(flips=self.cfg.INPUT.FLIP)
            if self.cfg.NIST.OFFLINE:
                self._stored_outputs(teacher, role)
        return super().cost()

    def _online(self, teacher: TrainedModel) -> Teacher:
        """It runs at every step: on the student's regions if it can read those, and else on its own."""
        model = teacher.load()
        if self._reads_students_regions(model):
            return OnlineTeacher(model.relation)
        own = inference_on(self.training.workspace, model, "train", flips=self.cfg.INPUT.FLIP)
        return OnlineTeacher(model.relation, own.source)

    def _offline(self, teacher: TrainedModel, role: str) -> Teacher:
        return OfflineTeacher([Store(folder) for folder in self._stored_outputs(teacher, role)])

    def _stored_outputs(self, teacher: TrainedModel, role: str) -> list[Path]:
        """They are stored once, for the images and for their mirror images."""
        cache, flips = self.training.workspace.cache, [False, True] if self.cfg.INPUT.FLIP else [False]
        return [cache.run(self._outputs(teacher, role, flip)) for flip in flips]

    def _outputs(self, teacher: TrainedModel, role: str, flip: bool) -> Artifact:
        train = self.training.data.train

        def make(folder: Path) -> None:
            store_outputs(folder, teacher.inference(flips=flip), train, flip)

        inputs = {"teacher": teacher, "train labels": train.fingerprint, "flipped": flip, "DTYPE": self.cfg.DTYPE}
        inputs |= {"code": code_of(store_outputs)}
        cost = Cost(bytes=4 * train.grid.size * len(train.vocabulary.predicates))
        return Artifact(f"{role}-teacher{'-flipped' if flip else ''}", inputs, make, cost=lambda: cost)

    def _require_usable(self, teacher: SceneGraphModel) -> None:
        """A teacher that cannot read the student's regions makes its own, which only given boxes allow."""
        task = self.training.task
        require_two_halves(teacher.cfg, "a student under NIST")
        if not teacher.relation.head.can_teach:
            raise UserError(f"its head {teacher.cfg.MODEL.ROI_RELATION_HEAD.HEAD} gives no probabilities to distil")
        if self.cfg.NIST.OFFLINE and teacher.task is Task.SGDET:
            raise UserError(
                "it was trained for sgdet, so it cannot store outputs for the true boxes; set NIST.OFFLINE False"
            )
        if Task.SGDET in (task, teacher.task) and not self._reads_students_regions(teacher):
            raise UserError(
                f"a {teacher.task} teacher cannot score this {task} student's boxes, since their features differ"
            )

    def _reads_students_regions(self, teacher: SceneGraphModel) -> bool:
        training = self.training
        needed = features_inputs(training.workspace, teacher.frozen, "train", teacher.task)
        return not needed or needed == features_inputs(training.workspace, training.frozen, "train", training.task)
