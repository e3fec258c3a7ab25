"""Filling a store with one vector for each box and each distinct union box."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.data.images import read_image
from sgg.data.scenes import mirror_boxes
from sgg.engine.runtime import Runtime
from sgg.errors import UserError
from sgg.features.store import Record, write_store
from sgg.features.timm_backbone import TimmBackbone

_IMAGES_TO_ESTIMATE_SIZE = 500


def distinct_unions(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One image's distinct union boxes [U, 4], and the row of each cell of its pair grid [N * N].

    A box is its union with itself, so the objects are among them.
    """
    unions = box_ops.union(boxes[:, None], boxes[None]).reshape(-1, 4)
    _, first, rows = np.unique(unions.view(f"V{4 * unions.itemsize}").ravel(), return_index=True, return_inverse=True)
    return unions[first], rows.astype(np.int32)


def extract_features(folder: Path, backbone: TimmBackbone, split: Annotations, flipped: bool, runtime: Runtime) -> None:
    """Write the store that StoredRegions reads: of the images as they are, or of all their mirror images."""
    split = mirror_boxes(split, np.full(len(split), flipped))

    def boxes_of(image: int) -> np.ndarray:
        return split.clipped_boxes[slice(*split.object_offsets[image : image + 2])]

    def records_from(start: int) -> Iterator[Record]:
        for image in range(start, len(split)):
            pixels = backbone.prepare(read_image(split.path(image), flipped))
            unions, rows = distinct_unions(boxes_of(image))
            inputs: list[Tensor] = [
                torch.as_tensor(x, device=runtime.device) for x in (pixels, unions, split.sizes[image])
            ]
            with torch.inference_mode(), runtime.autocast():
                vectors = backbone.describe(*inputs).half()
            if not vectors.isfinite().all():
                raise UserError(f"the features of {split.path(image)} overflow half precision")
            yield {"vectors": vectors.cpu().numpy(), "vector_rows": rows}

    sample = range(0, len(split), max(len(split) // _IMAGES_TO_ESTIMATE_SIZE, 1))
    unions = sum(len(distinct_unions(boxes_of(image))[0]) for image in sample) * len(split) / max(len(sample), 1)
    size = int(2 * unions * backbone.width + 4 * split.grid.size)
    write_store(folder, len(split), records_from, expected_bytes=size, title="features")
