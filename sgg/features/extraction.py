"""What a frozen half keeps of one image, and filling a store with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.data.batch import Regions
from sgg.data.batching.loading import Loaded, Loader, over_split
from sgg.data.batching.order import FileOrder
from sgg.data.scenes import Scenes
from sgg.errors import UserError
from sgg.features.sources import RegionSource
from sgg.features.store import Record, write_store
from sgg.process.runtime import Runtime

_IMAGES_TO_ESTIMATE_SIZE = 500


class Describer(Protocol):
    """A frozen half that gives one vector for any box."""

    @property
    def width(self) -> int: ...

    @property
    def load(self) -> Loader: ...

    def describe(self, loaded: Loaded, regions: Regions) -> Tensor:
        """[N, width] for boxes in the frame of their annotations."""


class Extractor(Protocol):
    """It takes one image at a time, so that no padding makes its features depend on another."""

    @property
    def load(self) -> Loader: ...

    def record(self, scenes: Scenes, loaded: Loaded) -> dict[str, Tensor]: ...

    def expected_bytes(self, split: Annotations) -> int: ...


def distinct_unions(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One image's distinct union boxes [U, 4], and the row of each pair [N, N]. A box is its union with itself."""
    unions = box_ops.union(boxes[:, None], boxes[None]).reshape(-1, 4)
    _, first, rows = np.unique(unions.view(f"V{4 * unions.itemsize}").ravel(), return_index=True, return_inverse=True)
    return unions[first], rows.astype(np.int32).reshape(len(boxes), len(boxes))


@dataclass(frozen=True)
class VectorExtractor:
    """Keeps `objects`, and with `unions` also those and the `union_rows` of each cell of the pair grid."""

    describer: Describer
    device: torch.device
    unions: bool

    @property
    def load(self) -> Loader:
        return self.describer.load

    def record(self, scenes: Scenes, loaded: Loaded) -> dict[str, Tensor]:
        image = scenes.annotations
        if not self.unions:
            return {"objects": self.describer.describe(loaded, Regions.annotated(image, self.device)).half()}
        boxes, rows = distinct_unions(image.clipped_boxes)
        everything = image.with_objects(np.array([len(boxes)]), boxes, np.zeros(len(boxes), np.int64))
        regions = Regions.annotated(everything, self.device)
        vectors = self.describer.describe(loaded, regions).half()
        objects = vectors[regions.tensor(rows.diagonal().copy())]
        return {"objects": objects, "unions": vectors, "union_rows": regions.tensor(rows.ravel())}

    def expected_bytes(self, split: Annotations) -> int:
        vectors = float(len(split.labels))
        if self.unions and len(split):
            sample = split.select(np.arange(0, len(split), max(len(split) // _IMAGES_TO_ESTIMATE_SIZE, 1)))
            vectors += len(split) * np.mean([len(distinct_unions(one.clipped_boxes)[0]) for one in sample.chunks(1)])
        return int(2 * vectors * self.describer.width + 4 * split.grid.size * self.unions)


def extract(folder: Path, extractor: Extractor, split: Annotations, runtime: Runtime, *, flipped: bool) -> None:
    """Fill a store in `folder`."""

    def work(scenes: Scenes, loaded: Loaded) -> list[Record]:
        return [_on_host(_record(extractor, scenes, loaded, runtime))]

    def batches_from(start: int) -> Iterator[list[Record]]:
        return over_split(FileOrder(split, 1, flipped, start), extractor.load, work, runtime, "features")

    write_store(folder, len(split), batches_from, expected_bytes=extractor.expected_bytes(split), title="features")


def record_of(extractor: Extractor, split: Annotations, image: int, runtime: Runtime, *, flipped: bool) -> Record:
    """What `extract` stores for one image."""
    scenes = FileOrder(split, 1, flipped, image)(0)
    return _on_host(_record(extractor, scenes, runtime.to_device(extractor.load(scenes)), runtime))


def _on_host(record: dict[str, Tensor]) -> Record:
    return {name: tensor.cpu().numpy() for name, tensor in record.items()}


@dataclass(frozen=True)
class Unstored:
    """The regions that `source` would make of a store, for images that are seen once."""

    extractor: Extractor
    source: RegionSource
    runtime: Runtime
    pads = True  # it takes one image at a time

    @property
    def detects(self) -> bool:
        return self.source.detects

    @property
    def load(self) -> Loader:
        return self.extractor.load

    def regions(self, scenes: Scenes, loaded: Loaded) -> Regions:
        record = _record(self.extractor, scenes, loaded, self.runtime)
        return self.source.regions(scenes, record | {"counts": torch.tensor([len(record["objects"])], device="cpu")})


def _record(extractor: Extractor, scenes: Scenes, loaded: Loaded, runtime: Runtime) -> dict[str, Tensor]:
    with torch.no_grad(), runtime.autocast():
        record = extractor.record(scenes, loaded)
    if not torch.stack([tensor.isfinite().all() for tensor in record.values()]).all():
        raise UserError(f"the features of image {scenes.annotations.image_ids[0]} overflow half precision")
    return record
