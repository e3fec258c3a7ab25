"""Whole models: a frozen half under a trained one, or a detector alone."""

from pathlib import Path
from typing import cast

from torch import nn

from nicest.build.inputs import checkpoint_settings
from nicest.build.relation import HeadBuilder, build_context, build_head, task_of
from nicest.config import Config, settings_under
from nicest.config.settings import STRIDE_IN_1X1
from nicest.model.frozen import FrozenHalf, build_frozen_half
from sgg.data.annotations import Vocabulary
from sgg.detector.detector import Detector
from sgg.engine.checkpoint import Checkpoint
from sgg.engine.inference import Inference
from sgg.errors import UserError
from sgg.features.sources import RegionSource
from sgg.files import write_bytes
from sgg.models.context import Context
from sgg.models.layers.encoders import NoEncoder, RegionEncoder
from sgg.models.model import RelationModel
from sgg.process.runtime import Runtime
from sgg.registry import Usage, usage_recorded
from sgg.tasks import Task


class Model(nn.Module):
    """It keeps the settings and the vocabulary that it was built for."""

    def __init__(self, cfg: Config, vocabulary: Vocabulary, frozen: FrozenHalf) -> None:
        super().__init__()
        self.cfg, self.vocabulary, self.frozen = cfg, vocabulary, frozen
        self.usage = Usage()  # the parts of its trained half

    @property
    def settings(self) -> dict[str, object]:
        """Those that its checkpoint carries."""
        settings = checkpoint_settings(self.cfg, self.usage | self.frozen.usage)
        if STRIDE_IN_1X1 in settings:  # the detector's own checkpoint may have overruled the config
            settings |= settings_under(self.frozen.cfg, STRIDE_IN_1X1)
        return settings

    def save(self, path: Path) -> None:
        write_bytes(path, Checkpoint(self.state_dict(), self.settings, self.vocabulary).to_bytes())


class DetectorModel(Model):
    """Its tensors are named as they are under a relation model, so either's checkpoint can lend its detector."""

    def __init__(self, cfg: Config, vocabulary: Vocabulary, frozen: FrozenHalf | None = None) -> None:
        super().__init__(cfg, vocabulary, frozen or build_frozen_half(cfg, vocabulary))

    @property
    def detector(self) -> Detector:
        return cast(Detector, self.frozen.detector)


class SceneGraphModel(Model):
    def __init__(self, cfg: Config, vocabulary: Vocabulary, frozen: FrozenHalf, head: HeadBuilder = build_head) -> None:
        super().__init__(cfg, vocabulary, frozen)
        self.task = task_of(cfg)
        if self.task is Task.SGCLS and not frozen.predicts_classes(self.task):
            raise UserError(
                f"FEATURES.MODE {cfg.FEATURES.MODE} cannot name given boxes, so it cannot serve SGCls; "
                "MODEL.ROI_RELATION_HEAD.USE_GT_OBJECT_LABEL True asks for PredCls"
            )
        if self.task is Task.SGDET and cfg.DATASETS.DETECTIONS and frozen.finds_boxes:
            raise UserError("DATASETS.DETECTIONS serves FEATURES.MODE none and timm models; the detector finds its own")
        with usage_recorded() as self.usage:
            context = build_context(cfg, vocabulary)
            encoder = self._encoder(context)
            predicts_classes = frozen.predicts_classes(self.task)
            self.relation = RelationModel(
                encoder, context, head(cfg, context, vocabulary), predicts_classes=predicts_classes
            )

    @property
    def trusts_its_objects(self) -> bool:
        """Whether it learnt from annotated boxes and classes, so that its scores hold for objects that are right."""
        return self.task is Task.PREDCLS or (self.task is Task.SGDET and not self.frozen.trains_on_detections)

    def inference(self, source: RegionSource, runtime: Runtime) -> Inference:
        test = self.cfg.TEST.RELATION
        return Inference(self.relation, source, runtime, test.LATER_NMS_PREDICTION_THRES, test.REQUIRE_OVERLAP)

    def _encoder(self, context: Context) -> RegionEncoder:
        if context.separate_layout:
            return self.frozen.encoder_with_separate_layout(self.cfg)
        if context.reads_vectors:
            return self.frozen.encoder(self.cfg, self.task)
        if self.task is Task.SGCLS and not self.frozen.names_boxes:
            name = self.cfg.MODEL.ROI_RELATION_HEAD.PREDICTOR
            raise UserError(f"{name} reads no visual features, so under SGCls it needs the detector's classes")
        return NoEncoder()
