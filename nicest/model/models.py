"""What a checkpoint holds: a frozen half under a trained one, a plug-in's whole model, or a detector alone."""

from pathlib import Path
from typing import Any, cast

from torch import nn

from nicest.build.inputs import checkpoint_settings
from nicest.build.relation import HeadBuilder, build_context, build_head, task_of
from nicest.build.whole import build_whole_model, refuse_other_methods
from nicest.config import Config, settings_under
from nicest.config.settings import STRIDE_IN_1X1, is_whole
from nicest.model.frozen import FrozenHalf, StoredVectors, build_frozen_half
from sgg.data.annotations import Annotations, Vocabulary
from sgg.detector.detector import Detector
from sgg.engine.checkpoint import Checkpoint, Effort
from sgg.engine.inference import Inference
from sgg.engine.whole.inference import WholeInference
from sgg.engine.whole.model import WholeModel
from sgg.errors import UserError
from sgg.features.sources import RegionSource
from sgg.files import write_bytes
from sgg.models.context import Context
from sgg.models.layers.encoders import NoEncoder, RegionEncoder
from sgg.models.model import RelationModel
from sgg.models.pixel_residual import PixelResidual
from sgg.process.runtime import Runtime
from sgg.registry import Usage, usage_recorded
from sgg.tasks import Task


class Model(nn.Module):
    """A model with all that its checkpoint holds. `Training.build_model` gives one, and hooks are given it.

    Attributes:
        cfg: The config that it was built for.
        vocabulary: Its classes and predicates.
        frozen: Its frozen half. Any model but a detector also has `relation`, the half that trains.
    """

    def __init__(self, cfg: Config, vocabulary: Vocabulary, frozen: FrozenHalf) -> None:
        super().__init__()
        self.cfg, self.vocabulary, self.frozen = cfg, vocabulary, frozen
        self.usage = Usage()  # the parts of its trained half
        self.effort = Effort()

    @property
    def settings(self) -> dict[str, object]:
        """Those that its checkpoint carries."""
        settings = checkpoint_settings(self.cfg, self.usage | self.frozen.usage)
        if STRIDE_IN_1X1 in settings:  # the detector's own checkpoint may have overruled the config
            settings |= settings_under(self.frozen.cfg, STRIDE_IN_1X1)
        return settings

    def save(self, path: Path) -> None:
        # Copies, since safetensors refuses layers that share their weights.
        weights = {name: tensor.to("cpu", copy=True) for name, tensor in self.state_dict().items()}
        write_bytes(path, Checkpoint(weights, self.settings, self.vocabulary, effort=self.effort).to_bytes())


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
            self.relation = RelationModel(
                encoder, context, head(cfg, context, vocabulary), predicts_classes=self.predicts_classes
            )
        if isinstance(frozen, StoredVectors) and cfg.FEATURES.RESIDUAL:
            self.relation.pixels = PixelResidual(frozen.width, len(vocabulary.predicates))

    @property
    def trusts_its_objects(self) -> bool:
        """Whether it learnt from annotated boxes and classes, so that its scores hold for objects that are right."""
        return self.task is Task.PREDCLS or (self.task is Task.SGDET and not self.frozen.trains_on_detections)

    @property
    def predicts_classes(self) -> bool:
        return self.frozen.predicts_classes(self.task)

    @property
    def takes_steps(self) -> bool:
        """Whether it has weights to train. FREQ only counts."""
        return self.relation.context.trains

    @property
    def trains_without_pixels(self) -> bool:
        """Whether only its residual reads the stored features, so that mirror images need none."""
        return bool(self.relation.pixels) and not (self.relation.context.reads_vectors or self.frozen.names_boxes)

    @property
    def takes_new_classes(self) -> bool:
        return self.relation.context.takes_new_classes

    def start_pretrained(self, train: Annotations) -> None:
        """Load what a training with no MODEL.WEIGHT starts from. `train` has the labels that it is to learn."""
        self.frozen.start_encoder(self.relation.encoder)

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


class WholeSceneGraphModel(SceneGraphModel):
    """Its trained half, `relation`, is all there is: a plug-in's WholeModel. Its frozen half only resizes images."""

    relation: WholeModel  # type: ignore[assignment]
    takes_steps, takes_new_classes, trains_without_pixels = True, False, False

    def __init__(self, cfg: Config, vocabulary: Vocabulary, frozen: FrozenHalf) -> None:
        Model.__init__(self, cfg, vocabulary, frozen)
        self.task = task_of(cfg)
        with usage_recorded() as self.usage:
            self.relation = build_whole_model(cfg, vocabulary)
        refuse_other_methods(cfg, set().union(*self.usage.reads.values()))

    @property
    def settings(self) -> dict[str, object]:
        return super().settings | settings_under(self.cfg, "MODEL.META_ARCHITECTURE")

    def start_pretrained(self, train: Annotations) -> None:
        self.relation.start_from(train)

    def inference(self, source: RegionSource, runtime: Runtime) -> Any:
        return WholeInference(self.relation, source, self.task, runtime, self.cfg.TEST.RELATION.REQUIRE_OVERLAP)


def new_model(
    cfg: Config, vocabulary: Vocabulary, frozen: FrozenHalf, head: HeadBuilder = build_head
) -> SceneGraphModel:
    """Of the kind that MODEL.META_ARCHITECTURE names, with untrained weights."""
    if is_whole(cfg):
        return WholeSceneGraphModel(cfg, vocabulary, frozen)
    return SceneGraphModel(cfg, vocabulary, frozen, head)
