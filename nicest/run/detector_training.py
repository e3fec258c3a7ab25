"""Training the detector."""

from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from nicest.build.detector import build_resizer, imagenet_start, start_backbone
from nicest.build.inputs import parts_inputs
from nicest.build.solver import step_count
from nicest.config import Work, changed
from nicest.config.settings import DETECTOR_STAGE, STRIDE_IN_1X1
from nicest.dependencies.artifact import Artifact, Cost, Inputs
from nicest.dependencies.source_code import code_of
from nicest.model.checkpoints import named_checkpoint
from nicest.model.fine_tuning import detector_to_fine_tune
from nicest.model.models import DetectorModel
from nicest.run.fitting import splits_learnt_from, train_and_save, training_cost, training_inputs
from nicest.run.regions import TRAINED_HALF
from nicest.run.workspace import Workspace
from sgg.data.batching.order import TrainingOrder
from sgg.engine.detection import DetectorLosses, detector_batches
from sgg.errors import UserError
from sgg.registry import Usage


class DetectorTraining:
    """The one stage of a run with MODEL.RELATION_ON False, and what its test pass reads."""

    usage = Usage()  # it has no trained half
    cleaned_labels = None

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, cfg = workspace, workspace.cfg
        if cfg.PIPELINE.STAGES != ["baseline"]:
            raise UserError(
                "MODEL.RELATION_ON False trains the detector alone, so PIPELINE.STAGES cannot list nice, nist or others"
            )
        if not len(workspace.data.train.labels):
            raise UserError("the training split has no box to learn from")
        if cfg.MODEL.PRETRAINED_DETECTOR_CKPT:
            raise UserError("MODEL.PRETRAINED_DETECTOR_CKPT starts a relation model; MODEL.WEIGHT starts a detector")
        with torch.device("meta"):
            self._sketch = DetectorModel(cfg, workspace.data.vocabulary)
        self._usage = self._sketch.frozen.usage

    @cached_property
    def artifact(self) -> Artifact:
        workspace, cfg = self.workspace, self.workspace.cfg
        inputs = training_inputs(workspace, cfg, Usage(), Work.DETECTOR_TRAINING)
        inputs["train pixels"] = workspace.pixels_fingerprint("train")
        inputs |= parts_inputs(cfg, self._usage, Work.DETECTOR_TRAINING, TRAINED_HALF)
        if "val" in splits_learnt_from(cfg):
            inputs |= self.regions_inputs("val")
        inputs["code"] = code_of(_train, without=[*TRAINED_HALF, "sgg.evaluation"])
        return Artifact(DETECTOR_STAGE, inputs, partial(_train, workspace), DETECTOR_STAGE, self._cost)

    def _cost(self) -> Cost:
        cfg, train, model = self.workspace.cfg, self.workspace.data.train, self._sketch
        if cfg.MODEL.WEIGHT:  # a file that does not fit is refused
            model = detector_to_fine_tune(named_checkpoint(cfg), train.vocabulary, cfg)
        return training_cost(model, model, step_count(cfg, int(np.count_nonzero(train.object_counts))))

    def read_images(self, split: str) -> None:
        self.workspace.require_images(split)

    def regions_inputs(self, split: str) -> Inputs:
        """What the detections in a held-out split depend on, beside the weights."""
        inputs = parts_inputs(self.workspace.cfg, self._usage, Work.TEST_FEATURES | Work.TEST_DETECTION, TRAINED_HALF)
        return inputs | {f"{split} pixels": self.workspace.pixels_fingerprint(split)}


def _train(workspace: Workspace, folder: Path) -> None:
    cfg, train = workspace.cfg, workspace.data.train
    torch.manual_seed(cfg.SEED)
    if cfg.MODEL.WEIGHT:
        model = detector_to_fine_tune(named_checkpoint(cfg), train.vocabulary, cfg)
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
