"""What the stages of a run share: the data, the frozen half, and the config of the models that they train."""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from typing import TYPE_CHECKING, Any

import torch

from nicest.build.inputs import parts_inputs, shared_settings
from nicest.build.limits import require_memory_for_priors
from nicest.build.relation import HeadBuilder, build_head, task_of
from nicest.build.solver import scaled_schedule
from nicest.build.training import build_objective, build_sampler
from nicest.dependencies.artifact import Artifact, Inputs
from nicest.model.frozen import FrozenHalf
from nicest.model.models import SceneGraphModel
from nicest.registry import STAGES
from nicest.run.fitting import splits_learnt_from, training_inputs
from nicest.run.regions import region_source, regions_inputs
from nicest.run.workspace import Workspace
from sgg.config import Config, Work, changed
from sgg.errors import UserError
from sgg.registry import being_built, plugged_in, usage_recorded

if TYPE_CHECKING:
    from nicest.run.stage import Stage

STARTING_STAGE = "starting stage"  # among the inputs of a model with a warm start
# A frozen half that has a detector brings that code itself, and so does validation where it steers a training.
NOT_TRAINING_CODE = ("sgg.detector", "sgg.evaluation")


class Training:
    """The run that a stage or a cleaner is part of. Their builders are given it.

    Attributes:
        cfg: The config of the models that it trains.
        data: The data set, whose splits are `data.train`, `data.val` and `data.test`.
        start: The model that its models go on from, if they have a warm start.
    """

    @usage_recorded()  # here and below: what this reads is not read by the part that calls it
    def __init__(self, workspace: Workspace, cfg: Config, frozen: FrozenHalf, head: HeadBuilder = build_head) -> None:
        """Settings that make no model are refused now, before any work."""
        self.workspace, self.cfg, self.frozen, self.head, self.task = workspace, cfg, frozen, head, task_of(cfg)
        self.data = workspace.data
        self.start: Artifact | None = None
        if not len(self.data.train.relations):
            raise UserError("the training split has no relation to learn from")
        sketch, predictor = self._sketch(), cfg.MODEL.ROI_RELATION_HEAD.PREDICTOR
        require_memory_for_priors(sketch, self.data.vocabulary, predictor, workspace.runtime.device)
        self.usage = sketch.usage
        self._takes_steps = sketch.relation.context.trains
        self._name_vectors = workspace.name_vectors.fingerprint(sketch.relation)
        self._stages: dict[str, Stage] = {}

    def stage(self, method: str, called: str = "") -> "Stage":
        """Build the registered stage `method`. It is `called` otherwise where its model only serves other work."""
        name = called or method
        if name not in self._stages:
            if STAGES[method] in being_built:
                raise UserError(f"the stage {method} needs its own model before it has trained it")
            with usage_recorded() as usage:
                stage = STAGES.build(method, self.cfg, self)
            if not hasattr(stage, "training"):
                raise UserError(f"{method} must be a nicest.Stage that calls super().__init__; see docs/extending.md")
            stage.name, stage.method, stage.usage = name, method, usage
            self._stages[name] = stage
        return self._stages[name]

    def with_settings(self, settings: Mapping[str, Any], head: HeadBuilder = build_head) -> "Training":
        """Give the same run with other values for some dotted config keys, to train another model in it."""
        return Training(self.workspace, changed(self.cfg, settings), self.frozen, head)

    @usage_recorded()
    def with_warm_start(self) -> "Training":
        """Give the run whose models go on from the baseline, if PIPELINE.WARM_START asks for that, or else this one."""
        if not self.starts_warm:
            return self
        shorter = copy(self)
        shorter.cfg = changed(self.cfg, scaled_schedule(self.cfg, self.cfg.PIPELINE.WARM_START))
        shorter.start = self.stage("baseline").artifact
        return shorter

    @property
    def starts_warm(self) -> bool:
        """A model that takes no step, such as FREQ, has nothing but its own stage's counts to learn from."""
        return bool(self.cfg.PIPELINE.WARM_START) and self._takes_steps

    def model_inputs(self) -> Inputs:
        """What any model of this config depends on, whatever stage trains it."""
        with usage_recorded() as of_sampler:
            build_sampler(self.cfg, self.data.train)
        inputs = training_inputs(self.workspace, self.cfg, self.usage | of_sampler, Work.MODEL | Work.SAMPLING)
        for split in splits_learnt_from(self.cfg):
            inputs |= self.regions_inputs(split)
        return inputs | {"name vectors": self._name_vectors} | ({STARTING_STAGE: self.start} if self.start else {})

    def objective_inputs(self, name: str) -> Inputs:
        """Give what the registered objective `name` depends on, for the `inputs` of a stage that trains with it."""
        with usage_recorded() as usage:
            objective = build_objective(self.cfg, name, self.data.train)
        inputs = shared_settings(self.cfg, Work.LOSS) | parts_inputs(self.cfg, usage, Work.LOSS)
        return inputs | {"objective's name vectors": self.workspace.name_vectors.fingerprint(objective)}

    def regions_inputs(self, split: str) -> Inputs:
        return regions_inputs(self.workspace, self.frozen, split, self.task)

    def read_images(self, split: str) -> None:
        """Make the split's stores, or check its images."""
        region_source(self.workspace, self.frozen, split, self.task, flips=split == "train" and self.cfg.INPUT.FLIP)

    def _sketch(self) -> SceneGraphModel:
        """A model to inspect. On the meta device it is free, but not all code runs there."""
        if not plugged_in():
            with suppress(RuntimeError, TypeError), torch.device("meta"):
                return SceneGraphModel(self.cfg, self.data.vocabulary, self.frozen, self.head)
        return SceneGraphModel(self.cfg, self.data.vocabulary, self.frozen, self.head)
