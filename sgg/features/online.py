"""The frozen detector, run on pixels."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sgg.data.annotations import Annotations
from sgg.data.batch import Regions
from sgg.data.batching.loading import Loaded, Loader
from sgg.data.scenes import Scenes
from sgg.detector.detector import Detector
from sgg.detector.pixels import Resizer
from sgg.process.runtime import Runtime
from sgg.transfers import HOST, to_host


@dataclass(frozen=True)
class OnlineRegions:
    """Regions in the frame of the resized images, with the detector's feature maps. With given boxes no RPN runs."""

    detector: Detector
    resizer: Resizer
    runtime: Runtime
    detects: bool = False
    training: bool = False  # detections are proposed as in training, and labelled by the true boxes that they match
    pads = True

    @property
    def load(self) -> Loader:
        return self.resizer.load

    @property
    def width(self) -> int:
        return self.detector.box_head.classify.in_features

    def describe(self, loaded: Loaded, regions: Regions) -> Tensor:
        """[N, width] fc7 for boxes in the frame of their annotations."""
        maps, regions = self.detector.feature_maps(loaded["pixels"], loaded["sizes"]), regions.resized(loaded["sizes"])
        chunks = zip(regions.boxes.split(2048), regions.images.split(2048), strict=True)
        return torch.cat([self.detector.box_head.describe(maps, boxes, images) for boxes, images in chunks])

    @torch.no_grad()
    def regions(self, scenes: Scenes, loaded: Loaded) -> Regions:
        # Boxes are laid out on the host, where the sampler and the encoder then read them without waiting.
        detector, sizes, device = self.detector, loaded["sizes"], loaded["sizes"].device
        truth = Regions.annotated(scenes.annotations, HOST).resized(*to_host(sizes))
        with self.runtime.autocast():
            maps = detector.feature_maps(loaded["pixels"], sizes)
            if not self.detects:
                given = truth.to(device)
                logits = detector.box_head.classify(detector.box_head.describe(maps, given.boxes, given.images))
                return replace(given, maps=maps, class_logits=logits.float())
            found = detector.detect(maps, sizes, truth.to(device) if self.training else None)
        regions = Regions.found(found.boxes, found.images, truth.image_sizes)
        regions = replace(regions, maps=maps, class_logits=found.class_logits, features={"objects": found.vectors})
        if self.training:
            return replace(regions, labels=detector.true_labels(found, truth)).to(device)
        return replace(regions, class_boxes=found.class_boxes).to(device)


@dataclass(frozen=True)
class DetectionExtractor:
    """Keeps each detection's box, logits and fc7; with them its matched class in training, or else its class boxes."""

    source: OnlineRegions

    @property
    def load(self) -> Loader:
        return self.source.load

    def record(self, scenes: Scenes, loaded: Loaded) -> dict[str, Tensor]:
        regions = self.source.regions(scenes, loaded)
        assert regions.class_logits is not None
        original = regions.resized(regions.tensor(scenes.annotations.sizes))
        arrays = {"boxes": original.boxes, "labels": regions.labels, "class_logits": regions.class_logits}
        if original.class_boxes is not None:
            arrays["class_boxes"] = original.class_boxes
        return {**arrays, "objects": regions.features["objects"].half()}

    def expected_bytes(self, split: Annotations) -> int:
        detector = self.source.detector
        classes, width = detector.box_head.classify.weight.shape
        return len(split) * detector.rules.per_image * (2 * width + 4 * classes * (1 if self.source.training else 5))
