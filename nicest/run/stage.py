"""A stage is one of PIPELINE.STAGES: a way to train a relation model."""

import logging
from abc import ABC, abstractmethod
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from nicest.build.inputs import parts_inputs
from nicest.build.solver import step_count
from nicest.build.training import build_objective, build_sampler
from nicest.dependencies.artifact import Artifact, Digest, Inputs
from nicest.dependencies.source_code import code_of
from nicest.model.fine_tuning import fill_trained_half
from nicest.model.models import SceneGraphModel
from nicest.registry import STAGES
from nicest.run.file_names import MODEL_FILE
from nicest.run.fitting import train_and_save
from nicest.run.regions import inference_on
from nicest.run.training import NOT_TRAINING_CODE, Training
from sgg.boxes import touch
from sgg.config import Config, Work
from sgg.data.annotations import Annotations
from sgg.data.batching.order import TrainingOrder
from sgg.data.statistics import LabelCounts
from sgg.engine.checkpoint import Checkpoint
from sgg.engine.relation_training import RelationLosses, training_batches
from sgg.errors import UserError
from sgg.losses import label_smoothing
from sgg.models.layers import CountedPrior
from sgg.objectives import Objective
from sgg.registry import Usage
from sgg.tasks import Task

logger = logging.getLogger(__name__)


class Stage(ABC):
    """Train one model of a run, which is then cached, scored and reported under the stage's name.

    A subclass writes `train`, which calls `fit` once. It is trained again when its code changes, or its settings, the
    model's, the data, or any of its `inputs`.

    Attributes:
        cfg: The run's config.
        training: The run: its data, its other stages, and the config of the model that `fit` trains.
        cleaned_labels: A cleaning whose labels and log go into the stage's output folder, beside its model.
    """

    name: str
    method: str  # the name that it is registered under
    usage = Usage()
    cleaned_labels: Artifact | None = None

    def __init__(self, cfg: Config, training: Training) -> None:
        self.cfg, self.training = cfg, training

    def inputs(self) -> Inputs:
        """Give what `train` reads beside the data and the config, by name: JSON values, and other stages' models.

        By default that is the objective of LOSS.NAME, and every `TrainedModel` among the stage's attributes.
        """
        models = {name: value for name, value in vars(self).items() if isinstance(value, Digest)}
        return self.training.objective_inputs(self.cfg.LOSS.NAME) | models

    @abstractmethod
    def train(self, folder: Path) -> None:
        """Choose the labels and the objective, and call `fit`.

        It runs on every rank, and again when an interrupted run goes on, so it must choose alike each time.

        Args:
            folder: The stage's cache entry. Files that rank 0 leaves there are copied to the output folder.
        """

    def fit(
        self,
        folder: Path,
        labels: Annotations,
        objective: Objective | None = None,
        *,
        bias_labels: Annotations | None = None,
    ) -> None:
        """Train a model of the config and save it in `folder`, going on from where an interrupted run stopped.

        Args:
            folder: The one that `train` was given.
            labels: The training split, perhaps with other relations. Its images and objects must stay as they are.
            objective: The loss. By default it is that of LOSS.NAME.
            bias_labels: What the frequency bias is counted on, if not `labels`.
        """
        workspace, cfg = self.training.workspace, self.training.cfg
        objective = objective or build_objective(cfg, cfg.LOSS.NAME, labels)
        workspace.name_vectors.start(objective)
        model, sampler = self._initial_model(bias_labels or labels), build_sampler(cfg, labels)
        images = sampler.epoch(self._usable_images(labels))
        steps = step_count(cfg, len(images)) if model.relation.context.trains else 0
        source = inference_on(workspace, model, "train", flips=cfg.INPUT.FLIP).source
        order = TrainingOrder(labels, images, cfg.SOLVER.IMS_PER_BATCH, cfg.INPUT.FLIP, cfg.SEED, source.pads)
        batches = partial(training_batches, order, source, sampler, workspace.runtime, steps)
        losses = RelationLosses(model.relation, objective, label_smoothing(cfg))
        if any(map(is_lazy, objective.parameters())):
            (microbatches,) = training_batches(order, source, sampler, workspace.runtime, total=1, steps=[0])
            with workspace.runtime.autocast():
                losses.to(workspace.runtime.device).size_lazy_layers(microbatches[0][0])
        train_and_save(self.name, folder, workspace, model, losses, batches, steps)

    @cached_property
    def artifact(self) -> Artifact:
        """Its model, as the cache knows it."""
        inputs = {"method": self.method, **self.inputs(), **self.training.model_inputs()}
        inputs |= parts_inputs(self.cfg, self.usage, Work.TRAINING, NOT_TRAINING_CODE)
        inputs["code"] = code_of(Stage, without=NOT_TRAINING_CODE)
        if not self.usage.reads:  # it is not registered, so no part has brought its file
            inputs["code"] |= code_of(type(self), without=NOT_TRAINING_CODE)
        return Artifact(self.name, inputs, self._make, stage=self.name if self.name in STAGES.names() else "")

    def _make(self, folder: Path) -> None:
        torch.manual_seed(self.cfg.SEED)  # for an objective with weights of its own
        self.train(folder)

    def _usable_images(self, labels: Annotations) -> np.ndarray:
        images = labels.relation_images
        if self.training.task is Task.SGDET and self.training.cfg.MODEL.ROI_RELATION_HEAD.REQUIRE_BOX_OVERLAP:
            images = images[touch(*labels.boxes[labels.relations.pairs.T])]
            if not len(images):
                raise UserError("REQUIRE_BOX_OVERLAP leaves no relation to learn from")
        return np.unique(images)

    def _initial_model(self, counted: Annotations) -> SceneGraphModel:
        training, workspace = self.training, self.training.workspace
        torch.manual_seed(training.cfg.SEED)
        training.frozen.start_from(training.data.train)
        model = SceneGraphModel(training.cfg, training.data.vocabulary, training.frozen, training.head)
        counts = LabelCounts(counted)
        for layer in model.relation.modules():
            if isinstance(layer, CountedPrior):
                layer.start_from(counts)
        workspace.name_vectors.start(model.relation)
        if training.cfg.MODEL.WEIGHT:
            fill_trained_half(model)
        if training.start:
            logger.info("%s: goes on from the baseline's weights, by PIPELINE.WARM_START", self.name)
            _take_trained_weights(model, workspace.cache.run(training.start) / MODEL_FILE)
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
