"""A stage is one of PIPELINE.STAGES: a way to train a relation model."""

import logging
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path

import torch

from nicest.build.inputs import parts_inputs
from nicest.dependencies.artifact import Artifact, Cost, Digest, Inputs
from nicest.dependencies.source_code import code_of
from nicest.registry import STAGES
from nicest.run.fitting import train_and_save
from nicest.run.training import NOT_TRAINING_CODE, Training
from sgg.config import Config, Work
from sgg.data.annotations import Annotations
from sgg.objectives import Objective
from sgg.registry import Usage

logger = logging.getLogger(__name__)


class Stage(ABC):
    """Train one model of a run, which is then cached, scored and reported under the stage's name.

    A subclass writes `train`, which calls `fit` once. It is trained again when its code changes, or its settings, the
    model's, the data, or any of its `inputs`. An `__init__(cfg, training)` of its own must call `super().__init__`, and
    is the place to ask for other models.

    Attributes:
        name: What the run calls it, which is also its folder in the output.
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
            objective: The loss. By default it is that of LOSS.NAME. A whole model has its own, and takes none.
            bias_labels: What the frequency bias is counted on, if not `labels`.
        """
        training = self.training
        objective = objective or training.build_objective(training.cfg.LOSS.NAME, labels)
        if training.start:
            logger.info("%s: goes on from the baseline's weights, by PIPELINE.WARM_START", self.name)
        model = training.build_model(bias_labels or labels)
        loader = training.build_loader(model, labels)
        losses = training.build_losses(model, objective)
        batches, steps = loader.microbatches, len(loader)
        train_and_save(self.name, folder, training.workspace, model, losses, batches, steps, training.start)

    @cached_property
    def artifact(self) -> Artifact:
        """Its model, as the cache knows it."""
        inputs = {"method": self.method, **self.inputs(), **self.training.model_inputs()}
        inputs |= parts_inputs(self.cfg, self.usage, Work.TRAINING, NOT_TRAINING_CODE)
        inputs["code"] = code_of(Stage, without=NOT_TRAINING_CODE)
        if not self.usage.reads:  # it is not registered, so no part has brought its file
            inputs["code"] |= code_of(type(self), without=NOT_TRAINING_CODE)
        return Artifact(self.name, inputs, self._make, self.name if self.name in STAGES.names() else "", self.cost)

    def cost(self) -> Cost:
        """Give the steps and disk that --dry-run lists for it, which are those of one call of `fit`."""
        return self.training.cost()

    def _make(self, folder: Path) -> None:
        torch.manual_seed(self.cfg.SEED)  # for an objective with weights of its own
        self.train(folder)
