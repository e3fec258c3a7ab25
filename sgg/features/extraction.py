"""Filling a store with what a frozen half computes for each image."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.data.batch import Regions
from sgg.data.loading import FileOrder, Loaded, Loader, prefetch
from sgg.data.scenes import Scenes
from sgg.engine.runtime import Runtime
from sgg.errors import UserError
from sgg.features.online import OnlineRegions
from sgg.features.store import Record, write_store

_IMAGES_TO_ESTIMATE_SIZE = 500


class Describer(Protocol):
    """A frozen half that gives one vector for any box."""

    @property
    def width(self) -> int: ...

    @property
    def load(self) -> Loader: ...

    def describe(self, loaded: Loaded, regions: Regions) -> Tensor:
        """[N, width] for boxes in the frame of their annotations."""


def distinct_unions(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One image's distinct union boxes [U, 4], and the row of each pair [N, N]. A box is its union with itself."""
    unions = box_ops.union(boxes[:, None], boxes[None]).reshape(-1, 4)
    _, first, rows = np.unique(unions.view(f"V{4 * unions.itemsize}").ravel(), return_index=True, return_inverse=True)
    return unions[first], rows.astype(np.int32).reshape(len(boxes), len(boxes))


def extract_vectors(
    folder: Path, describer: Describer, split: Annotations, runtime: Runtime, *, flipped: bool, unions: bool
) -> None:
    """Store `objects`, and with `unions` also those and the `union_rows` of each cell of the pair grid."""

    def record(scenes: Scenes, loaded: Loaded) -> dict[str, Tensor]:
        image = scenes.annotations
        if not unions:
            return {"objects": describer.describe(loaded, Regions.annotated(image, runtime.device)).half()}
        boxes, rows = distinct_unions(image.clipped_boxes)
        everything = image.with_objects(np.array([len(boxes)]), boxes, np.zeros(len(boxes), np.int64))
        vectors = describer.describe(loaded, Regions.annotated(everything, runtime.device)).half()
        return {
            "objects": vectors[rows.diagonal().tolist()],
            "unions": vectors,
            "union_rows": torch.from_numpy(rows.ravel()),
        }

    vectors = float(len(split.labels))
    if unions and len(split):
        sample = split.select(np.arange(0, len(split), max(len(split) // _IMAGES_TO_ESTIMATE_SIZE, 1)))
        vectors += len(split) * float(np.mean([len(distinct_unions(one.clipped_boxes)[0]) for one in sample.chunks(1)]))
    size = 2 * vectors * describer.width + 4 * split.grid.size * unions
    _extract(folder, split, describer.load, record, runtime, flipped, int(size))


def extract_detections(folder: Path, source: OnlineRegions, split: Annotations, *, flipped: bool) -> None:
    """Store each detection's box, logits and fc7; with them its matched class in training, or else its class boxes."""

    def record(scenes: Scenes, loaded: Loaded) -> dict[str, Tensor]:
        regions = source.regions(scenes, loaded)
        assert regions.class_logits is not None
        original = regions.resized(regions.tensor(scenes.annotations.sizes))
        arrays = {"boxes": original.boxes, "labels": regions.labels, "class_logits": regions.class_logits}
        if original.class_boxes is not None:
            arrays["class_boxes"] = original.class_boxes
        return {**arrays, "objects": regions.features["objects"].half()}

    classes, width = source.detector.box_head.classify.weight.shape
    size = len(split) * source.detector.rules.per_image * (2 * width + 4 * classes * (1 if source.training else 5))
    _extract(folder, split, source.load, record, source.runtime, flipped, size)


def _extract(
    folder: Path,
    split: Annotations,
    load: Loader,
    record: Callable[[Scenes, Loaded], dict[str, Tensor]],
    runtime: Runtime,
    flipped: bool,
    expected_bytes: int,
) -> None:
    """One image at a time, so that no padding makes its features depend on another."""
    split = replace(split, relations=split.relations[np.arange(0)])  # or some images would refuse to flip

    def records_from(start: int) -> Iterator[Record]:
        order = FileOrder(split, 1, flipped, start)
        for scenes, loaded in prefetch(order, order.steps, load, runtime):
            with torch.no_grad(), runtime.autocast():
                arrays = record(scenes, loaded)
            if not all(tensor.isfinite().all() for tensor in arrays.values()):
                raise UserError(f"the features of {scenes.annotations.path(0)} overflow half precision")
            yield {name: tensor.cpu().numpy() for name, tensor in arrays.items()}

    write_store(folder, len(split), records_from, expected_bytes=expected_bytes, title="features")
