"""Training one relation model, by whatever method."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from nicest.cache import Stage
from nicest.config import Config, changed
from nicest.frozen import FrozenHalf
from nicest.models import MODEL_FILE, HeadBuilder, SceneGraphModel, build_head, load_model, training_settings
from nicest.solver import PLATEAU, build_optimizer, build_schedule
from nicest.stages.scoring import score
from nicest.workspace import Workspace
from sgg.data.annotations import Annotations
from sgg.data.loading import TrainingOrder
from sgg.data.sampling import PairSampler
from sgg.data.statistics import frequency_bias
from sgg.engine.relation_training import RelationLosses, training_batches
from sgg.engine.trainer import Trainer, Validation
from sgg.errors import UserError
from sgg.files import file_fingerprint
from sgg.models.layers import FrequencyBias
from sgg.objectives import Objective, Supervised

_RESUME_FILE = "training_state.pt"


@dataclass(frozen=True)
class Lesson:
    """What a model learns from."""

    labels: Annotations  # the training split, perhaps with other relations
    objective: Objective
    bias_labels: Annotations | None = None  # what the frequency bias is counted on, if not `labels`
    head: HeadBuilder = build_head
    with_background: bool = True


@dataclass(frozen=True)
class Training:
    """Describes the stages that train models of one config, on one frozen half."""

    workspace: Workspace
    cfg: Config
    frozen: FrozenHalf

    def __post_init__(self) -> None:
        if not len(self.workspace.data.train.relations):
            raise UserError("the training split has no relation to learn from")
        if self.cfg.SOLVER.SCHEDULE.TYPE == PLATEAU and not self._validates:
            raise UserError(f"{PLATEAU} needs SOLVER.TO_VAL True and a validation split with relations")

    def with_settings(self, settings: Mapping[str, Any]) -> "Training":
        return Training(self.workspace, changed(self.cfg, settings), self.frozen)

    def baseline(self, name: str = "baseline") -> Stage:
        return self.stage(name, {"method": "baseline"}, lambda: Lesson(self.workspace.data.train, Supervised()))

    def stage(self, name: str, method: Mapping[str, Any], prepare: Callable[[], Lesson]) -> Stage:
        """`method` must hold all that `prepare` depends on, beside the config's model and the training split."""
        workspace, cfg = self.workspace, self.cfg
        recipe = {**method, **training_settings(cfg)}
        for split in ["train", "val"][: 1 + self._validates]:
            recipe[f"{split} labels"] = workspace.data[split].fingerprint
            recipe[f"{split} features"] = self.frozen.key(workspace, split)
        if cfg.SOLVER.SCHEDULE.TYPE == PLATEAU:
            recipe["TEST.RELATION"] = dict(cfg.TEST.RELATION)
        if cfg.MODEL.WEIGHT:
            recipe["initial weights"] = file_fingerprint(Path(cfg.MODEL.WEIGHT))
        return Stage(name, recipe, lambda folder: self._train(name, prepare(), folder))

    @property
    def _validates(self) -> bool:
        return bool(self.cfg.SOLVER.TO_VAL and len(self.workspace.data.val.relations))

    def _train(self, name: str, lesson: Lesson, folder: Path) -> None:
        workspace, cfg, head = self.workspace, self.cfg, self.cfg.MODEL.ROI_RELATION_HEAD
        model = self._initial_model(lesson)
        module = RelationLosses(model.relation, lesson.objective).to(workspace.runtime.device)
        order = TrainingOrder(lesson.labels, cfg.SOLVER.IMS_PER_BATCH, cfg.INPUT.FLIP, cfg.SEED)
        source = model.on(workspace, "train", flips=cfg.INPUT.FLIP).source
        sampler = PairSampler(head.BATCH_SIZE_PER_IMAGE, head.POSITIVE_FRACTION, lesson.with_background)

        def validate() -> dict[str, float]:
            metrics = score(workspace, model, "val")
            return {name: metrics[name] for name in ("R@100", "mR@100", "F@100", "Mean")}

        Trainer(
            name=name,
            module=module,
            batches=partial(training_batches, order, source, sampler, workspace.runtime),
            optimizer=build_optimizer(cfg, module),
            schedule=build_schedule(cfg, len(order.usable)),
            validation=Validation(validate, "R@100", cfg.SOLVER.VAL_PERIOD) if self._validates else None,
            clip_norm=cfg.SOLVER.GRAD_NORM_CLIP,
            checkpoint_period=cfg.SOLVER.CHECKPOINT_PERIOD,
            seed=cfg.SEED,
            runtime=workspace.runtime,
        ).run(folder / _RESUME_FILE, workspace.output / "tensorboard" / f"{name}-{folder.stem[:8]}")
        model.save(folder / MODEL_FILE)
        (folder / _RESUME_FILE).unlink(missing_ok=True)

    def _initial_model(self, lesson: Lesson) -> SceneGraphModel:
        cfg, vocabulary = self.cfg, self.workspace.data.vocabulary
        if cfg.MODEL.WEIGHT:
            return load_model(Path(cfg.MODEL.WEIGHT), vocabulary, cfg)
        torch.manual_seed(cfg.SEED)
        model = SceneGraphModel(cfg, vocabulary, self.frozen, lesson.head)
        for table in model.relation.modules():
            if isinstance(table, FrequencyBias):
                table.bias.data = torch.from_numpy(frequency_bias(lesson.bias_labels or lesson.labels))
        return model
