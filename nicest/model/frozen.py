"""The frozen half of a model: what it can do, what it computes of an image, and the encoder that reads that."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from torch import nn

from nicest.config import Config
from nicest.config.settings import PIXELS_ALONE, is_whole
from nicest.dependencies.artifact import Inputs
from nicest.registry import FROZEN_HALVES
from sgg.data.annotations import Annotations, Vocabulary
from sgg.data.readers.detections import DetectedObjects
from sgg.errors import UserError
from sgg.features.extraction import Describer, Extractor, Unstored, VectorExtractor
from sgg.features.sources import GivenRegions, RegionSource, StoreLoader
from sgg.files import fingerprint
from sgg.models.context import region_width
from sgg.models.layers.encoders import RegionEncoder, StoredEncoder
from sgg.process.runtime import Runtime
from sgg.registry import Usage, usage_recorded
from sgg.tasks import Task


@dataclass(frozen=True)
class Job:
    """What a frozen half is asked to do with some images.

    Attributes:
        runtime: The device and the precision.
        task: That of the model on top.
        training: The images are the training split's.
        detects: It is to find the boxes, which are otherwise given.
    """

    runtime: Runtime
    task: Task
    training: bool
    detects: bool


class FrozenHalf(nn.Module, ABC):
    """The part of a model that never trains. Its tensors are kept in the checkpoint.

    A subclass says what it can do in the attributes below, and no other code asks which subclass it is.

    Attributes:
        reads_pixels: It needs the image files.
        finds_boxes: It detects objects. Otherwise SGDet takes them from DATASETS.DETECTIONS.
        names_boxes: Its regions have class logits.
        reads_names: The vocabulary's lists whose wording changes its features.
        needs_checkpoint: Its weights come from MODEL.PRETRAINED_DETECTOR_CKPT.
        trains_on_detections: SGDet trains on its detections, and not on the annotated boxes.
        stores_whole_photos: One store serves every task, any boxes and the mirror images.
        usage: The part that it was built as, and any other whose code it runs.
    """

    reads_pixels: ClassVar[bool] = True
    finds_boxes: ClassVar[bool] = False
    names_boxes: ClassVar[bool] = False
    reads_names: ClassVar[tuple[str, ...]] = ("classes", "predicates")
    needs_checkpoint: ClassVar[bool] = False
    trains_on_detections: ClassVar[bool] = True
    stores_whole_photos: ClassVar[bool] = False

    usage = Usage()

    def __init__(self, cfg: Config, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.cfg, self.vocabulary = cfg, vocabulary

    @classmethod
    def predicts_classes(cls, task: Task) -> bool:
        """Say whether a model on it predicts the classes under this task, and does not take them as given."""
        if task is Task.SGDET:
            return cls.finds_boxes and cls.names_boxes
        return task is Task.SGCLS and cls.reads_pixels

    @classmethod
    def stores_features(cls) -> bool:
        """Say whether it has an extractor, and so keeps a feature store."""
        return cls.extractor is not FrozenHalf.extractor

    @classmethod
    def pinned(cls, cfg: Config) -> Config:
        """Give the config with exact names for whatever it loads from elsewhere. A run's checkpoints record those."""
        return cfg

    def start_from(self, train: Annotations) -> None:
        """Take what it needs of the training split's annotations, into tensors of its own."""

    def needs_pixels(self, job: Job) -> bool:
        """Say whether this job reads the images."""
        return self.reads_pixels

    @abstractmethod
    def encoder(self, cfg: Config, task: Task) -> RegionEncoder:
        """Make a new trainable encoder of its regions, for the model that `cfg` describes."""

    def start_encoder(self, encoder: RegionEncoder) -> None:
        """Put any pretrained weights into a new encoder. It is called when training starts with no MODEL.WEIGHT."""

    def encoder_inputs(self, cfg: Config) -> Inputs:
        """Give what the training of its encoder depends on and its regions do not, such as those weights."""
        return {}

    def encoder_with_separate_layout(self, cfg: Config) -> RegionEncoder:
        """Make an encoder whose pair vectors have a visual and a spatial half, for a context that asks for that."""
        raise UserError("CAUSAL.SEPARATE_SPATIAL needs FEATURES.MODE online")

    def extractor(self, job: Job) -> Extractor | None:
        """Give what computes the arrays that are stored for each image. None stores nothing."""
        return None

    def source(self, job: Job, stored: StoreLoader, detected: DetectedObjects | None) -> RegionSource:
        """Give what makes regions of the `stored` arrays. `detected` has the boxes of any detections file."""
        return GivenRegions(job.runtime.device, stored, detected)

    def unstored(self, job: Job) -> RegionSource:
        """Give what makes the regions of images that are seen once, and so need no store."""
        extractor, source = self.extractor(job), self.source(job, StoreLoader([]), None)
        return Unstored(extractor, source, job.runtime) if extractor else source

    @cached_property
    def weights_fingerprint(self) -> str:
        return fingerprint(*(tensor.cpu().numpy() for tensor in self.state_dict().values()))


class StoredVectors(FrozenHalf):
    """A frozen half that gives one vector for any box. Those of the objects and their union boxes are stored.

    Attributes:
        width: Of a vector.
    """

    width: int

    @abstractmethod
    def describer(self, job: Job) -> Describer:
        """Give the object that computes the vectors, which may be this one.

        It needs a `width` and two methods. `load(scenes)` gives one image's tensors by name, and runs ahead in a
        thread. `describe(loaded, regions)` gives [N, width] for boxes in the frame of their annotations.
        """

    def encoder(self, cfg: Config, task: Task) -> RegionEncoder:
        return StoredEncoder(
            region_width(cfg),
            len(self.vocabulary.classes),
            cfg.FEATURES.DROPOUT,
            stored_width=self.width,
            unions=_stores_unions(task),
            classifies=not self.names_boxes,
        )

    def extractor(self, job: Job) -> Extractor | None:
        return VectorExtractor(self.describer(job), job.runtime.device, unions=_stores_unions(job.task))


def _stores_unions(task: Task) -> bool:
    """Not under SGDet, where 80 detections would have 3,160 union boxes."""
    return task is not Task.SGDET


def frozen_half_class(cfg: Config) -> type[FrozenHalf]:
    """What the config's frozen half can do, without building it."""
    builder = FROZEN_HALVES[_name(cfg)].builder
    if not (isinstance(builder, type) and issubclass(builder, FrozenHalf)):
        raise UserError(f"{_name(cfg)} must be a subclass of FrozenHalf; see docs/extending.md")
    return builder


def build_frozen_half(cfg: Config, vocabulary: Vocabulary, *, pretrained: bool = False) -> FrozenHalf:
    """Its weights are left for a checkpoint to fill, unless it is to fetch its own `pretrained` ones."""
    frozen_half_class(cfg)  # refuses a builder that is no such class
    with usage_recorded() as usage:
        frozen = FROZEN_HALVES.build(_name(cfg), cfg, vocabulary, pretrained=pretrained)
    frozen.usage = usage | frozen.usage
    return frozen


def _name(cfg: Config) -> str:
    """`cached` with a backbone is another way to write `timm`. A detector that is trained alone runs online."""
    if not cfg.MODEL.RELATION_ON:
        return "online"
    if is_whole(cfg):
        return PIXELS_ALONE
    if cfg.FEATURES.MODE == "online" and cfg.FEATURES.BACKBONE:
        raise UserError("FEATURES.BACKBONE needs FEATURES.MODE cached or backbone; online runs the detector")
    return "timm" if cfg.FEATURES.MODE == "cached" and cfg.FEATURES.BACKBONE else cfg.FEATURES.MODE
