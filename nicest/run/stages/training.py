"""Training one relation model, by whatever method."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from nicest.build.keys import Recipe, parts_recipe, shared_settings
from nicest.build.limits import require_memory_for_priors
from nicest.build.plugins import plugged_in
from nicest.build.registry import usage_recorded
from nicest.build.relation import HeadBuilder, build_head, label_smoothing, task_of
from nicest.build.solver import scaled_schedule, step_count
from nicest.build.training import build_objective, build_sampler
from nicest.config import Config, Work, changed
from nicest.model.fine_tuning import fill_trained_half
from nicest.model.frozen import FrozenHalf
from nicest.model.models import SceneGraphModel
from nicest.run.cache import Stage
from nicest.run.file_names import MODEL_FILE
from nicest.run.regions import inference_on, region_source, regions_recipe
from nicest.run.stages.fit import splits_learnt_from, train_and_save, training_recipe
from nicest.run.workspace import Workspace
from sgg.boxes import touch
from sgg.data.annotations import Annotations
from sgg.data.batching.order import TrainingOrder
from sgg.data.statistics import LabelCounts
from sgg.engine.checkpoint import Checkpoint
from sgg.engine.relation_training import RelationLosses, training_batches
from sgg.errors import UserError
from sgg.models.layers import CountedPrior
from sgg.objectives import Objective
from sgg.tasks import Task

STARTING_STAGE = "starting stage"  # in the recipe of a stage with a warm start

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lesson:
    """What a model learns from."""

    labels: Annotations  # the training split, perhaps with other relations
    objective: Objective
    bias_labels: Annotations | None = None  # what the frequency bias is counted on, if not `labels`


class Training:
    """Describes the stages that train models of one config, on one frozen half."""

    def __init__(self, workspace: Workspace, cfg: Config, frozen: FrozenHalf, head: HeadBuilder = build_head) -> None:
        """Settings that make no model are refused now, before any work."""
        if not len(workspace.data.train.relations):
            raise UserError("the training split has no relation to learn from")
        self.workspace, self.cfg, self.frozen, self.head, self.task = workspace, cfg, frozen, head, task_of(cfg)
        sketch = self._sketch()
        require_memory_for_priors(sketch, len(workspace.data.vocabulary.predicates), workspace.runtime.device)
        self.usage = sketch.usage
        # A model that takes no step, such as FREQ, has nothing but its own stage's counts to learn from.
        self.starts_warm = bool(cfg.PIPELINE.WARM_START) and sketch.relation.context.trains
        self._name_vectors = workspace.name_vectors.fingerprint(sketch.relation)

    def with_settings(self, settings: Mapping[str, Any], head: HeadBuilder = build_head) -> "Training":
        return Training(self.workspace, changed(self.cfg, settings), self.frozen, head)

    def baseline(self, name: str = "baseline") -> Stage:
        method = {"method": "baseline", **self.objective_recipe(self.cfg.LOSS.NAME)}
        return self.stage(name, method, self._original_labels)

    def later_stage(self, name: str, method: Recipe, prepare: Callable[[], Lesson]) -> Stage:
        """A stage that trains a fresh model or, under PIPELINE.WARM_START, goes on from the baseline."""
        if not self.starts_warm:
            return self.stage(name, method, prepare)
        shorter = self.with_settings(scaled_schedule(self.cfg, self.cfg.PIPELINE.WARM_START), self.head)
        return shorter.stage(name, method, prepare, start=self.baseline())

    def stage(self, name: str, method: Recipe, prepare: Callable[[], Lesson], start: Stage | None = None) -> Stage:
        """`method` must hold the settings and inputs that `prepare` reads. Its code is found by itself.

        The model starts from that of the stage `start`, if there is one.
        """
        workspace, cfg = self.workspace, self.cfg
        with usage_recorded() as of_sampler:
            build_sampler(cfg, workspace.data.train)
        recipe = method | training_recipe(workspace, cfg, self.usage | of_sampler, Work.MODEL | Work.SAMPLING)
        for split in splits_learnt_from(cfg):
            recipe |= self.regions_recipe(split)
        recipe["name vectors"] = self._name_vectors
        if start:
            recipe[STARTING_STAGE] = start.key
        return Stage(name, recipe, partial(self._train, name, prepare, head=self.head, start=start))

    def objective_recipe(self, name: str) -> Recipe:
        with usage_recorded() as usage:
            objective = build_objective(self.cfg, name, self.workspace.data.train)
        recipe = shared_settings(self.cfg, Work.LOSS) | parts_recipe(self.cfg, usage, Work.LOSS)
        return recipe | {"objective's name vectors": self.workspace.name_vectors.fingerprint(objective)}

    def regions_recipe(self, split: str) -> Recipe:
        return regions_recipe(self.workspace, self.frozen, split, self.task)

    def read_images(self, split: str) -> None:
        """Make the split's stores, or check its images."""
        region_source(self.workspace, self.frozen, split, self.task, flips=split == "train" and self.cfg.INPUT.FLIP)

    def _original_labels(self) -> Lesson:
        train = self.workspace.data.train
        return Lesson(train, build_objective(self.cfg, self.cfg.LOSS.NAME, train))

    def _sketch(self) -> SceneGraphModel:
        """A model to inspect. On the meta device it is free, but not all code runs there."""
        build = partial(SceneGraphModel, self.cfg, self.workspace.data.vocabulary, self.frozen, self.head)
        if not plugged_in():
            with suppress(RuntimeError, TypeError), torch.device("meta"):
                return build()
        return build()

    def _train(
        self, name: str, prepare: Callable[[], Lesson], folder: Path, *, head: HeadBuilder, start: Stage | None
    ) -> None:
        workspace, cfg = self.workspace, self.cfg
        checkpoint = workspace.cache.run(start) / MODEL_FILE if start else None
        torch.manual_seed(cfg.SEED)  # for an objective with weights of its own
        lesson = prepare()
        workspace.name_vectors.start(lesson.objective)
        model, sampler = self._initial_model(lesson, head), build_sampler(cfg, lesson.labels)
        if checkpoint:
            logger.info("%s: goes on from the baseline's weights, by PIPELINE.WARM_START", name)
            _take_trained_weights(model, checkpoint)
        images = sampler.epoch(self._usable_images(lesson.labels))
        steps = step_count(cfg, len(images)) if model.relation.context.trains else 0
        source = inference_on(workspace, model, "train", flips=cfg.INPUT.FLIP).source
        order = TrainingOrder(lesson.labels, images, cfg.SOLVER.IMS_PER_BATCH, cfg.INPUT.FLIP, cfg.SEED, source.pads)
        batches = partial(training_batches, order, source, sampler, workspace.runtime, steps)
        losses = RelationLosses(model.relation, lesson.objective, label_smoothing(cfg))
        if any(map(is_lazy, lesson.objective.parameters())):
            (microbatches,) = training_batches(order, source, sampler, workspace.runtime, total=1, steps=[0])
            with workspace.runtime.autocast():
                losses.to(workspace.runtime.device).size_lazy_layers(microbatches[0][0])
        train_and_save(name, folder, workspace, model, losses, batches, steps)

    def _usable_images(self, labels: Annotations) -> np.ndarray:
        images = labels.relation_images
        if self.task is Task.SGDET and self.cfg.MODEL.ROI_RELATION_HEAD.REQUIRE_BOX_OVERLAP:
            images = images[touch(*labels.boxes[labels.relations.pairs.T])]
            if not len(images):
                raise UserError("REQUIRE_BOX_OVERLAP leaves no relation to learn from")
        return np.unique(images)

    def _initial_model(self, lesson: Lesson, head: HeadBuilder) -> SceneGraphModel:
        cfg, vocabulary = self.cfg, self.workspace.data.vocabulary
        torch.manual_seed(cfg.SEED)
        self.frozen.start_from(self.workspace.data.train)
        model = SceneGraphModel(cfg, vocabulary, self.frozen, head)
        counts = LabelCounts(lesson.bias_labels or lesson.labels)
        for layer in model.relation.modules():
            if isinstance(layer, CountedPrior):
                layer.start_from(counts)
        self.workspace.name_vectors.start(model.relation)
        if cfg.MODEL.WEIGHT:
            fill_trained_half(model)
        return model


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
