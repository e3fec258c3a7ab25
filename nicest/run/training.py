"""What the stages of a run share: the data, the frozen half, and the config of the models that they train."""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from nicest.build.inputs import parts_inputs, shared_settings
from nicest.build.limits import require_memory_for_priors
from nicest.build.relation import HeadBuilder, build_head, task_of
from nicest.build.solver import scaled_schedule, step_count
from nicest.build.training import build_objective, build_sampler
from nicest.build.whole import require_two_halves
from nicest.dependencies.artifact import Artifact, Cost, Inputs
from nicest.model.fine_tuning import fill_trained_half
from nicest.model.frozen import FrozenHalf
from nicest.model.models import SceneGraphModel, new_model
from nicest.registry import STAGES
from nicest.run.file_names import MODEL_FILE
from nicest.run.fitting import splits_learnt_from, splits_read, training_cost, training_inputs
from nicest.run.regions import inference_on, read_images, regions_inputs
from nicest.run.workspace import Workspace
from sgg.boxes import touch
from sgg.config import Config, Work, changed
from sgg.data.annotations import Annotations
from sgg.data.batching.order import TrainingOrder
from sgg.data.batching.sampling import PairSampler
from sgg.data.statistics import LabelCounts
from sgg.engine.checkpoint import Checkpoint
from sgg.engine.relation_training import RelationLosses, TrainingLoader
from sgg.errors import UserError
from sgg.losses import label_smoothing
from sgg.models.layers import CountedPrior
from sgg.objectives import Objective
from sgg.registry import being_built, plugged_in, usage_recorded
from sgg.tasks import Task

if TYPE_CHECKING:
    from nicest.run.stage import Stage

STARTING_STAGE = "starting stage"  # among the inputs of a model with a warm start
# A frozen half that has a detector brings that code itself, and so does validation where it steers a training.
NOT_TRAINING_CODE = ("sgg.detector", "sgg.evaluation")


class Training:
    """The run that a stage or a cleaner is part of. Their builders are given it.

    Attributes:
        cfg: The config of the models that it trains.
        task: The one that this config asks for.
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
        self._takes_steps = sketch.takes_steps
        self._reads_mirror_images = cfg.INPUT.FLIP and not sketch.trains_without_pixels
        self._name_vectors = workspace.name_vectors.fingerprint(sketch.relation)
        self._stages: dict[str, Stage] = {}

    def build_model(self, counted: Annotations | None = None) -> SceneGraphModel:
        """Give a model of the config as training starts it: seeded, on the device, and with any MODEL.WEIGHT.

        Args:
            counted: The labels that priors such as the frequency bias are counted on. By default it is `data.train`.
        """
        cfg, workspace, labels = self.cfg, self.workspace, counted or self.data.train
        torch.manual_seed(cfg.SEED)
        self.frozen.start_from(self.data.train)
        model = new_model(cfg, self.data.vocabulary, self.frozen, self.head)
        counts = LabelCounts(labels)
        for layer in model.relation.modules():
            if isinstance(layer, CountedPrior):
                layer.start_from(counts)
        workspace.name_vectors.start(model.relation)
        if cfg.MODEL.WEIGHT:
            fill_trained_half(model)
        else:
            model.start_pretrained(labels)
        if self.start:
            _take_trained_weights(model, workspace.cache.run(self.start) / MODEL_FILE)
        return model.to(workspace.runtime.device)

    def build_loader(self, model: SceneGraphModel, labels: Annotations | None = None) -> TrainingLoader:
        """Give the batches that a training of the model takes, one for each step of the solver.

        Args:
            model: One that `build_model` gave. Any features that it reads are stored now, unless they are cached.
            labels: The training split, perhaps with other relations. By default it is `data.train`.
        """
        cfg, labels = self.cfg, labels or self.data.train
        sampler = build_sampler(cfg, labels)
        images = sampler.epoch(self._usable_images(labels))
        source = inference_on(self.workspace, model, "train", flips=self._reads_mirror_images).source
        order = TrainingOrder(labels, images, cfg.SOLVER.IMS_PER_BATCH, cfg.INPUT.FLIP, cfg.SEED, source.pads)
        return TrainingLoader(order, source, sampler, self.workspace.runtime, self._steps(sampler))

    def build_losses(self, model: SceneGraphModel, objective: Objective | None = None) -> RelationLosses:
        """Give the module from a batch to its named losses. Its parameters are all that train.

        Args:
            model: One that `build_model` gave.
            objective: By default it is that of LOSS.NAME, for `data.train`.
        """
        runtime = self.workspace.runtime
        if objective is None:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(self.cfg.SEED)  # as in a stage, for an objective with weights of its own
                objective = build_objective(self.cfg, self.cfg.LOSS.NAME, self.data.train)
        self.workspace.name_vectors.start(objective)
        losses = RelationLosses(model.relation, objective, label_smoothing(self.cfg)).to(runtime.device)
        if any(map(is_lazy, objective.parameters())):
            (first,) = self.build_loader(model).microbatches([0])
            with runtime.autocast():
                losses.size_lazy_layers(first[0][0])
        return losses.train()

    def build_objective(self, name: str, labels: Annotations) -> Objective | None:
        """Give the registered objective `name` for these labels. A whole model has its own losses, and gets None."""
        return build_objective(self.cfg, name, labels)

    def stage(self, method: str, called: str = "") -> "Stage":
        """Give the registered stage `method` of this run. `called` renames one whose model only serves other work."""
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
        cfg = changed(self.cfg, settings)
        require_two_halves(cfg, "a place in the run of a model of two halves")
        return Training(self.workspace, cfg, self.frozen, head)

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
        inputs = self._own_inputs()
        for split in splits_learnt_from(self.cfg):
            inputs |= self.regions_inputs(split)
        inputs |= self.frozen.encoder_inputs(self.cfg)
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
        flips = split == "train" and self._reads_mirror_images
        read_images(self.workspace, self.frozen, split, self.task, flips=flips)

    @usage_recorded()
    def cost(self) -> Cost:
        """Give the steps and disk of training one model of this config, for --dry-run."""
        for split in splits_read(self.workspace, self.cfg):
            self.read_images(split)
        sketch = self._sketch()
        return training_cost(sketch, sketch.relation, self._steps(build_sampler(self.cfg, self.data.train)))

    def _steps(self, sampler: PairSampler) -> int:
        epoch = sampler.epoch(self._usable_images(self.data.train))  # labels on more images earn no more steps
        return step_count(self.cfg, len(epoch)) if self._takes_steps else 0

    def _own_inputs(self) -> Inputs:
        """Those of the layers, the solver and the sampler."""
        with usage_recorded() as of_sampler:
            build_sampler(self.cfg, self.data.train)
        return training_inputs(self.workspace, self.cfg, self.usage | of_sampler, Work.MODEL | Work.SAMPLING)

    def _usable_images(self, labels: Annotations) -> np.ndarray:
        images = labels.relation_images
        if self.task is Task.SGDET and self.cfg.MODEL.ROI_RELATION_HEAD.REQUIRE_BOX_OVERLAP:
            images = images[touch(*labels.boxes[labels.relations.pairs.T])]
            if not len(images):
                raise UserError("REQUIRE_BOX_OVERLAP leaves no relation to learn from")
        return np.unique(images)

    def _sketch(self) -> SceneGraphModel:
        """A model to inspect. On the meta device it is free, but not all code runs there."""
        if not plugged_in():
            with suppress(RuntimeError, TypeError), torch.device("meta"):
                return new_model(self.cfg, self.data.vocabulary, self.frozen, self.head)
        return new_model(self.cfg, self.data.vocabulary, self.frozen, self.head)


def _take_trained_weights(model: SceneGraphModel, checkpoint: Path) -> None:
    """From a model of the same config. A prior that does not train keeps what it has counted on this stage's labels."""
    saved, own = Checkpoint.load(checkpoint).weights, model.relation.state_dict()
    counted = tuple(
        f"{name}."
        for name, layer in model.relation.named_modules()
        if isinstance(layer, CountedPrior) and not any(weight.requires_grad for weight in layer.parameters())
    )
    model.relation.load_state_dict(
        own | {name: saved[f"relation.{name}"] for name in own if not name.startswith(counted)}
    )
