"""Where the regions of a split's images come from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sgg.data.batch import Regions
from sgg.data.batching.loading import Loaded, Loader
from sgg.data.readers.detections import DetectedObjects
from sgg.data.scenes import Scenes, mirror_boxes
from sgg.features.store import Store
from sgg.ragged import offsets_of, rows_of
from sgg.transfers import to_device, to_host


class RegionSource(Protocol):
    @property
    def detects(self) -> bool:
        """Whether its objects are detections, and not the annotated ones."""

    @property
    def pads(self) -> bool:
        """Whether an image's regions depend on the sizes of its batch mates. Such images are tested one at a time."""

    @property
    def load(self) -> Loader:
        """Reads from disk. It may run in a loader thread."""

    def regions(self, scenes: Scenes, loaded: Loaded) -> Regions:
        """`loaded` is on the device by now."""


@dataclass(frozen=True)
class StoreLoader:
    """The first store is of the images as they are. Flipped scenes read the last: their mirror images', if any."""

    stores: Sequence[Store]

    def __call__(self, scenes: Scenes) -> Loaded:
        if not self.stores:
            return {}
        records = [
            self.stores[-1 if flipped else 0].record(index)
            for flipped, index in zip(scenes.flipped, scenes.indices, strict=True)
        ]
        arrays = {name: np.concatenate([record[name] for record in records]) for name in records[0]}
        arrays["counts"] = np.array([len(record["objects"]) for record in records])
        if "unions" in arrays:
            starts = offsets_of(np.array([len(record["unions"]) for record in records]))[:-1]
            arrays["union_rows"] = arrays["union_rows"] + np.repeat(starts, arrays["counts"] ** 2)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


@dataclass(frozen=True)
class GivenRegions:
    """Boxes and classes that are given, by the annotations or by a detections file, with what `load` reads."""

    device: torch.device
    load: Loader
    detected: DetectedObjects | None = None
    classify: Callable[[Tensor], Tensor] | None = None  # the frozen half's class logits, from a box's stored vector
    pads = False

    @property
    def detects(self) -> bool:
        return self.detected is not None

    def regions(self, scenes: Scenes, loaded: Loaded) -> Regions:
        if self.detected:
            objects = self.detected.objects
            regions = Regions.annotated(mirror_boxes(objects.select(scenes.indices), scenes.flipped), self.device)
            scores = self.detected.scores[rows_of(objects.object_offsets, scenes.indices)]
            return replace(regions, features=loaded, scores=regions.tensor(scores))
        class_logits = self.classify(loaded["objects"].float()) if self.classify else None
        return replace(Regions.annotated(scenes.annotations, self.device), features=loaded, class_logits=class_logits)


@dataclass(frozen=True)
class StoredDetections:
    """The detector's own detections, as a DetectionExtractor stored them."""

    load: StoreLoader
    detects, pads = True, False

    def regions(self, scenes: Scenes, loaded: Loaded) -> Regions:
        return Regions(
            counts=to_host(loaded["counts"])[0].numpy(),
            image_sizes=to_device(scenes.annotations.sizes, loaded["boxes"].device),
            boxes=loaded["boxes"],
            labels=loaded["labels"],
            class_logits=loaded["class_logits"],
            class_boxes=loaded.get("class_boxes"),
            features=loaded,
        )


def detection_counts(source: RegionSource) -> np.ndarray | None:
    """[I] the objects of each image, if they are detections that are known before the images are loaded."""
    if isinstance(source, StoredDetections) and source.load.stores:
        return source.load.stores[0].row_counts("objects")
    if isinstance(source, GivenRegions) and source.detected:
        return source.detected.objects.object_counts
    return None
