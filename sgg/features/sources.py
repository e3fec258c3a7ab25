"""Where the regions of a split's images come from, in each feature mode."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sgg.data.batch import Regions
from sgg.data.scenes import Scenes
from sgg.features.store import Store
from sgg.ragged import offsets_of

Loaded = dict[str, Tensor]


class RegionSource:
    """The annotated boxes and classes, with no pixels."""

    def load(self, scenes: Scenes) -> Loaded:
        """Read from disk. This may run in a loader process."""
        return {}

    def regions(self, scenes: Scenes, loaded: Loaded, device: torch.device) -> Regions:
        features = {name: tensor.to(device, non_blocking=True) for name, tensor in loaded.items()}
        return replace(Regions.annotated(scenes.annotations, device), features=features)


class StoredRegions(RegionSource):
    """The annotated boxes with stored `vectors`, and in `vector_rows` the row of each cell of the pair grid."""

    def __init__(self, stores: Sequence[Store]) -> None:
        """The first store is of the images as they are. Scenes that flip need a second, of their mirror images."""
        self.stores = stores

    def load(self, scenes: Scenes) -> Loaded:
        images = [
            (self.stores[int(flipped)], index)
            for flipped, index in zip(scenes.flipped, scenes.indices[:, None], strict=True)
        ]
        vectors = [store.read("vectors", index) for store, index in images]
        starts = offsets_of(np.array([len(block) for block in vectors]))
        rows = [store.read("vector_rows", index) + start for (store, index), start in zip(images, starts, strict=False)]
        return {
            "vectors": torch.from_numpy(np.concatenate(vectors)),
            "vector_rows": torch.from_numpy(np.concatenate(rows)),
        }
