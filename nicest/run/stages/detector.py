"""Training the detector."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

from nicest.build.detector import build_resizer, imagenet_start, start_backbone
from nicest.build.keys import Recipe, parts_recipe
from nicest.build.registry import Usage
from nicest.build.solver import step_count
from nicest.config import Work, changed
from nicest.config.settings import DETECTOR_STAGE, STRIDE_IN_1X1
from nicest.model.fine_tuning import detector_to_fine_tune
from nicest.model.models import DetectorModel
from nicest.run.cache import Stage
from nicest.run.regions import TRAINED_HALF
from nicest.run.stages.fit import splits_learnt_from, train_and_save, training_recipe
from nicest.run.workspace import Workspace
from sgg.data.batching.order import TrainingOrder
from sgg.engine.detection import DetectorLosses, detector_batches
from sgg.errors import UserError


class DetectorTraining:
    """Describes the detector's stage, and what its test pass reads."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, cfg = workspace, workspace.cfg
        if not len(workspace.data.train.labels):
            raise UserError("the training split has no box to learn from")
        if cfg.MODEL.PRETRAINED_DETECTOR_CKPT:
            raise UserError("MODEL.PRETRAINED_DETECTOR_CKPT starts a relation model; MODEL.WEIGHT starts a detector")
        with torch.device("meta"):
            self._usage = DetectorModel(cfg, workspace.data.vocabulary).frozen.usage

    def stage(self) -> Stage:
        workspace, cfg = self.workspace, self.workspace.cfg
        recipe = training_recipe(workspace, cfg, Usage(), Work.DETECTOR_TRAINING)
        recipe["train pixels"] = workspace.pixels_fingerprint("train")
        recipe |= parts_recipe(cfg, self._usage, Work.DETECTOR_TRAINING, TRAINED_HALF)
        if "val" in splits_learnt_from(cfg):
            recipe |= self.pixels_recipe("val")
        return Stage(DETECTOR_STAGE, recipe, partial(_train, workspace), TRAINED_HALF)

    def pixels_recipe(self, split: str) -> Recipe:
        """What the detections in a held-out split depend on, beside the weights."""
        recipe = parts_recipe(self.workspace.cfg, self._usage, Work.TEST_FEATURES | Work.TEST_DETECTION, TRAINED_HALF)
        return recipe | {f"{split} pixels": self.workspace.pixels_fingerprint(split)}


def _train(workspace: Workspace, folder: Path) -> None:
    cfg, train = workspace.cfg, workspace.data.train
    torch.manual_seed(cfg.SEED)
    if cfg.MODEL.WEIGHT:
        model = detector_to_fine_tune(Path(cfg.MODEL.WEIGHT), train.vocabulary, cfg)
        model.detector.backbone.body.freeze(cfg.MODEL.BACKBONE.FREEZE_CONV_BODY_AT)
    else:
        if imagenet_start(cfg):  # timm's ResNets stride in the 3 x 3 convolution
            cfg = changed(cfg, {STRIDE_IN_1X1: False})
        model = DetectorModel(cfg, train.vocabulary)
        start_backbone(cfg, model.detector)
    usable = np.flatnonzero(train.object_counts)
    order = TrainingOrder(train, usable, cfg.SOLVER.IMS_PER_BATCH, cfg.INPUT.FLIP, cfg.SEED, by_shape=True)
    batches = partial(detector_batches, order, build_resizer(cfg, training=True), workspace.runtime)
    losses = DetectorLosses(model.detector)
    train_and_save(DETECTOR_STAGE, folder, workspace, model, losses, batches, step_count(cfg, len(usable)))
