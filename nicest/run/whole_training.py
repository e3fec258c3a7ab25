"""The training of a whole model, which brings its own pairs and losses."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nicest.build.inputs import parts_inputs
from nicest.build.relation import HeadBuilder, build_head
from nicest.build.solver import step_count
from nicest.build.whole import require_two_halves
from nicest.config import HEAD, settings_under
from nicest.config.settings import is_whole
from nicest.dependencies.artifact import Inputs
from nicest.model.fine_tuning import starting_frozen_half
from nicest.model.frozen import frozen_half_class
from nicest.model.models import SceneGraphModel
from nicest.run.fitting import training_inputs
from nicest.run.regions import inference_on
from nicest.run.training import Training
from sgg.config import Work, changed
from sgg.config.schema import SCHEMA
from sgg.data.annotations import Annotations
from sgg.data.batching.order import TrainingOrder
from sgg.engine.whole.training import ImageLoader, WholeLosses
from sgg.objectives import Objective
from sgg.registry import usage_recorded
from sgg.tasks import Task


class WholeTraining(Training):
    def build_loader(self, model: SceneGraphModel, labels: Annotations | None = None) -> Any:
        cfg, labels = self.cfg, labels or self.data.train
        images, steps = self._usable_images(labels), step_count(cfg, len(self._usable_images(self.data.train)))
        source = inference_on(self.workspace, model, "train").source
        order = TrainingOrder(labels, images, cfg.SOLVER.IMS_PER_BATCH, cfg.INPUT.FLIP, cfg.SEED, source.pads)
        return ImageLoader(order, source, self.task, self.workspace.runtime, steps)

    def _usable_images(self, labels: Annotations) -> np.ndarray:
        """Under SGDet an image without relations still has objects to learn from."""
        return np.flatnonzero(labels.object_counts if self.task is Task.SGDET else labels.relation_counts)

    def build_losses(self, model: Any, objective: Objective | None = None) -> Any:
        if objective is not None:
            require_two_halves(self.cfg, f"the objective {type(objective).__name__}")
        # A fault in `predict` would otherwise show only at the first validation, perhaps hours from now.
        first = self.data.train.select(self.data.train.relation_images[:1])
        list(inference_on(self.workspace, model, "train").predict(first))
        return WholeLosses(model.relation).train()

    def build_objective(self, name: str, labels: Annotations) -> None:
        if name != SCHEMA["LOSS.NAME"].default and name != self.cfg.LOSS.NAME:
            require_two_halves(self.cfg, f"the objective {name}")

    def objective_inputs(self, name: str) -> Inputs:
        self.build_objective(name, self.data.train)
        return {}

    @usage_recorded()
    def with_settings(self, settings: Mapping[str, Any], head: HeadBuilder = build_head) -> Training:
        """A model of two halves that serves this one, such as NICE's, reads boxes alone unless it is given features."""
        cfg = changed(self.cfg, settings)
        if is_whole(cfg):
            return WholeTraining(self.workspace, cfg, starting_frozen_half(cfg, self.data.vocabulary))
        if cfg.FEATURES.MODE == "online" and not cfg.MODEL.PRETRAINED_DETECTOR_CKPT:
            cfg = changed(cfg, {"FEATURES.MODE": "none"})
        cfg = frozen_half_class(cfg).pinned(cfg)
        frozen = starting_frozen_half(cfg, self.data.vocabulary).to(self.workspace.runtime.device)
        return Training(self.workspace, cfg, frozen, head)

    def _own_inputs(self) -> Inputs:
        """No setting of the built-in layers or of the sampler counts, so a run names them as unread."""
        chosen = settings_under(
            self.cfg, "MODEL.META_ARCHITECTURE", f"{HEAD}.USE_GT_BOX", f"{HEAD}.USE_GT_OBJECT_LABEL"
        )
        of_model = parts_inputs(self.cfg, self.usage, Work.MODEL | Work.SAMPLING | Work.LOSS)
        return training_inputs(self.workspace, self.cfg, self.usage, Work.TRAINING) | of_model | chosen
